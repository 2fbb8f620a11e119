"""Judges each pose source by the scans, and chooses among those that fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kitti_carla_ros.check.lever_arm import describe_arm
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix
from kitti_carla_ros.foreign.lidar.stream import SweepReader
from kitti_carla_ros.foreign.options import ESTIMATE, ImportOptions
from kitti_carla_ros.foreign.poses.links import FrameTree
from kitti_carla_ros.foreign.poses.sources import PoseSource, PosesRejected, preferred
from kitti_carla_ros.foreign.poses.trial import CloudHypothesis, ScanTrial
from kitti_carla_ros.foreign.topics import listed

_MOST_NOISE_M = 0.15  # from one pose to the next


class Verdict:
    """What the scans say of one source's poses. At first only the motion is tested."""

    def __init__(
        self,
        lidar: SweepReader,
        trial: ScanTrial,
        stated: CloudHypothesis,
        others: Sequence[CloudHypothesis],
        options: ImportOptions,
        noise_m: float = 0.0,
    ) -> None:
        self.hypothesis = stated
        self.notes: list[str] = []
        self.corrections: list[str] = []
        self._lidar, self._trial, self._options = lidar, trial, options
        self._refined = False
        self._tried, self.fault = trial.misfit(stated, others)
        if noise_m > _MOST_NOISE_M:
            self.fault = self.fault or f"its poses jitter by {noise_m:.2f} m from one to the next"

    @property
    def fit(self) -> str:
        if self.fault:
            return f"warning: {self.fault}"
        if self._tried:
            return f"they fit {self._tried} pair(s) of scans"
        return "too few scans or points to try them on"

    def refine(self, T_lidar: Mapping[str, Array]) -> None:
        """Tests the skew, and then the lever arm, once.

        `T_lidar` has the frames that the poses may in truth be of, with the LiDAR's first.
        """
        if not self._refined:
            self._refined = True
            self._test_skew()
            if not (self.fault or self.hypothesis.registered or self._options.poses == ESTIMATE):
                self._test_lever_arm(T_lidar)

    def _test_skew(self) -> None:
        """Many filters de-skew the clouds, and keep their point times."""
        if not self._lidar.has_point_times:
            return
        hypothesis, basis = self.hypothesis, "as --deskewed says"
        if not self._options.deskewed:
            other = replace(hypothesis, deskewed=not hypothesis.deskewed)
            found = self._trial.sharper(hypothesis, other)
            hypothesis = found or hypothesis
            basis = "as the scans show" if found else "which the scans do not tell"
            if hypothesis.deskewed and not hypothesis.registered:
                hypothesis = replace(hypothesis, instant=self._trial.deskew_instant(hypothesis))
                self.corrections += [hypothesis.instant] * (hypothesis.instant != "stamp")
        state = f"de-skewed to their {hypothesis.instant}s already"
        state = state if hypothesis.deskewed else "as measured"
        self.hypothesis = hypothesis
        self.notes.append(f"skew: the clouds are taken to be {state}, {basis} (see --deskewed)")

    def _test_lever_arm(self, T_lidar: Mapping[str, Array]) -> None:
        hypothesis, T_base_lidar = self.hypothesis, self.hypothesis.T_base_lidar
        if (errors := self._trial.turn_errors(hypothesis)) is None:
            return
        # One of many frames would explain a small error by chance, so then the LiDAR's alone may.
        arm_m = errors.arm_m()
        names = list(T_lidar)[: 1 if arm_m is None else None]
        # The poses' axes have passed the test of the motion, so a frame gives only its origin.
        frames = [(name, T_base_lidar) for name in names[:1]] + [
            (name, pose_matrix((T_base_lidar @ T_lidar[name])[:3, 3], (0, 0, 0, 1)))
            for name in names
        ]
        best = errors.best_of([invert(T @ T_base_lidar) @ T_base_lidar for _, T in frames])
        if best is not None:
            name, T_base_frame = frames[best]
            self.hypothesis = replace(hypothesis, motion=hypothesis.motion.of_frame(T_base_frame))
            self.corrections.append(f"poses of {name}")
            self.notes.append(
                f"  warning: the scans show that the poses are those of {name!r}, and they are "
                "taken so. If the LiDAR's mount is wrong instead, correct that with --rig"
            )
        elif arm_m is not None:
            self.fault = describe_arm(arm_m)


def choose_source(
    verdicts: Mapping[PoseSource, Verdict], tree: FrameTree, clouds: int, options: ImportOptions
) -> tuple[PoseSource, list[str]]:
    """The preferred source of those that the scans do not contradict, and notes for the plan."""
    while usable := [source for source, verdict in verdicts.items() if not verdict.fault]:
        source = preferred(usable)
        verdicts[source].refine({} if options.pose_frame else tree.T_lidar)
        if not verdicts[source].fault:
            break
    unfit = [f"{s.topic!r} is not used: {v.fault}" for s, v in verdicts.items() if v.fault]
    if not usable:
        if options.poses and not options.pose_frame:
            cure = "try --imu-topic none" if options.poses == ESTIMATE else "see --pose-frame"
            raise KittiCarlaError(f"{unfit[0]}. Check the mounts (see --rig), or {cure}.")
        if not (options.pose_topic or options.poses):
            raise PosesRejected(
                f"{'; '.join(unfit)}. If the LiDAR's mount is wrong, correct it with --rig; if the "
                "poses are another frame's, name it with --pose-frame. Otherwise pass "
                "--pose-topic none, or name the topic to use it all the same."
            )
        source, unfit = preferred(list(verdicts)), []
        verdicts[source].refine({})
    lines = [f"poses: {source.topic!r}, {source.description}", f"  {verdicts[source].fit}"]
    if source.covered < clouds:
        lines.append(
            f"  they cover {source.covered} of {clouds} clouds; the rest are dropped "
            "(--pose-topic none keeps them)"
        )
    if others := [other.topic for other in usable if other is not source]:
        lines.append(f"  also usable, with --pose-topic: {listed(others)}")
    return source, [*lines, *(f"  {line}" for line in unfit)]
