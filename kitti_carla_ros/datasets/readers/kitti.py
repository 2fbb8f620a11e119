"""A reader for each of KITTI's five layouts."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import (
    FIX_ROW,
    IMAGE_KINDS,
    IMU_ROW,
    SIDES,
    Calibration,
    stream_name,
)
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, read_calibration
from kitti_carla_ros.datasets.kitti.folders import IMAGE_SUFFIXES, frames_in, poses_file, samples_in
from kitti_carla_ros.datasets.kitti.images import DEPTH_STEPS_PER_M, image_size_wh, read_image
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label, parse_label, read_labels
from kitti_carla_ros.datasets.kitti.oxts import oxts_poses
from kitti_carla_ros.datasets.kitti.ply import read_ply
from kitti_carla_ros.datasets.kitti.scans import POINT_BYTES, read_scan
from kitti_carla_ros.datasets.kitti.semantic import OF_CARLA_0_9_10
from kitti_carla_ros.datasets.kitti.text import (
    read_lines,
    read_poses,
    read_stamps_ns,
    read_table,
    transforms_of,
)
from kitti_carla_ros.datasets.layouts.kitti_carla import DEPTH_RANGE_M
from kitti_carla_ros.datasets.readers.motion import stored_gnss, stored_imus
from kitti_carla_ros.datasets.readers.reader import Box, Reader, Scan, StoredGnss, StoredImu

LIDAR = "velodyne"
_NOMINAL_SIZE_WH = (1242, 375)  # of the camera in a calibration that has no images
_FIRINGS = 2083  # of KITTI's HDL-64E in a sweep
_SEE_CHECK = "run `kitti-carla check`."

_log = logging.getLogger(__name__)


def _image_streams(pattern: str) -> dict[str, str]:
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
    _surplus_told = False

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
        return Rig.of_calibration(
            Calibration(T_base_lidar, kitti.T_cam0_lidar, *projections, size_wh, cameras)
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
            raise KittiCarlaError(f"{self.folder / name} is missing; {_SEE_CHECK}")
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
                + _SEE_CHECK
            )
        return np.fromfile(path, dtype)

    def _per_frame(self, path: Path, rows: Array) -> Array:
        """Requires a row for every frame. An excerpt of a sequence may have more."""
        frames = self.frames[-1] + 1 if self.frames else 0
        text = f"{path} has {len(rows)} entries for {frames} frames"
        if len(rows) < frames:
            raise KittiCarlaError(f"{text}; {_SEE_CHECK}")
        if len(rows) > frames and not self._surplus_told:
            self._surplus_told = True
            _log.warning("warning: %s. The first are used, by the frames' numbers.", text)
        return rows

    def _rising(self, path: Path, stamps_ns: Array) -> Array:
        if (np.diff(stamps_ns) <= 0).any():
            raise KittiCarlaError(f"{path}: has times that do not rise; {_SEE_CHECK}")
        return self._per_frame(path, stamps_ns)

    def _poses_in(self, path: Path) -> Array:
        return _rigid(path, self._per_frame(path, read_poses(path)))


def _rigid(path: Path, poses: Array) -> Array:
    flat = np.linalg.det(poses) < 1e-6
    if flat.any() or not len(poses):
        raise KittiCarlaError(
            f"{path}: pose {np.argmax([*flat, 1]) + 1} is no rotation; restore it."
        )
    return poses


def _ns(seconds: Array) -> Array:
    return np.asarray(np.rint(seconds * 1e9), np.int64)


def _imu_mount(calibration: KittiCalibration) -> Array | None:
    """KITTI's IMU is the base."""
    return None if calibration.T_lidar_imu is None else np.linalg.inv(calibration.T_lidar_imu)


