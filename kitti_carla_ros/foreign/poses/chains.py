"""Chains of moving transforms: the way to a world frame, and mounts that they imply."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.foreign.poses.links import FrameTree, Link, is_world
from kitti_carla_ros.foreign.poses.tracks import PoseChain, TfEdge, Track

Chain = list[tuple[Link, bool]]  # from the LiDAR on, each link with whether it is walked downwards

_SAMPLES = 50
_PLAY_M, _PLAY_DEG = 0.02, 0.2  # what rounding and interpolation leave of a fixed mount


def chain_up(tree: FrameTree) -> Chain:
    """To the top of the LiDAR's tree."""
    chain: Chain = []
    joined, passed = set(tree.T_lidar), set(tree.T_lidar)
    while link := next(
        (k for k in tree.moving if k.child in joined and k.parent not in passed), ()
    ):
        chain.append((link, False))
        joined = set(tree.fixed_to(link.parent))
        passed |= joined
    return chain


def chain_to(frame: str, tree: FrameTree) -> Chain:
    """The moving links from the LiDAR to `frame`. Empty if none leads there."""
    chains: dict[str, Chain] = {name: [] for name in tree.T_lidar}
    while link := next((k for k in tree.moving if (k.child in chains) != (k.parent in chains)), ()):
        inverted = link.parent in chains
        near, far = (link.parent, link.child) if inverted else (link.child, link.parent)
        chains |= dict.fromkeys(tree.fixed_to(far), [*chains[near], (link, inverted)])  # noqa: RUF024
    return chains.get(frame, [])


def ends_of(chain: Chain) -> list[tuple[str, str]]:
    """Each link's frames, the one nearer the LiDAR first."""
    return [(k.parent, k.child) if inverted else (k.child, k.parent) for k, inverted in chain]


def poses_along(chain: Chain, tree: FrameTree, world: str, offset_ns: int = 0) -> PoseChain:
    """The pose of the chain's first frame in `world`."""
    ends = ends_of(chain)
    below = ends[0][0]
    edges: list[TfEdge] = []
    for (link, inverted), (lower, upper) in zip(chain, ends, strict=True):
        above_odom = bool(edges) and (
            edges[-1].track.corrections or lower.rsplit("/", 1)[-1] == "odom"
        )
        track = Track(*link.samples(offset_ns), corrections=above_odom)
        edges.append(TfEdge(track, tree.fixed_to(lower)[below], inverted))
        below = upper
    return PoseChain(edges, invert(tree.fixed_to(below)[world]))


def add_implied_mounts(tree: FrameTree, frames: Iterable[str]) -> list[str]:
    """Fixes to the LiDAR each of `frames` that moves with it. Returns notes for the plan.

    Simulators publish every sensor in the map, and some mounts are published with noise.
    """
    lines = []
    for frame in frames:
        chain = chain_to(frame, tree)
        if not chain or any(map(is_world, tree.fixed_to(frame))):
            continue
        T_frame_first = _constant(poses_along(chain, tree, frame))
        if T_frame_first is not None:
            tree.fix(frame, tree.T_lidar[ends_of(chain)[0][0]] @ invert(T_frame_first))
            lines.append(f"mount: TF moves {frame!r} with the LiDAR, so it is taken as fixed to it")
    return lines


def _constant(motion: PoseChain) -> Array | None:
    stamps_ns = motion.edges[0].track.stamps_ns
    # A track's first and last poses are extrapolated.
    stamps_ns = stamps_ns[1:-1] if len(stamps_ns) > 2 else stamps_ns
    stamps_ns = stamps_ns[motion.covers(stamps_ns, stamps_ns)]
    poses = [motion.at(int(ns)) for ns in stamps_ns[:: len(stamps_ns) // _SAMPLES + 1]]
    if not poses:
        return None
    T = np.stack(poses)
    turns, T_mean = Rotation.from_matrix(T[:, :3, :3]), T.mean(axis=0)
    T_mean[:3, :3] = turns.mean().as_matrix()
    moved_m = np.linalg.norm(T[:, :3, 3] - T_mean[:3, 3], axis=1).max()
    turned_deg = np.degrees((turns * turns.mean().inv()).magnitude().max())
    return np.asarray(T_mean) if moved_m < _PLAY_M and turned_deg < _PLAY_DEG else None
