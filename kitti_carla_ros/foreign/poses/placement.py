"""Chooses the pose source and each LiDAR's frame, and checks them by scan matching."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kitti_carla_ros.bags.reading import TF_MESSAGE
from kitti_carla_ros.core.anchor import Anchor
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.foreign.calibration_files import GivenCalibration
from kitti_carla_ros.foreign.clocks import Clocks
from kitti_carla_ros.foreign.lidar.stream import Scan, SweepReader
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.navigation import FIX, imus_by_rank
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.poses.chains import add_implied_mounts
from kitti_carla_ros.foreign.poses.links import FrameTree, Link, is_world
from kitti_carla_ros.foreign.poses.sources import (
    PoseSource,
    PosesRejected,
    clouds_covered,
    find_poses,
    jumps_of,
)
from kitti_carla_ros.foreign.poses.supplied import estimated, from_file, from_gnss
from kitti_carla_ros.foreign.poses.tracks import PoseChain
from kitti_carla_ros.foreign.poses.trial import CloudHypothesis, ScanTrial
from kitti_carla_ros.foreign.poses.verdict import Verdict, choose_source
from kitti_carla_ros.foreign.survey import BagSurvey

_BODIES = ("base_link", "base_footprint")
_NO_POSES = "poses: none, so none are written and scans are not de-skewed"


@dataclass(frozen=True)
class PlacedLidar:
    """A LiDAR with its mount, and what the trials found out about its clouds."""

    reader: SweepReader
    T_base_lidar: Array
    hypothesis: CloudHypothesis | None  # None without poses
    notes: list[str]
    corrections: Sequence[str] = ()  # what was decided against the bag's metadata

    @property
    def deskews(self) -> bool:
        """Whether its points can be moved to one instant."""
        return self.hypothesis is not None and (self.reader.timed or self.hypothesis.deskewed)

    def sweep_of(self, scan: Scan) -> Sweep | None:
        return self.hypothesis.sweep_of(scan) if self.hypothesis else scan.sweep


@dataclass(frozen=True)
class Placement:
    """The vehicle's frames and poses, as found with its first LiDAR."""

    tree: FrameTree
    base_frame: str
    lidar: PlacedLidar
    probes: list[Scan]  # a few of its scans, for the cameras' trials
    pose_topic: str = ""
    anchor: Anchor | None = None


def find_placement(
    lidar: SweepReader,
    survey: BagSurvey,
    given: GivenCalibration,
    clocks: Clocks,
    options: ImportOptions,
) -> Placement:
    """Chooses the poses, and tests whether the clouds are in the sensor's frame or the world's."""
    frame = lidar.frame
    body = _body_within(frame, list(survey.links.values()), options)
    if body and options.pose_topic != NONE and not options.poses:
        try:
            return _place(lidar, survey, given, clocks, options, body)
        except PosesRejected:
            pass  # some drivers stamp raw clouds with a world frame's name
    _require_sensor_frame(lidar, options)
    placement = _place(lidar, survey, given, clocks, options, frame)
    if (body or is_world(frame) or lidar.remote_m) and not placement.lidar.hypothesis:
        placement.lidar.notes.append(
            f"  warning: the clouds are written as they are. If {frame!r} is a world frame, they "
            "are no scans: name the sensor's own topic with --lidar-topic"
        )
    return placement


