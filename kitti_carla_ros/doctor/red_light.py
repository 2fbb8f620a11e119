"""Drives up to a red light on a server, and on when it turns green."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kitti_carla_ros.doctor.findings import Diagnosis, judged
from kitti_carla_ros.settings.drive import Settings, load_settings
from kitti_carla_ros.settings.route_file import RouteFile
from kitti_carla_ros.simulator.driver import RouteDriver
from kitti_carla_ros.simulator.run import SimulationRun
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.signals import Signals

_RUN_UP_M, _BEYOND_M = 45.0, 30.0
_LONGEST_S, _GREEN_S, _GENTLE_MPS2 = 20.0, 2.0, 3.5


def settings_for_a_light(session: Session, route_path: Path) -> Settings | None:
    """A quick drive on an empty road with a light, whose route it writes. None if there is none."""
    if not (waypoints := Signals(session).way_past_a_light(_RUN_UP_M, _BEYOND_M)):
        return None
    route_path.write_text(RouteFile(waypoints=waypoints).text())
    wanted = session.settings
    return load_settings(
        wanted.model_dump(include={"town": True, "ego": {"model"}, "simulation": True}),
        dict.fromkeys(("vehicles", "cyclists", "pedestrians"), 0),
        {"route": str(route_path), "ego": {"light_priority": False}},
        {"simulation": {"step_s": 0.01, "settle_s": 1}, "cameras": {"enabled": False}},
        {"lidar": {"channels": 2, "points_per_second": 2000, "position_m": [0, 0, 5]}},
    )


def meet_red_light(drive: SimulationRun, settings: Settings) -> Iterator[Diagnosis]:
    driver, sweep_s = drive.scene.driver, settings.sweep_ns / 1e9
    assert isinstance(driver, RouteDriver)
    sweeps_mps = (part.motion.velocity_base[0] for part in drive.slices() if part.ends_sweep)
    speeds = [next(sweeps_mps)]
    if (line := driver.follower.next_light) is None:
        yield judged(False, "Red light", "The driver did not find the light on its route.")
        return
    with drive.scene.signals.held(line.mark.signal, "red"):
        while driver.time_s < _LONGEST_S and not (max(speeds) > 1 and speeds[-1] < 0.01):
            speeds.append(next(sweeps_mps))
    gap_m, braking = line.along_m - driver.follower.front_m, -np.diff(speeds).min() / sweep_s
    with drive.scene.signals.held(line.mark.signal, "green"):
        after_mps = [next(sweeps_mps) for _ in range(math.ceil(_GREEN_S / sweep_s))][-1]
    yield judged(
        0 < gap_m < 2 and braking < _GENTLE_MPS2 and after_mps > 1,
        "Red light",
        f"From {3.6 * max(speeds):.0f} km/h the ego braked at up to {braking:.1f} m/s^2, to "
        f"{gap_m:.1f} m before the line. After {_GREEN_S:.0f} s of green it did "
        f"{3.6 * after_mps:.0f} km/h.",
    )
