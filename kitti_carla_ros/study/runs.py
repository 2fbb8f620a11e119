"""Gives one trial's sweeps to all its estimators, and scores each of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.core.sweep import deskew, raw_points
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.estimators.choice import KISS, Estimator
from kitti_carla_ros.estimators.kiss_odometry import KissOdometry
from kitti_carla_ros.estimators.process import EstimatorProcess, Odometry
from kitti_carla_ros.estimators.rko_odometry import RkoOdometry
from kitti_carla_ros.metrics.odometry import distances_m, lost_at
from kitti_carla_ros.metrics.odometry_mismatch import clock_offset_s
from kitti_carla_ros.metrics.odometry_pairing import Pairs, Truth
from kitti_carla_ros.metrics.odometry_score import (
    clock_doubts,
    write_pairs,
    write_score,
    write_trajectory,
)
from kitti_carla_ros.metrics.odometry_table import Row, score, unscored
from kitti_carla_ros.study.inputs import Inputs
from kitti_carla_ros.study.trials import Trial
from kitti_carla_ros.system.progress import progress
from kitti_carla_ros.system.spool import Spool

_POSE = ("<f8", (4, 4))
_ROUNDING_NS = 1000  # of an estimator's instants
_SOURCE_FACTS = ("degradation", "sensor_model", "simulator", "settings")
_CLOCK_CURE = "Put the bag's poses on the LiDAR's clock with --time-offset TOPIC=S."


@dataclass(frozen=True)
class Result:
    trial: Trial
    row: Row
    deskew: str
    posed: bool  # whether there was a truth to score against
    segments: int  # that its drift is the mean of
    remarks: list[str]  # for the user to read
    failed: bool = False


def run_trial(
    trial: Trial, inputs: Inputs, estimators: Sequence[tuple[Estimator, Path]], start_s: float
) -> list[Result]:
    """Reads the data once. Each estimator has its folder, and the data begins at `start_s`."""
    source, imu_rows = inputs.source, cache(inputs.imu_rows)
    frames, gaps = Spool([("stamp_ns", "<i8"), ("T_map_base", *_POSE)]), 0
    with ExitStack() as stack:
        runs = [
            stack.enter_context(closing(_Run(estimator, inputs, imu_rows, folder)))
            for estimator, folder in estimators
        ]
        for frame in progress(source.frames, trial.title, source.frames_expected, "sweeps"):
            if not isinstance(frame, Sample):
                gaps += 1
                continue
            truth = frame.trajectory
            frames.append(frame.stamp_ns, truth.at(frame.stamp_ns)[0] if truth else np.eye(4))
            for run in runs:
                run.add(frame)
        for run in runs:
            run.collect()
    if not len(rows := frames.rows()):
        raise KittiCarlaError(
            f"{trial.path} holds no usable sweep, or none from --start to --end; "
            "`kitti-carla convert` lists what it drops."
        )
    drive = Trajectory(np.array(rows["stamp_ns"]), rows["T_map_base"])
    facts: dict[str, Any] = {"condition": trial.condition}
    facts |= {"drive": trial.drive} if trial.drive else {}
    facts |= {key: source.facts[key] for key in _SOURCE_FACTS if key in source.facts}
    facts |= {"gaps": gaps, "plan": source.plan}
    return [run.finish(trial, drive, facts, start_s) for run in runs]


class _Run:
    """One estimator in one trial.

    It gets the mounts and the stamps that the source states. Its pose is that of the real LiDAR at
    the real instant of the sweep, so that is the truth which it is paired with.
    """

    def __init__(
        self, estimator: Estimator, inputs: Inputs, imu_rows: Callable[[str], Array], folder: Path
    ) -> None:
        self._estimator, self._inputs, self._folder = estimator, inputs, folder
        self._lidar = inputs.lidar_of(estimator)
        self._T_base_lidar = inputs.true_mounts[self._lidar]
        self._late_ns = inputs.late_ns.get(self._lidar, 0)
        self._poses = Spool([("stamp_ns", "<i8"), ("estimate", *_POSE), ("truth", *_POSE)])
        self._swept = Spool([("swept", "?")])  # by frame
        self._skipped: Counter[str] = Counter()
        self._pending: tuple[int, Trajectory | None] | None = None
        self._failure, self._failed_ns = "", 0
        self._timed, self._latest_ns = False, -1
        folder.mkdir(parents=True, exist_ok=True)
        self._process = EstimatorProcess(self._maker(imu_rows), folder / "estimator.log")

    def add(self, sample: Sample) -> None:
        self.collect()
        self._swept.append(self._lidar in sample.sweeps)
        if self._failure or (sweep := sample.sweeps.get(self._lidar)) is None:
            return
        self._timed |= len(sweep.stamps_ns) > 1
        stamp_ns, points = int(sweep.stamps_ns[0]), raw_points(sweep)
        if self._estimator.deskew == "exact":
            assert sample.trajectory is not None
            real = replace(sweep, stamps_ns=sweep.stamps_ns - self._late_ns)
            xyz = deskew(real, sample.trajectory, self._T_base_lidar, sample.stamp_ns)
            points["x"], points["y"], points["z"] = xyz.T
            stamp_ns = sample.stamp_ns + self._late_ns
        self._process.submit(stamp_ns, points)
        self._pending = sample.stamp_ns, sample.trajectory

    def collect(self) -> None:
        """Waits for the pose of the last sweep, and pairs it with the truth."""
        if self._pending is None:
            return
        (frame_ns, truth), self._pending = self._pending, None
        answer = self._process.answer()
        if isinstance(answer, tuple) and not np.isfinite(answer[1]).all():
            answer = "its pose is not finite"
        if answer is None:
            self._skipped["refused by the estimator"] += 1
        elif isinstance(answer, str):
            self._failure, self._failed_ns = answer, frame_ns
        elif (stamp_ns := answer[0] - self._late_ns) <= self._latest_ns:
            self._skipped["not after the one before"] += 1
        else:
            self._latest_ns = stamp_ns
            self._poses.append(stamp_ns, answer[1], self._true_pose(truth, stamp_ns))

    def close(self) -> None:
        self._process.close()

    def finish(
        self, trial: Trial, drive: Trajectory, facts: Mapping[str, Any], start_s: float
    ) -> Result:
        """Writes the run's files. `drive` has the true pose at each frame."""
        estimator, inputs, folder = self._estimator, self._inputs, self._folder
        rows, swept = self._poses.rows(), self._swept.rows()["swept"]
        stamps_ns, posed = np.array(rows["stamp_ns"]), inputs.source.has_poses
        mode = estimator.deskew if self._timed or not len(rows) else "stored"
        mode = "exact" if inputs.deskewed_by_truth else mode

        def seconds(stamp_ns: int) -> float:
            return round(start_s + max(0, int(stamp_ns - drive.stamps_ns[0])) / 1e9, 1)

        failure, remarks = self._failure, []
        row, segments, lost_s, offset_s = unscored(estimator.name), 0, None, None
        if len(rows) < (2 if failure else 1):  # a first pose alone is right by definition
            why = "it refused every sweep" if swept.any() else f"{self._lidar} gave no sweep"
            failure = failure or why
        elif not posed:
            write_trajectory(folder, "estimate", stamps_ns.tolist(), rows["estimate"])
            row = replace(row, figures=row.figures | {"poses": len(rows)})
        else:
            true, estimate = np.array(rows["truth"]), np.array(rows["estimate"])
            write_pairs(folder, stamps_ns, true, estimate)
            truth = _without_outages(drive, swept)
            if not inputs.simulated:
                offset_s = clock_offset_s(truth, Trajectory(stamps_ns, estimate))
            try:
                remarks = clock_doubts(offset_s, _CLOCK_CURE)
            except KittiCarlaError as error:
                failure = str(error).rstrip(".")
            else:
                driven_m, coverage = truth.driven_m(stamps_ns), truth.coverage(stamps_ns)
                pairs = Pairs(stamps_ns, true, estimate, driven_m, coverage)
                scored = score(estimator.name, pairs, "first_pose", 1)
                figures = scored.figures | {"distance_m": float(distances_m(true)[-1])}
                row = Row(scored.name, figures, scored.mark, scored.step_ns)
                segments = scored.drift.segments if scored.drift else 0
                if (lost := lost_at(stamps_ns, true, estimate)) is not None:
                    lost_s = seconds(stamps_ns[lost])
                    row = replace(row, mark=f"lost track after {lost_s} s")
        if failure:
            when = f" at {seconds(self._failed_ns)} s" if self._failure else ""
            row, remarks = replace(row, mark=f"failed{when}"), [f"failed{when}: {failure}."]
        if posed:
            own = {
                "better_time_offset_s": offset_s,
                "sweeps": int(swept.sum()),
                "skipped": self._skipped,
                "failure": failure or None,
                "lost_track_s": lost_s,
                "estimate": estimator.name,
                "estimator": {"kind": estimator.kind, "settings": estimator.settings},
                "lidar": self._lidar,
            }
            write_score(folder, row.figures, mode, own | dict(facts))
        return Result(trial, row, mode, posed, segments, remarks, bool(failure))

    def _maker(self, imu_rows: Callable[[str], Array]) -> Callable[[], Odometry]:
        estimator, rig = self._estimator, self._inputs.source.rig
        if estimator.kind == KISS:
            return partial(KissOdometry, estimator.deskew, settings=estimator.settings)
        imu = self._inputs.imu_of(estimator)
        mounts = rig.imus[imu].T_base_imu, rig.lidars[self._lidar]
        return partial(RkoOdometry, imu_rows(imu), *mounts, estimator.deskew, estimator.settings)

    def _true_pose(self, truth: Trajectory | None, stamp_ns: int) -> Array:
        if truth is None:
            return np.eye(4)
        known_ns = int(np.clip(stamp_ns, truth.stamps_ns[0], truth.stamps_ns[-1]))
        assert abs(known_ns - stamp_ns) <= _ROUNDING_NS, "a sample's poses span its sweep"
        return np.asarray(truth.at(known_ns)[0] @ self._T_base_lidar)


def _without_outages(drive: Trajectory, swept: Array) -> Truth:
    """The frames that a whole run covers.

    An estimator has to bridge an outage, but owes no poses within it. One at either end shortens
    the run, and so makes it partial.
    """
    within = np.logical_or.accumulate(swept) & np.logical_or.accumulate(swept[::-1])[::-1]
    return Truth(drive, drive.stamps_ns[swept | ~within])
