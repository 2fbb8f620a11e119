"""Writes a road plan as OpenDRIVE. Points are complex numbers in OpenDRIVE's right-handed plane."""

import cmath
import math
import xml.etree.ElementTree as ET
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import NamedTuple

Point = tuple[float, float]
Lanes = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class RoadPlan:
    routes: list[list[Point]]  # Junction, bends, junction. They meet at right angles.
    lanes: Lanes  # Type and width, from the centre line outwards.
    bend_radius_m: float
    relief_m: float = 0.0

    @property
    def junction_radius_m(self) -> float:
        return sum(width for _, width in self.lanes) + 3.5

    def height(self, point: complex) -> float:
        waves = math.sin(point.real / 95 + 0.6) * 0.45 + math.sin(point.imag / 120 + 0.4) * 0.55
        return self.relief_m * (1 + waves)


class RoadSegment(NamedTuple):
    start: complex
    heading: float
    length: float
    curvature: float = 0.0


class Arm(NamedTuple):
    road: int
    contact: str
    outwards: complex

    @property
    def arriving_side(self) -> int:
        """The sign of the arriving lanes' ids. Traffic keeps right, where ids are negative."""
        return -1 if self.contact == "end" else 1


def to_opendrive(plan: RoadPlan) -> str:
    root = ET.Element("OpenDRIVE")
    header = _add(root, "header", revMajor=1, revMinor=4, name="kitti_carla")
    _add(header, "geoReference").text = "+proj=tmerc +lat_0=49 +lon_0=8 +datum=WGS84"
    arms: dict[complex, list[Arm]] = defaultdict(list)
    for number, route in enumerate(plan.routes):
        points = [complex(*point) for point in route]
        ends = []
        for contact, at, towards in ("start", 0, 1), ("end", -1, -2):
            outwards = _unit(points[towards] - points[at])
            arms[points[at]].append(Arm(number, contact, outwards))
            ends.append(points[at])
            points[at] += outwards * plan.junction_radius_m
        segments = _rounded(points, plan.bend_radius_m)
        road = _road(root, number, -1, segments, _profile(plan, segments, *ends))
        for kind, end in zip(("predecessor", "successor"), ends, strict=True):
            junction = 1000 + list(arms).index(end)
            _add(road[0], kind, elementType="junction", elementId=junction)
        _two_way_lanes(road, plan.lanes)
    junctions = [_junction(root, plan, 1000 + i, *node) for i, node in enumerate(arms.items())]
    for element, own in zip(junctions, arms.values(), strict=True):
        for arm in own:
            _light(root, plan, element, arm)
    root.extend(junctions)
    ET.indent(root)
    return ET.tostring(root, encoding="unicode")


def _add(parent: ET.Element, tag: str, **attributes: object) -> ET.Element:
    return ET.SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})


def _unit(vector: complex) -> complex:
    return vector / abs(vector)


def _rounded(points: list[complex], radius: float) -> list[RoadSegment]:
    """Straight lines through the points, with each corner cut by an arc."""
    segments, at = [], points[0]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        inwards, outwards = _unit(corner - before), _unit(after - corner)
        turn = cmath.phase(outwards / inwards)
        slope = math.tan(abs(turn) / 2)
        cut = min(radius * slope, 0.49 * abs(corner - before), 0.49 * abs(after - corner))
        heading, bend = cmath.phase(inwards), cut / slope
        segments.append(RoadSegment(at, heading, abs(corner - at) - cut))
        arc = RoadSegment(
            corner - inwards * cut, heading, bend * abs(turn), math.copysign(1 / bend, turn)
        )
        segments.append(arc)
        at = corner + outwards * cut
    return [*segments, RoadSegment(at, cmath.phase(points[-1] - at), abs(points[-1] - at))]


def _profile(
    plan: RoadPlan, segments: list[RoadSegment], first: complex, last: complex
) -> list[Point]:
    """Distances and heights at which the road is level: its junctions and some bends."""
    length = sum(segment.length for segment in segments)
    knots, s = [(0.0, plan.height(first))], 0.0
    for segment in segments:
        if s - knots[-1][0] > 110 and length - s > 110:
            knots.append((s, plan.height(segment.start)))
        s += segment.length
    return [*knots, (length, plan.height(last))]


