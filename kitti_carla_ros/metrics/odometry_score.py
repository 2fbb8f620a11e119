"""Pairs estimated poses with the truth as both arrive, and scores them."""

import bisect
import json
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.datasets.kitti.text import numbers, pose_line, seconds_text
from kitti_carla_ros.metrics.odometry import ALIGNMENTS, ate_m, distances_m, drift
from kitti_carla_ros.metrics.odometry_mismatch import OTHER_CLOCK_S, clock_offset_s
from kitti_carla_ros.metrics.odometry_pairing import Truth, is_partial, partial_label

SCORE_FORMAT = 1
# How far an estimate may lag behind the truth, or lead it. Bounds the memory of an endless drive.
REACH_NS = 120_000_000_000
_OUTLINE_STEP_NS = 100_000_000
# What a result says of its `deskew`. None is someone else's estimator, which we cannot look into.
DESKEW_NOTES = {
    "own": "The estimator de-skewed the sweeps itself.",
    "exact": "UPPER BOUND: the truth de-skewed the sweeps, which no real vehicle can do.",
    "none": "The sweeps were left skewed.",
    "stored": "The points have no times, so the sweeps were taken as stored. If true poses "
    "de-skewed them, as in KITTI's odometry layout, this is an upper bound.",
    None: "De-skewing was left to the estimator.",
}
UPPER_BOUND: dict[str | None, bool] = {"own": False, "none": False, "exact": True}
# Each frame's parent, and `T_parent_frame`.
Links = Mapping[str, tuple[str, Array]]


def T_base_of(frame: str, links: Links) -> Array | None:
    """A frame's pose in base_link. None unless the links tie the two."""
    (root, T_root_frame), (base_root, T_root_base) = _root(frame, links), _root("base_link", links)
    return invert(T_root_base) @ T_root_frame if root == base_root else None


def _root(frame: str, links: Links) -> tuple[str, Array]:
    T, seen = np.eye(4), set()
    while frame in links and frame not in seen:
        seen.add(frame)
        frame, T_parent_frame = links[frame]
        T = T_parent_frame @ T
    return frame, T


class Score:
    """Pairs estimated poses with true ones as they arrive.

    Poses come as x, y, z and a quaternion x, y, z, w. The estimate's origin may be anywhere.
    """

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()  # estimates, by the reason
        self.stamps_ns: list[int] = []  # of the pairs
        self._true_stamps_ns: list[int] = []
        self._true_poses: list[Sequence[float]] = []
        self._outline: dict[int, Sequence[float]] = {}  # the whole drive's truth, thinned
        self._waiting: deque[tuple[int, Array]] = deque()
        self._latest_estimate_ns = -1
        self._T_map_body: list[Array] = []
        self._T_origin_body: list[Array] = []

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def add_truth(self, stamp_ns: int, xyz_quat: Sequence[float]) -> None:
        stamps_ns = self._true_stamps_ns
        if stamps_ns and stamp_ns <= stamps_ns[-1]:
            return
        stamps_ns.append(stamp_ns)
        self._true_poses.append(xyz_quat)
        if not self._outline or stamp_ns - next(reversed(self._outline)) >= _OUTLINE_STEP_NS:
            self._outline[stamp_ns] = xyz_quat
        if stamp_ns - stamps_ns[0] > 2 * REACH_NS:
            old = bisect.bisect_left(stamps_ns, stamp_ns - REACH_NS)
            del stamps_ns[:old], self._true_poses[:old]

    def extend_truth(self) -> None:
        """Adds one pose at constant velocity, since a drive's last points follow its last pose."""
        if len(self._true_poses) > 1:
            poses = np.array(self._true_poses[-2:])
            stamps_ns = np.array(self._true_stamps_ns[-2:])
            longer = Trajectory(stamps_ns, pose_matrix(poses[:, :3], poses[:, 3:])).extended()
            T = longer.T_map_base[-1]
            self.add_truth(int(longer.stamps_ns[-1]), [*T[:3, 3], *quat_xyzw_of(T)])

    def add_estimate(self, stamp_ns: int, xyz_quat: Sequence[float]) -> None:
        """`stamp_ns` is the instant that the pose really means."""
        if not np.isfinite(xyz_quat).all() or abs(np.linalg.norm(xyz_quat[3:]) - 1) > 0.01:
            self.skipped["not a pose"] += 1
        elif self._true_stamps_ns and stamp_ns > self._true_stamps_ns[-1] + REACH_NS:
            self.skipped["stamped outside the drive"] += 1
        elif stamp_ns <= self._latest_estimate_ns:
            self.skipped["not after the one before"] += 1
        else:
            self._latest_estimate_ns = stamp_ns
            self._waiting.append((stamp_ns, pose_matrix(xyz_quat[:3], xyz_quat[3:])))

    def pair(self, T_base_body: Array) -> list[tuple[int, Array]]:
        """Pairs what the truth has reached. Returns each stamp and estimated `T_map_base`."""
        stamps_ns, paired = self._true_stamps_ns, []
        while self._waiting and stamps_ns and self._waiting[0][0] <= stamps_ns[-1]:
            stamp_ns, T_origin_body = self._waiting.popleft()
            before = bisect.bisect_right(stamps_ns, stamp_ns) - 1
            if before < 0:
                self.skipped["stamped outside the drive"] += 1
                continue
            around = np.array(self._true_poses[before : before + 2])
            truth = Trajectory(
                np.array(stamps_ns[before : before + 2]), pose_matrix(around[:, :3], around[:, 3:])
            )
            self.stamps_ns.append(stamp_ns)
            self._T_map_body.append(truth.at(stamp_ns)[0] @ T_base_body)
            self._T_origin_body.append(T_origin_body)
            T_map_origin = self._T_map_body[0] @ invert(self._T_origin_body[0])
            paired.append((stamp_ns, T_map_origin @ T_origin_body @ invert(T_base_body)))
        return paired

    def finish(self) -> None:
        """Ends the pairing, since no more truth will come."""
        self.skipped += Counter({"stamped outside the drive": len(self._waiting)})
        self._waiting.clear()

    def trajectories(self) -> tuple[Array, Array]:
        """The truth and the estimate, each from its own first pose, as KITTI has them."""
        truth, estimate = np.array(self._T_map_body), np.array(self._T_origin_body)
        return invert(truth[0]) @ truth, invert(estimate[0]) @ estimate

    def figures(self) -> dict[str, Any]:
        """Needs a pair. Drift is None for the first 100 m."""
        truth, estimate = self.trajectories()
        found = drift(truth, estimate)
        return {
            "poses": len(truth),
            "distance_m": float(distances_m(truth)[-1]),
            "translation_percent": found and found.translation_percent,
            "rotation_deg_per_100m": found and found.rotation_deg_per_100m,
            "ate_m": ate_m(truth, estimate),
            "alignment": "first_pose",
        }

    def write(self, folder: Path, deskew: str | None, facts: Mapping[str, Any], cure: str) -> str:
        """Writes both trajectories and score.json, and returns the result in words.

        Poses on another clock than the truth get no score. `cure` says how to mend their stamps.
        """
        stamps_ns = np.array(self.stamps_ns)
        write_pairs(folder, stamps_ns, np.array(self._T_map_body), np.array(self._T_origin_body))
        outline_ns, outline = np.array([*self._outline]), np.array([*self._outline.values()])
        truth = Truth(
            Trajectory(outline_ns, pose_matrix(outline[:, :3], outline[:, 3:])), outline_ns
        )
        offset_s = clock_offset_s(truth, Trajectory(stamps_ns, np.array(self._T_origin_body)))
        doubts, coverage = clock_doubts(offset_s, cure), truth.coverage(stamps_ns)
        figures = self.figures() | {"coverage": coverage, "partial": is_partial(coverage)}
        more = {"better_time_offset_s": offset_s, "skipped": self.skipped, **facts}
        write_score(folder, figures, deskew, more)
        return " ".join([summary(figures, deskew), *doubts, f"Both trajectories are in {folder}."])


