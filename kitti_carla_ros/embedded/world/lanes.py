"""An OpenDRIVE network as sampled lanes, and the spawn points on them.

CARLA's own map code evaluates the geometry, so the surface lies where its waypoints do.
"""

import math
import re
import xml.etree.ElementTree as ET
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.jit import Array

MAX_EXTENT_M = 5000
Key = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Lane:
    """One lane of one lane section. Samples run in the direction of travel."""

    road: int
    number: int
    kind: str
    junction: int  # Or -1.
    outermost: bool
    s: Array
    centre: Array
    yaw: Array  # Radians.
    width: Array
    middle: Any  # carla.Waypoint, like the next.
    end: Any

    def offset(self, share: float, metres: float = 0.0, lift: float = 0.0) -> Array:
        """The line to the right of the centre by a share of the width plus some metres."""
        right = share * self.width + metres
        shift = [-np.sin(self.yaw) * right, np.cos(self.yaw) * right, np.full_like(right, lift)]
        return np.asarray(self.centre + np.stack(shift, axis=1))

    @property
    def length(self) -> float:
        return float(abs(self.s[-1] - self.s[0]))

    def at(self, line: Array, distance: float) -> tuple[Array, float]:
        """Point and heading on one of this lane's lines, a distance from its start."""
        place = np.clip(distance / self.length, 0, 1) * (len(line) - 1)
        index = min(int(place), len(line) - 2)
        step = line[index + 1] - line[index]
        return line[index] + step * (place - index), math.atan2(step[1], step[0])


def read_lanes(opendrive: str) -> list[Lane]:
    try:
        roads = parse(opendrive).findall("road")
        network = carla.Map("embedded", opendrive)
        lanes = [lane for road in roads for lane in _road_lanes(network, road)]
    except (ET.ParseError, RuntimeError, KeyError, ValueError) as error:
        raise KittiCarlaError(
            f"not valid OpenDRIVE ({error}); give a complete .xodr file"
        ) from error
    if not any(lane.kind == "driving" for lane in lanes):
        raise KittiCarlaError("the OpenDRIVE has no driving lane; give a road network")
    extent = np.ptp(np.concatenate([lane.centre for lane in lanes]), axis=0).max()
    if not extent <= MAX_EXTENT_M:
        raise KittiCarlaError(
            f"the road network spans {extent:.0f} m, and the embedded server builds up to "
            f"{MAX_EXTENT_M} m; cut it down or use a real CARLA server"
        )
    return lanes


def parse(opendrive: str) -> ET.Element:
    """Reads the XML. Like CARLA, it allows a late declaration, -- in a comment, and a bare &."""
    text = re.sub(r"<!--.*?-->|<\?xml.*?\?>", "", opendrive, flags=re.S)
    return ET.fromstring(re.sub(r"&(?!(amp|lt|gt|quot|apos|#\w+);)", "&amp;", text))


def _road_lanes(network: Any, road: ET.Element) -> list[Lane]:
    road_id, junction = int(road.attrib["id"]), int(road.get("junction", "-1"))
    sections = road.findall("lanes/laneSection")
    starts = [float(section.attrib["s"]) for section in sections]
    stops = [*starts[1:], float(road.attrib["length"])]
    lanes = []
    for section, start, stop in zip(sections, starts, stops, strict=False):
        if stop - start < 0.01:
            continue
        if stop - start > 4 * MAX_EXTENT_M:
            raise ValueError(f"road {road_id} is {stop:.0f} m long")
        count = math.ceil((stop - start) / (2.0 if junction < 0 else 1.0))
        kinds = {int(lane.attrib["id"]): lane.get("type", "") for lane in section.iter("lane")}
        for number, kind in kinds.items():
            # Just inside the section, since a float32 distance at its end may fall in the next.
            s = np.linspace(start + 1e-3, stop - 1e-3, count + 1)[:: 1 if number < 0 else -1]
            points = [network.get_waypoint_xodr(road_id, number, at) for at in s.tolist() if number]
            if not points or any(point is None for point in points):
                continue
            table = np.array([_sample(point) for point in points])
            outermost = number + (1 if number > 0 else -1) not in kinds
            shape = s, table[:, :3], np.radians(table[:, 3]), table[:, 4]
            waypoints = points[len(points) // 2], points[-1]
            lanes.append(Lane(road_id, number, kind, junction, outermost, *shape, *waypoints))
    return lanes


def _sample(waypoint: Any) -> tuple[float, ...]:
    transform = waypoint.transform
    location = transform.location
    return location.x, location.y, location.z, transform.rotation.yaw, waypoint.lane_width


def _key(waypoint: Any) -> Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def spawn_points(lanes: list[Lane]) -> list[tuple[Array, float]]:
    """Positions and headings that lead to a long drive. The first is just before a forced turn."""
    driving = {_key(lane.end): lane for lane in lanes if lane.kind == "driving"}
    onward = {
        key: {_key(point) for point in lane.end.next(0.05)} & driving.keys()
        for key, lane in driving.items()
    }
    reach = _shortest_drive(driving, onward)
    open_road = [key for key, lane in driving.items() if lane.junction < 0 and lane.width.min() > 2]
    chosen = [key for key in open_road if reach[key] > 500] or open_road

    def must_turn(key: Key) -> bool:
        exits = [driving[following] for following in onward[key]]
        turns = [way.junction >= 0 and math.cos(way.yaw[-1] - way.yaw[0]) < 0.5 for way in exits]
        return bool(turns) and all(turns) and driving[key].length > 30

    points = []
    for key in sorted(chosen, key=lambda key: not must_turn(key)):
        lane = driving[key]
        distances = np.arange(lane.length - 20, 5, -15.0).tolist()
        if not distances and lane.length > 14:
            distances = [lane.length / 2]
        if not onward[key]:
            distances.reverse()  # furthest from the dead end first
        points += [lane.at(lane.centre, distance) for distance in distances]
    return points


def _shortest_drive(driving: dict[Key, Lane], onward: dict[Key, set[Key]]) -> dict[Key, float]:
    """Metres from each lane's end to the nearest dead end that it leads to."""
    before = defaultdict(list)
    for key, following in onward.items():
        for successor in following:
            before[successor].append(key)
    reach = {key: math.inf if onward[key] else 0.0 for key in driving}
    pending = [key for key in driving if not onward[key]]
    for key in pending:
        for earlier in before[key]:
            if reach[key] + driving[key].length < reach[earlier]:
                reach[earlier] = reach[key] + driving[key].length
                pending.append(earlier)
    return reach
