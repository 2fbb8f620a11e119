"""Judges our driver and traffic on long drives, by what the server itself reports.

    python benchmarks/driving.py Town01.xodr Town10HD.xodr --speeds-kmh 30 50 --lights 20

A light is met when the ego's nose leaves its trigger box. Braking is the loss of speed over a
sweep; that at lights is any while the next light is red or yellow. Overlaps are pairs of true
boxes, the ego's included, that intersect within 80 m.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import carla
import numpy as np
import shapely

from kitti_carla_ros.core.objects import TrueObject
from kitti_carla_ros.settings.drive import Settings, load_settings
from kitti_carla_ros.simulator.run import SimulationRun
from kitti_carla_ros.simulator.server import embedded_server
from kitti_carla_ros.simulator.session import Session

CHEAP = {
    "simulation": {"step_s": 0.05},
    "lidar": {"channels": 2, "points_per_second": 2000},
    "cameras": {"width": 64, "height": 48},
}
_BOX_HALF_M, _NEAR_M, _MOVING_MPS = 1.5, 80.0, 0.5


@dataclass
class Verdict:
    lights: Counter[str] = field(default_factory=Counter)  # by their state when passed
    speeds_mps: list[float] = field(default_factory=list)  # one a sweep
    light_ahead: list[bool] = field(default_factory=list)  # a red or yellow one
    overlaps: dict[tuple[int, int], str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def stops(self) -> int:
        return int((np.diff((np.array(self.speeds_mps) < 0.1).astype(int)) > 0).sum())

    @property
    def braking_mps2(self) -> float:
        return float(-np.diff(self.speeds_mps).min() * 10)

    @property
    def braking_for_lights_mps2(self) -> float:
        return float(-np.diff(self.speeds_mps)[self.light_ahead[1:]].min(initial=0) * 10)

    @property
    def moving_share(self) -> float:
        return float(np.mean(np.array(self.speeds_mps) > _MOVING_MPS))


def judge(settings: Settings, lights: int) -> Verdict:
    """Drives until it has met that many lights, or for the settings' frames."""
    with ExitStack() as cleanup:
        address = cleanup.enter_context(embedded_server(["--canned"]))
        session = cleanup.enter_context(closing(Session(address, settings)))
        session.open_world()
        run = cleanup.enter_context(closing(SimulationRun(session, lambda: False, sys.exit)))
        verdict, ego, passed = Verdict(warnings=session.warnings), run.scene.ego, False
        for part in run.slices():
            if part.capture is None:
                continue
            verdict.speeds_mps.append(part.motion.velocity_base[0])
            shown = [light.state for light in part.capture.record.lights or () if light.for_ego]
            verdict.light_ahead.append(shown in (["red"], ["yellow"]))
            for pair, kinds in _overlaps(ego, part.capture.record.objects):
                verdict.overlaps.setdefault(pair, f"{kinds} in sweep {len(verdict.speeds_mps)}")
            light = ego.get_traffic_light() if ego.is_at_traffic_light() else None
            was_past, passed = passed, light is not None and _nose_is_past(ego, light)
            if light and passed and not was_past:
                verdict.lights[str(light.state)] += 1
            if verdict.lights.total() == lights or len(verdict.speeds_mps) == settings.frames:
                break
        return verdict


def _nose_is_past(ego: carla.Vehicle, light: carla.TrafficLight) -> bool:
    box = light.get_stop_waypoints()[0].transform
    nose = ego.get_transform().transform(carla.Location(ego.bounding_box.extent.x))
    return bool((nose - box.location).dot(box.get_forward_vector()) > _BOX_HALF_M)


def _overlaps(
    ego: carla.Vehicle, objects: list[TrueObject]
) -> Iterator[tuple[tuple[int, int], str]]:
    corners = [(p.x, -p.y) for p in ego.bounding_box.get_world_vertices(ego.get_transform())]
    near = [
        o for o in objects if not o.scenery and math.dist(o.centre_map[:2], corners[0]) < _NEAR_M
    ]
    outlines = [corners, *(item.corners_map()[:, :2] for item in near)]
    shapes = [shapely.MultiPoint(outline).convex_hull for outline in outlines]
    names = [(0, "ego"), *((item.instance, item.kind) for item in near)]
    for i, j in shapely.STRtree(shapes).query(shapes, "intersects").T:
        if i < j:
            x, y = shapes[i].intersection(shapes[j]).centroid.coords[0]
            yield (names[i][0], names[j][0]), f"{names[i][1]} and {names[j][1]} at {x:.0f}, {y:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("towns", nargs="+", help="OpenDRIVE files, or embedded towns")
    parser.add_argument("--speeds-kmh", nargs="+", type=float, default=[30, 50])
    parser.add_argument("--lights", type=int, default=20, help="how many each drive meets")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-priority", action="store_true", help="keep CARLA's own phases")
    given = parser.parse_args()
    print("Town | km/h | Green, yellow, red | Stops | Braking at lights, ever | Moving | Overlaps")
    for town in given.towns:
        for speed_kmh in given.speeds_kmh:
            ego = {"speed_kmh": speed_kmh, "light_priority": not given.no_priority}
            drive = {"town": town, "seed": given.seed, "frames": 30_000, "ego": ego}
            found = judge(load_settings(CHEAP, drive), given.lights)
            states = ", ".join(str(found.lights[state]) for state in ("Green", "Yellow", "Red"))
            print(
                f"| {Path(town).stem} | {speed_kmh:g} | {states} | {found.stops} | "
                f"{found.braking_for_lights_mps2:.1f}, {found.braking_mps2:.1f} m/s² | "
                f"{found.moving_share:.0%} of "
                f"{len(found.speeds_mps) / 10:.0f} s | {len(found.overlaps)} |",
                *found.overlaps.values(),
                sep="\n  ",
                flush=True,
            )


if __name__ == "__main__":
    main()
