"""Interpolates recorded poses, along one link or a chain of them, and never across a gap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kitti_carla_ros.core.geometry import Array, invert, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.foreign.ordering import usual_step_ns

MAX_EXTRAPOLATION_NS = 20_000_000
# A hole is three usual steps and more, but no less and no more than these.
_HOLE_NS = (250_000_000, 1_500_000_000)
_MARGIN_NS = 50_000_000  # lets a layout take velocities from the poses


class Track:
    """One link's poses over time."""

    def __init__(self, stamps_ns: Array, xyz_xyzw: Array) -> None:
        self.step_ns = usual_step_ns(stamps_ns)
        hole_ns = np.clip(3.5 * (self.step_ns or 0), *_HOLE_NS)
        self.stamps_ns, self._values = stamps_ns, xyz_xyzw
        if len(stamps_ns) > 1:
            self._continue(0, 1, hole_ns)
            self._continue(-1, -2, hole_ns)
        self._holes_before = np.r_[0, np.cumsum(np.diff(self.stamps_ns) > hole_ns)]

    def covers(self, start_ns: ArrayLike, end_ns: ArrayLike) -> Array:
        first, last = self._around(start_ns, end_ns)
        inside = (first >= 0) & (last < len(self.stamps_ns))
        holes = self._holes_before
        return np.asarray(inside & (holes[first] == holes[np.minimum(last, len(holes) - 1)]))

    def steps_m(self, stamps_ns: Array) -> Array:
        """The distance between the positions at each of these instants and the next."""
        positions = [np.interp(stamps_ns, self.stamps_ns, axis) for axis in self._values.T[:3]]
        return np.asarray(np.linalg.norm(np.diff(positions), axis=0))

    def window(self, start_ns: int, end_ns: int) -> Trajectory:
        first, last = self._around(start_ns, end_ns)
        values = self._values[first : last + 1]
        return Trajectory(
            self.stamps_ns[first : last + 1], pose_matrix(values[:, :3], values[:, 3:])
        )

    def _around(self, start_ns: ArrayLike, end_ns: ArrayLike) -> tuple[Array, Array]:
        first = np.searchsorted(self.stamps_ns, np.asarray(start_ns), side="right") - 1
        return first, np.searchsorted(self.stamps_ns, np.asarray(end_ns))

    def _continue(self, end: int, inner: int, hole_ns: float) -> None:
        """Extrapolates a little past one end, since a sweep often outlasts the poses."""
        step_ns = int(self.stamps_ns[end] - self.stamps_ns[inner])
        if abs(step_ns) > hole_ns:
            return
        values = self._values[[end, inner]]
        T_end, T_inner = pose_matrix(values[:, :3], values[:, 3:])
        step = Trajectory(
            np.array([0, abs(step_ns)]), np.stack([T_end, T_end @ invert(T_inner) @ T_end])
        )
        reach_ns = min(abs(step_ns), MAX_EXTRAPOLATION_NS)
        T = step.at(reach_ns)[0]
        place = 0 if end == 0 else len(self.stamps_ns)
        stamp_ns = self.stamps_ns[end] + np.sign(step_ns) * reach_ns
        self.stamps_ns = np.insert(self.stamps_ns, place, stamp_ns)
        self._values = np.insert(self._values, place, np.r_[T[:3, 3], quat_xyzw_of(T)], axis=0)


@dataclass(frozen=True)
class TfEdge:
    """One moving link on the way from the base up to the world."""

    track: Track
    T_lower_below: Array  # from the link below, or the base, to this link's lower frame
    inverted: bool = False  # the link is published from its lower frame to its upper one
    jumps: bool = False  # a localiser's corrections, which are no motion of the sensor


class PoseChain:
    """The base's pose in the world, through one moving link or several."""

    def __init__(self, edges: Sequence[TfEdge], T_world_top: Array) -> None:
        self.edges = edges
        self._T_world_top = T_world_top

    def covers(self, start_ns: ArrayLike, end_ns: ArrayLike) -> Array:
        return np.asarray(
            np.all([edge.track.covers(start_ns, end_ns) for edge in self.edges], axis=0)
        )

    def at(self, stamp_ns: int) -> Array:
        """`T_world_base` at an instant that is covered."""
        trajectory = self.trajectory(stamp_ns, stamp_ns, stamp_ns)
        assert trajectory is not None
        return np.asarray(trajectory.at(stamp_ns)[0])

    def trajectory(self, start_ns: int, end_ns: int, stamp_ns: int) -> Trajectory | None:
        """The poses of a span, or None unless they cover all of it.

        Corrections stand as at `stamp_ns`.
        """
        if not self.covers(start_ns, end_ns):
            return None
        start_ns -= _MARGIN_NS if self.covers(start_ns - _MARGIN_NS, end_ns) else 0
        end_ns += _MARGIN_NS if self.covers(start_ns, end_ns + _MARGIN_NS) else 0
        windows = [edge.track.window(start_ns, end_ns) for edge in self.edges]
        known_ns = np.concatenate([[stamp_ns], *(window.stamps_ns for window in windows)])
        stamps_ns = np.unique(known_ns.clip(start_ns, end_ns))
        T_upper_base = np.eye(4)
        for edge, window in zip(self.edges, windows, strict=True):
            T = window.at(stamp_ns if edge.jumps else stamps_ns)
            T_upper_base = (invert(T) if edge.inverted else T) @ edge.T_lower_below @ T_upper_base
        return Trajectory(stamps_ns, self._T_world_top @ T_upper_base)
