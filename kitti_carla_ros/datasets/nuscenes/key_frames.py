"""Chooses, for each sample, one measurement of a sensor that runs at a rate of its own."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Series
from kitti_carla_ros.core.trajectory import Trajectory

# Of a sensor's period. Half would do, but for the rounding of its stamps to the simulator's steps.
_REACH = 0.6


class KeyFrame(NamedTuple):
    frame: int
    sample: int
    stamp_ns: int
    first_box: int  # the row of its first box among all the drive's
    T_box_map: Array  # (N, 4, 4)
    sizes_lwh: Array  # (N, 3)


@dataclass
class Measurement:
    frame: int  # during which it was taken
    place: int  # among that frame's
    stamp_ns: int
    values: Array
    trajectory: Trajectory  # of that frame
    key: KeyFrame | None = None  # None for a sweep


class KeyFrameChooser:
    """Gives each key frame the nearest measurement that no nearer key frame needs.

    One that was taken during another frame must lie within about half the sensor's period, so that
    none is lent across an outage.
    """

    def __init__(self, rate_hz: float | None) -> None:
        self._reach_ns = _REACH * 1e9 / rate_hz if rate_hz else 0
        self._last_ns = -1
        self._waiting: list[KeyFrame] = []
        self._held: list[Measurement] = []  # the last one, until the next is known

    def add(
        self, frame: int, series: Series, trajectory: Trajectory, key: KeyFrame | None
    ) -> list[Measurement]:
        """Takes a frame's measurements. Returns those that are now settled, in order of time."""
        self._waiting += [key] if key else []
        known = self._held + [
            Measurement(frame, place, stamp_ns, values, trajectory)
            for place, (stamp_ns, values) in enumerate(series.items())
            if stamp_ns > self._last_ns  # a KITTI folder may repeat an image
        ]
        self._last_ns = max((self._last_ns, *series))
        settled = [self._settle(own, following) for own, following in pairwise(known)]
        self._held = known[-1:]
        # Without a rate of its own, a sensor serves no later frame.
        return settled if self._reach_ns else settled + self.finish()

    def finish(self) -> list[Measurement]:
        held, self._held = self._held, []
        return [self._settle(own, None) for own in held]

    def _settle(self, own: Measurement, following: Measurement | None) -> Measurement:
        def apart_ns(key: KeyFrame) -> int:
            return abs(key.stamp_ns - own.stamp_ns)

        served = [
            key
            for key in self._waiting
            if key.frame == own.frame or apart_ns(key) <= self._reach_ns
            if not following or apart_ns(key) <= abs(key.stamp_ns - following.stamp_ns)
        ]
        own.key = min(served, key=apart_ns, default=None)
        self._waiting = [
            key
            for key in self._waiting
            if key is not own.key and (key.stamp_ns > own.stamp_ns or key.frame > own.frame)
        ]
        return own
