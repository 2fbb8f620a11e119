"""A KITTI odometry sequence or raw drive as a `Source`, so that it can become a bag."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from kitti_carla_ros.core.anchor import Anchor
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import (
    FIX_ROW,
    IMU_ROW,
    SIDES,
    Calibration,
    Gap,
    ImuReadings,
    Readings,
    Sample,
    Source,
)
from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.inertial_files import read_gnss, read_imus
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.folders import frames_in, poses_file
from kitti_carla_ros.datasets.kitti.images import image_size_wh, read_image
from kitti_carla_ros.datasets.kitti.oxts import oxts_poses
from kitti_carla_ros.datasets.kitti.scans import read_scan
from kitti_carla_ros.datasets.kitti.text import read_poses, read_stamps_ns, read_table
from kitti_carla_ros.importing.ordering import usual_step_ns

_FIRST_NS = 1_000_000_000  # of an odometry sequence, since TF takes a stamp of 0 for "latest"
_NOMINAL_SIZE_WH = (1242, 375)
_PLACES = (
    ("velodyne", "sequences/*/velodyne", "odometry/sequences/*/velodyne"),
    ("velodyne_points", "*/velodyne_points", "*/*/velodyne_points", "raw/*/*/velodyne_points"),
)


def find_kitti(path: Path) -> Path | None:
    """The one sequence, or else the one drive, in or below a folder. None for a bag."""
    if not path.is_dir() or (path / "bag").is_dir():
        return None
    for places in _PLACES:
        found = [p.parent for place in places for p in sorted(path.glob(place)) if p.is_dir()]
        if len(found) > 1:
            raise KittiCarlaError(f"{path} holds {len(found)} sequences; name one, as {found[0]}.")
        if found:
            return found[0].resolve()
    return None


class KittiFolder:
    """Reads the scans, the colour images, the poses, IMU and GNSS. Labels are not read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._raw = raw = (folder / "velodyne_points").is_dir()
        self._kitti = read_calibration(folder.parent if raw else folder / "calib.txt")
        self._scans = frames_in(folder / ("velodyne_points/data" if raw else "velodyne") / "*.bin")
        if not self._scans:
            raise KittiCarlaError(f"{folder} holds no scan; name a sequence that has them.")
        self._point_times = frames_in(folder / "velodyne_points/times/*.bin")
        cameras = ("image_02/data", "image_03/data") if raw else ("image_2", "image_3")
        images = [frames_in(folder / camera / "*.png") for camera in cameras]
        self._images = {side: own for side, own in zip(SIDES, images, strict=True) if own}
        self._images = self._images if "left" in self._images else {}
        self._image_stamps_ns: dict[str, Array] = {}
        self._poses: Trajectory | None = None
        self._anchor: Anchor | None = None
        self._imus: dict[str, tuple[Array, ImuReadings]] = {}  # each with its `T_base_imu`
        self._gnss: tuple[Array, Array] | None = None  # `T_base_gnss` and the fixes
        self._T_base_lidar = np.eye(4)
        self._stamps_ns = self._open_raw() if raw else self._open_odometry()

    def source(self, part: Part) -> Source:
        kitti, images = self._kitti, self._images
        size_wh = image_size_wh(next(iter(images["left"].values()))) if images else _NOMINAL_SIZE_WH
        projections = kitti.P_left, kitti.P_right if "right" in images else kitti.P_left
        calibration = Calibration(
            self._T_base_lidar, kitti.T_cam0_lidar, *projections, size_wh, tuple(images)
        )
        rig = Rig.of_calibration(calibration)
        imus = {
            name: Imu(T_base_imu, usual_step_ns(own.measured["stamp_ns"]) or 1, simulated=False)
            for name, (T_base_imu, own) in self._imus.items()
        }
        # In a bag, the left camera is the origin of the pair.
        rig = Rig.of_sensors(rig.lidars, rig.cameras, list(images), imus)
        T_base_gnss, fixes = self._gnss or (None, np.empty(0, FIX_ROW))
        first_ns = int(self._stamps_ns[0])
        frames = list(part.of(self._scans, first_ns, lambda frame: self._stamps_ns[frame]))
        plan = [
            f"A KITTI {'raw drive' if self._raw else 'odometry sequence'}: {len(frames)} scan(s), "
            f"{len(images)} camera(s), {len(imus)} IMU(s), {'' if self._poses else 'no '}poses.",
            *part.plan,
        ]
        sizes = [path.stat().st_size for path in self._scans.values()]
        decided = repr((sizes, kitti, part)).encode() + self._stamps_ns.tobytes()
        return Source(
            rig=replace(rig, T_base_gnss=T_base_gnss),
            frames=self._samples(frames, size_wh),
            frames_expected=len(frames),
            identity=hashlib.sha256(decided).hexdigest(),
            plan=plan,
            facts={"kitti_folder": self._folder.name, "plan": plan, "poses": bool(self._poses)},
            has_poses=bool(self._poses),
            readings=lambda: Readings({n: own for n, (_, own) in self._imus.items()}, fixes),
        )

    def _open_odometry(self) -> Array:
        path = self._folder / "times.txt"
        times_ns = np.rint(read_table(path, 1)[:, 0] * 1e9).astype(np.int64)
        stamps_ns = self._one_a_scan(path, _FIRST_NS + times_ns, rising=True)
        if poses_path := poses_file(self._folder):
            poses = self._one_a_scan(poses_path, read_poses(poses_path))
            T_map_lidar = self._kitti.T_lidar_cam0 @ poses @ self._kitti.T_cam0_lidar
            self._poses = _trajectory(stamps_ns, T_map_lidar)
        return stamps_ns

    def _open_raw(self) -> Array:
        def stamps_in(name: str) -> Array:
            path = self._folder / name / "timestamps.txt"
            return self._one_a_scan(path, read_stamps_ns(path), rising=True)

        # Our point times count from the pose's stamp. KITTI's tools take each pose for its scan's.
        stamps_ns = stamps_in("oxts" if self._point_times else "velodyne_points")
        for side, name in zip(self._images, ("image_02", "image_03"), strict=False):
            self._image_stamps_ns[side] = stamps_in(name)
        assert self._kitti.T_lidar_imu is not None
        self._T_base_lidar = np.linalg.inv(self._kitti.T_lidar_imu)
        no_bias = np.empty(0, IMU_ROW)
        for name, (T_base_imu, rows) in read_imus(self._folder / "imu").items():
            self._imus[name] = T_base_imu, ImuReadings(rows, no_bias)
        self._gnss = read_gnss(self._folder / "gnss")
        if paths := frames_in(self._folder / "oxts/data/*.txt"):
            records = np.vstack([read_table(path, 30)[:1] for path in paths.values()])
            records = self._one_a_scan(self._folder / "oxts/data", records)
            self._poses = _trajectory(stamps_ns, poses := oxts_poses(records))
            self._anchor = Anchor(records[0, :3], np.eye(4), mercator=True)
            rows = np.empty(len(records), IMU_ROW)
            rows["stamp_ns"] = stamps_in("oxts")
            rows["accel"], rows["gyro"] = records[:, 11:14], records[:, 17:20]
            # KITTI's OXTS is a unit's own output. Ours holds the poses, which are no sensor's.
            measured = not self._point_times
            oxts = ImuReadings(rows, no_bias, quat_xyzw_of(poses) if measured else None)
            self._imus = self._imus or {"oxts": (np.eye(4), oxts)}
            if measured and self._gnss is None:
                fixes = np.zeros(len(records), FIX_ROW)
                fixes["stamp_ns"], fixes["geodetic"] = stamps_ns, records[:, :3]
                self._gnss = np.eye(4), fixes
        return stamps_ns

    def _one_a_scan(self, path: Path, values: Array, rising: bool = False) -> Array:
        frames = max(self._scans) + 1
        if len(values) < frames or (rising and (np.diff(values) <= 0).any()):
            raise KittiCarlaError(
                f"{path} has {len(values)} entries for {frames} frames, or is out of order; run "
                "`kitti-carla check`."
            )
        return values[:frames]

    def _samples(self, frames: list[int], size_wh: tuple[int, int]) -> Iterator[Sample | Gap]:
        for frame in frames:
            stamp_ns = int(self._stamps_ns[frame])
            if lacking := [side for side, paths in self._images.items() if frame not in paths]:
                yield Gap(stamp_ns, f"the scan has no {lacking[0]} image")
                continue
            images = {
                side: cv2.cvtColor(read_image(paths[frame]), cv2.COLOR_BGR2RGB)
                for side, paths in self._images.items()
            }
            if any(image.shape[1::-1] != size_wh for image in images.values()):
                yield Gap(stamp_ns, "the image's size differs from that of the first")
                continue
            stamps_ns = {side: int(own[frame]) for side, own in self._image_stamps_ns.items()}
            poses = self._poses and _around(self._poses, stamp_ns)
            sweep = self._sweep(frame, stamp_ns)
            yield Sample(
                stamp_ns, {"velodyne": sweep}, poses, images, stamps_ns, anchor=self._anchor
            )

    def _sweep(self, frame: int, stamp_ns: int) -> Sweep:
        scan = read_scan(self._scans[frame])
        path = self._point_times.get(frame)
        seconds = np.fromfile(path, "<f4").astype(float) if path else np.zeros(len(scan))
        if len(seconds) != len(scan):
            raise KittiCarlaError(f"{path} does not fit its scan; run `kitti-carla check`.")
        offsets_us = np.rint(np.r_[0, seconds] * 1e6).astype(np.int64)
        known_us, instant = np.unique(offsets_us, return_inverse=True)
        stamps_ns = stamp_ns + 1000 * known_us
        return Sweep(scan[:, :3], scan[:, 3], stamps_ns, instant[1:].astype(np.int32))


def _trajectory(stamps_ns: Array, poses: Array) -> Trajectory:
    """With one more pose at each end, at constant velocity, for the first and the last sweep."""
    poses = pose_matrix(poses[:, :3, 3], quat_xyzw_of(poses))
    return Trajectory(stamps_ns, poses).continued(1)


def _around(poses: Trajectory, stamp_ns: int) -> Trajectory:
    index = int(np.searchsorted(poses.stamps_ns, stamp_ns))
    near = slice(max(index - 1, 0), index + 2)
    return Trajectory(poses.stamps_ns[near], poses.T_map_base[near])
