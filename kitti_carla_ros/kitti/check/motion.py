"""Scans against poses: does the motion between two scans lay one on the other?

Traffic and featureless roads make any absolute score unreliable. So the poses are blamed only
when another motion places many points that they do not, and loses few that they do.
"""

from collections import Counter

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, invert, transform_points
from kitti_carla_ros.kitti.check.drive import MIRROR_Y, Drive, spread
from kitti_carla_ros.kitti.check.log import counted

PAIRS = 6
PAIR_TRAVEL_M = 1.5
PAIR_FRAMES = 5
VOXEL_M = 0.3
_SCALES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.25, 1.5, 2.0, 2.5, 3.3)
_FIRST_MOVING_CLASS = 252


class _Pair:
    """The earlier scan as small planes, and a sample of the later one's points."""

    def __init__(self, earlier: Array, later: Array) -> None:
        self._targets = earlier
        self._tree = KDTree(earlier)
        later = later[:: len(later) // 5000 + 1]
        self._points = later
        self._tolerance_m = 0.08 + 0.003 * np.linalg.norm(later, axis=1)
        around = earlier[self._tree.query(earlier, k=8)[1]]
        around -= around.mean(axis=1, keepdims=True)
        self._normals = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][:, :, 0]

    def _residuals(self, T: Array, reach_m: float) -> tuple[Array, Array, Array]:
        points = transform_points(T, self._points)
        distance, nearest = self._tree.query(points, distance_upper_bound=reach_m)
        found = np.isfinite(distance)
        nearest = np.where(found, nearest, 0)
        normals = self._normals[nearest]
        along = np.einsum("ij,ij->i", self._targets[nearest] - points, normals)
        return points, normals, np.where(found, along, np.inf)

    def fits(self, T: Array) -> Array:
        return np.asarray(np.abs(self._residuals(T, 1.0)[2]) < self._tolerance_m)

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


def check_motion(drive: Drive) -> None:
    log, poses = drive.log, drive.T_world_lidar
    if poses is None or drive.poses_path is None:
        log.skipped("there are no usable poses")
        return
    shares, causes = [], []
    for first, last in _pairs(drive, poses):
        earlier, later = _thinned(drive, first), _thinned(drive, last)
        if min(len(earlier), len(later)) < 200:
            continue
        share, cause = _judge(_Pair(earlier, later), drive, invert(poses[first]) @ poses[last])
        shares.append(share)
        if cause:
            causes.append((cause, first, last))
    if not shares:
        log.skipped("that takes two scans of some size")
    elif len(causes) > len(shares) / 2:
        kind, _ = Counter(cause[:30] for cause, _, _ in causes).most_common(1)[0]
        cause, first, last = next(found for found in causes if found[0].startswith(kind))
        log.fault(
            drive.poses_path,
            f"does not lay scan {last} on scan {first} ({len(causes)} of {len(shares)} pairs "
            f"fail): {cause}.",
        )
    elif causes:
        cause, first, last = causes[0]
        log.warn(drive.poses_path, f"may not lay scan {last} on scan {first}: {cause}.")
    elif max(shares) < 0.3:
        log.fault(
            drive.poses_path,
            f"lays at most {max(shares):.0%} of a scan on its neighbour: the poses are of another "
            "drive, or the scans are out of order.",
        )
    else:
        log.passed(
            f"{np.mean(shares):.0%} of points fall on the earlier scan's surfaces in "
            f"{counted(len(shares), 'pair')}, and no other motion does clearly better"
        )


def _pairs(drive: Drive, poses: Array) -> list[tuple[int, int]]:
    """Pairs between which the vehicle moved, if there are any."""
    scans, position = drive.files["scan"], poses[:, :3, 3]
    travel_m = np.append(0, np.linalg.norm(np.diff(position, axis=0), axis=1).cumsum())
    far_enough = np.searchsorted(travel_m, travel_m + PAIR_TRAVEL_M)
    pairs = [(n, min(int(far_enough[n]), n + PAIR_FRAMES, len(poses) - 1)) for n in scans]
    pairs = [(first, last) for first, last in pairs if last > first and last in scans]
    moving = [(first, last) for first, last in pairs if travel_m[last] - travel_m[first] > 1]
    return spread(moving or pairs, PAIRS)


