"""The traffic lights and signs of an OpenDRIVE file: their trigger boxes, phases and masts."""

import math
import xml.etree.ElementTree as ET
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.world import mesh
from kitti_carla_ros.embedded.world.lanes import Lane, parse
from kitti_carla_ros.embedded.world.mesh import OWNER, Look, Material, Tag

RED, YELLOW, GREEN = 0, 1, 2  # As on the wire.
LAMP_COLOURS = np.array([(255, 40, 30), (255, 200, 30), (40, 255, 110)], np.float32)
LIGHT, STOP, YIELD, LIMIT = range(4)
_KINDS = {"1000001": LIGHT, "206": STOP, "205": YIELD, "274": LIMIT}
_ACTOR_NAMES = ("traffic_light", "stop", "yield", "speed_limit")
# CARLA's box is 3 m long and half a lane wide, and its middle is 3 m before the signal.
BOX_HALF_M, _BOX_BEFORE_M = 1.5, 3.0
_MAST_AFTER_M = 6.0


class Gate(NamedTuple):
    """The middle of a trigger box."""

    lane: Lane
    along_m: float

    @property
    def box(self) -> tuple[float, ...]:
        """Its middle, half sizes and heading."""
        middle, yaw = self.lane.at(self.lane.centre, self.along_m)
        return *middle.tolist(), BOX_HALF_M, float(self.lane.width.max()) / 4, 1.0, yaw


@dataclass(frozen=True)
class Signal:
    id: str
    kind: int
    value: float  # A limit's km/h.
    gates: list[Gate]  # From the centre line outwards.
    group: str  # Its phases take turns.
    phase: str  # Its lights change together.

    @property
    def type_id(self) -> str:
        return f"traffic.{_ACTOR_NAMES[self.kind]}" + f".{self.value:.0f}" * (self.kind == LIMIT)

    @property
    def place(self) -> tuple[Array, float]:
        """The point and heading on the outermost lane beside which the mast stands."""
        lane, along_m = self.gates[-1]
        if along_m + _MAST_AFTER_M > lane.length - 0.1:
            return lane.centre[-1], lane.yaw[-1]
        return lane.at(lane.centre, along_m + _MAST_AFTER_M)


def read_signals(opendrive: str, lanes: list[Lane], first_spawn: Array) -> list[Signal]:
    """The signals, with the lights first and among them the nearest to the first spawn point."""
    root, on_road = parse(opendrive), defaultdict(list)
    for lane in lanes:
        on_road[lane.road].append(lane)
    gates: dict[str, dict[tuple[int, int], Gate]] = defaultdict(dict)
    for road in root.iterfind("road"):
        for reference in (*road.iter("signal"), *road.iter("signalReference")):
            for gate in _gates(reference, int(road.attrib["id"]), on_road):
                gates[reference.attrib["id"]][gate.lane.road, gate.lane.number] = gate
    phases = {c.get("signalId"): p.attrib["id"] for p in root.iterfind("controller") for c in p}
    groups = {
        controller.get("id"): junction.attrib["id"]
        for junction in root.iterfind("junction")
        for controller in junction.iterfind("controller")
    }
    signals = []
    for element in root.iter("signal"):
        name, kind = element.attrib["id"], _KINDS.get(element.get("type", ""))
        if kind is not None and (own := gates.pop(name, None)):
            phase, value = phases.get(name, f"of {name}"), float(element.get("value") or 0)
            ordered = sorted(own.values(), key=lambda gate: abs(gate.lane.number))
            signals.append(Signal(name, kind, value, ordered, groups.get(phase, phase), phase))
    return sorted(signals, key=lambda s: (s.kind, math.dist(s.gates[0].box[:3], first_spawn)))


def _gates(reference: ET.Element, road: int, on_road: dict[int, list[Lane]]) -> Iterator[Gate]:
    """A gate on each lane that a signal is valid for, moved out of a junction as CARLA does."""
    spans = [
        sorted((int(validity.attrib["fromLane"]), int(validity.attrib["toLane"])))
        for validity in reference.iterfind("validity")
    ] or [{"+": [1, 99], "-": [-99, -1]}.get(reference.get("orientation", ""), [-99, 99])]
    s = float(reference.attrib["s"])
    for lane in on_road[road]:
        valid = any(low <= lane.number <= high for low, high in spans)
        if not (valid and lane.kind == "driving" and _holds(lane, s)):
            continue
        along_m, before = abs(s - lane.s[0]), []
        if lane.junction >= 0:
            before = lane.middle.previous(abs(lane.middle.s - lane.s[0]) + 0.05)
        if len(before) == 1 and not (point := before[0]).is_junction:
            same = (o for o in on_road[point.road_id] if o.number == point.lane_id)
            lane = next((other for other in same if _holds(other, point.s)), lane)
            along_m = lane.length
        yield Gate(lane, max(along_m - _BOX_BEFORE_M, 0.0))


def _holds(lane: Lane, s: float) -> bool:
    return bool(lane.s.min() - 0.01 <= s <= lane.s.max() + 0.01)


def kerb_m(signal: Signal, lanes: list[Lane]) -> float:
    """How far to the right of its `place` the mast stands."""
    lane = signal.gates[-1].lane
    beside = [
        other.width[-1]
        for other in lanes
        if other.road == lane.road
        and other.s[-1] == lane.s[-1]
        and other.number / lane.number > 1
        and other.kind != "sidewalk"
    ]
    return float(lane.width[-1] / 2 + sum(beside) + 0.4)


def mast(signal: Signal, number: int, lanes: list[Lane]) -> Array:
    """A pole at the kerb, with a sign or two heads. Lamps have owner -1 - (3 x signal + state)."""
    reach, steel = kerb_m(signal, lanes), Look(Tag.POLE, Material.PLAIN, (70, 75, 78))
    if signal.kind != LIGHT:
        face = Look(Tag.TRAFFIC_SIGN, Material.PLAIN, (200, 30, 30))
        pole = mesh.tube((0, reach, -1), (0, reach, 2.8), 0.04, steel)
        sign = mesh.tube((-0.07, reach, 2.5), (-0.04, reach, 2.5), 0.38, face, 8)
        return mesh.placed(mesh.join([pole, sign]), *signal.place)
    housing = Look(Tag.TRAFFIC_LIGHT, Material.PLAIN, (35, 35, 30))
    parts = [
        mesh.tube((0, reach, -1), (0, reach, 6.2), (0.13, 0.09), steel),
        mesh.tube((0, reach, 6.0), (0, 0, 6.0), 0.06, steel),
    ]
    for y, z in (0.0, 4.9), (reach, 2.4):
        parts.append(mesh.box((-0.35, y - 0.22, z), (-0.08, y + 0.22, z + 1.2), housing))
        for state in RED, YELLOW, GREEN:
            height = z + 0.98 - 0.38 * state
            look = Look(Tag.TRAFFIC_LIGHT, Material.LAMP, (0, 0, 0))
            lamp = mesh.tube((-0.38, y, height), (-0.34, y, height), 0.16, look, 8)
            lamp[:, OWNER] = -1 - (3 * number + state)
            parts.append(lamp)
    return mesh.placed(mesh.join(parts), *signal.place)
