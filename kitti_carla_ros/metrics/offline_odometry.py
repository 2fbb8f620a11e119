"""KISS-ICP on any source, without ROS, scored against its poses where it has some."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.sample import Sample, Source
from kitti_carla_ros.core.sweep import deskew, raw_points
from kitti_carla_ros.estimators.kiss_odometry import KissOdometry
from kitti_carla_ros.metrics.odometry_score import DESKEW_NOTES, Score, write_trajectory
from kitti_carla_ros.system.extras import require


def run_kiss(source: Source, mode: str, folder: Path) -> str:
    """Writes the trajectories into `folder`, and returns a summary. `mode` is a de-skew mode."""
    require("odometry", "kiss_icp")
    if mode == "exact" and not source.has_poses:
        raise KittiCarlaError("--deskew exact needs poses, and there are none; choose own or none.")
    kiss, score, T_base_lidar = (
        KissOdometry(mode),
        Score(),
        source.rig.kitti.calibration.T_base_lidar,
    )
    estimates: dict[int, Array] = {}
    timed = False
    for sample in tqdm(source.frames, total=source.frames_expected, unit=" sweeps", disable=None):
        if not isinstance(sample, Sample):
            continue
        sweep = sample.sweeps[source.rig.kitti.lidar]
        points, stamp_ns = raw_points(sweep), int(sweep.stamps_ns[0])
        timed |= len(sweep.stamps_ns) > 1
        if truth := sample.trajectory:
            for true_ns, T_map_base in zip(truth.stamps_ns.tolist(), truth.T_map_base, strict=True):
                score.add_truth(true_ns, _xyz_quat(T_map_base))
            if mode == "exact":
                stamp_ns = sample.stamp_ns
                xyz = deskew(sweep, truth, T_base_lidar, stamp_ns)
                points["x"], points["y"], points["z"] = xyz.T
        stamp_ns, T_origin_lidar = kiss.register(stamp_ns, points)
        estimates[stamp_ns] = T_origin_lidar
        if truth:
            score.add_estimate(stamp_ns, _xyz_quat(T_origin_lidar))
            score.pair(T_base_lidar)
    if not estimates:
        raise KittiCarlaError("the bag holds no usable sweep; `kitti-carla convert` lists why.")
    deskewed = mode if timed else "stored"
    if not score.stamps_ns:
        write_trajectory(folder, "estimate", list(estimates), np.array(list(estimates.values())))
        written = f"{len(estimates)} poses of the LiDAR are in {folder}."
        return f"{written} {DESKEW_NOTES[deskewed]} No truth, so no score."
    score.finish()
    cure = "Put the bag's poses on the LiDAR's clock with --time-offset TOPIC=S."
    return score.write(folder, deskewed, {"estimate": "KISS-ICP", "plan": source.plan}, cure)


def _xyz_quat(T: Array) -> list[float]:
    return [*T[:3, 3], *quat_xyzw_of(T)]
