"""Stands in for the ROS package of this name: the one function that our nodes call."""

from typing import Any

from numpy.typing import NDArray
from scipy.spatial.transform import Rotation


def quaternion_from_matrix(matrix: NDArray[Any]) -> list[float]:
    """x, y, z, w."""
    return list(Rotation.from_matrix(matrix[:3, :3]).as_quat(canonical=True))