def place_lidar(
    lidar: SweepReader,
    placement: Placement,
    taken_frames: Collection[str],
    clocks: Clocks,
    options: ImportOptions,
) -> PlacedLidar:
    """Mounts a further LiDAR, and gives it the first one's trials under the chosen poses."""
    frame, tree = lidar.frame, placement.tree
    if frame in (*taken_frames, tree.lidar_frame) or is_world(frame) or frame.endswith(_BODIES):
        raise KittiCarlaError(f"in {frame!r}, it may be a copy of another LiDAR's")
    _require_sensor_frame(lidar, options)
    notes = add_implied_mounts(tree, [frame])
    if (T_base_lidar := tree.fixed_to(placement.base_frame).get(frame)) is None:
        raise KittiCarlaError(f"{tree.missing_link(frame)} (see --rig)")
    offset_ns, clock_notes = clocks.adopt(lidar.topic, lidar.timeline)
    lidar.move_to_clock(offset_ns)
    corrections, notes = ["mounts"] * bool(notes) + lidar.corrections, notes + clock_notes
    if (first := placement.lidar.hypothesis) is None:
        return PlacedLidar(lidar, T_base_lidar, None, notes, corrections)
    if not first.motion.covers(*lidar.spans_ns).any():
        raise KittiCarlaError("the poses cover none of its sweeps (see --time-offset)")
    trial = ScanTrial(lidar, [first.motion])
    hypothesis = _as_stated(first.motion, T_base_lidar, False, options)
    verdict = Verdict(lidar, trial, hypothesis, [hypothesis], options)
    verdict.refine({})
    if verdict.fault and not (options.pose_topic or options.poses):
        raise PosesRejected(
            f"{verdict.fault}. Correct its mount with --rig, or name --pose-topic to use it all "
            "the same"
        )
    notes += [f"poses: {verdict.fit}", *verdict.notes]
    corrections += ["deskewed"] * (verdict.hypothesis.deskewed != first.deskewed)
    return PlacedLidar(
        lidar, T_base_lidar, verdict.hypothesis, notes, corrections + verdict.corrections
    )


def _require_sensor_frame(lidar: SweepReader, options: ImportOptions) -> None:
    if lidar.remote_m and options.pose_topic != NONE:
        raise KittiCarlaError(
            f"the clouds lie {lidar.remote_m:.0f} m from the origin of {lidar.frame!r}, so that is "
            "a world frame, and no poses in it take them back to the sensor. Name the sensor's own "
            "topic with --lidar-topic, or keep them as they are with --pose-topic none."
        )


def _as_stated(
    motion: PoseChain, T_base_lidar: Array, registered: bool, options: ImportOptions
) -> CloudHypothesis:
    """The hypothesis that the flags and the bag's metadata state, before any trial."""
    deskewed = options.deskewed != "no" if options.deskewed else registered
    instant = "end" if options.deskewed == "end" else "stamp"
    return CloudHypothesis(motion, T_base_lidar, registered, deskewed, instant)


def _body_within(frame: str, links: Sequence[Link], options: ImportOptions) -> str | None:
    """The body that moves in the clouds' frame. If there is one, they are in a world frame."""
    moving = sorted((k for k in links if k.changes and not k.static), key=lambda k: -k.count)
    bodies = [k.child or "body" for k in moving if k.parent == frame and k.msgtype != TF_MESSAGE]
    worlds = [frame] if is_world(frame) else []
    for world in worlds:  # grows, from map down to odom
        below = [k for k in links if k.parent == world and k.msgtype == TF_MESSAGE]
        worlds += [k.child for k in below if is_world(k.child) and k.child not in worlds]
        bodies += [k.child for k in moving if k in below and not is_world(k.child)]
    return (frame_name(options.pose_frame or "") or bodies[0]) if bodies else None


