"""Detects an estimate whose clock or body frame differs from the truth's.

A poor estimate fits badly whatever is tried. So a mismatch is only reported where another offset
or frame fits several times better than the given one.
"""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.metrics.odometry_pairing import Pairs, Truth, poses_at, usual_step_ns

# Up to a sweep and a half, an offset is a matter of which instant a stamp names, or of a lag.
OTHER_CLOCK_S = 0.15
_LEAST_OFFSET_S = 0.02
# A drive this brief may be all acceleration, where an estimator that is slow to notice the start
# looks late by up to that much.
_BRIEF_NS, _SLOW_START_S = 8_000_000_000, 0.5
_WINDOW_NS = 1_000_000_000  # motion is compared over this long, which outlasts a pose's jitter
_FEWEST_WINDOWS, _MOST_WINDOWS = 20, 400
_MOST_OFFSETS = 3000
_NEAR_S = np.arange(-3, 3, 0.05)
_BETTER = 3.0  # how many times better the alternative must fit
_EXPLAINED = 10.0  # how many times better than a steady motion
_NOISE_SHARE, _NOISE_RAD = 1e-4, 1e-4  # below these, all fits are equal


def clock_offset_s(truth: Truth, estimate: Trajectory) -> float | None:
    """The seconds to add to the estimate's stamps. None if the stamps fit as they are."""
    motions = _Motions(truth.trajectory, estimate)
    best_s = motions.best_offset_s()
    if best_s is not None and np.ptp(estimate.stamps_ns) < _BRIEF_NS:
        best_s = None if OTHER_CLOCK_S < abs(best_s) < _SLOW_START_S else best_s
    if best_s is not None and abs(best_s) >= _LEAST_OFFSET_S and motions.gain(best_s) > _BETTER:
        return _on_frames(truth, estimate, motions, best_s)
    # A steady motion fits at any offset, and a poor estimate at none. That leaves the time span.
    span_s = _span_offset_s(truth, estimate.stamps_ns)
    return None if span_s is None or motions.gain(span_s) < 0.8 else span_s


def counts_other_units(truth: Truth, stamps_ns: Array) -> bool:
    """Whether the estimate lasts far longer than its data did, as with frame numbers for times.

    A truth in a file may cover part of the data, unless it has just as many poses.
    """
    frames_ns = truth.frame_stamps_ns
    same_data = truth.is_recording or len(stamps_ns) == len(frames_ns)
    lasts_ns = usual_step_ns(stamps_ns) * (len(stamps_ns) - 1)
    return same_data and bool(lasts_ns > 2 * (np.ptp(frames_ns) + _WINDOW_NS))


def better_frame(pairs: Pairs, T_body_frames: Mapping[str, Array]) -> str | None:
    """The frame whose motion the estimate follows far better than that of the paired body."""
    last = np.searchsorted(pairs.stamps_ns, pairs.stamps_ns + _WINDOW_NS)
    first = np.flatnonzero(last < len(last))
    if not len(first) or not T_body_frames:
        return None
    true, estimated = (invert(T[first]) @ T[last[first]] for T in (pairs.truth, pairs.estimate))
    moves = estimated[:, :3, 3]
    true_m, length = (np.linalg.norm(T[:, :3, 3], axis=1).mean() for T in (true, estimated))
    if true_m < 0.1 or not length:
        return None

    def misfit_m(T_body_frame: Array) -> float:
        true_moves = (invert(T_body_frame) @ true @ T_body_frame)[:, :3, 3]
        scale = np.linalg.norm(true_moves, axis=1).mean() / length
        errors_m = np.linalg.norm(true_moves - scale * moves, axis=1)
        return float(errors_m.mean() + _NOISE_SHARE * true_m)

    # Rounded, so that of several names for one frame the first is chosen.
    best = min(T_body_frames, key=lambda name: round(misfit_m(T_body_frames[name]), 9))
    return best if _BETTER * misfit_m(T_body_frames[best]) < misfit_m(np.eye(4)) else None


