"""One sequence of any layout, as the checks see it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from kitti_carla_ros.check.log import Log
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.labels import Label
from kitti_carla_ros.datasets.readers.kitti import KittiReader, trajectory_of
from kitti_carla_ros.datasets.readers.reader import Scan, deskewed_points

T = TypeVar("T")
MIRROR_Y = np.array([1.0, -1.0, 1.0])
# Ways in which a cloud is commonly wrong, as the factors on x, y and z that put it right.
SCAN_REPAIRS = {
    "the scans are mirrored: y points right, as in CARLA, and not left": MIRROR_Y,
    "the scans are turned half round: the LiDAR was mounted backwards": np.array([-1.0, -1, 1]),
    "the scans are upside down: z points down, and not up": np.array([1.0, 1, -1]),
}


def spread(items: Iterable[T], most: int) -> list[T]:
    """At most so many items, evenly spaced."""
    items = list(items)
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(most, len(items)))]


def require_sane(path: Path, values: Array) -> Array:
    if not (np.abs(values) < 1e6).all():
        raise KittiCarlaError(
            f"{path}: holds NaN or enormous numbers: it is damaged or not float32, or it keeps "
            "the rays that hit nothing, which KITTI leaves out."
        )
    return values


@dataclass
class SequenceUnderCheck:
    """What the checks have accepted of one sequence so far.

    Frames are numbered as their files are. What failed a check is left out, also from the reader's
    files, so that one fault is not reported again by every later check.
    """

    reader: KittiReader
    log: Log
    frames: list[int] = field(default_factory=list)
    image_sizes_wh: dict[int, tuple[int, int]] = field(default_factory=dict)
    calibrations: dict[int, KittiCalibration] = field(default_factory=dict)
    labels: dict[int, list[Label]] = field(default_factory=dict)
    splits: dict[str, list[int]] = field(default_factory=dict)  # the frames of train and val
    pose_stamps_ns: Array | None = None  # one a frame, as are the poses
    T_world_lidar: Array | None = None
    poses_path: Path | None = None

    def __post_init__(self) -> None:
        self.folder, self.layout = self.reader.folder, self.reader.layout

    @property
    def files(self) -> dict[str, dict[int, Path]]:
        return self.reader.files

    def having(self, *streams: str) -> list[int]:
        return [n for n in self.frames if all(n in self.files[s] for s in streams)]

    def calibrated(self, *streams: str) -> list[int]:
        return [n for n in self.having(*streams) if n in self.calibrations]

    def scan(self, frame: int) -> Scan:
        scan = self.reader.scan(frame, with_times=self.pose_stamps_ns is not None)
        for values in (scan.points, scan.intensity, scan.times):
            if values is not None:
                require_sane(self.files["scan"][frame], values)
        return scan

    def points_lidar(self, frame: int, at_camera: bool = True) -> Array:
        """(N, 3), de-skewed to the image or the pose where the scans are skewed."""
        scan, poses, poses_ns = self.scan(frame), self.T_world_lidar, self.pose_stamps_ns
        if scan.deskewed or scan.times is None or poses is None or poses_ns is None:
            return scan.points.astype(float)
        assert self.reader.stamps_ns is not None
        stamp_ns, near = int(self.reader.stamps_ns[frame]), slice(max(frame - 1, 0), frame + 2)
        trajectory = trajectory_of(poses_ns[near], poses[near])
        target_ns = stamp_ns if at_camera else int(poses_ns[frame])
        points = deskewed_points(scan.as_sweep(stamp_ns), trajectory, np.eye(4), target_ns)
        return points.astype(float)


def above_ground(points_lidar: Array) -> Array:
    """A rough mask of the points that are not ground: well above the lowest of their 2 m cell."""
    cells = np.floor(points_lidar[:, :2].clip(-199, 199) / 2).astype(np.intp) + 100
    cell = cells[:, 0] * 200 + cells[:, 1]
    lowest = np.full(200 * 200, np.inf)
    np.minimum.at(lowest, cell, points_lidar[:, 2])
    return np.asarray(points_lidar[:, 2] > lowest[cell] + 0.35)
