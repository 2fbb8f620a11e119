"""A bag's sources of poses, and which is preferred where the scans fit several."""

from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.bags.reading import TF_MESSAGE
from kitti_carla_ros.core.anchor import Anchor
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.clocks import Clocks, Timeline
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.poses.chains import chain_to, chain_up, ends_of, poses_along
from kitti_carla_ros.foreign.poses.links import ODOMETRY, FrameTree, Link
from kitti_carla_ros.foreign.poses.tracks import PoseChain, TfEdge, Track
from kitti_carla_ros.foreign.topics import listed, named_topic

# Odometry is continuous and says whose pose it is; a bare pose says neither.
_PREFERENCE = {ODOMETRY: 0, TF_MESSAGE: 1}


class PosesRejected(KittiCarlaError):
    """The bag has poses, and they are wrong."""


@dataclass(eq=False)
class PoseSource:
    topic: str
    msgtype: str  # empty for poses that we made or were given, whose clock is settled
    base_frame: str
    motion: PoseChain  # on the LiDAR's clock
    timeline: Timeline
    description: str
    covered: int = 0  # clouds
    anchor: Anchor | None = None

    @property
    def noise_m(self) -> float:
        return max(edge.track.jumps.noise_m for edge in self.motion.edges)


def find_poses(
    links: list[Link],
    tree: FrameTree,
    spans_ns: tuple[Array, Array],
    clocks: Clocks,
    options: ImportOptions,
    cloud_world: str,
) -> tuple[list[PoseSource], list[str]]:
    """The usable sources, and why each other one is not.

    `spans_ns` holds each cloud's start and end. Clouds that are in a world frame, `cloud_world`,
    need poses in that frame.
    """
    if options.pose_topic == NONE:
        return [], []
    usable, faults, rejected = [], [], False
    for topic, link in _candidates(links, tree, options).items():
        try:
            if link is None:
                source = _from_tf(
                    tree, clocks, cloud_world or frame_name(options.world_frame or "")
                )
            elif cloud_world in ("", link.parent):
                source = _from_topic(link, tree, clocks, options)
            else:
                raise KittiCarlaError(f"its poses are not in {cloud_world!r}, as the clouds are")
            source.covered = clouds_covered(source, spans_ns)
            usable.append(source)
        except KittiCarlaError as error:
            faults.append(f"{topic!r} is not used: {error}")
            rejected |= isinstance(error, PosesRejected)
    if not usable and rejected:
        raise KittiCarlaError(
            f"{'; '.join(faults)}. Record it with one publisher, give poses with --poses, or do "
            "without them with --pose-topic none."
        )
    if not usable and (options.pose_topic or options.pose_frame or options.world_frame):
        raise KittiCarlaError(
            "; ".join(faults or ["the bag holds no poses that this flag applies to"]) + "."
        )
    return usable, faults


def _candidates(
    links: list[Link], tree: FrameTree, options: ImportOptions
) -> dict[str, Link | None]:
    """Each topic's busiest link. None stands for TF as a whole."""
    topics: dict[str, Link | None] = {}
    for link in sorted(links, key=lambda link: -link.count):
        if link.msgtype != TF_MESSAGE:
            topics.setdefault(link.topic, link)
    tf: dict[str, Link | None] = {link.topic: None for link in tree.moving}
    if options.pose_topic:
        topic = named_topic(options.pose_topic, topics | tf, "--pose-topic")
        if options.pose_frame if topic in tf else options.world_frame:
            raise KittiCarlaError(
                f"--world-frame is for TF and --pose-frame for other topics; leave out the one "
                f"that does not suit {topic!r}."
            )
        return {topic: (topics | tf)[topic]}
    tf = dict(list(tf.items())[:1])
    return tf if options.world_frame else topics if options.pose_frame else topics | tf


def preferred(usable: list[PoseSource]) -> PoseSource:
    """The best source by coverage, message type and name. Raises on a tie."""
    most = max(source.covered for source in usable)
    ranks = {
        s: (2 * s.covered < most, _PREFERENCE.get(s.msgtype, 2), "ground_truth" not in s.topic)
        for s in usable
    }
    best = [source for source in usable if ranks[source] == min(ranks.values())]
    if len(best) > 1:
        raise KittiCarlaError(
            f"the bag has several pose sources: {listed([source.topic for source in usable])}. "
            "Choose one with --pose-topic, or pass --pose-topic none."
        )
    return best[0]


