"""Where a bag's clouds are, and what moves them: the reading that its own scans bear out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kitti_carla_ros.bags.reading import TF_MESSAGE
from kitti_carla_ros.core.anchor import Anchor
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.importing.calibration_files import GivenRig
from kitti_carla_ros.importing.clocks import Clocks
from kitti_carla_ros.importing.headers import frame_name
from kitti_carla_ros.importing.lidar.stream import SweepReader
from kitti_carla_ros.importing.navigation import FIX, imus_by_rank
from kitti_carla_ros.importing.options import ESTIMATE, NONE, ImportOptions, listed
from kitti_carla_ros.importing.poses.chains import add_implied_mounts
from kitti_carla_ros.importing.poses.links import FrameTree, Link, is_world
from kitti_carla_ros.importing.poses.sources import (
    PoseSource,
    clouds_covered,
    find_poses,
    preferred,
)
from kitti_carla_ros.importing.poses.supplied import estimated, from_file, from_gnss
from kitti_carla_ros.importing.poses.trial import CloudReading, ScanTrial
from kitti_carla_ros.importing.summary import BagSummary

_NO_POSES = "poses: none, so none are written and scans are not de-skewed"


class _Misfit(KittiCarlaError):
    """No pose source lays the scans on each other."""


@dataclass(frozen=True)
class Placement:
    tree: FrameTree
    base_frame: str
    trial: ScanTrial
    reading: CloudReading | None  # None without poses
    plan: list[str]
    overruled: tuple[str, ...] = ()  # what was decided against the bag's own word
    pose_topic: str = ""
    anchor: Anchor | None = None

    @property
    def T_base_lidar(self) -> Array:
        return self.tree.fixed_to(self.base_frame)[self.tree.lidar_frame]


def place_clouds(
    lidar: SweepReader, summary: BagSummary, rig: GivenRig, clocks: Clocks, options: ImportOptions
) -> Placement:
    frame = summary.lidar_frame
    body = _body_within(frame, list(summary.links.values()), options)
    if body and options.pose_topic != NONE and not options.poses:
        try:
            return _place(lidar, summary, rig, clocks, options, body)
        except _Misfit:
            pass  # some drivers stamp raw clouds with a world frame's name
    placement = _place(lidar, summary, rig, clocks, options, frame)
    if (body or is_world(frame)) and not placement.reading:
        placement.plan.append(
            f"  warning: the clouds are written as they are. If {frame!r} is a world frame, they "
            "are no scans: name the sensor's own topic with --lidar-topic"
        )
    return placement


def _body_within(frame: str, links: Sequence[Link], options: ImportOptions) -> str | None:
    """The frame that moves in the clouds' frame, which is then a world frame."""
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
    summary: BagSummary,
    rig: GivenRig,
    clocks: Clocks,
    options: ImportOptions,
    scan_frame: str,
) -> Placement:
    links = list(summary.links.values())
    tree = FrameTree(links, rig.mounts, scan_frame)
    mounted = (
        *(k.child for k in links if k.msgtype != TF_MESSAGE or k.child.endswith("base_link")),
        *(lens.frame for lens in (*summary.lenses.values(), *rig.lenses.values())),
        frame_name(options.pose_frame or ""),
    )
    plan = add_implied_mounts(tree, dict.fromkeys(mounted))
    overruled = ["mounts"] if plan else []
    cloud_world = summary.lidar_frame if scan_frame != summary.lidar_frame else ""
    sources, faults = _sources(lidar, summary, tree, clocks, options, cloud_world)
    trial = ScanTrial(lidar, [source.motion for source in sources])
    if not sources:
        if cloud_world:
            raise KittiCarlaError(
                f"the clouds are in the world frame {cloud_world!r}, and no poses take them back "
                f"to the sensor: {'; '.join(faults)}. Name its own topic with --lidar-topic, or "
                "keep them as they are with --pose-topic none."
            )
        chosen = " (--pose-topic none)" if options.pose_topic == NONE else ""
        plan += [_NO_POSES + (chosen or " (see --poses)"), *(f"  {fault}" for fault in faults)]
        return Placement(tree, tree.body_frame(), trial, None, plan, tuple(overruled))

    deskewed = options.deskewed != "no" if options.deskewed else bool(cloud_world)
    readings = {
        source: CloudReading(
            source.motion,
            tree.fixed_to(source.base_frame)[scan_frame],
            bool(cloud_world),
            deskewed,
            options.deskewed == "end",
        )
        for source in sources
    }
    if cloud_world and trial.scans_move(readings[sources[0]]):
        raise _Misfit(f"the clouds are not in {cloud_world!r}")
    results = {s: trial.misfit(reading, list(readings.values())) for s, reading in readings.items()}
    if sources[0].anchor and not options.pose_topic and (fault := results[sources[0]][1]):
        # Most receivers are too coarse for poses, which is no fault of the bag.
        plan += [f"{_NO_POSES} (see --poses)", f"  {sources[0].topic!r} is not used: {fault}"]
        return Placement(tree, tree.body_frame(), trial, None, plan, tuple(overruled))
    source, lines = _fitting(results, len(lidar.spans_ns[0]), options)
    offset_ns, clock_lines = (
        clocks.adopt(source.topic, source.timeline) if source.msgtype else (0, [])
    )
    plan += [*lines, *clock_lines, *(f"  {fault}" for fault in faults)]
    reading = readings[source]
    if cloud_world:
        plan.append(
            f"world frame: the clouds are in {cloud_world!r}, and are taken back to {scan_frame!r}"
        )
    if lidar.has_point_times:
        reading, line = _skew(reading, trial, options)
        plan.append(line)
    found = {
        "poses": any(fault for other, (_, fault) in results.items() if other is not source),
        "clock": offset_ns,
        "registered": reading.registered,
        "deskewed": reading.deskewed,
        "gnss": source.anchor,
    }
    overruled += [name for name, applies in found.items() if applies]
    if isinstance(options.poses, Path):
        overruled.append(hashlib.sha256(options.poses.expanduser().read_bytes()).hexdigest())
    base = source.base_frame
    return Placement(
        tree, base, trial, reading, plan, tuple(overruled), source.topic, source.anchor
    )


