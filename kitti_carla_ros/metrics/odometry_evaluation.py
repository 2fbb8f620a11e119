"""Pairs a file of estimated poses with the truth, and checks its clock and its body frame.

A wrong default is an error. A wrong offset or frame that the user has given is only a warning.
"""

import logging
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.text import stamps_ns_of
from kitti_carla_ros.metrics.odometry_mismatch import (
    OTHER_CLOCK_S,
    better_frame,
    clock_offset_s,
    counts_other_units,
)
from kitti_carla_ros.metrics.odometry_pairing import Pairs, Truth, paired
from kitti_carla_ros.metrics.trajectory_files import TrajectoryFile

# Files that are paired by index get KITTI's rate, so that one pairing serves all.
_INDEX_NS = 100_000_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stated:
    """What the user has said about an estimate. None leaves it to the default."""

    pair: str | None = None  # "time" or "index"
    time_offset_s: float | None = None
    body_frame: str | None = None


def pair_with_recording(
    truth: Truth, lidar_frame: str, file: TrajectoryFile, stated: Stated
) -> Pairs:
    """Pairs by time. A file without times has one pose for each frame, at that frame's instant."""
    body = stated.body_frame or lidar_frame
    if body not in truth.T_base_frames:
        raise KittiCarlaError(
            f"the recording has no frame {body!r}; choose --body-frame from "
            f"{', '.join(truth.T_base_frames)}."
        )
    if file.times_s is not None and stated.pair != "index":
        stamps_ns = stamps_ns_of(file.times_s)
    else:
        stamps_ns = truth.frame_stamps_ns[_frames_of(file, len(truth.frame_stamps_ns))]
    pairs = _pair_by_time(truth, file, stamps_ns, stated, truth.T_base_frames[body])
    T_body_base = invert(truth.T_base_frames[body])
    others = {name: T_body_base @ T for name, T in truth.T_base_frames.items()}
    if better := better_frame(pairs, others):
        doubt = f"{file.path} moves as the frame {better} does, and not as {body}"
        if not stated.body_frame:
            raise KittiCarlaError(
                f"{doubt}; pass --body-frame {better}. "
                f"`--body-frame {body}` scores it all the same."
            )
        _log.warning("warning: %s; try --body-frame %s.", doubt, better)
    return pairs


def pair_with_file(truth: TrajectoryFile, file: TrajectoryFile, stated: Stated) -> Pairs:
    """Pairs by time where both files have one, and else by index or by the line's number."""
    if truth.times_s is not None and file.times_s is not None and stated.pair != "index":
        true = _truth_of(stamps_ns_of(truth.times_s), truth.poses)
        return _pair_by_time(true, file, stamps_ns_of(file.times_s), stated, np.eye(4))
    if stated.pair == "index" and stated.time_offset_s:
        raise KittiCarlaError(
            "--pair index ignores times, so leave out either it or --time-offset."
        )
    if stated.pair == "time" or stated.time_offset_s:
        path = truth.path if truth.times_s is None else file.path
        raise KittiCarlaError(f"{path} has no times to pair by; give its times.txt as --times.")
    if truth.frames is None and file.frames is None:
        _frames_of(file, len(truth.poses))
    true = _truth_of(truth.indices * _INDEX_NS, truth.poses)
    estimate = Trajectory(file.indices * _INDEX_NS, file.poses)
    pairs = paired(true, estimate, np.eye(4))
    if not len(pairs.truth):
        raise KittiCarlaError(
            f"{file.path} has the frames {file.indices[0]} to {file.indices[-1]}, and the truth "
            f"{truth.indices[0]} to {truth.indices[-1]}; number both alike."
        )
    if offset_s := clock_offset_s(true, estimate):
        _log.warning(
            "warning: %s is paired by index, but fits the truth at %+.1f frames from there. Number "
            "both alike, or pair them by time.",
            *(file.path, offset_s * 1e9 / _INDEX_NS),
        )
    _count_unpaired(file, pairs)
    return pairs


def _pair_by_time(
    truth: Truth, file: TrajectoryFile, stamps_ns: Array, stated: Stated, T_base_body: Array
) -> Pairs:
    given_s = stated.time_offset_s or 0.0
    estimate = Trajectory(stamps_ns + stamps_ns_of(given_s), file.poses)
    pairs = paired(truth, estimate, T_base_body)
    spans = (
        f"{file.path} runs from {_span(estimate.stamps_ns)}, and the truth from "
        f"{_span(truth.frame_stamps_ns)}"
    )
    assumed = stated.time_offset_s is None
    if assumed and counts_other_units(truth, estimate.stamps_ns):
        raise KittiCarlaError(
            f"the clocks disagree: {spans}. Write its times in seconds, or pass --pair index if it "
            "has one pose a frame. `--time-offset 0` scores it all the same."
        )
    if offset_s := clock_offset_s(truth, estimate):
        cure = f"--time-offset {round(given_s + offset_s, 3) + 0.0}"
        if (assumed and abs(offset_s) > OTHER_CLOCK_S) or not len(pairs.truth):
            insist = " `--time-offset 0` scores it all the same." * bool(len(pairs.truth))
            raise KittiCarlaError(f"the clocks disagree: {spans}. Try {cure}.{insist}")
        _log.warning(
            "warning: %s fits the truth better with %s. Its poses lag, or mean other instants "
            "than those they are scored at.",
            *(file.path, cure),
        )
    if not len(pairs.truth):
        raise KittiCarlaError(
            f"no pose has a true one: {spans}. Put both on one clock, with --time-offset."
        )
    _count_unpaired(file, pairs)
    return pairs


def _frames_of(file: TrajectoryFile, frames: int) -> Array:
    """Each pose's index among the truth's frames."""
    if file.frames is None and len(file.poses) != frames:
        raise KittiCarlaError(
            f"the truth has {frames} poses and the estimate {len(file.poses)}. Paired line by "
            f"line, {file.path} needs one for each frame; else give each pose its index or time."
        )
    if file.indices[0] < 0 or file.indices[-1] >= frames:
        raise KittiCarlaError(
            f"{file.path} has the frames {file.indices[0]} to {file.indices[-1]}, and the truth 0 "
            f"to {frames - 1}; number both alike."
        )
    return file.indices


def _count_unpaired(file: TrajectoryFile, pairs: Pairs) -> None:
    if lost := len(file.poses) - len(pairs.truth):
        _log.warning(
            "warning: %d poses of %s lie outside the truth or in a hole of it, and are left out.",
            *(lost, file.path),
        )


def _truth_of(stamps_ns: Array, poses: Array) -> Truth:
    return Truth(Trajectory(stamps_ns, poses), stamps_ns)


def _span(stamps_ns: Array) -> str:
    return f"{stamps_ns[0] / 1e9:.3f} to {stamps_ns[-1] / 1e9:.3f} s"
