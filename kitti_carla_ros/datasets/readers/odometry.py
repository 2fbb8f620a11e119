"""The reader of KITTI's odometry layout."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.folders import poses_file
from kitti_carla_ros.datasets.kitti.text import (
    read_table,
)
from kitti_carla_ros.datasets.readers.kitti import KittiReader, image_streams, to_ns


class OdometryReader(KittiReader):
    """The odometry benchmark and SemanticKITTI."""

    layout = "odometry"
    deskewed = True
    patterns: Mapping[str, str] = {
        "scan": "velodyne/*.bin",
        **image_streams("{kind}_{camera}/*.png"),
        "left_grey": "image_0/*.png",
        "right_grey": "image_1/*.png",
        "point_labels": "labels/*.label",
        "skewed": "velodyne_skewed/*.bin",
        "point_times": "velodyne_times/*.bin",
    }

    def __init__(self, folder: Path, name: str) -> None:
        own = folder.resolve().name
        super().__init__(folder, name, int(own) if own.isdecimal() else None)

    @cached_property
    def stamps_ns(self) -> Array | None:
        path = self.folder / "times.txt"
        return self._rising(path, to_ns(read_table(path, 1)[:, 0])) if path.exists() else None

    @cached_property
    def T_map_base(self) -> Array | None:
        if (path := poses_file(self.folder.resolve())) is None:
            return None
        kitti = self._calibration
        return np.asarray(kitti.T_lidar_cam0 @ self._poses_in(path) @ kitti.T_cam0_lidar)