def clock_doubts(offset_s: float | None, cure: str) -> list[str]:
    """What to say of poses that fit the truth better at an offset. Raises for another clock."""
    if not offset_s:
        return []
    doubts = [f"The poses fit the truth better with {offset_s:+.3f} s on their stamps.", cure]
    if abs(offset_s) > OTHER_CLOCK_S:
        raise KittiCarlaError(" ".join(["the clocks disagree, so there is no score.", *doubts]))
    return doubts


def write_score(
    folder: Path, figures: Mapping[str, Any], deskew: str | None, facts: Mapping[str, Any]
) -> None:
    score = {
        "format_version": SCORE_FORMAT,
        **figures,
        "deskew": deskew,
        "upper_bound": UPPER_BOUND.get(deskew),
        **facts,
    }
    write_whole(folder / "score.json", (json.dumps(score, indent=2) + "\n").encode())


def write_pairs(folder: Path, stamps_ns: Array, truth: Array, estimate: Array) -> None:
    """Writes both trajectories, each from its own first pose."""
    for name, poses in (("truth", truth), ("estimate", estimate)):
        write_trajectory(folder, name, stamps_ns.tolist(), invert(poses[0]) @ poses)


def write_trajectory(folder: Path, name: str, stamps_ns: Sequence[int], poses: Array) -> None:
    """Writes NAME_kitti.txt and NAME_tum.txt."""
    rows = np.hstack([poses[:, :3, 3], quat_xyzw_of(poses)])
    tum = (
        f"{seconds_text(stamp_ns)} {numbers(row)}\n"
        for stamp_ns, row in zip(stamps_ns, rows, strict=True)
    )
    write_whole(folder / f"{name}_kitti.txt", "".join(map(pose_line, poses)).encode())
    write_whole(folder / f"{name}_tum.txt", "".join(tum).encode())


def summary(figures: Mapping[str, Any], deskew: str | None) -> str:
    percent = figures["translation_percent"]
    drifted = (
        "no drift figure before 100 m"
        if percent is None
        else f"drift {percent:.3f} % and {figures['rotation_deg_per_100m']:.3f} deg/100 m"
    )
    partial = f" ({partial_label(figures['coverage'])})" if figures.get("partial") else ""
    return (
        f"{figures['poses']} poses over {figures['distance_m']:.0f} m{partial}: {drifted}, "
        f"ATE {figures['ate_m']:.3f} m, {ALIGNMENTS[figures['alignment']]}. {DESKEW_NOTES[deskew]}"
    )
