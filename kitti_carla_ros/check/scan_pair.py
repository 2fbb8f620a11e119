"""Scan matching: tests which motion aligns two scans.

Traffic and featureless roads make any absolute score unreliable. So a motion is blamed only when
another places many points that it does not, and loses few that it does.
"""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, invert, transform_points

LEAST_POINTS = 200
_VOXEL_M = 0.3
_SCALES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.25, 1.5, 2.0, 2.5, 3.3)
_HEADINGS = Rotation.from_euler("z", np.arange(30, 360, 30)[:, None], degrees=True).as_matrix()


def thinned(points_lidar: Array) -> Array:
    """The indices of one point in each voxel, so that a lorry alongside does not dominate."""
    distance = np.linalg.norm(points_lidar, axis=1)
    near = np.flatnonzero((distance > 1) & (distance < 60))
    voxel = np.floor(points_lidar[near] / _VOXEL_M).astype(np.int64) @ (2**20, 2**10, 1)
    return np.asarray(near[np.unique(voxel, return_index=True)[1]])


class ScanPair:
    """The earlier scan as small planes, and a sample of the later one's points.

    Each motion `T` is the later scan's pose in the earlier one's frame.
    """

    def __init__(self, earlier: Array, later: Array) -> None:
        self._targets = earlier
        self._tree = KDTree(earlier)
        later = later[:: len(later) // 5000 + 1]
        self._points = later
        self._tolerance_m = 0.08 + 0.003 * np.linalg.norm(later, axis=1)
        around = earlier[self._tree.query(earlier, k=8)[1]]
        around -= around.mean(axis=1, keepdims=True)
        self._normals = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][:, :, 0]

    def distances_m(self, T: Array) -> Array:
        """Each point's distance from the earlier scan's surfaces; infinite if none is near."""
        return np.asarray(np.abs(self._residuals(T, 1.0)[2]))

    def fits(self, T: Array) -> Array:
        return np.asarray(self.distances_m(T) < self._tolerance_m)

    def refined(self, T: Array) -> Array:
        """Point-to-plane ICP, damped so that it stays put along a featureless road."""
        for reach_m in (1.0, 0.6, 0.4, 0.3, 0.2, 0.15, 0.1):
            points, normals, along = self._residuals(T, 1.5)
            used = np.abs(along) < reach_m
            J = np.hstack([np.cross(points[used], normals[used]), normals[used]])
            step = np.linalg.solve(J.T @ J + 5 * np.eye(6), J.T @ along[used])
            change = np.eye(4)
            change[:3, :3], change[:3, 3] = Rotation.from_rotvec(step[:3]).as_matrix(), step[3:]
            T = change @ T
        return T

    def better_than(self, given: Array, others: Iterable[Array]) -> Array | None:
        """A motion that fits clearly better, searched from `others` and variants of `given`."""
        step = given[:3, 3]
        guesses = [given, *others]
        for travel in (*(step * scale for scale in _SCALES), *(_HEADINGS @ step)):
            guesses.append(given.copy())
            guesses[-1][:3, 3] = travel
        if np.linalg.norm(step) < 0.5:
            # The poses stand still, so try driving ahead.
            guesses += [np.eye(4) + np.eye(4, k=3) * metres for metres in np.arange(0.7, 8, 0.7)]
        best = self.refined(max(guesses, key=lambda T: self.fits(T).sum()))
        fits, better = self.fits(given), self.fits(best)
        gained, lost = (better & ~fits).sum(), (fits & ~better).sum()
        if alike(given, best) or gained < 3 * lost + max(40, 0.02 * len(fits)):
            return None
        return best

    def _residuals(self, T: Array, reach_m: float) -> tuple[Array, Array, Array]:
        points = transform_points(T, self._points)
        distance, nearest = self._tree.query(points, distance_upper_bound=reach_m)
        found = np.isfinite(distance)
        nearest = np.where(found, nearest, 0)
        normals = self._normals[nearest]
        along = np.einsum("ij,ij->i", self._targets[nearest] - points, normals)
        return points, normals, np.where(found, along, np.inf)


def angle_deg(T: Array) -> float:
    return float(np.degrees(Rotation.from_matrix(T[:3, :3]).magnitude()))


def alike(T: Array, best: Array) -> bool:
    """Whether two motions differ by no more than real GPS poses and skewed scans do."""
    error = invert(best) @ T
    near = np.linalg.norm(error[:3, 3]) < 0.15 + 0.05 * np.linalg.norm(best[:3, 3])
    return bool(near) and angle_deg(error) < 0.5 + 0.1 * angle_deg(best)
