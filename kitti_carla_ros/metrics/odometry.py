"""Odometry error. Both trajectories are (N, 4, 4) poses of one body frame at the same instants."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, transform_points

SEGMENT_LENGTHS_M = (100.0, 200.0, 300.0, 400.0, 500.0, 600.0, 700.0, 800.0)
SEGMENT_STRIDE = 10
_OVERSHOOT_M = 5.0  # more than any step of KITTI's
# Track is lost where a second's motion is off by these metres and this share of it, or this angle.
_TRACK_NS, _TRACK_M, _TRACK_SHARE, _TRACK_DEG = 1_000_000_000, 2.0, 0.2, 10.0
# What is done to an estimate before ATE: its name in JSON and CSV, and in words.
ALIGNMENTS = {
    "first_pose": "aligned at the first pose",
    "rigid": "aligned by a fitted rotation and translation",
    "similarity": "aligned by a fitted rotation, translation and scale",
    "none": "not aligned",
}


@dataclass(frozen=True)
class Drift:
    translation_percent: float
    rotation_deg_per_100m: float
    segments: int


def distances_m(poses: Array) -> Array:
    """The length of the path up to each pose."""
    positions = poses[:, :3, 3]
    steps = np.diff(positions, axis=0, prepend=positions[:1])
    return np.cumsum(np.linalg.norm(steps, axis=1))


def drift(
    truth: Array, estimate: Array, lengths_m: tuple[float, ...] = SEGMENT_LENGTHS_M
) -> Drift | None:
    """KITTI's metric, which ignores where each trajectory starts. None if no segment fits."""
    _require_pairs(truth, estimate)
    travelled = distances_m(truth)
    first, length = np.meshgrid(np.arange(0, len(truth), SEGMENT_STRIDE), lengths_m)
    last = np.searchsorted(travelled, travelled[first] + length, side="right")
    fits = last < len(truth)
    # A segment that ends in a hole would put a longer way's error down to its own length.
    overshoot_m = travelled[last.clip(max=len(truth) - 1)] - travelled[first] - length
    fits &= overshoot_m <= max(_OVERSHOOT_M, 3 * np.median(np.diff(travelled, prepend=0)))
    if not fits.any():
        return None
    first, last, length = first[fits], last[fits], length[fits]
    # The devkit inverts in full; a transpose differs on KITTI's seven-digit rotations.
    inv = np.linalg.inv
    error = inv(inv(estimate[first]) @ estimate[last]) @ inv(truth[first]) @ truth[last]
    cosine = (np.trace(error[:, :3, :3], axis1=1, axis2=2) - 1) / 2
    angle_deg = np.degrees(np.arccos(cosine.clip(-1, 1)))
    return Drift(
        translation_percent=100 * float(np.mean(np.linalg.norm(error[:, :3, 3], axis=1) / length)),
        rotation_deg_per_100m=100 * float(np.mean(angle_deg / length)),
        segments=len(first),
    )


def rpe(truth: Array, estimate: Array, step: int) -> tuple[float, float] | None:
    """The root mean square error of every motion over `step` poses, in metres and degrees."""
    _require_pairs(truth, estimate)
    if len(truth) <= step:
        return None
    true, estimated = (np.linalg.inv(poses[:-step]) @ poses[step:] for poses in (truth, estimate))
    error = np.linalg.inv(true) @ estimated
    # Not by the trace, whose arc cosine turns the rounding of a file into a twentieth of a degree.
    angles_rad = Rotation.from_matrix(error[:, :3, :3]).magnitude()
    metres = np.linalg.norm(error[:, :3, 3], axis=1)
    return float(np.sqrt(np.mean(metres**2))), float(np.degrees(np.sqrt(np.mean(angles_rad**2))))


def lost_at(stamps_ns: Array, truth: Array, estimate: Array) -> int | None:
    """The first pose from which the motion of the next second is grossly wrong, if there is one.

    Across a hole, that motion lasts until the next pose.
    """
    _require_pairs(truth, estimate)
    last = np.searchsorted(stamps_ns, stamps_ns + _TRACK_NS).clip(max=len(truth) - 1)
    true, estimated = (np.linalg.inv(poses) @ poses[last] for poses in (truth, estimate))
    error, travelled = np.linalg.inv(true) @ estimated, distances_m(truth)
    allowed_m = np.maximum(_TRACK_M, _TRACK_SHARE * (travelled[last] - travelled))
    lost = np.linalg.norm(error[:, :3, 3], axis=1) > allowed_m
    lost |= np.degrees(Rotation.from_matrix(error[:, :3, :3]).magnitude()) > _TRACK_DEG
    return int(lost.argmax()) if lost.any() else None


def ate_m(truth: Array, estimate: Array) -> float:
    """The root mean square distance between positions, as they are given."""
    _require_pairs(truth, estimate)
    return float(np.sqrt(np.mean(position_errors_m(truth, estimate) ** 2)))


def position_errors_m(truth: Array, estimate: Array) -> Array:
    return np.asarray(np.linalg.norm(truth[:, :3, 3] - estimate[:, :3, 3], axis=1))


def started_alike(truth: Array, estimate: Array) -> Array:
    """The estimate after the rigid motion that puts its first pose on the truth's."""
    _require_pairs(truth, estimate)
    return np.asarray(truth[0] @ np.linalg.inv(estimate[0]) @ estimate)


def aligned(truth: Array, estimate: Array) -> Array:
    """The estimate after the rigid motion, without scaling, that minimises its ATE."""
    _require_pairs(truth, estimate)
    target, source = truth[:, :3, 3], estimate[:, :3, 3]
    u, _, vt = np.linalg.svd((target - target.mean(axis=0)).T @ (source - source.mean(axis=0)))
    T = np.eye(4)
    T[:3, :3] = u @ np.diag([1.0, 1.0, np.linalg.det(u @ vt)]) @ vt
    T[:3, 3] = np.mean(target - transform_points(T, source), axis=0)
    return np.asarray(T @ estimate)


def scale_of(truth: Array, estimate: Array) -> float:
    """The factor on the estimate's positions that, with `aligned`, minimises its ATE."""
    target, source = (poses[:, :3, 3] for poses in (truth, aligned(truth, estimate)))
    target, source = target - target.mean(axis=0), source - source.mean(axis=0)
    return float(np.sum(target * source) / np.sum(source**2)) if source.any() else 1.0


def _require_pairs(truth: Array, estimate: Array) -> None:
    if len(truth) != len(estimate) or not len(truth):
        raise KittiCarlaError(
            f"the truth has {len(truth)} poses and the estimate {len(estimate)}; "
            "both need one pose for each frame, in the same order."
        )
