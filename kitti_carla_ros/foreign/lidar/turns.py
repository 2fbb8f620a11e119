"""Whole sweeps from messages that each hold part of a turn. Angles are in turns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap
from kitti_carla_ros.foreign.lidar.fragments import CloudFragment

INCOMPLETE = "a fragment of the sweep is missing"
MOST_LISTED = 1000  # sweeps lost in one hole
WHOLE_TURN = 0.9
_SEAM_SLACK = 2 / 360
_SLOWEST_TURN_NS = 1_000_000_000
_COLUMN_STEP_NS = 2_000_000  # fragments this frequent may be single columns, of no width


class AzimuthSector(NamedTuple):
    """The narrowest sector that holds a message's points."""

    stamp_ns: int
    centre: float
    width: float


@dataclass(frozen=True)
class Spin:
    step_ns: int  # from one fragment to the next
    turn_per_step: float
    direction: int  # 1 is anticlockwise

    @property
    def period_ns(self) -> int:
        return round(self.step_ns / self.turn_per_step)


def sector_of(stamp_ns: int, points_lidar: Array) -> AzimuthSector:
    azimuth = np.sort(_azimuth(points_lidar))
    empty = np.diff(azimuth, append=azimuth[0] + 1)
    widest = int(empty.argmax())
    width = 1 - float(empty[widest])
    return AzimuthSector(stamp_ns, float(azimuth[widest]) - width / 2, width)


def find_spin(sectors: Sequence[AzimuthSector], step_ns: int) -> Spin | None:
    """How the sensor turns.

    None unless each sector begins where the last ended. A solid-state sensor's stays put.
    """
    stamps_ns, centres, widths = (np.array(column) for column in zip(*sectors, strict=True))
    adjacent = np.rint(np.diff(stamps_ns) / step_ns) == 1
    width = float(np.median(widths))
    if not adjacent.any() or width > WHOLE_TURN:
        return None
    moves = np.diff(centres)[adjacent]
    direction = min((-1, 1), key=lambda sign: abs(np.median(sign * moves % 1) - width))
    advances = direction * moves % 1
    usual = float(np.median(advances))
    room = min(usual, 1 - usual)
    steady = np.abs(advances - usual) <= room / 2
    # Fragments tile the turn. A whole sweep's empty sector also moves, when the robot turns.
    narrowest = 0 if step_ns <= _COLUMN_STEP_NS and usual < 0.5 else usual - 0.75 * room
    tiled = narrowest <= width <= usual + room / 2
    if not tiled or steady.mean() < 0.6 or step_ns > usual * _SLOWEST_TURN_NS:
        return None
    return Spin(step_ns, float(advances[steady].mean()), direction)


def whole_turns(
    fragments: Iterable[CloudFragment], spin: Spin
) -> Iterator[list[CloudFragment] | Gap]:
    """`fragments` have rising stamps. Every sweep begins at the bearing where the first did."""
    cutter = None
    for fragment in fragments:
        if cutter is None and len(fragment.points):
            cutter = _Cutter(spin, fragment)
        if cutter:
            yield from cutter.add(fragment)
    if cutter and cutter.open_fragments:
        yield Gap(cutter.open_fragments[0].stamp_ns, "the bag ends before the sweep does")


class _Cutter:
    """Follows the head's phase: the turns that it has made since the first fragment began."""

    def __init__(self, spin: Spin, first: CloudFragment) -> None:
        self.open_fragments: list[CloudFragment] = []
        self._spin = spin
        self._half = spin.turn_per_step / 2
        # A fragment that ends this near the seam is not cut for the sake of a few columns.
        self._slack = min(self._half / 2, _SEAM_SLACK)
        self._seam = spin.direction * sector_of(0, first.points).centre - self._half
        self._phase = -self._half  # at the middle of the last fragment
        self._last_ns = first.stamp_ns - spin.step_ns
        self._turn = 0
        self._whole = True

    def add(self, fragment: CloudFragment) -> Iterator[list[CloudFragment] | Gap]:
        steps = max(1, round((fragment.stamp_ns - self._last_ns) / self._spin.step_ns))
        self._phase += steps * self._spin.turn_per_step
        phases = self._follow(fragment)
        begins, ends = self._phase - self._half, self._phase + self._half
        if steps > 1:
            yield from self._skip_to(begins)
        self._last_ns = fragment.stamp_ns
        if ends - self._slack > self._turn + 1 > begins + self._slack:
            before = phases < self._turn + 1
            self.open_fragments.append(fragment.part(before))
            yield self._close()
            self.open_fragments.append(fragment.part(~before))
            return
        if begins + self._slack >= self._turn + 1:
            yield self._close()
        self.open_fragments.append(fragment)
        if ends + self._slack >= self._turn + 1:
            yield self._close()

    def _follow(self, fragment: CloudFragment) -> Array:
        """The points' phases. The estimate moves only as far as needed to hold them all."""
        if not len(fragment.points):
            return np.empty(0)
        sector = sector_of(0, fragment.points)
        error = _wrapped(self._spin.direction * sector.centre - self._seam - self._phase)
        play = max(0.0, self._half - sector.width / 2)
        self._phase += math.copysign(max(0.0, abs(error) - play), error)
        bearings = self._spin.direction * _azimuth(fragment.points) - self._seam
        return np.asarray(self._phase + (bearings - self._phase + 0.5) % 1 - 0.5)

    def _skip_to(self, phase: float) -> Iterator[list[CloudFragment] | Gap]:
        """Fragments are missing up to `phase`, which spoils every turn that they belong to."""
        turn = math.floor(phase + self._slack)
        self._whole = False
        if turn > self._turn:
            yield self._close()
            lost = turn - self._turn
            for index in range(min(lost, MOST_LISTED)):
                more = f" from {lost - index} sweeps" if index == MOST_LISTED - 1 else ""
                yield Gap(self._last_ns + (index + 1) * self._spin.period_ns, INCOMPLETE + more)
            self._turn = turn
            self._whole = phase - turn <= self._slack

    def _close(self) -> list[CloudFragment] | Gap:
        fragments, whole = self.open_fragments, self._whole
        self.open_fragments, self._whole = [], True
        self._turn += 1
        if whole and fragments:
            return fragments
        return Gap(
            fragments[0].stamp_ns if fragments else self._last_ns + self._spin.step_ns, INCOMPLETE
        )


def _azimuth(points_lidar: Array) -> Array:
    return np.asarray(np.arctan2(points_lidar[:, 1], points_lidar[:, 0], dtype=float) / math.tau)


def _wrapped(turns: float) -> float:
    return (turns + 0.5) % 1 - 0.5