class OdometryReader(KittiReader):
    """The odometry benchmark and SemanticKITTI."""

    layout = "odometry"
    deskewed = True
    patterns: Mapping[str, str] = {
        "scan": "velodyne/*.bin",
        **_image_streams("{kind}_{camera}/*.png"),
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
        return self._rising(path, _ns(read_table(path, 1)[:, 0])) if path.exists() else None

    @cached_property
    def T_map_base(self) -> Array | None:
        if (path := poses_file(self.folder.resolve())) is None:
            return None
        kitti = self._calibration
        return np.asarray(kitti.T_lidar_cam0 @ self._poses_in(path) @ kitti.T_cam0_lidar)


class ObjectReader(KittiReader):
    """The object benchmark, whose samples have no times and each a calibration of its own."""

    layout = "object"
    patterns: Mapping[str, str] = {
        "scan": "velodyne/*.bin",
        **_image_streams("{kind}_{camera}/*.png"),
        "calib": "calib/*.txt",
        "labels": "label_2/*.txt",
        "planes": "planes/*.txt",
    }

    @cached_property
    def files(self) -> dict[str, dict[int, Path]]:
        """Samples whose names are no numbers are numbered on from the last that is."""
        places = {stream: self.folder / files for stream, files in self.patterns.items()}
        named = {stream: samples_in(path.parent, path.suffix) for stream, path in places.items()}
        keys = {key for samples in named.values() for key in samples}
        numbers = {key: int(key) for key in keys if key.isdecimal()}
        first = max(numbers.values(), default=-1) + 1
        numbers |= {key: n for n, key in enumerate(sorted(keys - numbers.keys()), first)}
        files = {s: {numbers[key]: path for key, path in own.items()} for s, own in named.items()}
        return defaultdict(dict, files)

    @cached_property
    def T_base_lidar(self) -> Array | None:
        return _imu_mount(self.calibration(self.frames[0]))

    def calibration_path(self, frame: int) -> Path:
        return self.path("calib", frame)

    def calibration(self, frame: int) -> KittiCalibration:
        return read_calibration(self.calibration_path(frame))

    def calibrations_differ(self) -> bool:
        texts = (self.calibration_path(frame).read_bytes() for frame in self.frames)
        first = next(texts)
        return any(text != first for text in texts)

    def labels(self, frame: int) -> list[tuple[int | None, Label]] | None:
        path = self.files["labels"].get(frame)
        return None if path is None else [(None, label) for label in read_labels(path)]


class TrackingReader(KittiReader):
    """One sequence of the tracking benchmark. Its folder is the one that all sequences share."""

    layout = "tracking"

    def __init__(self, folder: Path, name: str, sequence: str) -> None:
        super().__init__(folder, f"{name} {sequence}", int(sequence))
        self.sequence = sequence
        images = _image_streams(f"{{kind}}_0{{camera}}/{sequence}/*.png")
        self.patterns = {"scan": f"velodyne/{sequence}/*.bin", **images}
        self.oxts_path = folder / "oxts" / f"{sequence}.txt"
        self.labels_path = folder / "label_02" / f"{sequence}.txt"

    @cached_property
    def T_base_lidar(self) -> Array | None:
        return _imu_mount(self._calibration)

    @cached_property
    def oxts(self) -> Array | None:
        path = self.oxts_path
        return self._per_frame(path, read_table(path, 30)) if path.exists() else None

    @cached_property
    def T_map_base(self) -> Array | None:
        return None if self.oxts is None or self.T_base_lidar is None else oxts_poses(self.oxts)

    def calibration_path(self, frame: int) -> Path:
        return self.folder / "calib" / f"{self.sequence}.txt"

    def labels(self, frame: int) -> list[tuple[int | None, Label]] | None:
        return self._tracks.get(frame, []) if self.labels_path.exists() else None

    @cached_property
    def _tracks(self) -> dict[int, list[tuple[int | None, Label]]]:
        tracks: dict[int, list[tuple[int | None, Label]]] = defaultdict(list)
        for number, words in enumerate(map(str.split, read_lines(self.labels_path)), 1):
            try:
                if words:
                    tracks[int(words[0])].append((int(words[1]), parse_label(words[2:])))
            except (ValueError, IndexError):
                raise KittiCarlaError(
                    f"{self.labels_path}, line {number}: a tracking label is a frame, a track id, "
                    "a type and 14 finite numbers; correct it."
                ) from None
        return tracks


class RawReader(KittiReader):
    """A drive of the raw layout, whose scans are skewed."""

    layout = "raw"
    digits = 10
    deskewed = False
    patterns: Mapping[str, str] = {
        "scan": "velodyne_points/data/*.bin",
        **_image_streams("{kind}/image_0{camera}/*.png"),
        "left": "image_02/data/*.png",
        "right": "image_03/data/*.png",
        "left_grey": "image_00/data/*.png",
        "right_grey": "image_01/data/*.png",
        "left_depth": "proj_depth/groundtruth/image_02/*.png",
        "right_depth": "proj_depth/groundtruth/image_03/*.png",
        "left_lidar_depth": "proj_depth/velodyne_raw/image_02/*.png",
        "right_lidar_depth": "proj_depth/velodyne_raw/image_03/*.png",
        "point_times": "velodyne_points/times/*.bin",
        "oxts": "oxts/data/*.txt",
    }

    def __init__(self, folder: Path, name: str) -> None:
        named = re.search(r"_drive_(\d+)", folder.resolve().name)
        super().__init__(folder, name, int(named[1]) if named else None)
        self._ours = (folder / "velodyne_points/times").is_dir()
        self._stamp_files: dict[str, Array] = {}

    @cached_property
    def stamps_ns(self) -> Array:
        # Our point times count from the pose's stamp. KITTI's tools take each pose for its scan's.
        posed = self._ours or not self.files["scan"]
        return self._stamps_in("oxts/timestamps" if posed else "velodyne_points/timestamps")

    @cached_property
    def T_base_lidar(self) -> Array | None:
        return _imu_mount(self._calibration)

    @cached_property
    def oxts(self) -> Array | None:
        """(N, 30): a record for every frame."""
        if not self.files["oxts"]:
            return None
        paths = (self.path("oxts", frame) for frame in range(self.frames[-1] + 1))
        records = np.vstack([read_table(path, 30)[:1] for path in paths])
        return self._per_frame(self.folder / "oxts/data", records)

    @cached_property
    def T_map_base(self) -> Array | None:
        return None if self.oxts is None else oxts_poses(self.oxts)

    @cached_property
    def trajectory(self) -> Trajectory | None:
        if self.oxts is None or self.T_map_base is None:
            return None
        if len(self.oxts) > 1:
            return trajectory_of(self.stamps_ns, self.T_map_base)
        # A lone frame has no neighbours, so its record's velocities tell the motion.
        seconds, record = np.array([[-0.2], [0], [0.2]]), self.oxts[0]
        poses = self.T_map_base.repeat(3, axis=0)
        poses[:, :3, 3] += seconds * record[[7, 6, 10]]  # east, north and up
        poses[:, :3, :3] @= Rotation.from_rotvec(seconds * record[17:20]).as_matrix()
        return Trajectory(self.stamps_ns[0] + _ns(seconds[:, 0]), poses)

    @cached_property
    def imus(self) -> dict[str, StoredImu] | None:
        if (stored := stored_imus(self.folder)) or self.oxts is None:
            return stored
        rows = np.empty(len(self.oxts), IMU_ROW)
        rows["stamp_ns"] = self._stamps_in("oxts/timestamps")[: len(rows)]
        rows["accel"], rows["gyro"] = self.oxts[:, 11:14], self.oxts[:, 17:20]
        # KITTI's OXTS is a unit's own output. Ours holds the poses, which are no sensor's.
        quats_xyzw = None if self._ours else quat_xyzw_of(oxts_poses(self.oxts))
        return {"oxts": StoredImu(np.eye(4), rows, quats_xyzw)}

    @cached_property
    def gnss(self) -> StoredGnss | None:
        if (stored := stored_gnss(self.folder)) or self.oxts is None or self._ours:
            return stored
        fixes = np.zeros(len(self.oxts), FIX_ROW)
        fixes["stamp_ns"], fixes["geodetic"] = self.stamps_ns[: len(fixes)], self.oxts[:, :3]
        return StoredGnss(np.eye(4), fixes)

    def calibration_path(self, frame: int) -> Path:
        return self.folder.resolve().parent

    def image_stamps_ns(self, frame: int) -> dict[str, int]:
        return {
            side: int(self._stamps_in(f"image_0{number}/timestamps")[frame])
            for side, number in zip(SIDES, (2, 3), strict=True)
            if self.files[side]
        }

    def _stamps_in(self, name: str) -> Array:
        if name not in self._stamp_files:
            path = self.folder / f"{name}.txt"
            self._stamp_files[name] = self._rising(path, read_stamps_ns(path))
        return self._stamp_files[name]

    def _times_s(self, frame: int, scan: Array) -> Array | None:
        ends = [f"velodyne_points/timestamps_{end}" for end in ("start", "end")]
        if self._ours or not all((self.folder / f"{end}.txt").exists() for end in ends):
            return super()._times_s(frame, scan)
        start_s, end_s = ((self._stamps_in(e)[frame] - self.stamps_ns[frame]) / 1e9 for e in ends)
        # KITTI's LiDAR starts at the rear and turns clockwise.
        share = 0.5 - np.nan_to_num(np.arctan2(scan[:, 1], scan[:, 0])) / (2 * np.pi)
        share = np.rint(share * _FIRINGS) / _FIRINGS
        return np.asarray(start_s + share * (end_s - start_s), np.float32)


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
            return self._rising(self.cameras_path, _ns(read_table(self.cameras_path, 2)[:, 1]))
        return self.starts_ns

    @cached_property
    def trajectory(self) -> Trajectory | None:
        if self.dense_path.exists():
            table = read_table(self.dense_path, 13)
            stamps_ns, rows = np.unique(_ns(table[:, 12]), return_index=True)
            return trajectory_of(
                stamps_ns, _rigid(self.dense_path, transforms_of(table[rows, :12]))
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
                f"{self.folder} has poses that do not span its frames; {_SEE_CHECK}"
            ) from None

    def scan(self, frame: int, with_times: bool = True) -> Scan:
        vertices = self._vertices(frame)
        points = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float32)
        times_s = classes = instances = None
        if with_times and np.ptp(own_s := vertices["timestamp"].astype(float)):
            times_s = (own_s - self.stamps_ns[frame] / 1e9).astype(np.float32)
        if {"semantic", "instance"} <= {*(vertices.dtype.names or ())} and vertices[
            "semantic"
        ].any():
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
        return self._rising(self.folder / "frames", _ns(starts_s))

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