def clouds_covered(source: PoseSource, spans_ns: tuple[Array, Array]) -> int:
    """How many clouds have poses. Raises if none has, or if jumps spoil most."""
    covered = int(source.motion.covers(*spans_ns).sum())
    torn, jumps = jumps_of(source, spans_ns)
    if torn > covered:
        raise PosesRejected(
            f"{jumps}, in {torn} of {len(spans_ns[0])} clouds: two nodes publish them, or one "
            "repeats old poses under new stamps"
        )
    if covered:
        return covered
    stamps_ns = source.motion.edges[0].track.stamps_ns
    raise KittiCarlaError(
        f"its poses ({stamps_ns[0] / 1e9:.2f} to {stamps_ns[-1] / 1e9:.2f} s) are too few for the "
        f"clouds ({spans_ns[0][0] / 1e9:.2f} to {spans_ns[1][-1] / 1e9:.2f} s), or on another clock"
    )


def jumps_of(source: PoseSource, spans_ns: tuple[Array, Array]) -> tuple[int, str]:
    """How many clouds hold a jump of the poses, and the jumps in words. Empty if there is none."""
    tracks = [edge.track for edge in source.motion.edges]
    first_ns, last_ns = int(spans_ns[0][0]), int(spans_ns[1][-1])
    counts = [int(track.jumps_within(first_ns, last_ns)) for track in tracks]
    if not any(counts):
        return 0, ""
    torn = np.any([track.jumps_within(*spans_ns) for track in tracks], axis=0)
    largest = tracks[np.argmax(counts)].largest_jump(first_ns)
    return int(torn.sum()), (
        f"its poses jump {sum(counts)} time(s), by up to {largest} after the first cloud"
    )


def _from_topic(link: Link, tree: FrameTree, clocks: Clocks, options: ImportOptions) -> PoseSource:
    base = frame_name(options.pose_frame or "") or link.child or tree.body_frame()
    if base not in tree.T_lidar:
        raise KittiCarlaError(f"{tree.missing_link(base)}; supply it with --rig")
    if link.changes and link.parent and link.parent in tree.T_lidar:
        raise KittiCarlaError(f"its poses are in {link.parent!r}, which is fixed to the LiDAR")
    timeline = link.timeline()
    track = Track(*link.samples(clocks.offset_ns(link.topic, timeline)))
    assumed = "" if options.pose_frame or link.child else " (assumed; see --pose-frame)"
    description = f"{base!r}{assumed} in {link.parent!r}{_rate(track)}"
    motion = PoseChain([TfEdge(track, np.eye(4))], np.eye(4))
    return PoseSource(link.topic, link.msgtype, base, motion, timeline, description)


def _from_tf(tree: FrameTree, clocks: Clocks, named: str) -> PoseSource:
    """`named` is the world frame, or empty for the top of the tree."""
    chain = chain_to(named, tree) if named else chain_up(tree)
    if not chain:
        raise KittiCarlaError(
            f"no moving transform leads from {tree.lidar_frame!r} to "
            f"{repr(named) if named else 'a world frame'}; see --world-frame and --rig"
        )
    ends = ends_of(chain)
    base, world = ends[0][0], named or ends[-1][1]
    if not named and world.rsplit("/", 1)[-1] in ("base_link", "base_footprint"):
        raise KittiCarlaError(f"its transforms end at {world!r}, which is on the robot")
    # The lowest link tells the clock, since localisers stamp theirs in the future.
    timeline = chain[0][0].timeline()
    motion = poses_along(chain, tree, world, clocks.offset_ns(chain[0][0].topic, timeline))
    description = f"{base!r} in {world!r}{_rate(motion.edges[0].track)}"
    if len(chain) > 1:
        description += f", through {listed([upper for _, upper in ends[:-1]])} (see --world-frame)"
    return PoseSource(chain[0][0].topic, TF_MESSAGE, base, motion, timeline, description)


def _rate(track: Track) -> str:
    return f" at {1e9 / track.step_ns:.4g} Hz" if track.step_ns else ""
