"""Rigid transforms. `T_a_b` is a 4x4 float64 matrix that takes points from frame b to frame a."""

from typing import Any

import numpy as np
import scipy  # loads its subpackages on first use
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# Bodies are x forward, y left, z up; optical frames are x right, y down, z forward.
T_BODY_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def pose_matrix(position: ArrayLike, quat_xyzw: ArrayLike = (0.0, 0.0, 0.0, 1.0)) -> Array:
    """One pose (4, 4), or a stack (N, 4, 4) from stacks of positions and quaternions."""
    rotation = scipy.spatial.transform.Rotation.from_quat(
        np.array(quat_xyzw, dtype=float)
    ).as_matrix()
    T = np.zeros((*rotation.shape[:-2], 4, 4))
    T[..., :3, :3] = rotation
    T[..., :3, 3] = position
    T[..., 3, 3] = 1.0
    return T


def quat_xyzw_of(T: Array) -> Array:
    return np.asarray(
        scipy.spatial.transform.Rotation.from_matrix(np.array(T[..., :3, :3])).as_quat()
    )


def invert(T_a_b: Array) -> Array:
    """The rigid inverse, of one pose or a stack."""
    T_b_a = np.zeros_like(T_a_b)
    T_b_a[..., :3, :3] = np.swapaxes(T_a_b[..., :3, :3], -1, -2)
    T_b_a[..., :3, 3:] = -T_b_a[..., :3, :3] @ T_a_b[..., :3, 3:]
    T_b_a[..., 3, 3] = 1.0
    return T_b_a


def transform_points(T_a_b: Array, points_b: Array) -> Array:
    return np.asarray(points_b @ T_a_b[:3, :3].T + T_a_b[:3, 3])


def project(P: Array, points_cam0: Array) -> tuple[Array, Array]:
    """Pixels (N, 2) and depths (N,). A pixel means nothing unless its depth is positive."""
    homogeneous = transform_points(P, points_cam0)
    depth = homogeneous[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return homogeneous[:, :2] / depth[:, None], depth
