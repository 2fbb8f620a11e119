"""What the readers of KITTI's five layouts share."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import (
    IMAGE_KINDS,
    SIDES,
    Calibration,
    stream_name,
)
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, read_calibration
from kitti_carla_ros.datasets.kitti.folders import IMAGE_SUFFIXES, frames_in
from kitti_carla_ros.datasets.kitti.images import DEPTH_STEPS_PER_M, image_size_wh, read_image
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label
from kitti_carla_ros.datasets.kitti.scans import POINT_BYTES, read_scan
from kitti_carla_ros.datasets.kitti.text import read_poses, read_table
from kitti_carla_ros.datasets.missing_data import REPEATED_IMAGES
from kitti_carla_ros.datasets.readers.reader import Box, Reader, Scan

LIDAR = "velodyne"
_NOMINAL_SIZE_WH = (1242, 375)  # of the camera in a calibration that has no images
SEE_CHECK = "run `kitti-carla check`."

_log = logging.getLogger(__name__)


def image_streams(pattern: str) -> dict[str, str]:
    """Each image stream's files, from a pattern with {kind} and {camera} in it."""
    return {
        stream_name(side, kind): pattern.format(kind=kind or "image", camera=number)
        for kind in ("", *IMAGE_KINDS)
        for side, number in zip(SIDES, (2, 3), strict=True)
    }


def trajectory_of(stamps_ns: Array, poses: Array) -> Trajectory:
    """Rigid poses, with one more at each end, at constant velocity, for the outermost sweeps."""
    count = min(len(stamps_ns), len(poses))
    poses = pose_matrix(poses[:count, :3, 3], quat_xyzw_of(poses[:count]))
    return Trajectory(stamps_ns[:count], poses).continued(1)


