"""A sweep in the two point layouts that are published."""

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.core.sweep import SLICE_POINT, Sweep, deskew, xyz_of
from kitti_carla_ros.core.trajectory import Trajectory

# The Velodyne driver's, which KISS-ICP, rko_lio, FAST-LIO, LIO-SAM and GLIM all parse.
RAW_POINT = np.dtype(
    [
        ("x", "<f4"),
        ("y", "<f4"),
        ("z", "<f4"),
        ("intensity", "<f4"),
        ("ring", "<u2"),
        ("time", "<f4"),
    ]
)


def raw_points(sweep: Sweep) -> Array:
    """Skewed and in order of time, which is seconds after the first slice."""
    points = np.empty(len(sweep.points_lidar), RAW_POINT)
    points["x"], points["y"], points["z"] = sweep.points_lidar.T
    points["intensity"] = sweep.intensity
    points["ring"] = sweep.ring
    points["time"] = sweep.seconds_after(sweep.stamps_ns[0])
    return points


def deskewed_points(sample: Sample, T_base_lidar: Array) -> Array:
    """With no time field, or KISS-ICP would correct them a second time."""
    sweep = sample.sweep
    assert sample.trajectory is not None
    assert sweep.slice_points is not None
    points = sweep.slice_points.view(np.uint8).copy().view(SLICE_POINT)
    deskew(sweep, sample.trajectory, T_base_lidar, sample.stamp_ns, out=xyz_of(points))
    return points


def warm_up() -> None:
    """Loads the compiled de-skew, so that the first sweep is not a second late."""
    stamps_ns = np.zeros(1, np.int64)
    sweep = Sweep.from_slices(stamps_ns, [np.zeros(2, SLICE_POINT)])
    for out in None, xyz_of(np.zeros(2, SLICE_POINT)):
        deskew(sweep, Trajectory(stamps_ns, np.eye(4)[None]), np.eye(4), 0, out)
