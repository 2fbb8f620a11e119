"""Choosing where the poses come from."""

from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.bags.foreign.headers import frame_name
from kitti_carla_ros.bags.foreign.poses import ODOMETRY
from kitti_carla_ros.bags.reading import TF_MESSAGE
from kitti_carla_ros.convert.foreign.choices import NONE, Choices, listed, named_topic
from kitti_carla_ros.convert.foreign.links import FrameTree, Link
from kitti_carla_ros.convert.foreign.tracks import Hop, Motion, Track
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert

# Odometry is continuous and says whose pose it is; a bare pose says neither.
_PREFERENCE = {ODOMETRY: 0, TF_MESSAGE: 1}
_NO_POSES = "poses: none, so none are written and scans are not de-skewed"


@dataclass(frozen=True)
class PoseSource:
    topic: str
    msgtype: str
    base_frame: str
    motion: Motion
    description: str


def choose_poses(
    links: list[Link], tree: FrameTree, spans_ns: tuple[Array, Array], choices: Choices
) -> tuple[PoseSource | None, list[str]]:
    """The source, and the plan's lines. `spans_ns` holds each cloud's start and end."""
    if choices.pose_topic == NONE:
        return None, [f"{_NO_POSES} (--pose-topic none)"]
    usable: list[tuple[PoseSource, int]] = []
    faults = []
    for topic, link in _candidates(links, tree, choices).items():
        try:
            source = _from_topic(link, tree, choices) if link else _from_tf(tree, choices)
            usable.append((source, _covered(source, spans_ns)))
        except KittiCarlaError as error:
            faults.append(f"{topic!r} is not used: {error}")
    if not usable:
        if choices.pose_topic or choices.pose_frame or choices.world_frame:
            raise KittiCarlaError(
                "; ".join(faults or ["the bag holds no poses that this flag applies to"]) + "."
            )
        return None, [_NO_POSES, *(f"  {fault}" for fault in faults)]
    source, covered = _preferred(usable)
    lines = [f"poses: {source.topic!r}, {source.description}"]
    if covered < len(spans_ns[0]):
        lines.append(
            f"  they cover {covered} of {len(spans_ns[0])} clouds; the rest are dropped "
            "(--pose-topic none keeps them)"
        )
    if others := [other.topic for other, _ in usable if other is not source]:
        lines.append(f"  also usable, with --pose-topic: {listed(others)}")
    return source, [*lines, *(f"  {fault}" for fault in faults)]


def _candidates(links: list[Link], tree: FrameTree, choices: Choices) -> dict[str, Link | None]:
    """Each topic's busiest link. None stands for TF as a whole."""
    topics: dict[str, Link | None] = {}
    for link in sorted(links, key=lambda link: -link.count):
        if link.msgtype != TF_MESSAGE:
            topics.setdefault(link.topic, link)
    tf: dict[str, Link | None] = {link.topic: None for link in tree.moving}
    if choices.pose_topic:
        topic = named_topic(choices.pose_topic, topics | tf, "--pose-topic")
        if choices.pose_frame if topic in tf else choices.world_frame:
            raise KittiCarlaError(
                f"--world-frame is for TF and --pose-frame for other topics; leave out the one "
                f"that does not suit {topic!r}."
            )
        return {topic: (topics | tf)[topic]}
    tf = dict(list(tf.items())[:1])
    return tf if choices.world_frame else topics if choices.pose_frame else topics | tf


def _preferred(usable: list[tuple[PoseSource, int]]) -> tuple[PoseSource, int]:
    most = max(covered for _, covered in usable)
    ranked = [((2 * n < most, _PREFERENCE.get(s.msgtype, 2)), s, n) for s, n in usable]
    first = min(rank for rank, _, _ in ranked)
    best = [(source, covered) for rank, source, covered in ranked if rank == first]
    if len(best) > 1:
        raise KittiCarlaError(
            f"the bag has several pose sources: {listed([source.topic for source, _ in usable])}. "
            "Choose one with --pose-topic, or pass --pose-topic none."
        )
    return best[0]