def _thinned(drive: Drive, frame: int) -> Array:
    """A point a voxel, so that a lorry alongside does not outvote the street."""
    points = drive.points_lidar(frame, at_camera=False)
    distance = np.linalg.norm(points, axis=1)
    kept = (distance > 1) & (distance < 60)
    if path := drive.files.get("point_labels", {}).get(frame):
        kept &= (np.fromfile(path, "<u4") & 0xFFFF) < _FIRST_MOVING_CLASS
    points = points[kept]
    voxel = np.floor(points / VOXEL_M).astype(np.int64) @ (2**20, 2**10, 1)
    return np.asarray(points[np.unique(voxel, return_index=True)[1]])


def _judge(pair: _Pair, drive: Drive, given: Array) -> tuple[float, str | None]:
    """The share of points that the given motion places, and the cause if it is wrong."""
    fits = pair.fits(given)
    mistakes = _mistakes(drive, given)
    guesses = [given, *mistakes.values()]
    for scale in _SCALES:
        guesses.append(given.copy())
        guesses[-1][:3, 3] *= scale
    if np.linalg.norm(given[:3, 3]) < 0.5:
        # The poses stand still, so try driving ahead.
        guesses += [np.eye(4) + np.eye(4, k=3) * metres for metres in np.arange(0.7, 8, 0.7)]
    best = pair.refined(max(guesses, key=lambda T: pair.fits(T).sum()))
    better = pair.fits(best)
    gained, lost = (better & ~fits).sum(), (fits & ~better).sum()
    if _alike(given, best) or gained < 3 * lost + max(40, 0.02 * len(fits)):
        return fits.mean(), None
    named = next((cause for cause, T in mistakes.items() if _alike(T, best)), None)
    return fits.mean(), named or _difference(given, best)


def _mistakes(drive: Drive, given: Array) -> dict[str, Array]:
    """What the motion would really be, by each common mistake."""
    mirror = np.diag([*MIRROR_Y, 1])
    mistakes = {
        "the poses are inverted, or the scans are turned half round or in reverse": invert(given),
        "poses and scans differ in handedness: one of them has y to the right": (
            mirror @ given @ mirror
        ),
    }
    if drive.layout == "odometry":
        T = next(iter(drive.calibrations.values())).T_cam0_lidar
        mistakes["the poses are the LiDAR's, where KITTI's are camera 0's"] = T @ given @ invert(T)
    return mistakes


def _angle_deg(T: Array) -> float:
    return float(np.degrees(Rotation.from_matrix(T[:3, :3]).magnitude()))


def _alike(T: Array, best: Array) -> bool:
    """Within what real GPS poses and skewed scans differ by."""
    error = invert(best) @ T
    near = np.linalg.norm(error[:3, 3]) < 0.15 + 0.05 * np.linalg.norm(best[:3, 3])
    return bool(near) and _angle_deg(error) < 0.5 + 0.1 * _angle_deg(best)


def _difference(given: Array, best: Array) -> str:
    given_m, best_m = (np.linalg.norm(T[:3, 3]) for T in (given, best))
    if abs(given_m - best_m) > 0.1 + 0.05 * best_m:
        return (
            f"the poses' scale is wrong, or they belong to other frames: they move {given_m:.2f} m "
            f"where the scans move {best_m:.2f} m"
        )
    error = invert(best) @ given
    return (
        "the poses are out of step with the scans, or the calibration is wrong: they are "
        f"{np.linalg.norm(error[:3, 3]):.2f} m and {_angle_deg(error):.1f} degrees off"
    )