def _place(
    lidar: SweepReader,
    survey: BagSurvey,
    given: GivenCalibration,
    clocks: Clocks,
    options: ImportOptions,
    scan_frame: str,
) -> Placement:
    """Finds the poses of `scan_frame`: the clouds' frame, or the body that moves in it."""
    links = list(survey.links.values())
    tree = FrameTree(links, given.mounts, scan_frame)
    mounted = (
        *(k.child for k in links if k.msgtype != TF_MESSAGE or k.child.endswith("base_link")),
        *(lens.frame for lens in (*survey.lenses.values(), *given.lenses.values())),
        frame_name(options.pose_frame or ""),
    )
    notes = add_implied_mounts(tree, dict.fromkeys(mounted))
    corrections = ["mounts"] * bool(notes) + ["parents"] * tree.reparented + lidar.corrections
    cloud_world = lidar.frame if scan_frame != lidar.frame else ""
    sources, faults = _sources(lidar, survey, tree, clocks, options, cloud_world)
    trial = ScanTrial(lidar, [source.motion for source in sources])

    def without_poses() -> Placement:
        base = tree.body_frame()
        placed = PlacedLidar(lidar, tree.fixed_to(base)[scan_frame], None, notes, corrections)
        return Placement(tree, base, placed, trial.probes)

    if not sources:
        if cloud_world:
            raise KittiCarlaError(
                f"the clouds are in the world frame {cloud_world!r}, and no poses take them back "
                f"to the sensor: {'; '.join(faults)}. Name its own topic with --lidar-topic, or "
                "keep them as they are with --pose-topic none."
            )
        chosen = " (--pose-topic none)" if options.pose_topic == NONE else ""
        notes += [_NO_POSES + (chosen or " (see --poses)"), *(f"  {fault}" for fault in faults)]
        return without_poses()

    hypotheses = {
        s: _as_stated(s.motion, tree.fixed_to(s.base_frame)[scan_frame], bool(cloud_world), options)
        for s in sources
    }
    if cloud_world and trial.scans_move(hypotheses[sources[0]]):
        raise PosesRejected(f"the clouds are not in {cloud_world!r}")
    verdicts = {
        s: Verdict(lidar, trial, hypothesis, list(hypotheses.values()), options, s.noise_m)
        for s, hypothesis in hypotheses.items()
    }
    if sources[0].anchor and not options.pose_topic:
        verdicts[sources[0]].refine({})
        if fault := verdicts[sources[0]].fault:
            # Most receivers are too coarse for poses, which is no fault of the bag.
            notes += [f"{_NO_POSES} (see --poses)", f"  {sources[0].topic!r} is not used: {fault}"]
            return without_poses()
    source, lines = choose_source(verdicts, tree, len(lidar.spans_ns[0]), options)
    if jumps := jumps_of(source, lidar.spans_ns)[1]:
        lines.append(
            f"  warning: {jumps}. Sweeps with a jump are dropped, and the poses before and after "
            "one do not belong together (see --start and --end)"
        )
    offset_ns, clock_lines = (
        clocks.adopt(source.topic, source.timeline) if source.msgtype else (0, [])
    )
    notes += [*lines, *clock_lines, *(f"  {fault}" for fault in faults)]
    hypothesis = verdicts[source].hypothesis
    if cloud_world:
        notes.append(
            f"world frame: the clouds are in {cloud_world!r}, and are taken back to {scan_frame!r}"
        )
    notes += verdicts[source].notes
    found = {
        "poses": any(verdict.fault for other, verdict in verdicts.items() if other is not source),
        "clock": offset_ns,
        "registered": hypothesis.registered,
        "deskewed": hypothesis.deskewed,
        "gnss": source.anchor,
        "jumps": jumps,
    }
    corrections += [name for name, applies in found.items() if applies]
    corrections += verdicts[source].corrections
    if isinstance(options.poses, Path):
        corrections.append(hashlib.sha256(options.poses.expanduser().read_bytes()).hexdigest())
    placed = PlacedLidar(lidar, hypothesis.T_base_lidar, hypothesis, notes, corrections)
    return Placement(tree, source.base_frame, placed, trial.probes, source.topic, source.anchor)


def _sources(
    lidar: SweepReader,
    survey: BagSurvey,
    tree: FrameTree,
    clocks: Clocks,
    options: ImportOptions,
    cloud_world: str,
) -> tuple[list[PoseSource], list[str]]:
    """What --poses names; else the bag's poses; else its GNSS. Also why any is not usable."""
    imus = imus_by_rank(survey.readings, options)
    if options.poses:
        source = (
            from_file(options.poses, lidar, tree, clocks, options)
            if isinstance(options.poses, Path)
            else estimated(lidar, imus, tree, clocks, options.deskewed in ("yes", "end"))
        )
        try:
            source.covered = clouds_covered(source, lidar.spans_ns)
        except PosesRejected as error:
            raise KittiCarlaError(f"--poses: {error}.") from None
        except KittiCarlaError as error:
            raise KittiCarlaError(f"--poses: {error}; see --time-offset poses=SECONDS.") from None
        return [source], []
    receivers = sorted((r for r in survey.readings if r.msgtype == FIX), key=lambda r: -r.count)
    named = [r for r in receivers if r.topic.strip("/") == (options.pose_topic or "").strip("/")]
    faults: list[str] = []
    if not named:
        links = list(survey.links.values())
        sources, faults = find_poses(links, tree, lidar.spans_ns, clocks, options, cloud_world)
        if sources or cloud_world or options.pose_topic:
            return sources, faults
    for receiver in named or receivers:
        try:
            source = from_gnss(receiver, imus, tree, clocks, bool(named))
            source.covered = clouds_covered(source, lidar.spans_ns)
            return [source], faults
        except KittiCarlaError as error:
            faults.append(f"{receiver.topic!r} is not used: {error}")
    if named:
        raise KittiCarlaError(f"{faults[0]}.")
    return [], faults
