"""CARLA is left-handed (y to the right) and counts in degrees. Both end here."""

import math
import warnings

import carla
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, quat_of_rpy

_RADIAN = math.pi / 180


def vector_of(v: carla.Vector3D) -> Vector:
    return v.x, -v.y, v.z


def spin_of(angular_velocity_deg: carla.Vector3D) -> Vector:
    """A mirror flips the other two components of a rotation's axis."""
    w = angular_velocity_deg
    return -math.radians(w.x), math.radians(w.y), -math.radians(w.z)


def quat_of(rotation: carla.Rotation) -> Quat:
    """Rz(-yaw) Ry(-pitch) Rx(roll)."""
    return quat_of_rpy(rotation.roll * _RADIAN, -rotation.pitch * _RADIAN, -rotation.yaw * _RADIAN)


def transform_of(position: Vector, quat: Quat) -> carla.Transform:
    """A pose of ours as CARLA's."""
    x, y, z = position
    with warnings.catch_warnings():  # looking straight up or down, any split of roll and yaw does
        warnings.filterwarnings("ignore", "Gimbal lock")
        roll, pitch, yaw = Rotation.from_quat(quat).as_euler("xyz", degrees=True).tolist()
    return carla.Transform(carla.Location(x, -y, z), carla.Rotation(-pitch, -yaw, roll))