def _sources(
    lidar: SweepReader,
    summary: BagSummary,
    tree: FrameTree,
    clocks: Clocks,
    options: ImportOptions,
    cloud_world: str,
) -> tuple[list[PoseSource], list[str]]:
    """What --poses names; else the bag's poses; else its GNSS. Also why any is not usable."""
    imus = imus_by_rank(summary.readings, options)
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
    receivers = sorted((r for r in summary.readings if r.msgtype == FIX), key=lambda r: -r.count)
    named = [r for r in receivers if r.topic.strip("/") == (options.pose_topic or "").strip("/")]
    faults: list[str] = []
    if not named:
        links = list(summary.links.values())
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


def _fitting(
    results: dict[PoseSource, tuple[int, str]], clouds: int, options: ImportOptions
) -> tuple[PoseSource, list[str]]:
    """The preferred source of those that the scans do not contradict, and the plan's lines."""
    unfit = [f"{s.topic!r} is not used: {fault}" for s, (_, fault) in results.items() if fault]
    usable = [source for source, (_, fault) in results.items() if not fault]
    if not usable:
        if options.poses and not options.pose_frame:
            cure = "try --imu-topic none" if options.poses == ESTIMATE else "see --pose-frame"
            raise KittiCarlaError(f"{unfit[0]}. Check the mounts (see --rig), or {cure}.")
        if not (options.pose_topic or options.poses):
            raise _Misfit(
                f"{'; '.join(unfit)}. If the LiDAR's mount is wrong, correct it with --rig. "
                "Otherwise pass --pose-topic none, or name the topic to use it all the same."
            )
        usable, unfit = list(results), []
    source = preferred(usable)
    tried, fault = results[source]
    fit = (
        f"they fit {tried} pair(s) of scans" if tried else "too few scans or points to try them on"
    )
    lines = [
        f"poses: {source.topic!r}, {source.description}",
        f"  warning: {fault}" if fault else f"  {fit}",
    ]
    if source.covered < clouds:
        lines.append(
            f"  they cover {source.covered} of {clouds} clouds; the rest are dropped "
            "(--pose-topic none keeps them)"
        )
    if others := [other.topic for other in usable if other is not source]:
        lines.append(f"  also usable, with --pose-topic: {listed(others)}")
    return source, [*lines, *(f"  {line}" for line in unfit)]


def _skew(
    reading: CloudReading, trial: ScanTrial, options: ImportOptions
) -> tuple[CloudReading, str]:
    """Finds whether the clouds are de-skewed already.

    Many filters de-skew a cloud and keep its time field.
    """
    basis = "as --deskewed says"
    if not options.deskewed:
        found = trial.sharper(reading, replace(reading, deskewed=not reading.deskewed))
        reading = found or reading
        basis = "as the scans show" if found else "which the scans do not tell"
    instant = "ends" if reading.to_end else "stamps"
    state = f"de-skewed to their {instant} already" if reading.deskewed else "as measured"
    return reading, f"skew: the clouds are taken to be {state}, {basis} (see --deskewed)"
