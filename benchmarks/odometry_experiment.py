"""What motion within a sweep costs LiDAR odometry, in three kinds of town.

python benchmarks/odometry_experiment.py [--towns A,B] [--config FILE]

Records a drive in each town, and gives the very same sweeps to KISS-ICP three ways and to rko_lio.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.sample import IMU_ROW, Sample
from kitti_carla_ros.core.sweep import raw_points
from kitti_carla_ros.estimators.kiss_odometry import KissOdometry
from kitti_carla_ros.estimators.rko_odometry import RkoOdometry
from kitti_carla_ros.metrics.odometry_score import Score
from kitti_carla_ros.recorded.source import open_recording
from kitti_carla_ros.ros.clouds import deskewed_points
from kitti_carla_ros.system.yaml_models import merged, read_yaml

COMMAND = [sys.executable, "-m", "kitti_carla_ros"]
# The speed aimed for in km/h, and enough sweeps for over 400 m.
TOWNS = {"embedded-city": (40, 500), "embedded-hills": (50, 400), "embedded-highway": (80, 270)}
COLUMNS = {
    "none": "KISS-ICP, skewed",
    "own": "KISS-ICP, its own de-skew",
    "exact": "KISS-ICP, exact de-skew (upper bound)",
    "rko_lio": "rko_lio, raw sweeps and IMU",
}


def _xyz_quat(T: Array) -> Any:
    return np.concatenate([T[..., :3, 3], quat_xyzw_of(T)], axis=-1).tolist()


def run_estimators(bag_folder: Path, names: list[str]) -> dict[str, Score]:
    """Each on the clouds as the accumulator publishes them, scored in the LiDAR's frame."""
    bag = open_bag(bag_folder)
    opened = open_recording(bag)
    assert opened is not None
    source = opened[0]
    T_base_lidar = source.rig.kitti.calibration.T_base_lidar
    readings = [cdr.decode_imu(message.data) for message in bag.messages(["/kitti/imu"])]
    imu = np.array(readings, IMU_ROW), source.rig.imus["imu"].T_base_imu
    estimators: dict[str, RkoOdometry | KissOdometry] = {
        name: RkoOdometry(*imu, T_base_lidar) if name == "rko_lio" else KissOdometry(name)
        for name in names
    }
    scores = {name: Score() for name in names}
    for sample in source.frames:
        assert isinstance(sample, Sample) and sample.trajectory is not None, sample
        stamps_ns, truths = sample.trajectory.stamps_ns, _xyz_quat(sample.trajectory.T_map_base)
        sweep = sample.sweeps[source.rig.kitti.lidar]
        raw = int(sweep.stamps_ns[0]), raw_points(sweep)
        exact = sample.stamp_ns, deskewed_points(sample, sweep, T_base_lidar)
        for name, score in scores.items():
            for stamp_ns, truth in zip(stamps_ns.tolist(), truths, strict=True):
                score.add_truth(stamp_ns, truth)
            if pose := estimators[name].register(*(exact if name == "exact" else raw)):
                score.add_estimate(pose[0], _xyz_quat(pose[1]))
            score.pair(T_base_lidar)
    return scores


def record(town: str, changes: dict[str, Any], folder: Path) -> Path:
    speed_kmh, frames = TOWNS[town]
    settings = {
        "carla": "embedded",
        "town": town,
        "frames": frames,
        "layouts": "none",
        # No traffic: skew grows with speed, and one cyclist ahead would set that for a whole drive.
        "vehicles": 0,
        "cyclists": 0,
        "pedestrians": 0,
        "cameras": {"enabled": False},
        "ego": {"speed_kmh": speed_kmh, "obey_lights": False},
    }
    config = folder / "settings.yaml"
    config.write_text(json.dumps(merged(settings, changes)))
    command = [*COMMAND, "record", "--config", str(config), "--out", str(folder / "drive")]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return folder / "drive" / "bag"


def _cell(figures: dict[str, Any]) -> str:
    if figures["translation_percent"] is None:
        return "under 100 m"
    return f"{figures['translation_percent']:.2f} / {figures['rotation_deg_per_100m']:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--towns", default=",".join(TOWNS), help=f"from {', '.join(TOWNS)}")
    parser.add_argument("--config", metavar="FILE", help="settings to lay over the experiment's")
    args = parser.parse_args()
    towns = args.towns.split(",")
    if unknown := set(towns) - set(TOWNS):
        parser.error(f"--towns has {unknown.pop()}; choose from {', '.join(TOWNS)}")
    rows = [["Town", "Driven", *COLUMNS.values()], ["---"] * (2 + len(COLUMNS))]
    for town in towns:
        with tempfile.TemporaryDirectory(prefix="odometry_experiment_") as scratch:
            bag_folder = record(town, read_yaml(args.config) if args.config else {}, Path(scratch))
            scores = run_estimators(bag_folder, list(COLUMNS))
            figures = [score.figures() for score in scores.values()]
            driven = f"{figures[0]['distance_m']:.0f} m in {figures[0]['poses']} sweeps"
            rows.append([town, driven, *map(_cell, figures)])
            print(*rows[-1], sep=" | ", file=sys.stderr)
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    print("\nKITTI's drift in % / deg per 100 m.")


if __name__ == "__main__":
    main()
