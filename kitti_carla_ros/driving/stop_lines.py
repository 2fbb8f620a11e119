"""The lights and signs along a route, and stopping gently at them."""

import math
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.core.objects import LightState, Vector
from kitti_carla_ros.driving.route import SPACING_M, Route

_ON_LANE_M, _SAME_LINE_M = 1.2, 25.0
_LOOK_AHEAD_M, _OVERSHOOT_M = 200.0, 1.0
# Braking begins at the first. The ego goes on through a yellow light, or past a yield sign, where
# stopping would need more than the second.
_GENTLE_MPS2, _FIRM_MPS2, _HARDEST_MPS2 = 1.5, 2.7, 8.0
_SHORT_OF_LINE_M = 0.7
# Slowing to this so early leaves no place where the ego can neither stop nor pass in 3 s of yellow.
_AT_LIGHT_MPS, _AT_SIGN_MPS, _APPROACH_MPS2 = 40 / 3.6, 15 / 3.6, 1.0
_STANDING_MPS, _STOP_S = 0.1, 1.0


class Mark(NamedTuple):
    """Where a signal has the traffic of one lane stop."""

    kind: Literal["light", "stop", "yield"]
    signal: str
    position_map: Vector
    yaw_rad: float


class StopLine(NamedTuple):
    mark: Mark
    along_m: float  # counts on over the laps of a closed route


def stopping(gap_m: float, speed_mps: float) -> float:
    """The acceleration that ends at rest just short of a line. Far from it, this is no limit."""
    gap_m -= _SHORT_OF_LINE_M
    if speed_mps < 1 and gap_m < 0.5:
        return -0.8
    needed = speed_mps**2 / (2 * max(gap_m, 0.3))
    return 3 * max(_GENTLE_MPS2 - needed, 0) * min(gap_m / 5, 1) - needed


class StopLines:
    """Decides at each line whether to stop, and keeps to that decision."""

    def __init__(self, route: Route, marks: Iterable[Mark]) -> None:
        tree, lines = KDTree(route.points_map), []
        yaws_rad = route.yaws_rad(np.arange(len(route.points_map)))
        for mark in marks:
            for index in tree.query_ball_point(mark.position_map, _ON_LANE_M):
                if math.cos(yaws_rad[index] - mark.yaw_rad) > 0.8:
                    dx, dy, _ = np.subtract(mark.position_map, route.points_map[index])
                    ahead_m = dx * math.cos(mark.yaw_rad) + dy * math.sin(mark.yaw_rad)
                    lines.append(StopLine(mark, index * SPACING_M + ahead_m))
        self._lines: list[StopLine] = []
        latest_m: dict[str, float] = {}
        for line in sorted(lines, key=lambda line: line.along_m):
            if line.along_m > latest_m.get(line.mark.signal, -math.inf) + _SAME_LINE_M:
                latest_m[line.mark.signal] = line.along_m
                self._lines.append(line)
        self._lap_m = route.length_m if route.closed else None
        self._passed = 0  # how many lines lie behind
        self._stopping: set[StopLine] = set()
        self._stood_s = 0.0

    def ahead(self, front_m: float) -> list[StopLine]:
        """The lines that the ego's front, so far along the route, has yet to pass."""
        while (line := self._line(self._passed)) and line.along_m < front_m - _OVERSHOOT_M:
            self._passed, self._stood_s = self._passed + 1, 0.0
            self._stopping.discard(line)
        lines: list[StopLine] = []
        while line := self._line(self._passed + len(lines)):
            if line.along_m > front_m + _LOOK_AHEAD_M:
                break
            lines.append(line)
        return lines

    @property
    def stop_m(self) -> float:
        """How far along the route the ego has decided to stop."""
        return min((line.along_m for line in self._stopping), default=math.inf)

    def speed_limit_mps(self, front_m: float, lag_m: float) -> float:
        """`lag_m` is how far the ego goes before its speed has followed."""

        def limit_mps(line: StopLine) -> float:
            there_mps = _AT_LIGHT_MPS if line.mark.kind == "light" else _AT_SIGN_MPS
            room_m = max(line.along_m - front_m - lag_m, 0)
            return math.sqrt(there_mps**2 + 2 * _APPROACH_MPS2 * room_m)

        return min(map(limit_mps, self.ahead(front_m)), default=math.inf)

    def acceleration(
        self,
        front_m: float,
        speed_mps: float,
        step_s: float,
        state_of: Callable[[str], LightState],
        is_clear: Callable[[StopLine], bool],
    ) -> float:
        """The most that the lines allow. `is_clear` tells of the junction behind a sign."""
        most = math.inf
        for number, line in enumerate(self.ahead(front_m)):
            gap_m, hardest = line.along_m - front_m, _FIRM_MPS2
            if line.mark.kind == "light":
                state = state_of(line.mark.signal)
                closed = state in ("red", "yellow")
                hardest = _HARDEST_MPS2 if state == "red" else hardest
            elif line.mark.kind == "stop" and (number or self._stood_s < _STOP_S):
                closed, hardest = True, math.inf
                self._stood_s += step_s * (not number and gap_m < 2 and speed_mps < _STANDING_MPS)
            else:
                closed = not is_clear(line)
            if not closed:
                self._stopping.discard(line)
            elif speed_mps**2 < 2 * hardest * max(gap_m - _SHORT_OF_LINE_M / 2, 0.01):
                self._stopping.add(line)
            if line in self._stopping:
                most = min(most, stopping(gap_m, speed_mps))
        return most

    def _line(self, number: int) -> StopLine | None:
        laps, index = divmod(number, len(self._lines) or 1)
        if not self._lines or (laps and self._lap_m is None):
            return None
        mark, along_m = self._lines[index]
        return StopLine(mark, along_m + laps * (self._lap_m or 0))
