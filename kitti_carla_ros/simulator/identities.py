"""Which object a LiDAR point or a pixel belongs to."""

from typing import NamedTuple

import numba
import numpy as np

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.geometry import Array

_FIRST_OBJECT_CLASS, _LAST_OBJECT_CLASS = int(PointClass.PEDESTRIAN), int(PointClass.BICYCLE)
_SLACK_M = 0.15
# An actor at one tick, in the map frame. It stands where it should have been `lag_s` before.
MOVER = np.dtype(
    [
        ("id", "<i8"),
        ("instance", "<i8"),
        ("position", "<f8", 3),
        ("velocity", "<f8", 3),
        ("spin", "<f8", 3),
        ("lag_s", "<f8"),
    ]
)


class ObjectBoxes(NamedTuple):
    instances: Array  # (N,) uint16
    T_box_map: Array  # (N, 4, 4)
    halves_m: Array  # (N, 3)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def is_object(point_class: int) -> bool:
    return _FIRST_OBJECT_CLASS <= point_class <= _LAST_OBJECT_CLASS


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def outside_m(boxes: ObjectBoxes, k: int, x: float, y: float, z: float) -> float:
    """How far a point in the map frame lies outside box k; negative inside."""
    T, worst = boxes.T_box_map, -np.inf
    for axis in range(3):
        along = T[k, axis, 0] * x + T[k, axis, 1] * y + T[k, axis, 2] * z + T[k, axis, 3]
        worst = max(worst, abs(along) - boxes.halves_m[k, axis])
    return worst


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def instance_containing(boxes: ObjectBoxes, x: float, y: float, z: float) -> int:
    """The box that holds the point best, or 0."""
    best, best_m = 0, _SLACK_M
    for k in range(len(boxes.instances)):
        distance_m = outside_m(boxes, k, x, y, z)
        if distance_m < best_m:
            best = boxes.instances[k]
            best_m = distance_m
    return best
