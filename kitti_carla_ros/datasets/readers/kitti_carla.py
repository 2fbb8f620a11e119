"""The reader of the KITTI-CARLA paper's layout."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.images import read_image
from kitti_carla_ros.datasets.kitti.ply import read_ply
from kitti_carla_ros.datasets.kitti.semantic import OF_CARLA_0_9_10
from kitti_carla_ros.datasets.kitti.text import (
    read_table,
    transforms_of,
)
from kitti_carla_ros.datasets.layouts.kitti_carla import DEPTH_RANGE_M
from kitti_carla_ros.datasets.readers.kitti import (
    SEE_CHECK,
    KittiReader,
    checked_poses,
    to_ns,
    trajectory_of,
)
from kitti_carla_ros.datasets.readers.reader import Scan


class KittiCarlaReader(KittiReader):
    """A town of the KITTI-CARLA paper, whose scans are skewed and have no intensity."""

    layout = "kitti_carla"
    digits = 4
    deskewed = False
    patterns: Mapping[str, str] = {
        "scan": "frames/frame_*.ply",
        "left": "images_rgb/*_0.png",
        "right": "images_rgb/*_1.png",
        "left_palette": "images_ss/*_10.png",
        "right_palette": "images_ss/*_11.png",
        "left_depth": "images_depth/*_20.png",
        "right_depth": "images_depth/*_21.png",
    }

    def __init__(self, folder: Path, name: str) -> None:
        named = re.fullmatch(r"Town(\d+)", folder.resolve().name)
        super().__init__(folder, name, int(named[1]) - 1 if named else None)
        self.cameras_path = folder / "full_ts_camera.txt"
        self.sparse_path, self.dense_path = folder / "poses_gt.txt", folder / "full_poses_lidar.txt"

    @cached_property
    def stamps_ns(self) -> Array:
        """The cameras' instants, or else the sweeps' starts."""
        if self.files["left"] and self.cameras_path.exists():
            return self._rising(self.cameras_path, to_ns(read_table(self.cameras_path, 2)[:, 1]))
        return self.starts_ns

    @cached_property
    def trajectory(self) -> Trajectory | None:
        if self.dense_path.exists():
            table = read_table(self.dense_path, 13)
            stamps_ns, rows = np.unique(to_ns(table[:, 12]), return_index=True)
            return trajectory_of(
                stamps_ns, checked_poses(self.dense_path, transforms_of(table[rows, :12]))
            )
        if self.sparse_path.exists():
            poses = self._poses_in(self.sparse_path)
            return trajectory_of(self.starts_ns, poses)
        return None

    @cached_property
    def T_map_base(self) -> Array | None:
        try:
            return self.trajectory.at(self.stamps_ns) if self.trajectory else None
        except ValueError:
            raise KittiCarlaError(
                f"{self.folder} has poses that do not span its frames; {SEE_CHECK}"
            ) from None

    def scan(self, frame: int, with_times: bool = True) -> Scan:
        vertices = self._vertices(frame)
        points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float32)
        times_s = classes = instances = None
        if with_times and np.ptp(own_s := vertices["timestamp"].astype(float)):
            times_s = (own_s - self.stamps_ns[frame] / 1e9).astype(np.float32)
        has_labels = {"semantic", "instance"} <= {*(vertices.dtype.names or ())}
        if has_labels and vertices["semantic"].any():
            classes = OF_CARLA_0_9_10.take(vertices["semantic"], mode="clip")
            instances = vertices["instance"].astype(np.uint16)
        return Scan(points, None, False, times_s, classes, instances)

    def point_count(self, frame: int) -> int:
        return len(self._vertices(frame))

    def start_s(self, frame: int) -> float:
        """The time of a sweep's first point."""
        return float(self._vertices(frame, most=1)["timestamp"][0])

    @cached_property
    def starts_ns(self) -> Array:
        starts_s = np.array([self.start_s(frame) for frame in range(self.frames[-1] + 1)])
        return self._rising(self.folder / "frames", to_ns(starts_s))

    def _vertices(self, frame: int, most: int = -1) -> Array:
        vertices = read_ply(path := self.path("scan", frame), most)
        if missing := {"x", "y", "z", "timestamp"} - {*(vertices.dtype.names or ())}:
            raise KittiCarlaError(f"{path}: has no {min(missing)} field, which CT-ICP needs.")
        if not len(vertices):
            raise KittiCarlaError(f"{path}: is empty: the LiDAR gave nothing.")
        return vertices

    def _depth_m(self, path: Path) -> Array:
        steps_bgr = np.array([2**16, 2**8, 1], np.float32)
        return np.asarray(read_image(path) @ steps_bgr * np.float32(DEPTH_RANGE_M / (2**24 - 1)))
