"""Chooses the pose source and each LiDAR's frame, and checks them by scan matching."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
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
from kitti_carla_ros.foreign.options import ESTIMATE, NONE, ImportOptions
from kitti_carla_ros.foreign.poses.chains import add_implied_mounts
from kitti_carla_ros.foreign.poses.links import FrameTree, Link, is_world
from kitti_carla_ros.foreign.poses.sources import (
    PoseSource,
    clouds_covered,
    find_poses,
    preferred,
)
from kitti_carla_ros.foreign.poses.supplied import estimated, from_file, from_gnss
from kitti_carla_ros.foreign.poses.tracks import PoseChain
from kitti_carla_ros.foreign.poses.trial import CloudHypothesis, ScanTrial
from kitti_carla_ros.foreign.survey import BagSurvey
from kitti_carla_ros.foreign.topics import listed

_BODIES = ("base_link", "base_footprint")
_NO_POSES = "poses: none, so none are written and scans are not de-skewed"


class PosesRejected(KittiCarlaError):
    """No pose source aligns consecutive scans."""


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
    placement = _place(lidar, survey, given, clocks, options, frame)
    if (body or is_world(frame)) and not placement.lidar.hypothesis:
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
    notes = add_implied_mounts(tree, [frame])
    if (T_base_lidar := tree.fixed_to(placement.base_frame).get(frame)) is None:
        raise KittiCarlaError(f"{tree.missing_link(frame)} (see --rig)")
    offset_ns, clock_notes = clocks.adopt(lidar.topic, lidar.timeline)
    lidar.move_to_clock(offset_ns)
    corrections, notes = ["mounts"] * bool(notes), notes + clock_notes
    if (first := placement.lidar.hypothesis) is None:
        return PlacedLidar(lidar, T_base_lidar, None, notes, corrections)
    if not first.motion.covers(*lidar.spans_ns).any():
        raise KittiCarlaError("the poses cover none of its sweeps (see --time-offset)")
    trial = ScanTrial(lidar, [first.motion])
    hypothesis = _as_stated(first.motion, T_base_lidar, False, options)
    tried, fault = trial.misfit(hypothesis, [hypothesis])
    if fault and not (options.pose_topic or options.poses):
        raise PosesRejected(
            f"{fault}. Correct its mount with --rig, or name --pose-topic to use it all the same"
        )
    hypothesis, skew_notes = _with_skew_tried(lidar, hypothesis, trial, options)
    notes += [f"poses: {_fit_note(tried, fault)}", *skew_notes]
    corrections += ["deskewed"] * (hypothesis.deskewed != first.deskewed)
    return PlacedLidar(lidar, T_base_lidar, hypothesis, notes, corrections)


def _as_stated(
    motion: PoseChain, T_base_lidar: Array, registered: bool, options: ImportOptions
) -> CloudHypothesis:
    """The hypothesis that the flags and the bag's metadata state, before any trial."""
    deskewed = options.deskewed != "no" if options.deskewed else registered
    return CloudHypothesis(motion, T_base_lidar, registered, deskewed, options.deskewed == "end")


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
    corrections = ["mounts"] if notes else []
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
    results = {
        s: trial.misfit(hypothesis, list(hypotheses.values()))
        for s, hypothesis in hypotheses.items()
    }
    if sources[0].anchor and not options.pose_topic and (fault := results[sources[0]][1]):
        # Most receivers are too coarse for poses, which is no fault of the bag.
        notes += [f"{_NO_POSES} (see --poses)", f"  {sources[0].topic!r} is not used: {fault}"]
        return without_poses()
    source, lines = _choose_source(results, len(lidar.spans_ns[0]), options)
    offset_ns, clock_lines = (
        clocks.adopt(source.topic, source.timeline) if source.msgtype else (0, [])
    )
    notes += [*lines, *clock_lines, *(f"  {fault}" for fault in faults)]
    hypothesis = hypotheses[source]
    if cloud_world:
        notes.append(
            f"world frame: the clouds are in {cloud_world!r}, and are taken back to {scan_frame!r}"
        )
    hypothesis, skew_notes = _with_skew_tried(lidar, hypothesis, trial, options)
    notes += skew_notes
    found = {
        "poses": any(fault for other, (_, fault) in results.items() if other is not source),
        "clock": offset_ns,
        "registered": hypothesis.registered,
        "deskewed": hypothesis.deskewed,
        "gnss": source.anchor,
    }
    corrections += [name for name, applies in found.items() if applies]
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


def _choose_source(
    results: dict[PoseSource, tuple[int, str]], clouds: int, options: ImportOptions
) -> tuple[PoseSource, list[str]]:
    """The preferred source of those that the scans do not contradict, and notes for the plan."""
    unfit = [f"{s.topic!r} is not used: {fault}" for s, (_, fault) in results.items() if fault]
    usable = [source for source, (_, fault) in results.items() if not fault]
    if not usable:
        if options.poses and not options.pose_frame:
            cure = "try --imu-topic none" if options.poses == ESTIMATE else "see --pose-frame"
            raise KittiCarlaError(f"{unfit[0]}. Check the mounts (see --rig), or {cure}.")
        if not (options.pose_topic or options.poses):
            raise PosesRejected(
                f"{'; '.join(unfit)}. If the LiDAR's mount is wrong, correct it with --rig. "
                "Otherwise pass --pose-topic none, or name the topic to use it all the same."
            )
        usable, unfit = list(results), []
    source = preferred(usable)
    lines = [f"poses: {source.topic!r}, {source.description}", f"  {_fit_note(*results[source])}"]
    if source.covered < clouds:
        lines.append(
            f"  they cover {source.covered} of {clouds} clouds; the rest are dropped "
            "(--pose-topic none keeps them)"
        )
    if others := [other.topic for other in usable if other is not source]:
        lines.append(f"  also usable, with --pose-topic: {listed(others)}")
    return source, [*lines, *(f"  {line}" for line in unfit)]


def _fit_note(tried: int, fault: str) -> str:
    if fault:
        return f"warning: {fault}"
    return (
        f"they fit {tried} pair(s) of scans" if tried else "too few scans or points to try them on"
    )


def _with_skew_tried(
    lidar: SweepReader, hypothesis: CloudHypothesis, trial: ScanTrial, options: ImportOptions
) -> tuple[CloudHypothesis, list[str]]:
    """Tests whether the clouds are de-skewed already: many filters do that and keep the times."""
    if not lidar.has_point_times:
        return hypothesis, []
    basis = "as --deskewed says"
    if not options.deskewed:
        found = trial.sharper(hypothesis, replace(hypothesis, deskewed=not hypothesis.deskewed))
        hypothesis = found or hypothesis
        basis = "as the scans show" if found else "which the scans do not tell"
    instant = "ends" if hypothesis.to_end else "stamps"
    state = f"de-skewed to their {instant} already" if hypothesis.deskewed else "as measured"
    return hypothesis, [f"skew: the clouds are taken to be {state}, {basis} (see --deskewed)"]
