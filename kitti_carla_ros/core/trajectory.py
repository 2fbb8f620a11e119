"""Poses over time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.objects import Vector


class Motion(NamedTuple):
    """The ego's true state at one instant."""

    position_map: Vector
    quat_xyzw: tuple[float, float, float, float]
    velocity_base: Vector
    angular_velocity_base: Vector


@dataclass(frozen=True)
class Trajectory:
    stamps_ns: Array  # (N,) int64, strictly rising
    T_map_base: Array  # (N, 4, 4)
    velocity_base: Array | None = None  # (N, 3) m/s
    angular_velocity_base: Array | None = None  # (N, 3) rad/s

    def at(self, stamps_ns: ArrayLike) -> Array:
        """`T_map_base` (M, 4, 4) at M instants: exact at known stamps, never extrapolated."""
        wanted = np.atleast_1d(np.asarray(stamps_ns, dtype=np.int64))
        if ((wanted < self.stamps_ns[0]) | (wanted > self.stamps_ns[-1])).any():
            raise ValueError("a pose was asked for outside the trajectory")
        before = np.searchsorted(self.stamps_ns, wanted, side="right") - 1
        poses: Array = self.T_map_base[before]
        between = wanted != self.stamps_ns[before]
        if between.any():
            poses[between] = self._interpolate(before[between], wanted[between])
        return poses

    def extended(self) -> "Trajectory":
        """A copy with one more pose, at constant velocity, for the points after a sweep's last
        pose.
        """
        (before_ns, last_ns), (before, last) = self.stamps_ns[-2:], self.T_map_base[-2:]

        def held(rates: Array | None) -> Array | None:
            return None if rates is None else np.concatenate([rates, rates[-1:]])

        return Trajectory(
            np.append(self.stamps_ns, 2 * last_ns - before_ns),
            np.concatenate([self.T_map_base, [last @ invert(before) @ last]]),
            held(self.velocity_base),
            held(self.angular_velocity_base),
        )

    def continued(self, steps: int) -> "Trajectory":
        """A copy that goes on at constant velocity: `steps` poses earlier, and one later."""
        stamps_ns, poses = self.stamps_ns, self.T_map_base
        if len(poses) < 2:
            return self
        for _ in range(steps):
            stamps_ns = np.r_[2 * stamps_ns[0] - stamps_ns[1], stamps_ns]
            poses = np.r_[[poses[0] @ invert(poses[1]) @ poses[0]], poses]
        return Trajectory(stamps_ns, poses).extended()

    def twists_base(self) -> tuple[Array, Array]:
        """Velocity and angular velocity (N, 3): as known, or else from each pose to the next."""
        if self.velocity_base is not None and self.angular_velocity_base is not None:
            return self.velocity_base, self.angular_velocity_base
        if len(self.stamps_ns) < 2:
            return np.zeros((1, 3)), np.zeros((1, 3))
        steps = invert(self.T_map_base[:-1]) @ self.T_map_base[1:]
        turns = Rotation.from_matrix(steps[:, :3, :3]).as_rotvec()
        rates = np.hstack([steps[:, :3, 3], turns]) / (np.diff(self.stamps_ns)[:, None] / 1e9)
        rates = np.vstack([rates, rates[-1]])
        return rates[:, :3], rates[:, 3:]

    def _interpolate(self, before: Array, stamps_ns: Array) -> Array:
        start_ns, end_ns = self.stamps_ns[before], self.stamps_ns[before + 1]
        share = ((stamps_ns - start_ns) / (end_ns - start_ns))[:, None]
        # A sweep has many instants in few intervals, so take each interval's turn once.
        used, interval = np.unique(before, return_inverse=True)
        first, last = self.T_map_base[used], self.T_map_base[used + 1]
        turn = Rotation.from_matrix(np.swapaxes(first[:, :3, :3], 1, 2) @ last[:, :3, :3])
        part = Rotation.from_rotvec(share * turn.as_rotvec()[interval]).as_matrix()
        poses: Array = first[interval]
        poses[:, :3, :3] = poses[:, :3, :3] @ part
        poses[:, :3, 3] += share * (last - first)[interval, :3, 3]
        return poses
