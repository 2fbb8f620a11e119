"""Samples with known answers: points laid on boxes and a wall, seen from a known motion."""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.geometry import invert, pose_matrix, transform_points
from kitti_carla_ros.core.objects import TrueObject, Visibility
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.writer import DatasetWriter
from kitti_carla_ros.settings.drive import Settings

CALIBRATION = Settings(cameras={"width": 320, "height": 200}).rig.geometry.kitti.calibration
IN_FULL_VIEW = Visibility(box_px=100, blocked_px=0, own_px=70)
MS = 1_000_000
WALL_X_M = 60.0


def turning(stamps_ns, speed=10.0, turn=0.2, tilt=(0.0, 0.0)):
    """A left turn from the origin at 1 s, with the body rolled and pitched by `tilt`."""
    yaw = turn * (stamps_ns / 1e9 - 1)
    position = speed / turn * np.column_stack([np.sin(yaw), 1 - np.cos(yaw), 0 * yaw])
    body = Rotation.from_euler("xy", tilt)
    rotation = Rotation.from_euler("z", yaw[:, None]) * body
    velocity, spin = (
        np.tile(body.inv().apply(vector), (len(yaw), 1)) for vector in ([speed, 0, 0], [0, 0, turn])
    )
    return Trajectory(stamps_ns, pose_matrix(position, rotation.as_quat()), velocity, spin)


def thing(instance=1, kind="car", at=(15.0, 0.0), rpy=(0, 0, 0), **changes):
    size = {"pedestrian": (0.5, 0.6, 1.8), "bicycle": (1.7, 0.6, 1.7)}.get(kind, (4.4, 1.8, 1.5))
    quat = tuple(Rotation.from_euler("xyz", rpy).as_quat())
    made = TrueObject(
        instance, kind, False, (*at, size[2] / 2), quat, size, (0, 0, 0), IN_FULL_VIEW
    )
    return dataclasses.replace(made, **changes)


def _surfaces(things, unhit):
    """Rows of x, y, z in the map, instance and class."""
    rng = np.random.default_rng(0)
    road = rng.uniform((-30, -8, 0), (50, 8, 0), (1500, 3))
    wall = rng.uniform((WALL_X_M, -20, 0), (WALL_X_M, 20, 4), (500, 3))
    parts = [(road, 0, PointClass.ROAD), (wall, 0, PointClass.BUILDING)]
    for one in (one for one in things if one.instance not in unhit):
        unit = rng.uniform(-0.5, 0.5, (200, 3))
        unit /= 2 * np.abs(unit).max(axis=1, keepdims=True)
        points = transform_points(one.T_map_box, unit * one.size_lwh)
        own = PointClass.__members__.get(one.kind.upper(), PointClass.CAR)
        ridden = one.kind in ("bicycle", "motorcycle") and not one.scenery
        parts.append((points[:100], one.instance, own))
        parts.append((points[100:], one.instance, PointClass.RIDER if ridden else own))
    return np.vstack([np.c_[p, np.tile(rest, (len(p), 1))] for p, *rest in parts])


def sample(index, things=(), motion=turning, unhit=()):
    """A sweep of 100 slices that starts at the rear and turns clockwise."""
    stamps_ns = (1000 + 100 * index + np.arange(100, dtype=np.int64)) * MS
    trajectory = motion(stamps_ns)
    T_lidar_map = invert(trajectory.T_map_base @ CALIBRATION.T_base_lidar)
    rows = _surfaces(things, unhit)
    x, y, _ = transform_points(T_lidar_map[50], rows[:, :3]).T
    instant = (100 * (0.5 - np.arctan2(y, x) / (2 * np.pi))).astype(np.int32).clip(0, 99)
    rows, instant = rows[np.argsort(instant)], np.sort(instant)
    T = T_lidar_map[instant]
    rng = np.random.default_rng(index)
    sweep = Sweep(
        points=(np.einsum("nij,nj->ni", T[:, :3, :3], rows[:, :3]) + T[:, :3, 3]).astype("f4"),
        intensity=rng.random(len(rows), np.float32),
        stamps_ns=stamps_ns,
        instant=instant,
        ring=rng.integers(0, 64, len(rows), np.uint8),
        cos_incidence=rng.random(len(rows), np.float32),
        instances=rows[:, 3].astype(np.uint16),
        classes=rows[:, 4].astype(np.uint8),
    )
    images = {side: rng.integers(0, 256, (200, 320, 3), np.uint8) for side in ("left", "right")}
    return Sample(
        int(stamps_ns[50]), {"velodyne": sweep}, trajectory, images, objects=tuple(things)
    )


def foreign(index, poses=True, cameras=()):
    """As a stranger's bag gives it: no classes, objects or velocities."""
    full = sample(index)
    sweep = dataclasses.replace(
        full.sweeps["velodyne"], cos_incidence=None, instances=None, classes=None
    )
    trajectory = Trajectory(full.trajectory.stamps_ns, full.trajectory.T_map_base)
    images = {side: full.images[side] for side in cameras}
    return Sample(full.stamp_ns, {"velodyne": sweep}, trajectory if poses else None, images)


def write(folder, samples, layouts, **options):
    """Returns the remarks as one text."""
    samples = list(samples)
    cameras = tuple(side for side in ("left", "right") if side in samples[0].images)
    calibration = dataclasses.replace(CALIBRATION, cameras=cameras)
    writer = DatasetWriter(
        folder, Rig.of_calibration(calibration), Export(layouts=layouts, **options)
    )
    for one in samples:
        writer.add(one)
    return "\n".join(writer.finish())


def scan(path):
    return np.fromfile(path, "<f4").reshape(-1, 4)


def true_lidar_poses(samples):
    poses = np.array([s.trajectory.at(s.stamp_ns)[0] for s in samples]) @ CALIBRATION.T_base_lidar
    return invert(poses[0]) @ poses
