"""Real LiDARs by name: their nominal beam angles, columns a sweep at 10 Hz, and range."""

from typing import Any

import numpy as np


def _even(upper_deg: float, lower_deg: float, count: int) -> tuple[float, ...]:
    return tuple(np.linspace(upper_deg, lower_deg, count).round(4).tolist())


def _model(elevations_deg: tuple[float, ...], columns: int, range_m: float) -> dict[str, Any]:
    """A LiDAR that fires at a fixed rate, and so has fewer columns when it turns faster."""
    rate = 10 * columns * len(elevations_deg)
    return {"elevations_deg": elevations_deg, "points_per_second": rate, "range_m": range_m}


def _ouster(channels: int) -> dict[str, Any]:
    """An OS1 of the second generation or later, by units' own tables. The first has 16.6."""
    return {"elevations_deg": _even(21.4, -21.4, channels), "columns": 1024, "range_m": 120}


def _livox(
    lasers: int, field_deg: tuple[float, float, float], rate: int, range_m: float
) -> dict[str, Any]:
    """The field is its width, top and bottom. `lidar_patterns` has the way that it is scanned."""
    keys = "horizontal_fov_deg", "upper_fov_deg", "lower_fov_deg"
    rest = {"points_per_second": rate, "range_m": range_m, "beam_tolerance_deg": 0.25}
    return {"channels": lasers, **dict(zip(keys, field_deg, strict=True)), **rest}


_VLP_32C = (
    15, 10.333, 7, 4.667, 3.333, 2.333, *_even(1.6667, -4, 18),
    -4.667, -5.333, -6.148, -7.254, -8.843, -11.31, -15.639, -25,
)  # fmt: skip
_PANDAR_64 = (
    14.882, 11.032, 8.059, 5.057, 3.04, 2.028, 1.86, 1.688, 1.522, 1.351, 1.184, 1.013, 0.846,
    0.675, 0.508, 0.337, 0.169, 0, -0.169, -0.337, -0.508, -0.675, -0.845, -1.013, -1.184, -1.351,
    -1.522, -1.688, -1.86, -2.028, -2.198, -2.365, -2.536, -2.7, -2.873, -3.04, -3.21, -3.375,
    -3.548, -3.712, -3.884, -4.05, -4.221, -4.385, -4.558, -4.72, -4.892, -5.057, -5.229, -5.391,
    -5.565, -5.726, -5.898, -6.061, -7.063, -8.059, -9.06, -9.885, -11.032, -12.006, -12.974,
    -13.93, -18.889, -24.897,
)  # fmt: skip

LIDAR_MODELS = {
    "velodyne-hdl64e": _model(_even(2, -8.3333, 32) + _even(-8.8333, -24.3333, 32), 2083, 120),
    "velodyne-hdl32e": _model(_even(10.6667, -30.6667, 32), 2170, 100),
    "velodyne-vlp16": _model(_even(15, -15, 16), 1808, 100),
    "velodyne-vlp32c": _model(_VLP_32C, 1808, 200),
    "ouster-os1-64": _ouster(64),
    "ouster-os1-128": _ouster(128),
    "hesai-pandar64": _model(_PANDAR_64, 1800, 200),
}
# Those without fixed beams.
PATTERN_MODELS = {
    "livox-mid360": _livox(4, (360, 52, -7), 200_000, 70),
    "livox-avia": _livox(6, (70.4, 38.6, -38.6), 240_000, 320),
}
