"""Joins the samples' overlapping trajectories into one stream that has each instant once."""

from kitti_carla_ros.core.geometry import quat_xyzw_of
from kitti_carla_ros.core.trajectory import Motion, Trajectory

StampedMotion = tuple[int, Motion]


class PoseStream:
    """Holds each sample's last pose back: it may be extrapolated, and the next sample has it."""

    def __init__(self) -> None:
        self._given_ns = -1
        self.held: list[StampedMotion] = []  # what remains to be written at the end

    def add(self, trajectory: Trajectory) -> list[StampedMotion]:
        """The poses that are now settled, in order of time."""
        T = trajectory.T_map_base
        columns = (T[:, :3, 3], quat_xyzw_of(T), *trajectory.twists_base())
        rows = zip(trajectory.stamps_ns.tolist(), *(c.tolist() for c in columns), strict=True)
        new = {ns: Motion(*values) for ns, *values in rows if ns > self._given_ns}
        poses = sorted((dict(self.held) | new).items())
        settled, self.held = poses[:-1], poses[-1:]
        self._given_ns = settled[-1][0] if settled else self._given_ns
        return settled