def _road(
    root: ET.Element, number: int, junction: int, segments: list[RoadSegment], knots: list[Point]
) -> ET.Element:
    length = knots[-1][0]
    road = _add(root, "road", name=f"Road {number}", length=length, id=number, junction=junction)
    _add(road, "link")
    view, s = _add(road, "planView"), 0.0
    for start, heading, size, curvature in segments:
        shape = _add(view, "geometry", s=s, x=start.real, y=start.imag, hdg=heading, length=size)
        if curvature:
            _add(shape, "arc", curvature=curvature)
        else:
            _add(shape, "line")
        s += size
    profile = _add(road, "elevationProfile")
    for (s0, z0), (s1, z1) in pairwise(knots):
        rise, run = z1 - z0, s1 - s0
        _add(profile, "elevation", s=s0, a=z0, b=0, c=3 * rise / run**2, d=-2 * rise / run**3)
    return road


def _lane(side: ET.Element, number: int, kind: str, width: float, mark: str) -> ET.Element:
    lane = _add(side, "lane", id=number, type=kind, level="false")
    _add(lane, "link")
    if number:
        _add(lane, "width", sOffset=0, a=width, b=0, c=0, d=0)
    change = "both" if mark == "broken" and number else "none"
    _add(lane, "roadMark", sOffset=0, type=mark, color="white", width=0.15, laneChange=change)
    return lane


def _two_way_lanes(road: ET.Element, lanes: Lanes) -> None:
    section = _add(_add(road, "lanes"), "laneSection", s=0)
    left, centre, right = (_add(section, side) for side in ("left", "center", "right"))
    driving = sum(kind == "driving" for kind, _ in lanes)
    _lane(centre, 0, "none", 0, "broken" if driving == 1 else "solid solid")
    for side, numbers in (left, range(len(lanes), 0, -1)), (right, range(-1, -len(lanes) - 1, -1)):
        for number in numbers:
            rank = abs(number)
            mark = "broken" if rank < driving else "solid" if rank == driving else "none"
            _lane(side, number, *lanes[rank - 1], mark)


def _light(root: ET.Element, plan: RoadPlan, junction: ET.Element, arm: Arm) -> None:
    """Adds a traffic light with a phase of its own, 3 m before the junction: behind a crossing."""
    road, side = root.findall("road")[arm.road], arm.arriving_side
    name = 2 * arm.road + (arm.contact == "end") + 1
    s = float(road.attrib["length"]) - 3 if arm.contact == "end" else 3
    t = side * (sum(width for _, width in plan.lanes) + 1)
    signals = road[-1] if road[-1].tag == "signals" else _add(road, "signals")
    facing = "+" if side < 0 else "-"
    signal = _add(signals, "signal", id=name, s=s, t=t, type=1000001, orientation=facing)
    driving = sum(kind == "driving" for kind, _ in plan.lanes)
    low, high = sorted((side, side * driving))
    _add(signal, "validity", fromLane=low, toLane=high)
    _add(_add(root, "controller", id=name), "control", signalId=name)
    _add(junction, "controller", id=name)


def _junction(
    root: ET.Element, plan: RoadPlan, number: int, centre: complex, arms: list[Arm]
) -> ET.Element:
    """Adds a one-way road for each way through. Those along the rim carry the sidewalk round."""
    junction = ET.Element("junction", id=str(number), name=f"Junction {number}")
    radius, z = plan.junction_radius_m, plan.height(centre)
    for index, (entry, leave) in enumerate(permutations(arms, 2)):
        turn = round(cmath.phase(leave.outwards / -entry.outwards) / (math.pi / 2))
        length = radius * (math.pi / 2 if turn else 2)
        start = centre + entry.outwards * radius
        segment = RoadSegment(start, cmath.phase(-entry.outwards), length, turn / radius)
        road_id = number * 20 + index
        road = _road(root, road_id, number, [segment], [(0, z), (length, z)])
        for kind, arm in ("predecessor", entry), ("successor", leave):
            _add(road[0], kind, elementType="road", elementId=arm.road, contactPoint=arm.contact)
        link = _add(junction, "connection", id=index, incomingRoad=entry.road)
        link.attrib.update(connectingRoad=str(road_id), contactPoint="start")
        section = _add(_add(road, "lanes"), "laneSection", s=0)
        _lane(_add(section, "center"), 0, "none", 0, "none")
        right = _add(section, "right")
        others = [arm for arm in arms if arm is not entry]
        rim = min(others, key=lambda arm: cmath.phase(arm.outwards / -entry.outwards))
        for rank, (kind, width) in enumerate(plan.lanes, 1):
            if kind == "driving" or leave is rim:
                lane = _lane(right, -rank, kind.replace("parking", "shoulder"), width, "none")
                _add(lane[0], "predecessor", id=rank * entry.arriving_side)
                _add(lane[0], "successor", id=-rank * leave.arriving_side)
                _add(link, "laneLink", **{"from": rank * entry.arriving_side, "to": -rank})
    return junction
