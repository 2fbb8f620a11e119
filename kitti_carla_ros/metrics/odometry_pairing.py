"""Pairs estimated poses with the truth at their stamps, and says how much of the drive they cover.

Here a `Trajectory` may be of any body, in any origin.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.metrics.odometry import distances_m

WHOLE_SHARE = 0.98  # of the path. The rest leaves an estimator time to initialise
LOST_NS = 2_000_000_000  # an estimator that is silent for longer has lost track
_ROUNDING_NS = 1_000_000  # of a file's times
# A step between two poses is a hole from 2.5 usual steps on, kept within these.
_HOLE_NS = (50_000_000, 1_500_000_000)
_STANDING_M = 1.0


@dataclass(frozen=True)
class Truth:
    """The true poses. A recording also has the mounts of its frames, and a file has none."""

    trajectory: Trajectory
    frame_stamps_ns: Array  # the dataset's frames, which a whole run covers
    T_base_frames: Mapping[str, Array] = field(default_factory=dict)

    @property
    def is_recording(self) -> bool:
        return bool(self.T_base_frames)

    @cached_property
    def frame_ns(self) -> int:
        return usual_step_ns(self.frame_stamps_ns)

    @cached_property
    def frame_poses(self) -> Array:
        return self.trajectory.at(self.frame_stamps_ns)

    def driven_m(self, stamps_ns: Array) -> Array:
        """The length of the path from the first frame to each instant."""
        return self._at(stamps_ns, distances_m(self.frame_poses))

    def coverage(self, stamps_ns: Array) -> float:
        """The share of the path along which an estimator that gave these stamps kept track.

        Where the vehicle only stands, it is the share of the time.
        """
        steps_ns = np.diff(self.frame_stamps_ns)
        counted = steps_ns <= max(LOST_NS, 2 * self.frame_ns)  # a hole in the data is nobody's loss
        steps_m = np.diff(distances_m(self.frame_poses)) * counted
        done = np.r_[0, np.cumsum(steps_m if steps_m.sum() > _STANDING_M else steps_ns * counted)]
        if not done[-1]:
            return 1.0
        # A frame's pose may be stamped anywhere in its sweep.
        lost = np.diff(stamps_ns) > max(LOST_NS, 2 * self.frame_ns)
        starts_ns = np.r_[self.frame_stamps_ns[0], stamps_ns[np.r_[lost, True]] + self.frame_ns]
        ends_ns = np.r_[stamps_ns[np.r_[True, lost]] - self.frame_ns, self.frame_stamps_ns[-1]]
        missed = (self._at(ends_ns, done) - self._at(starts_ns, done)).clip(min=0).sum()
        return float(1 - missed / done[-1])

    def _at(self, stamps_ns: Array, by_frame: Array) -> Array:
        first_ns = self.frame_stamps_ns[0]
        return np.asarray(
            np.interp(stamps_ns - first_ns, self.frame_stamps_ns - first_ns, by_frame)
        )


@dataclass(frozen=True)
class Pairs:
    """True and estimated poses (N, 4, 4) of one body, at the same instants."""

    stamps_ns: Array
    truth: Array
    estimate: Array
    driven_m: Array  # from the drive's start
    coverage: float


def paired(truth: Truth, estimate: Trajectory, T_base_body: Array) -> Pairs:
    """Leaves out the estimates that lie outside the truth, or in a hole of it."""
    known, T_map_base = poses_at(truth.trajectory, estimate.stamps_ns)
    stamps_ns = estimate.stamps_ns[known]
    return Pairs(
        stamps_ns,
        T_map_base @ T_base_body,
        estimate.T_map_base[known],
        truth.driven_m(stamps_ns),
        truth.coverage(estimate.stamps_ns),
    )


def poses_at(trajectory: Trajectory, stamps_ns: Array) -> tuple[Array, Array]:
    """Which of the instants the trajectory knows, and its poses at those. No hole is bridged."""
    own_ns = trajectory.stamps_ns
    before_ns = own_ns[(np.searchsorted(own_ns, stamps_ns, side="right") - 1).clip(min=0)]
    after_ns = own_ns[np.searchsorted(own_ns, stamps_ns).clip(max=len(own_ns) - 1)]
    between = (before_ns <= stamps_ns) & (stamps_ns <= after_ns)
    between &= after_ns - before_ns <= np.clip(2.5 * usual_step_ns(own_ns), *_HOLE_NS)
    nearest_ns = np.where(stamps_ns - before_ns < after_ns - stamps_ns, before_ns, after_ns)
    known = between | (np.abs(nearest_ns - stamps_ns) <= _ROUNDING_NS)
    return known, trajectory.at(np.where(between, stamps_ns, nearest_ns)[known])


def usual_step_ns(stamps_ns: Array) -> int:
    return int(np.median(np.diff(stamps_ns))) if len(stamps_ns) > 1 else 0


def is_partial(coverage: float) -> bool:
    return coverage < WHOLE_SHARE


def partial_label(coverage: float) -> str:
    return f"partial: {int(100 * coverage)} % of the drive"
