"""Where the things of a levelled scan stand, seen from above. A place is x + iy."""

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.ground import LEVEL_Z_M

_REACH_M, _CELL_M, _CELLS = 50.0, 0.2, 512
_BODY_M = (0.3, 2.0)  # the heights at which a thing takes up room
_FEET_M = 0.1


def places_of(rows: Array) -> Array:
    """Of points or boxes."""
    return np.asarray(rows[:, 0] + 1j * rows[:, 1])


def is_raised(points_level: Array) -> Array:
    """Marks the points that are above the ground, and near enough to have a cell."""
    x, y, z = points_level[:, :3].T
    return np.asarray((z > LEVEL_Z_M + _FEET_M) & (x * x + y * y < _REACH_M**2))


def takes_room(points_level: Array) -> Array:
    """Marks the points that are neither a kerb nor overhead."""
    heights_m = points_level[:, 2] - LEVEL_Z_M
    return np.asarray((heights_m > _BODY_M[0]) & (heights_m < _BODY_M[1]))


def cell_of(places: Array) -> tuple[Array, Array]:
    row, column = (
        (own / _CELL_M + _CELLS / 2).astype(np.intp).clip(0, _CELLS - 1)
        for own in (places.real, places.imag)
    )
    return row, column


def occupancy(places: Array) -> Array:
    """A map that is 1 in the cells of these places."""
    occupied = np.zeros((_CELLS, _CELLS), np.uint8)
    occupied[cell_of(places)] = 1
    return occupied
