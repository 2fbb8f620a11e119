"""CARLA is left-handed (y to the right) and counts in degrees. Both end here."""

import math

import carla

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat

_HALF_RADIAN = math.pi / 360


def vector_of(v: carla.Vector3D) -> Vector:
    return v.x, -v.y, v.z


def spin_of(angular_velocity_deg: carla.Vector3D) -> Vector:
    """A mirror flips the other two components of a rotation's axis."""
    w = angular_velocity_deg
    return -math.radians(w.x), math.radians(w.y), -math.radians(w.z)


def quat_of(rotation: carla.Rotation) -> Quat:
    """Rz(-yaw) Ry(-pitch) Rx(roll)."""
    roll = rotation.roll * _HALF_RADIAN
    pitch = -rotation.pitch * _HALF_RADIAN
    yaw = -rotation.yaw * _HALF_RADIAN
    sr, cr = math.sin(roll), math.cos(roll)
    sp, cp = math.sin(pitch), math.cos(pitch)
    sy, cy = math.sin(yaw), math.cos(yaw)
    return (
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
        cr * cp * cy + sr * sp * sy,
    )


def mount_at(position_base: Vector, yaw_rad: float = 0.0) -> carla.Transform:
    x, y, z = position_base
    return carla.Transform(carla.Location(x, -y, z), carla.Rotation(yaw=-math.degrees(yaw_rad)))
