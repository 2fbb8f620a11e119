"""Reads KITTI's scan files."""

from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.system.limited import read_limited

POINT_BYTES = 16
MAX_SCAN_BYTES = 160_000_000  # ten million points
_MOST_RINGS = 256
_RING_JITTER_RAD = 0.01  # how far the azimuth may step back within a ring of KITTI's LiDAR


def read_scan(path: Path) -> Array:
    """(N, 4) float32: x, y and z in metres, and reflectance."""
    data = bytearray(read_limited(path, MAX_SCAN_BYTES, "a scan"))
    if len(data) % POINT_BYTES:
        raise KittiCarlaError(
            f"{path} has {len(data)} bytes, but a KITTI point takes {POINT_BYTES}: the file is cut "
            "short or has other fields. Copy or convert it again."
        )
    return np.frombuffer(data, "<f4").reshape(-1, 4)


def rings_of(points: Array) -> Array | None:
    """Each point's ring, from 0 at the bottom. None for a skewed scan that is not in KITTI's order.

    That order is the top ring first, and each from straight ahead towards the left. A ring that
    has no point is not counted.
    """
    x, y, z = points.T
    starts = np.diff(np.arctan2(y, x) % (2 * np.pi), prepend=0) < -_RING_JITTER_RAD
    if not 0 < starts.sum() < _MOST_RINGS:
        return None
    rings = np.split(np.arctan2(z, np.hypot(x, y)), np.flatnonzero(starts))
    falling = np.diff([np.median(elevations) for elevations in rings]) < 0
    return (starts.sum() - starts.cumsum()).astype(np.uint16) if falling.mean() > 0.9 else None
