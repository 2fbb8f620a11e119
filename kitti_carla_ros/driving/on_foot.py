"""How fast pedestrians may walk among each other and the traffic. Points are complex numbers."""

import numpy as np

from kitti_carla_ros.core.geometry import Array

_SHOULDERS_M, _GAP_M, _CLOSING_S = 1.05, 1.1, 0.5  # two boxes clear each other, however turned
# The margin beside a vehicle is wider than the one at which its driver would stop for a pedestrian.
_BESIDE_M, _BUMPER_M, _STEP_M = 0.9, 0.7, 0.3
_CROSSING_A_LANE_S = 4.5
_CLEAR_M, _CLEAR_S = 8.0, 7.0


def speeds_among_others(places: Array, headings: Array) -> Array:
    """The speed at which each closes up on whoever is in front."""
    seen = (places - places[:, None]) / headings[:, None]
    in_front = (seen.real > 0) & (np.abs(seen.imag) < _SHOULDERS_M)
    gaps_m = np.where(in_front, seen.real, np.inf).min(axis=1, initial=np.inf)
    return np.asarray(np.maximum(gaps_m - _GAP_M, 0) / _CLOSING_S)


def must_wait(places: Array, headings: Array, crossing: Array, vehicles: Array) -> Array:
    """Marks those whose next step leads into a vehicle's way. Whoever is in it already goes on."""
    centres, axes, speeds = _poses(vehicles)
    length_m, width_m = vehicles["halves_m"].T

    def within(points: Array, ahead_m: Array | float, beside_m: float) -> Array:
        local = (points[:, None] - centres) / axes
        along = (local.real > -length_m - _BUMPER_M) & (local.real < length_m + _BUMPER_M + ahead_m)
        return np.asarray(along & (np.abs(local.imag) < width_m + beside_m))

    steps, way_m = places + _STEP_M * headings, speeds * _CROSSING_A_LANE_S
    enters = within(steps, way_m, _BESIDE_M) & ~within(places, way_m, _BESIDE_M)
    bumps = within(steps, 0, _BUMPER_M) & ~within(places, 0, _BUMPER_M)
    return np.asarray((enters & crossing[:, None] | bumps).any(axis=1))


def road_is_clear(middle: complex, vehicles: Array) -> bool:
    """Whether no vehicle is at a crossing, or will be there before a pedestrian is over."""
    centres, axes, speeds = _poses(vehicles)
    coming = ((middle - centres) / axes).real > 0
    return bool((np.abs(middle - centres) > _CLEAR_M + _CLEAR_S * speeds * coming).all())


def _poses(vehicles: Array) -> tuple[Array, Array, Array]:
    speeds = np.linalg.norm(vehicles["velocity"], axis=1)
    return vehicles["position"][:, :2] @ (1, 1j), np.exp(1j * vehicles["yaw_rad"]), speeds
