"""Puts the crowns of trees over the things in a scan.

In a simulated town little but a trunk has leaves low above it. A network that is shown only that
misses a car that is parked under a tree.
"""

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.ground import LEVEL_Z_M
from kitti_carla_ros.detection.occupancy import is_raised, places_of, takes_room

_ASIDE_M, _TOP_M = 1.0, 4.2
# Each crown draws its own from these ranges.
_LEAVES, _DEVIATION_M, _BOTTOM_M, _BRIGHTEST = (30, 400), (0.4, 1.2), (2.0, 3.0), (0.2, 0.7)


def with_crowns(points_level: Array, crowns: int, rng: np.random.Generator) -> Array:
    """The points, and then those of that many crowns."""
    raised = points_level.compress(is_raised(points_level), axis=0)
    things, parts = places_of(raised[takes_room(raised)]), [points_level]
    weights = 1 + np.abs(things).astype(float) ** 2  # a far thing has fewer points
    for place in rng.choice(things, crowns, p=weights / weights.sum()) if len(things) else ():
        leaves = rng.integers(*_LEAVES)
        middle = rng.normal((place.real, place.imag), _ASIDE_M)
        xy = rng.normal(middle, rng.uniform(*_DEVIATION_M), (leaves, 2))
        z = LEVEL_Z_M + rng.uniform(rng.uniform(*_BOTTOM_M), _TOP_M, leaves)
        parts.append(np.c_[xy, z, rng.uniform(0, rng.uniform(*_BRIGHTEST), leaves)])
    return np.concatenate(parts, dtype=np.float32)