def _covered(source: PoseSource, spans_ns: tuple[Array, Array]) -> int:
    if covered := int(source.motion.covers(*spans_ns).sum()):
        return covered
    stamps_ns = source.motion.hops[0].track.stamps_ns
    raise KittiCarlaError(
        f"its poses ({stamps_ns[0] / 1e9:.2f} to {stamps_ns[-1] / 1e9:.2f} s) are too few for the "
        f"clouds ({spans_ns[0][0] / 1e9:.2f} to {spans_ns[1][-1] / 1e9:.2f} s), or on another clock"
    )


def _from_topic(link: Link, tree: FrameTree, choices: Choices) -> PoseSource:
    base = frame_name(choices.pose_frame or "") or link.child or tree.body_frame()
    if base not in tree.T_lidar:
        raise KittiCarlaError(f"{tree.missing_link(base)}; supply it with --rig")
    if link.changes and link.parent and link.parent in tree.T_lidar:
        raise KittiCarlaError(f"its poses are in {link.parent!r}, which is fixed to the LiDAR")
    track = Track(*link.samples())
    assumed = "" if choices.pose_frame or link.child else " (assumed; see --pose-frame)"
    description = f"{base!r}{assumed} in {link.parent!r}{_rate(track)}"
    motion = Motion([Hop(track, np.eye(4))], np.eye(4))
    return PoseSource(link.topic, link.msgtype, base, motion, description)


def _from_tf(tree: FrameTree, choices: Choices) -> PoseSource:
    world = frame_name(choices.world_frame or "")
    path = _path_to(world, tree) if world else _path_up(tree)
    if not path:
        raise KittiCarlaError(
            f"no moving transform leads from {tree.lidar_frame!r} to "
            f"{repr(world) if world else 'a world frame'}; see --world-frame and --rig"
        )
    ends = [(k.parent, k.child) if inverted else (k.child, k.parent) for k, inverted in path]
    base = below = ends[0][0]
    hops: list[Hop] = []
    for (link, inverted), (lower, upper) in zip(path, ends, strict=True):
        jumps = bool(hops) and (hops[-1].jumps or lower.rsplit("/", 1)[-1] == "odom")
        hops.append(Hop(Track(*link.samples()), tree.fixed_to(lower)[below], inverted, jumps))
        below = upper
    world = world or below
    if not choices.world_frame and world.rsplit("/", 1)[-1] in ("base_link", "base_footprint"):
        raise KittiCarlaError(f"its transforms end at {world!r}, which is on the robot")
    description = f"{base!r} in {world!r}{_rate(hops[0].track)}"
    if len(path) > 1:
        description += f", through {listed([upper for _, upper in ends[:-1]])} (see --world-frame)"
    motion = Motion(hops, invert(tree.fixed_to(below)[world]))
    return PoseSource(path[0][0].topic, TF_MESSAGE, base, motion, description)


def _path_up(tree: FrameTree) -> list[tuple[Link, bool]]:
    """The moving links from the LiDAR to the top of its tree."""
    path: list[tuple[Link, bool]] = []
    joined, passed = set(tree.T_lidar), set(tree.T_lidar)
    while link := next(
        (k for k in tree.moving if k.child in joined and k.parent not in passed), ()
    ):
        path.append((link, False))
        joined = set(tree.fixed_to(link.parent))
        passed |= joined
    return path


def _path_to(world: str, tree: FrameTree) -> list[tuple[Link, bool]]:
    """The moving links from the LiDAR to `world`, each with whether it is walked downwards."""
    paths: dict[str, list[tuple[Link, bool]]] = {frame: [] for frame in tree.T_lidar}
    while link := next((k for k in tree.moving if (k.child in paths) != (k.parent in paths)), ()):
        inverted = link.parent in paths
        near, far = (link.parent, link.child) if inverted else (link.child, link.parent)
        paths |= dict.fromkeys(tree.fixed_to(far), [*paths[near], (link, inverted)])  # noqa: RUF024
    return paths.get(world, [])


def _rate(track: Track) -> str:
    return f" at {1e9 / track.step_ns:.4g} Hz" if track.step_ns else ""
