"""KITTI's raw layout, with the depth benchmark's maps."""

from functools import partial

import numpy as np

from kitti_carla_ros.core.geodesy import ORIGIN_LAT_DEG, ORIGIN_LON_DEG
from kitti_carla_ros.core.geometry import Array, invert, transform_points
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Calibration, Readings
from kitti_carla_ros.datasets.files import Files
from kitti_carla_ros.datasets.frame import CAMERA_NUMBERS, Frame
from kitti_carla_ros.datasets.inertial_files import imu_holes, inertial_files
from kitti_carla_ros.datasets.kitti.calib import RAW_FILES, KittiCalibration, camera_offset
from kitti_carla_ros.datasets.kitti.images import encode_depth, sparse_depth
from kitti_carla_ros.datasets.kitti.oxts import DATA_FORMAT, Oxts
from kitti_carla_ros.datasets.kitti.text import keyed_lines
from kitti_carla_ros.datasets.layout import Layout
from kitti_carla_ros.datasets.missing_data import REPEATED_IMAGES, MissingData, list_repeated_image
from kitti_carla_ros.datasets.options import Export

_IMAGE_FOLDERS = {
    "image": "image_{:02d}/data",
    "depth": "proj_depth/groundtruth/image_{:02d}",
    "semantic": "semantic/image_{:02d}",
    "instance": "instance/image_{:02d}",
}
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"


class Writer(Layout):
    bytes_a_point = 23
    bytes_an_image_byte = 0.6

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._sequence = export.sequence
        self._missing = MissingData()
        self._oxts = Oxts()
        self._remarks: list[str] = []
        self._first_stamp = self._day = self._drive = ""

    def add(self, frame: Frame) -> None:
        if frame.index == 0:
            self._begin(frame)
        self._missing.add(frame)
        files, drive, sample, name = self._files, self._drive, frame.sample, f"{frame.index:010d}"
        if self._rig.lidars:
            self._add_scan(frame, name)
        for kind, camera, png in frame.images():
            files.put(f"{drive}/{_IMAGE_FOLDERS[kind].format(camera)}/{name}.png", png)
        for side, camera_name in self._rig.kitti.cameras.items():
            path = f"image_{CAMERA_NUMBERS[side]:02d}/timestamps.txt"
            self._stamp(path, frame.image_stamp_ns(camera_name))
        list_repeated_image(files, f"{drive}/{REPEATED_IMAGES}.txt", frame)

        # Also without poses, because pykitti takes the drive's length from this file.
        self._stamp("oxts/timestamps.txt", sample.stamp_ns)
        if sample.trajectory is not None:
            record = self._oxts.line(sample)
            files.put(f"{drive}/oxts/data/{name}.txt", record.encode)

    def add_readings(self, readings: Readings) -> None:
        """Writes the IMUs and GNSS into folders of their own: OXTS has just one record a frame."""
        for path, text in inertial_files(readings, self._rig):
            self._files.append(f"{self._drive}/{path}", text)
        for name, imu in readings.imus.items():
            if holes := imu_holes(imu.measured["stamp_ns"]):
                self._remarks.append(f"raw: the readings of {name} have {holes} hole(s).")

    def finish(self) -> list[str]:
        year, month, day = self._first_stamp[:10].split("-")
        month_name = _MONTHS[3 * int(month) - 3 :][:3]
        heading = f"calib_time: {day}-{month_name}-{year} {self._first_stamp[11:19]}\n"
        for name, text in zip(RAW_FILES, _calibration_texts(self._calibration), strict=True):
            self._files.append(f"{self._day}/{name}", heading + text)
        self._files.append(f"{self._drive}/oxts/dataformat.txt", DATA_FORMAT)
        return self._missing.remarks() + self._remarks

    def _add_scan(self, frame: Frame, name: str) -> None:
        files, drive = self._files, self._drive
        files.put(f"{drive}/velodyne_points/data/{name}.bin", frame.skewed_scan)
        files.put(f"{drive}/velodyne_points/times/{name}.bin", frame.point_times)
        start_ns, end_ns = _sweep_span_ns(frame.sweep.stamps_ns)
        self._stamp("velodyne_points/timestamps_start.txt", start_ns)
        self._stamp("velodyne_points/timestamps.txt", (start_ns + end_ns) // 2)
        self._stamp("velodyne_points/timestamps_end.txt", end_ns)
        for side in self._rig.kitti.cameras:
            folder = f"{drive}/proj_depth/velodyne_raw/image_{CAMERA_NUMBERS[side]:02d}"
            files.put(f"{folder}/{name}.png", partial(_lidar_depth, frame, side))

    def _begin(self, frame: Frame) -> None:
        self._first_stamp = _stamp_text(frame.sample.stamp_ns)
        date = self._first_stamp[:10].replace("-", "_")
        self._day = f"raw/{date}"
        self._drive = f"{self._day}/{date}_drive_{self._sequence:04d}_sync"
        if not self._rig.lidars:
            self._remarks.append("raw: the rig has no LiDAR, so velo in calib files is base_link.")
        sample = frame.sample
        if sample.trajectory is None:
            return
        if sample.anchor is None:
            self._remarks.append(
                f"raw: OXTS positions are the poses, with their origin at a nominal "
                f"{ORIGIN_LAT_DEG:g} N {ORIGIN_LON_DEG:g} E; they are not GNSS fixes."
            )
        if sample.trajectory.velocity_base is None:
            derived = "velocities" + " and accelerations" * (sample.imu_base is None)
            self._remarks.append(f"raw: OXTS {derived} are differenced poses.")

    def _stamp(self, path: str, stamp_ns: int) -> None:
        self._files.append(f"{self._drive}/{path}", _stamp_text(stamp_ns) + "\n")


def _stamp_text(stamp_ns: int) -> str:
    return str(np.datetime64(stamp_ns, "ns")).replace("T", " ")


def _sweep_span_ns(stamps_ns: Array) -> tuple[int, int]:
    """A sweep's start and end. It ends one firing after its last, when the next sweep begins."""
    first, last = int(stamps_ns[0]), int(stamps_ns[-1])
    return first, last + (last - first) // max(len(stamps_ns) - 1, 1)


def _lidar_depth(frame: Frame, side: str) -> bytes:
    calibration = frame.calibration
    points_cam0 = transform_points(calibration.T_cam0_lidar, frame.deskewed_lidar)
    P = calibration.P_left if side == "left" else calibration.P_right
    return encode_depth(sparse_depth(points_cam0, P, calibration.image_size_wh))


def _calibration_texts(calibration: Calibration) -> tuple[str, str, str]:
    """calib_cam_to_cam.txt. The images are rectified, so raw and rectified matrices agree."""
    cameras = keyed_lines({"corner_dist": 0.0})
    size = np.array(calibration.image_size_wh, float)
    for number, P in enumerate(KittiCalibration.of(calibration).projections().values()):
        rows = {"S": size, "K": P[:, :3], "D": np.zeros(5), "R": np.eye(3), "T": camera_offset(P)}
        rows |= {"S_rect": size, "R_rect": np.eye(3), "P_rect": P}
        cameras += keyed_lines({f"{key}_{number:02d}": row for key, row in rows.items()})
    lidar, imu = (
        keyed_lines({"R": T[:3, :3], "T": T[:3, 3]})
        for T in (calibration.T_cam0_lidar, invert(calibration.T_base_lidar))
    )
    return cameras, lidar + keyed_lines({"delta_f": np.zeros(2), "delta_c": np.zeros(2)}), imu
