"""Reads KITTI's scan files."""

from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.system.limited import read_limited

POINT_BYTES = 16
MAX_SCAN_BYTES = 160_000_000  # ten million points


def read_scan(path: Path) -> Array:
    """(N, 4) float32: x, y and z in metres, and reflectance."""
    data = bytearray(read_limited(path, MAX_SCAN_BYTES, "a scan"))
    if len(data) % POINT_BYTES:
        raise KittiCarlaError(
            f"{path} has {len(data)} bytes, but a KITTI point takes {POINT_BYTES}: the file is cut "
            "short or has other fields. Copy or convert it again."
        )
    return np.frombuffer(data, "<f4").reshape(-1, 4)
