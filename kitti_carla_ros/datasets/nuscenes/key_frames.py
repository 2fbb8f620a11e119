"""Chooses, for each sample, one measurement of a sensor that runs at a rate of its own."""

from dataclasses import dataclass
from typing import NamedTuple

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Series
from kitti_carla_ros.core.trajectory import Trajectory

# Of a sensor's period. Half would do, but for the rounding of its stamps to the simulator's steps.
_REACH = 0.6


class KeyFrame(NamedTuple):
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
    """Gives a key frame the nearest of the measurements that were taken during it.

    A sensor that is slower than the frames may have none. The key frame then gets the one before
    or after, if that is within about half the sensor's period and no nearer key frame needs it.
    """

    def __init__(self, rate_hz: float | None) -> None:
        self._reach_ns = _REACH * 1e9 / rate_hz if rate_hz else 0
        self._last_ns = -1
        self._waiting: list[KeyFrame] = []
        self._held: list[Measurement] = []  # the last one, which a later key frame may still need

    def add(
        self, frame: int, series: Series, trajectory: Trajectory, key: KeyFrame | None
    ) -> list[Measurement]:
        """Takes a frame's measurements. Returns those that are now settled, in order of time."""
        taken = [
            Measurement(frame, place, stamp_ns, values, trajectory)
            for place, (stamp_ns, values) in enumerate(series.items())
            if stamp_ns > self._last_ns  # a KITTI folder may repeat an image
        ]
        if not taken:
            self._waiting += [key] if key and self._reach_ns else []
            return []
        self._last_ns = taken[-1].stamp_ns
        if key:
            min(taken, key=lambda own: abs(own.stamp_ns - key.stamp_ns)).key = key
        candidates = self._held + taken
        self._serve_waiting(candidates)
        settled = len(candidates) - bool(self._reach_ns and not taken[-1].key)
        self._held = candidates[settled:]
        return candidates[:settled]

    def finish(self) -> list[Measurement]:
        self._serve_waiting(self._held)
        return self._held

    def _serve_waiting(self, candidates: list[Measurement]) -> None:
        pairs = [
            (abs(own.stamp_ns - key.stamp_ns), key, own)
            for key in self._waiting
            for own in candidates
        ]
        served = set()
        for apart_ns, key, own in sorted(pairs, key=lambda pair: pair[0]):
            if apart_ns <= self._reach_ns and not own.key and key.sample not in served:
                own.key = key
                served.add(key.sample)
        self._waiting.clear()
