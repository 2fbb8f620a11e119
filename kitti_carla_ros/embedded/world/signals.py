"""Traffic lights: which junctions have them, their masts, and their cycle."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.world import mesh
from kitti_carla_ros.embedded.world.lanes import Lane
from kitti_carla_ros.embedded.world.mesh import OWNER, Look, Material, Tag

RED, YELLOW, GREEN = 0, 1, 2  # As on the wire.
GREEN_S, YELLOW_S, CYCLE_S = 9.0, 2.0, 26.0
LAMP_COLOURS = np.array([(255, 40, 30), (255, 200, 30), (40, 255, 110)], np.float32)
STOP_LINE_M = 4.5  # Before the junction, leaving room for a crossing.


@dataclass(frozen=True)
class Signal:
    """The light for one road into a junction."""

    lanes: list[Lane]
    offset_s: float


def find_signals(lanes: list[Lane], first_spawn: Array) -> list[Signal]:
    """Lights wherever roads cross. The one ahead of the first spawn point starts green."""
    junctions: dict[int, dict[tuple[int, bool], list[Lane]]] = defaultdict(dict)
    for lane in lanes:
        if lane.kind == "driving" and lane.junction < 0:
            for point in lane.end.next(0.05)[:1]:
                if point.is_junction:
                    ways = junctions[point.junction_id]
                    ways.setdefault((lane.road, lane.number > 0), []).append(lane)

    def distance(way: list[Lane]) -> float:
        return min(float(np.linalg.norm(ln.centre - first_spawn, axis=1).min()) for ln in way)

    ordered = [sorted(ways.values(), key=distance) for ways in junctions.values()]
    signals = []
    for index, approaches in enumerate(sorted(ordered, key=lambda ways: distance(ways[0]))):
        axis = approaches[0][0].yaw[-1]
        crossing = [abs(math.cos(way[0].yaw[-1] - axis)) < 0.7 for way in approaches]
        if len(approaches) >= 3 and any(crossing):
            for way, crosses in zip(approaches, crossing, strict=True):
                way.sort(key=lambda lane: abs(lane.number))
                signals.append(Signal(way, index * 7.0 + crosses * CYCLE_S / 2))
    return signals


def states(offsets_s: Array, clock_s: float) -> Array:
    phase = (clock_s + offsets_s) % CYCLE_S
    return (phase < GREEN_S).astype(np.uint8) + (phase < GREEN_S + YELLOW_S)


def stop_lines(signals: list[Signal]) -> Array:
    """A row of x, y and heading for each signal."""
    inner = [signal.lanes[0] for signal in signals]
    places = [lane.at(lane.centre, lane.length - STOP_LINE_M) for lane in inner]
    return np.array([(point[0], point[1], yaw) for point, yaw in places]).reshape(-1, 3)


def mast(signal: Signal, number: int, lanes: list[Lane]) -> Array:
    """A pole at the kerb with a head over the road. Lamps have owner -1 - (3 x signal + state)."""
    lane = signal.lanes[-1]
    beside = [
        other.width[-1]
        for other in lanes
        if other.road == lane.road
        and other.s[-1] == lane.s[-1]
        and other.number / lane.number > 1
        and other.kind != "sidewalk"
    ]
    reach = lane.width[-1] / 2 + sum(beside) + 0.4
    steel = Look(Tag.POLE, Material.PLAIN, (70, 75, 78))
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
    return mesh.placed(mesh.join(parts), lane.centre[-1], lane.yaw[-1])
