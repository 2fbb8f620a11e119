"""Converts between CARLA's left-handed axes (y to the right) and ROS's. No other file does."""

import math
import warnings
from collections.abc import Sequence

import carla
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, quat_of_rpy

_RADIAN = math.pi / 180


def mirror(x: float, y: float, z: float) -> Vector:
    """A point or direction of either side, in the other's axes."""
    return x, -y, z


def vector_of(v: carla.Vector3D) -> Vector:
    return v.x, -v.y, v.z


def spin_of(angular_velocity_deg: carla.Vector3D) -> Vector:
    """The angular velocity in rad/s. Mirroring y flips an axis of rotation's x and z."""
    w = angular_velocity_deg
    return -math.radians(w.x), math.radians(w.y), -math.radians(w.z)


def yaw_deg_of(rotation: carla.Rotation) -> float:
    return -float(rotation.yaw)


def quat_of(rotation: carla.Rotation) -> Quat:
    """Rz(-yaw) Ry(-pitch) Rx(roll)."""
    return quat_of_rpy(rotation.roll * _RADIAN, -rotation.pitch * _RADIAN, -rotation.yaw * _RADIAN)


def waypoint_of(numbers: Sequence[float]) -> list[float]:
    """A route file's x, y and optional z and yaw, written in CARLA's axes, in ours."""
    return [number * sign for number, sign in zip(numbers, (1, -1, 1, -1), strict=False)]


def carla_location(position: Vector) -> carla.Location:
    return carla.Location(*mirror(*position))


def carla_transform(position: Vector, quat: Quat) -> carla.Transform:
    with warnings.catch_warnings():  # looking straight up or down, any split of roll and yaw does
        warnings.filterwarnings("ignore", "Gimbal lock")
        roll, pitch, yaw = Rotation.from_quat(quat).as_euler("xyz", degrees=True).tolist()
    return carla.Transform(carla_location(position), carla.Rotation(-pitch, -yaw, roll))


def carla_level_transform(position: Vector, yaw_deg: float) -> carla.Transform:
    """A pose with no roll or pitch."""
    return carla.Transform(carla_location(position), carla.Rotation(0.0, -yaw_deg, 0.0))


def carla_steer(steer_left: float) -> float:
    return -steer_left
