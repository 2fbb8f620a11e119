"""Tests the lever arm between the poses and the LiDAR, by scan matching in turns.

If the LiDAR is at `d` from where it is believed to be, a turn by R shifts it by (R - I) d more
than the poses say. Driving straight shows nothing, nor does turning show the height.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.check.scan_pair import ScanPair, angle_deg
from kitti_carla_ros.core.geometry import Array, invert

_PAIRS, _LEAST_PAIRS = 4, 2
_MOST_SCANS_APART, _MOST_TRAVEL_M = 10, 5.0
_TURN_RAD = np.radians((6, 30))
_LEAST_ERROR_M = 0.03
_MATCHING_M = 0.005  # how exact scan matching is at best
# What sound wheel odometry is off by: a part of the travel ahead, and less to the side.
_SCALE_ERROR, _SIDE_ERROR, _SIDE_ERROR_M = 0.05, 0.015, 0.04
_LEAST_ARM_M = 0.3


def turning_pairs(travel_m: Array, turned_rad: Array) -> list[tuple[int, int]]:
    """A few pairs of scans, the sharpest turn first. Both arrays are running sums, one a scan."""
    first = np.arange(len(travel_m))
    last = np.min(
        [
            first + _MOST_SCANS_APART,
            np.searchsorted(travel_m, travel_m + _MOST_TRAVEL_M, "right") - 1,
            np.searchsorted(turned_rad, turned_rad + _TURN_RAD[1], "right") - 1,
        ],
        axis=0,
    )
    turns_rad = turned_rad[last] - turned_rad
    sharpness = turns_rad / (_SIDE_ERROR_M + _SIDE_ERROR * (travel_m[last] - travel_m))
    sharpness[turns_rad < _TURN_RAD[0]] = 0
    pairs: list[tuple[int, int]] = []
    while len(pairs) < _PAIRS and sharpness[k := int(sharpness.argmax())]:
        pairs.append((k, int(last[k])))
        sharpness[np.abs(first - k) <= (last[k] - k) // 3] = 0
    return pairs


@dataclass(frozen=True)
class TurnErrors:
    """By how much the scans' motions differ from the poses', in the LiDAR's frame."""

    given: Array  # (N, 4, 4)
    errors_m: Array  # (N, 3)

    def best_of(self, candidates: Sequence[Array]) -> int | None:
        """The first `T_stated_true` of the LiDAR that explains the errors as well as any does."""
        changes_m = [(invert(T) @ self.given @ T - self.given)[:, :3, 3] for T in candidates]
        left_m = [np.linalg.norm(self.errors_m - change_m, axis=1).mean() for change_m in changes_m]
        for index, change_m in enumerate(changes_m):
            if left_m[index] < min(left_m) + _MATCHING_M and _mostly_gone(self.errors_m, change_m):
                return index
        return None

    def arm_m(self) -> Array | None:
        """The LiDAR's offset that explains the errors, if they are beyond a sound odometry's."""
        travel = self.given[:, :3, 3]
        scale = np.sum(self.errors_m * travel) / (np.sum(travel**2) + 1e-6)
        errors_m = self.errors_m - np.clip(scale, -_SCALE_ERROR, _SCALE_ERROR) * travel
        allowed_m = _SIDE_ERROR_M + _SIDE_ERROR * np.linalg.norm(travel, axis=1)
        if np.median(np.linalg.norm(errors_m, axis=1) - allowed_m) < 0:
            return None
        levers = self.given[:, :3, :3] - np.eye(3)
        # The cut-off leaves out the axis of the turns.
        arm_m = np.linalg.lstsq(levers.reshape(-1, 3), errors_m.ravel(), rcond=0.3)[0]
        found = np.linalg.norm(arm_m) > _LEAST_ARM_M and _mostly_gone(errors_m, levers @ arm_m)
        return np.asarray(arm_m) if found else None


def turn_errors(pairs: Iterable[tuple[ScanPair, Array]]) -> TurnErrors | None:
    """Matches each pair from its given motion. None as soon as one fits, or if too few tell."""
    rows = []
    for pair, given in pairs:
        matched = pair.refined(given)
        if np.linalg.norm(error_m := (matched - given)[:3, 3]) < _LEAST_ERROR_M:
            return None
        # A lever arm changes no rotation.
        turns_alike = angle_deg(invert(matched) @ given) < 0.5 + 0.05 * angle_deg(given)
        if turns_alike and pair.fits(matched).sum() >= pair.fits(given).sum():
            rows.append((given, error_m))
    if len(rows) < _LEAST_PAIRS:
        return None
    return TurnErrors(np.array([given for given, _ in rows]), np.array([e for _, e in rows]))


def describe_arm(arm_m: Array) -> str:
    x, y, z = arm_m.round(1) + 0.0
    return (
        f"in turns the scans move as if the LiDAR were at ({x:g}, {y:g}, {z:g}) m from its stated "
        "place, in its own axes: the poses are another frame's, or its mount is wrong"
    )


def _mostly_gone(errors_m: Array, explained_m: Array) -> bool:
    left_m = np.linalg.norm(errors_m - explained_m, axis=1)
    return bool(np.mean(left_m < np.linalg.norm(errors_m, axis=1) / 3) >= 0.75)
