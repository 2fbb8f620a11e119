"""The reader of KITTI's raw layout."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.sample import (
    FIX_ROW,
    IMU_ROW,
    SIDES,
)
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.oxts import oxts_poses
from kitti_carla_ros.datasets.kitti.text import (
    read_stamps_ns,
    read_table,
)
from kitti_carla_ros.datasets.readers.kitti import (
    KittiReader,
    image_streams,
    lidar_in_imu,
    to_ns,
    trajectory_of,
)
from kitti_carla_ros.datasets.readers.motion import stored_gnss, stored_imus
from kitti_carla_ros.datasets.readers.reader import StoredGnss, StoredImu

_FIRINGS = 2083  # of KITTI's HDL-64E in a sweep


class RawReader(KittiReader):
    """A drive of the raw layout, whose scans are skewed."""

    layout = "raw"
    digits = 10
    deskewed = False
    patterns: Mapping[str, str] = {
        "scan": "velodyne_points/data/*.bin",
        **image_streams("{kind}/image_0{camera}/*.png"),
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
        # Our point times count from the OXTS stamp. In KITTI, a pose belongs to its scan's stamp.
        posed = self._ours or not self.files["scan"]
        return self._stamps_in("oxts/timestamps" if posed else "velodyne_points/timestamps")

    @cached_property
    def T_base_lidar(self) -> Array | None:
        return lidar_in_imu(self._calibration)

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
        return Trajectory(self.stamps_ns[0] + to_ns(seconds[:, 0]), poses)

    @cached_property
    def imus(self) -> dict[str, StoredImu] | None:
        if (stored := stored_imus(self.folder)) or self.oxts is None:
            return stored
        rows = np.empty(len(self.oxts), IMU_ROW)
        rows["stamp_ns"] = self._stamps_in("oxts/timestamps")[: len(rows)]
        rows["accel"], rows["gyro"] = self.oxts[:, 11:14], self.oxts[:, 17:20]
        # KITTI's OXTS orientation is measured. Ours is the true pose, which no IMU should give.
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