class KittiReader(Reader):
    """What the five layouts share: folders of numbered files, a LiDAR and a rectified pair."""

    digits: ClassVar[int] = 6
    patterns: Mapping[str, str]  # each stream's files below the folder; * is the frame's number
    deskewed: bool | None = None
    # What only a recording's manifest tells:
    has_lidar = True  # in the rig, whether or not the folder holds its scans
    scans_repeat = True  # false of a LiDAR whose rays differ from sweep to sweep
    uneven_period_s: float | None = None  # of the frames, if their instants are unevenly spaced
    _warned_of_extra_rows = False

    @cached_property
    def files(self) -> dict[str, dict[int, Path]]:
        """By stream and frame."""
        found = {name: frames_in(self.folder / files) for name, files in self.patterns.items()}
        return defaultdict(dict, found)

    @cached_property
    def all_frames(self) -> list[int]:
        return sorted({frame for files in self.files.values() for frame in files})

    @cached_property
    def frames(self) -> list[int]:
        return list(self.files["scan"]) or self.all_frames

    @cached_property
    def trajectory(self) -> Trajectory | None:
        if self.T_map_base is None or self.stamps_ns is None:
            return None
        return trajectory_of(self.stamps_ns, self.T_map_base)

    @cached_property
    def repeated_images(self) -> dict[int, int]:
        """The frames that show another frame's images, each with the nanoseconds to their stamp."""
        path = self.repeated_images_path()
        rows = read_table(path, 2) if path.exists() else ()
        return {int(frame): round(seconds * 1e9) for frame, seconds in rows}

    def repeated_images_path(self) -> Path:
        return self.folder / f"{REPEATED_IMAGES}.txt"

    def calibration_path(self, frame: int) -> Path:
        return self.folder / "calib.txt"

    def calibration(self, frame: int) -> KittiCalibration:
        return self._calibration

    def rig(self, frame: int, T_base_lidar: Array | None) -> Rig:
        T_base_lidar = np.eye(4) if T_base_lidar is None else T_base_lidar
        kitti, lefts = self.calibration(frame), self.files["left"]
        cameras = tuple(side for side in SIDES if lefts and self.files[side])
        left = lefts.get(frame) or next(iter(lefts.values()), None)
        size_wh = image_size_wh(left) if left else _NOMINAL_SIZE_WH
        projections = kitti.P_left, kitti.P_right if "right" in cameras else kitti.P_left
        rig = Rig.of_calibration(
            Calibration(T_base_lidar, kitti.T_cam0_lidar, *projections, size_wh, cameras)
        )
        return (
            rig if self.has_lidar else replace(rig, lidars={}, kitti=replace(rig.kitti, lidar=""))
        )

    def sweeps(self, frame: int) -> dict[str, Scan]:
        return {LIDAR: self.scan(frame)} if frame in self.files["scan"] else {}

    def scan(self, frame: int, with_times: bool = True) -> Scan:
        scan = read_scan(self.path("scan", frame))
        times_s = self._times_s(frame, scan) if with_times else None
        labels = self._per_point("point_labels", frame, "<u4", len(scan))
        halves = (None, None) if labels is None else labels.view("<u2").reshape(-1, 2).T
        return Scan(scan[:, :3], scan[:, 3], self.deskewed, times_s, *halves)

    def point_count(self, frame: int) -> int:
        return self.path("scan", frame).stat().st_size // POINT_BYTES

    def images(self, frame: int) -> dict[str, Callable[[], Array]]:
        return {
            stream: partial(self.image, stream, frame)
            for stream, files in self.files.items()
            if frame in files and files[frame].suffix.lower() in IMAGE_SUFFIXES
        }

    def image(self, stream: str, frame: int) -> Array:
        """RGB; or one channel for depth in metres, classes, instances and the grey cameras."""
        path = self.path(stream, frame)
        if stream.endswith("depth"):
            return self._depth_m(path)
        if stream.endswith(("semantic", "instance", "grey")):
            return read_image(path, cv2.IMREAD_UNCHANGED)
        return np.asarray(cv2.cvtColor(read_image(path), cv2.COLOR_BGR2RGB))

    def image_stamps_ns(self, frame: int) -> dict[str, int]:
        """Of the cameras that have stamps of their own."""
        return {}

    def labels(self, frame: int) -> list[tuple[int | None, Label]] | None:
        """The frame's lines, DontCare included, each with its track's id."""
        return None

    def objects(self, frame: int) -> list[Box] | None:
        if (labels := self.labels(frame)) is None:
            return None
        T_lidar_cam0 = self.calibration(frame).T_lidar_cam0
        return [
            Box(label.type, T_lidar_cam0 @ label.T_cam0_box, label.size_hwl[::-1], track, label)
            for track, label in labels
            if label.type != DONT_CARE
        ]

    def path(self, stream: str, frame: int) -> Path:
        """A file that must be there."""
        if frame not in self.files[stream]:
            name = self.patterns[stream].replace("*", f"{frame:0{self.digits}d}")
            raise KittiCarlaError(f"{self.folder / name} is missing; {SEE_CHECK}")
        return self.files[stream][frame]

    @cached_property
    def _calibration(self) -> KittiCalibration:
        return read_calibration(self.calibration_path(0))

    def _depth_m(self, path: Path) -> Array:
        return read_image(path, cv2.IMREAD_UNCHANGED) / np.float32(DEPTH_STEPS_PER_M)

    def _times_s(self, frame: int, scan: Array) -> Array | None:
        times_s = self._per_point("point_times", frame, "<f4", len(scan))
        if times_s is not None and not (np.abs(times_s) < 1e6).all():
            raise KittiCarlaError(f"{self.files['point_times'][frame]}: holds NaN or is damaged.")
        # A source without point times gives all points the same.
        return None if times_s is None or (times_s == times_s[:1]).all() else times_s

    def _per_point(self, stream: str, frame: int, dtype: str, points: int) -> Array | None:
        if (path := self.files[stream].get(frame)) is None:
            return None
        if path.stat().st_size != 4 * points:
            raise KittiCarlaError(
                f"{path} does not fit the {points} points of {self.files['scan'][frame]}; "
                + SEE_CHECK
            )
        return np.fromfile(path, dtype)

    def _per_frame(self, path: Path, rows: Array) -> Array:
        """Requires a row for every frame. An excerpt of a sequence may have more."""
        frames = self.frames[-1] + 1 if self.frames else 0
        text = f"{path} has {len(rows)} entries for {frames} frames"
        if len(rows) < frames:
            raise KittiCarlaError(f"{text}; {SEE_CHECK}")
        if len(rows) > frames and not self._warned_of_extra_rows:
            self._warned_of_extra_rows = True
            _log.warning("warning: %s. The first are used, by the frames' numbers.", text)
        return rows

    def _rising(self, path: Path, stamps_ns: Array) -> Array:
        repeated = list(self.repeated_images) if path.parent.name.startswith("image") else []
        if (np.diff(stamps_ns[~np.isin(np.arange(len(stamps_ns)), repeated)]) <= 0).any():
            raise KittiCarlaError(f"{path}: has times that do not rise; {SEE_CHECK}")
        return self._per_frame(path, stamps_ns)

    def _poses_in(self, path: Path) -> Array:
        return checked_poses(path, self._per_frame(path, read_poses(path)))


def checked_poses(path: Path, poses: Array) -> Array:
    """Refuses poses that cannot be inverted, and a file with none."""
    flat = np.linalg.det(poses) < 1e-6
    if flat.any() or not len(poses):
        raise KittiCarlaError(
            f"{path}: pose {np.argmax([*flat, 1]) + 1} is no rotation; restore it."
        )
    return poses


def to_ns(seconds: Array) -> Array:
    return np.asarray(np.rint(seconds * 1e9), np.int64)


def lidar_in_imu(calibration: KittiCalibration) -> Array | None:
    """`T_base_lidar`, where KITTI's IMU is the base. None if the file has no IMU."""
    return None if calibration.T_lidar_imu is None else np.linalg.inv(calibration.T_lidar_imu)
