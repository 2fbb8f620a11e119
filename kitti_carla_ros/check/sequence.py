"""One sequence of any layout, as the geometric checks see it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.check.log import Log
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.images import DEPTH_STEPS_PER_M, read_image
from kitti_carla_ros.datasets.kitti.labels import Label
from kitti_carla_ros.datasets.kitti.scans import read_scan

T = TypeVar("T")
MIRROR_Y = np.array([1.0, -1.0, 1.0])
# Ways in which a cloud is commonly wrong, as the factors on x, y and z that put it right.
SCAN_REPAIRS = {
    "the scans are mirrored: y points right, as in CARLA, and not left": MIRROR_Y,
    "the scans are turned half round: the LiDAR was mounted backwards": np.array([-1.0, -1, 1]),
}


def spread(items: Iterable[T], most: int) -> list[T]:
    items = list(items)
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(most, len(items)))]


def require_sane(path: Path, values: Array) -> Array:
    if not (np.abs(values) < 1e6).all():
        raise KittiCarlaError(
            f"{path}: holds NaN or enormous numbers: it is damaged or not float32, or it keeps "
            "the rays that hit nothing, which KITTI leaves out."
        )
    return values


def _kitti_depth(path: Path) -> Array:
    return read_image(path, -1) / np.float32(DEPTH_STEPS_PER_M)


@dataclass
class SequenceUnderCheck:
    """One sequence's files and calibration.

    Frames are numbered as their files are. What failed an earlier check is left out.
    """

    folder: Path
    log: Log
    layout: str
    frames: list[int] = field(default_factory=list)
    # By stream: scan, left, right, depth, semantic, point_labels, point_times and so on.
    files: dict[str, dict[int, Path]] = field(default_factory=dict)
    image_sizes_wh: dict[int, tuple[int, int]] = field(default_factory=dict)
    calibrations: dict[int, KittiCalibration] = field(default_factory=dict)
    labels: dict[int, list[Label]] = field(default_factory=dict)
    track_ids: dict[int, list[int]] = field(default_factory=dict)  # of each frame's labels
    splits: dict[str, list[int]] = field(default_factory=dict)  # the frames of train and val
    times_s: Array | None = None  # one a frame, as are the poses
    T_world_lidar: Array | None = None
    poses_path: Path | None = None
    read_scan: Callable[[Path], Array] = read_scan
    read_depth_m: Callable[[Path], Array] = _kitti_depth
    # For skewed scans: each point's seconds after its frame's pose, from the frame and the scan.
    point_times_s: Callable[[int, Array], Array] | None = None
    camera_lag_s: float = 0.0  # how long after its frame's pose an image is taken

    def having(self, *streams: str) -> list[int]:
        return [n for n in self.frames if all(n in self.files.get(s, ()) for s in streams)]

    def calibrated(self, *streams: str) -> list[int]:
        return [n for n in self.having(*streams) if n in self.calibrations]

    def points_lidar(self, frame: int, at_camera: bool = True) -> Array:
        """(N, 3), de-skewed to the image or the pose where the scans are skewed."""
        path = self.files["scan"][frame]
        points = require_sane(path, self.read_scan(path))[:, :3].astype(float)
        poses, times_s = self.T_world_lidar, self.times_s
        if self.point_times_s is None or poses is None or times_s is None or len(poses) < 2:
            return points
        first, last = max(frame - 1, 0), min(frame + 1, len(poses) - 1)
        R_lidar_world = poses[frame, :3, :3].T
        turn = Rotation.from_matrix(poses[last, :3, :3] @ poses[first, :3, :3].T).as_rotvec()
        travel = poses[last, :3, 3] - poses[first, :3, 3]
        seconds = self.point_times_s(frame, points)
        require_sane(self.files.get("point_times", {}).get(frame, path), seconds)
        seconds = seconds - (self.camera_lag_s if at_camera else 0)
        share = seconds[:, None] / (times_s[last] - times_s[first])
        moved = np.cross(R_lidar_world @ turn, points) + R_lidar_world @ travel
        return np.asarray(points + share * moved)


def above_ground(points_lidar: Array) -> Array:
    """Roughly: a mask of the points well above the lowest of their square of the ground."""
    cells = np.floor(points_lidar[:, :2].clip(-199, 199) / 2).astype(np.intp) + 100
    cell = cells[:, 0] * 200 + cells[:, 1]
    lowest = np.full(200 * 200, np.inf)
    np.minimum.at(lowest, cell, points_lidar[:, 2])
    return np.asarray(points_lidar[:, 2] > lowest[cell] + 0.35)
