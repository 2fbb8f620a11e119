"""A route: the line that the ego follows, in the map frame."""

from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.core.geometry import Array

SPACING_M = 1.0


def distances_m(points: Array) -> Array:
    """How far along a line each of its points lies, seen from above."""
    return np.append(0, np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1).cumsum())


def resampled(points: Array, at_m: Array) -> Array:
    along_m = distances_m(points)
    return np.column_stack([np.interp(at_m, along_m, column) for column in points.T])


@dataclass(frozen=True)
class Route:
    points_map: Array  # (N, 3), about `SPACING_M` apart
    in_junction: Array  # (N,) bool
    closed: bool  # the last point leads on to the first
    end: str = "the route has ended"  # why an open one goes no further

    @property
    def length_m(self) -> float:
        return len(self.points_map) * SPACING_M

    def indices(self, first: int, count: int) -> Array:
        """`count` indices from `first`: wrapped on a closed route, clamped on an open one."""
        indices, total = np.arange(first, first + count), len(self.points_map)
        return indices % total if self.closed else indices.clip(0, total - 1)

    def yaws_rad(self, indices: Array) -> Array:
        before, after = (self.indices(step, len(self.points_map))[indices] for step in (-1, 1))
        dx, dy, _ = (self.points_map[after] - self.points_map[before]).T
        return np.asarray(np.arctan2(dy, dx))