class _Motions:
    """How far the truth and an estimate move and turn in a second, compared at any time offset.

    Neither depends on the origin or on the body's axes, and the estimate's scale is fitted.
    """

    def __init__(self, truth: Trajectory, estimate: Trajectory) -> None:
        stride = max(1, 10_000_000 // max(1, usual_step_ns(truth.stamps_ns)))
        self._true_s, self._true = _windows(truth, truth.stamps_ns[::stride])
        stride = len(estimate.stamps_ns) // _MOST_WINDOWS + 1
        times_s, motions = _windows(estimate, estimate.stamps_ns[::stride])
        known = np.isfinite(motions[0])
        self._times_s, self._estimated = times_s[known], motions[:, known]

    def best_offset_s(self) -> float | None:
        """The offset at which the truth explains how the estimate's motion varies, if any does."""
        if len(self._times_s) < _FEWEST_WINDOWS:
            return None
        least_s, most_s = self._true_s[[0, -1]] - self._times_s[[-1, 0]]
        anywhere_s, step_s = np.linspace(least_s, most_s, _MOST_OFFSETS, retstep=True)
        offsets_s = np.r_[_NEAR_S, anywhere_s]
        overlaps = np.isfinite(self._true_at(offsets_s)[0]).sum(axis=1)
        fewest = max(_FEWEST_WINDOWS, 0.7 * overlaps.max())
        step_s = max(step_s, 0.05)
        while True:
            true = self._true_at(offsets_s)
            enough = np.isfinite(true[0]).sum(axis=1) >= fewest
            if not enough.any():
                return None
            best_s = float(offsets_s[enough][self._misfit(true[:, enough]).argmin()])
            if step_s < 1e-4:
                break
            offsets_s, step_s = best_s + step_s * np.arange(-10, 11) / 10, step_s / 10
        true = self._true_at(np.array([best_s]))
        steady = true * 0 + self._estimated[:, np.isfinite(true[0, 0])].mean(axis=1)[:, None, None]
        return best_s if _EXPLAINED * self._misfit(true)[0] < self._misfit(steady)[0] else None

    def gain(self, offset_s: float, over_s: float = 0.0) -> float:
        """How many times better one offset fits than another, on the windows that both pair."""
        true = self._true_at(np.array([over_s, offset_s]))
        common = np.isfinite(true[0]).all(axis=0)
        if common.sum() < _FEWEST_WINDOWS / 2:
            paired = np.isfinite(true[0]).sum(axis=1)
            return np.inf if paired[1] >= 2 * paired[0] else 1.0
        given, other = self._misfit(np.where(common, true, np.nan))
        return float(given / other)

    def _true_at(self, offsets_s: Array) -> Array:
        """(2, offsets, windows), and NaN where the truth is unknown."""
        times_s = offsets_s[:, None] + self._times_s
        return np.array(
            [np.interp(times_s, self._true_s, row, np.nan, np.nan) for row in self._true]
        )

    def _misfit(self, true: Array) -> Array:
        """For each offset, the product of the mean errors of length and of angle."""
        lengths, angles = np.where(np.isfinite(true), self._estimated[:, None], np.nan)
        true_m, length = (np.nanmean(x, axis=1, keepdims=True) + 1e-9 for x in (true[0], lengths))
        length_error = np.nanmean(np.abs(lengths / length - true[0] / true_m), axis=1)
        angle_error = np.nanmean(np.abs(angles - true[1]), axis=1)
        return np.asarray((length_error + _NOISE_SHARE) * (angle_error + _NOISE_RAD))


def _windows(trajectory: Trajectory, starts_ns: Array) -> tuple[Array, Array]:
    """Each window's start in seconds, and (2, N) its length and angle. NaN where it is unknown."""
    known, last = poses_at(trajectory, starts_ns + _WINDOW_NS)
    motions = np.full((2, len(starts_ns)), np.nan)
    if known.any():
        steps = invert(trajectory.at(starts_ns[known])) @ last
        motions[0, known] = np.linalg.norm(steps[:, :3, 3], axis=1)
        motions[1, known] = Rotation.from_matrix(steps[:, :3, :3]).magnitude()
    return starts_ns / 1e9, motions


def _span_offset_s(truth: Truth, stamps_ns: Array) -> float | None:
    """The offset that puts the first stamp on the first frame, if the time spans call for it.

    They do if they are equally long but shifted, or if the estimate begins before a recording did.
    A truth in a file may begin later than the data.
    """
    slack_ns = max(1e9 * OTHER_CLOCK_S, 1.5 * truth.frame_ns)
    early_ns, short_ns = truth.frame_stamps_ns[[0, -1]] - stamps_ns[[0, -1]]
    shifted = abs(early_ns - short_ns) < slack_ns < min(abs(early_ns), abs(short_ns))
    before = stamps_ns < truth.trajectory.stamps_ns[0] - slack_ns
    # One such pose alone is the placeholder that some estimators begin with.
    premature = truth.is_recording and before.sum() > 1
    return round(float(early_ns) / 1e9, 4) if shifted or premature else None


def _on_frames(truth: Truth, estimate: Trajectory, motions: _Motions, offset_s: float) -> float:
    """Prefers the nearest offset that puts the stamps on the frames, or halfway between them.

    A sweep's start, middle and end lie there, and a fitted offset would also absorb a true lag.
    """
    half_s = truth.frame_ns / 2e9
    start_s = float(truth.frame_stamps_ns[0] - estimate.stamps_ns[0]) / 1e9
    even_s = start_s + half_s * round((offset_s - start_s) / half_s)
    return round(even_s if even_s and motions.gain(offset_s, even_s) < _BETTER else offset_s, 4)
