"""Finds the steps of a pose series that no motion explains: resets, or two publishers' turns."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array

_ACCELERATION = 10.0  # in m/s² and in rad/s²
_STAMP_JITTER_S = 0.005
_VELOCITY_STEPS, _NOISE_STEPS = 7, 31
_NOISE_FACTOR = 10


class Jumps(NamedTuple):
    steps: Array  # (J,), where step i leads from pose i to pose i + 1
    shifts_m: Array  # (J, 3), beyond the motion
    turns_rad: Array  # (J, 3), as rotation vectors
    noise_m: float = 0.0  # by how much the typical step misses what acceleration explains

    def undone(self, stamps_ns: Array) -> "Jumps":
        """Those that the next jump takes back within a second, and those next ones."""
        both = np.hstack([self.shifts_m, self.turns_rad])
        pairs = _length(both[1:] + both[:-1]) < 0.2 * _length(both[1:])
        pairs &= np.diff(stamps_ns[self.steps]) < 10**9
        kept = np.union1d(np.flatnonzero(pairs), np.flatnonzero(pairs) + 1)
        return Jumps(self.steps[kept], self.shifts_m[kept], self.turns_rad[kept])

    def largest(self, stamps_ns: Array, origin_ns: int) -> str:
        """The largest jump in words, with its time after `origin_ns`."""
        shifts_m, turns_rad = _length(self.shifts_m), _length(self.turns_rad)
        k = np.argmax(shifts_m + 10 * turns_rad)  # as it moves a point 10 m away
        at_s = (stamps_ns[self.steps[k] + 1] - origin_ns) / 1e9
        return f"{shifts_m[k]:.2f} m and {np.degrees(turns_rad[k]):.1f} degrees at {at_s:.2f} s"


def find_jumps(
    stamps_ns: Array, xyz_xyzw: Array, least_m: float = 0.05, least_deg: float = 0.5
) -> Jumps:
    """The steps that miss their neighbours' velocity beyond acceleration and noise."""
    if len(stamps_ns) < _VELOCITY_STEPS:
        return Jumps(np.empty(0, np.intp), np.empty((0, 3)), np.empty((0, 3)))
    steps_s, rotations = np.diff(stamps_ns) / 1e9, Rotation.from_quat(xyz_xyzw[:, 3:])
    turns_rad = (rotations[1:] * rotations[:-1].inv()).as_rotvec()
    shifts_m, shifted = _unexplained(np.diff(xyz_xyzw[:, :3], axis=0), steps_s, least_m)
    turns_rad, turned = _unexplained(turns_rad, steps_s, np.radians(least_deg))
    steps = np.flatnonzero(shifted | turned)
    noise_m = np.median(_length(shifts_m) - _ACCELERATION * steps_s**2)
    return Jumps(steps, shifts_m[steps], turns_rad[steps], max(float(noise_m), 0.0))


def _unexplained(steps: Array, steps_s: Array, least: float) -> tuple[Array, Array]:
    """What the local velocity leaves of each step (N, 3), and whether that is a jump."""
    # Over two steps, so that two publishers that take turns cancel out.
    rates = (steps[1:] + steps[:-1]) / (steps_s[1:] + steps_s[:-1])[:, None]
    rates = median_filter(rates, (_VELOCITY_STEPS, 1), mode="mirror")
    rates = np.r_[rates, rates[-1:]]
    rest = steps - rates * steps_s[:, None]
    allowed = np.maximum(least, _length(rates) * _STAMP_JITTER_S) + _ACCELERATION * steps_s**2
    if (jumps := _length(rest) > allowed).any():
        # What the next step takes back exactly is a second publisher, and not noise.
        noise = np.minimum(_length(rest), _length(rest + np.roll(rest, -1, axis=0)))
        jumps &= _length(rest) > _NOISE_FACTOR * median_filter(noise, _NOISE_STEPS, mode="mirror")
    return rest, jumps


def _length(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors, axis=1))
