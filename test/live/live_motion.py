"""A winding, rolling, accelerating drive in closed form, and a plain strapdown integrator."""

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import pose_matrix
from kitti_carla_ros.core.trajectory import Motion


def motion_at(t):
    position = (8 * t + 0.2 * t**2, 15 * np.sin(0.4 * t), np.cos(0.5 * t))
    velocity = (8 + 0.4 * t, 6 * np.cos(0.4 * t), -0.5 * np.sin(0.5 * t))
    turn = Rotation.from_euler("ZYX", (0.6 * np.cos(0.4 * t), 0.1 * np.sin(t), 0.05 * np.cos(t)))
    return Motion(position, tuple(turn.as_quat()), tuple(turn.inv().apply(velocity)), (0, 0, 0))


def pose_at(t):
    return pose_matrix(*motion_at(t)[:2])


def integrated_error_m(start, readings, period_s, end_position):
    """Each reading is an angular velocity and a specific force, in the middle of its period."""
    turn = Rotation.from_quat(start.quat_xyzw)
    position, velocity = np.array(start.position_map), turn.apply(start.velocity_base)
    for spin, force in readings:
        half = Rotation.from_rotvec(np.array(spin) * period_s / 2)
        gained = ((turn * half).apply(force) - (0, 0, 9.81)) * period_s
        position = position + (velocity + gained / 2) * period_s
        turn, velocity = turn * half * half, velocity + gained
    return np.linalg.norm(position - end_position)
