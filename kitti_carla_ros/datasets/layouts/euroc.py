"""EuRoC MAV's ASL folders for visual-inertial odometry, with Kalibr's calibration files."""

from collections.abc import Iterable, Iterator
from functools import partial

import cv2
import numpy as np

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import IMU_ROW, ImuReadings, Readings, Series
from kitti_carla_ros.datasets.euroc import descriptions
from kitti_carla_ros.datasets.euroc.lenses import kalibr_lens
from kitti_carla_ros.datasets.euroc.states import States
from kitti_carla_ros.datasets.files import Files
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.inertial_files import IMU_HEADER, csv_rows, imu_holes, noise_figures
from kitti_carla_ros.datasets.kitti.images import encode_png
from kitti_carla_ros.datasets.layout import Layout
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.system.spool import Spool

BODY = "mav0"
TRUTH, ESTIMATE = "state_groundtruth_estimate0", "state_estimate0"
CAMERA_CHAIN, KALIBR_IMU = "camchain-imucam.yaml", "imu.yaml"
_NO_READINGS = ImuReadings(np.empty(0, IMU_ROW), np.empty(0, IMU_ROW))


class Writer(Layout):
    needs_imu = needs_camera = holds_any_rig = True
    bytes_an_image_byte = 0.34  # one byte in three, and noise does not compress

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._folder = f"euroc/{export.sequence:02d}"
        self._imu_name, self._imu = next(iter(rig.imus.items()))
        self._T_imu_base = invert(self._imu.T_base_imu)
        names = dict.fromkeys([*rig.kitti.cameras.values(), *rig.cameras])
        self._cameras = {f"cam{n}": self._camera(name) for n, name in enumerate(names)}
        self._stamps = {folder: Spool([("stamp_ns", "<i8")]) for folder in self._cameras}
        self._states, self._states_folder = States(self._imu.T_base_imu), ""
        self._remarks: list[str] = []

    def add(self, frame: Frame) -> None:
        sample = frame.sample
        for folder, camera in self._cameras.items():
            images = sample.images_taken(camera.name)
            lines = ["#timestamp [ns],filename\n"] * (frame.index == 0)
            for stamp_ns in images:
                # As long as EuRoC's own stamps, since many readers sort the files by name.
                stamp = f"{stamp_ns:019d}"
                path = f"{self._folder}/{BODY}/{folder}/data/{stamp}.png"
                self._files.put(path, partial(_grey_png, images, stamp_ns))
                self._stamps[folder].append(stamp_ns)
                lines.append(f"{stamp},{stamp}.png\n")
            self._write(f"{BODY}/{folder}/data.csv", ["".join(lines)])
        if sample.trajectory is not None:
            self._states.add(sample.trajectory)
            self._states_folder = ESTIMATE if sample.poses_estimated else TRUTH

    def add_readings(self, readings: Readings) -> None:
        for number, (name, imu) in enumerate(self._rig.imus.items()):
            measured, bias, _ = readings.imus.get(name, _NO_READINGS)
            folder, T_body_imu = f"{BODY}/imu{number}", self._T_imu_base @ imu.T_base_imu
            rate_hz = round(1e9 / imu.period_ns, 3)
            self._write(f"{folder}/data.csv", [IMU_HEADER])
            self._write(f"{folder}/data.csv", csv_rows(measured))
            text = descriptions.imu_yaml(name, imu, T_body_imu, rate_hz)
            self._write(f"{folder}/sensor.yaml", [text])
            self._remarks += _stream_remarks(f"imu{number}", measured["stamp_ns"])
            if name == self._imu_name:
                self._write(KALIBR_IMU, [descriptions.kalibr_imu(name, imu, rate_hz)])
                self._write_states(bias)

    def finish(self) -> list[str]:
        stamps_ns = {folder: spool.rows()["stamp_ns"] for folder, spool in self._stamps.items()}
        for folder, camera in self._cameras.items():
            rate_hz = self._rig.rates_hz.get(camera.name) or _usual_rate_hz(stamps_ns[folder])
            self._write(f"{BODY}/{folder}/sensor.yaml", [descriptions.camera_yaml(camera, rate_hz)])
            self._remarks += _stream_remarks(folder, stamps_ns[folder])
            self._remarks += _camera_remarks(folder, camera)
        body = descriptions.body_yaml(self._imu_name, self._imu.T_base_imu)
        self._write(f"{BODY}/body.yaml", [body])
        self._write(CAMERA_CHAIN, [descriptions.kalibr_camera_chain([*self._cameras.values()])])
        if "cam1" in stamps_ns and not np.array_equal(stamps_ns["cam0"], stamps_ns["cam1"]):
            self._remarks.append(
                "cam0 and cam1 differ in their stamps. Many stereo readers expect the same in both."
            )
        if lacking := [key for key, value in noise_figures(self._imu).items() if not value]:
            self._remarks.append(
                f"the IMU's {', '.join(lacking)}: {'0' if self._imu.simulated else 'unknown'}, "
                f"which filters cannot use. In {KALIBR_IMU}, the figures of EuRoC's IMU stand in."
            )
        return [f"euroc: {remark}" for remark in self._remarks]

    @classmethod
    def holds(cls, rig: Rig) -> set[str]:
        return set()  # its images have lost their colour

    def _camera(self, name: str) -> descriptions.Camera:
        rig, view = self._rig, self._rig.cameras[name]
        T_imu_camera = self._T_imu_base @ rig.T_base_optical(view)
        readout_s = rig.readouts_s.get(name, 0.0)
        return descriptions.Camera(name, view, kalibr_lens(view), T_imu_camera, readout_s)

    def _write_states(self, bias: Array) -> None:
        if not (folder := self._states_folder):
            self._remarks.append(f"there are no poses, so there is no {TRUTH}.")
            return
        comment = "The exact state of the body, which is imu0 at its mount in body.yaml."
        if not self._imu.simulated:
            origin = "were estimated from its scans" if folder == ESTIMATE else "came with the bag"
            comment = (
                f"The poses {origin}. Velocities are their differences. The biases are unknown, "
                "and written as 0."
            )
            self._remarks.append(f"{folder}: {comment}")
        self._write(f"{BODY}/{folder}/data.csv", self._states.csv(bias))
        self._write(f"{BODY}/{folder}/sensor.yaml", [descriptions.states_yaml(comment)])

    def _write(self, path: str, pieces: Iterable[str]) -> None:
        for text in pieces:
            self._files.append(f"{self._folder}/{path}", text)


def _grey_png(images: Series, stamp_ns: int) -> bytes:
    pixels = images[stamp_ns]
    return encode_png(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels)


def _usual_rate_hz(stamps_ns: Array) -> float:
    return round(1e9 / float(np.median(np.diff(stamps_ns))), 3) if len(stamps_ns) > 1 else 0


def _stream_remarks(folder: str, stamps_ns: Array) -> Iterator[str]:
    if not len(stamps_ns):
        yield f"{folder} has measured nothing."
    elif holes := imu_holes(stamps_ns):
        yield f"the stamps of {folder} have {holes} hole(s)."


def _camera_remarks(folder: str, camera: descriptions.Camera) -> Iterator[str]:
    if (miss_px := camera.lens.miss_px) is not None:
        yield (
            f"Kalibr's models cannot express the lens of {folder}. The files hold the best fit, "
            f"which misses by up to {miss_px:.2f} px; its sensor.yaml also has the exact lens."
        )
    if camera.readout_s:
        yield (
            f"{folder} has a rolling shutter, for which Kalibr's chain has no key. Its sensor.yaml "
            "has readout_s, and stamps are the middle row's."
        )
