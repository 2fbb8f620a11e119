"""Reads KITTI's scan files."""

from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array

POINT_BYTES = 16


def read_scan(path: Path) -> Array:
    """(N, 4) float32: x, y and z in metres, and reflectance."""
    size = path.stat().st_size
    if size % POINT_BYTES:
        raise KittiCarlaError(
            f"{path} has {size} bytes, but a KITTI point takes {POINT_BYTES}: the file is cut "
            "short or has other fields. Copy or convert it again."
        )
    return np.fromfile(path, "<f4").reshape(-1, 4)
