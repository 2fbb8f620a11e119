"""KITTI's calibration files, in all their spellings."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.sample import Calibration
from kitti_carla_ros.datasets.kitti.text import keyed_lines, read_lines

RAW_FILES = ("calib_cam_to_cam.txt", "calib_velo_to_cam.txt", "calib_imu_to_velo.txt")


@dataclass(frozen=True)
class KittiCalibration:
    """A KITTI calibration file's matrices.

    Camera 0 is the rectified one, in which labels and poses stand; both P take points in it.
    """

    P_left: Array  # (3, 4), of image_2
    P_right: Array  # of image_3; `P_left` again where the file has none
    T_cam0_lidar: Array  # (4, 4), with the rectifying rotation folded in
    T_lidar_imu: Array | None = None

    @classmethod
    def of(cls, calibration: Calibration) -> "KittiCalibration":
        """KITTI's IMU frame is our base_link."""
        T_lidar_base = invert(calibration.T_base_lidar)
        return cls(calibration.P_left, calibration.P_right, calibration.T_cam0_lidar, T_lidar_base)

    @property
    def T_lidar_cam0(self) -> Array:
        # The full inverse, because real files are orthonormal to their printed digits only.
        return np.asarray(np.linalg.inv(self.T_cam0_lidar))

    def projections(self) -> dict[str, Array]:
        """P0 to P3. There is no grey pair, but readers want four usable matrices."""
        return {"P0": self.P_left, "P1": self.P_right, "P2": self.P_left, "P3": self.P_right}

    def odometry_text(self) -> str:
        return keyed_lines(self.projections() | {"Tr": self.T_cam0_lidar[:3]})

    def object_text(self) -> str:
        """The object benchmark's seven lines, which detectors read by position."""
        T_lidar_imu = np.eye(4) if self.T_lidar_imu is None else self.T_lidar_imu
        rows = {"R0_rect": np.eye(3), "Tr_velo_to_cam": self.T_cam0_lidar[:3]}
        return keyed_lines(self.projections() | rows | {"Tr_imu_to_velo": T_lidar_imu[:3]})


class _Rows:
    """The lines of numbers in one file, by their first word."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[str, Array] = {}
        for line in read_lines(path):
            # Lines such as `calib_time` hold no numbers.
            with contextlib.suppress(ValueError):
                key, *words = line.replace(":", " ", 1).split()
                self._rows[key] = np.array(words, dtype=float)

    def has(self, *keys: str) -> bool:
        """Whether a key has values. Exporters fill the lines that they do not use with zeros."""
        return any(key in self._rows and self._rows[key].any() for key in keys)

    @property
    def zeros(self) -> list[str]:
        return [key for key, values in self._rows.items() if values.size and not values.any()]

    def matrix(self, columns: int, *keys: str) -> Array:
        key = next((key for key in keys if key in self._rows), keys[0])
        values = self._rows.get(key, np.empty(0))
        if values.size != 3 * columns or not np.isfinite(values).all():
            raise KittiCarlaError(
                f"{self._path} needs a line {' or '.join(keys)} with {3 * columns} finite "
                "numbers; restore the file, or name the right one."
            )
        matrix = values.reshape(3, columns)
        if columns > 1 and np.linalg.matrix_rank(matrix[:, :3]) < 3:
            raise KittiCarlaError(
                f"{self._path} has a line {key} that is filler, or no calibration: it cannot be "
                "inverted. Restore the file, or name the right one."
            )
        return matrix

    def transform(self, columns: int, *keys: str) -> Array:
        T = np.eye(4)
        T[:3, :columns] = self.matrix(columns, *keys)
        return T

    def raw_transform(self) -> Array:
        T = self.transform(3, "R")
        T[:3, 3:] = self.matrix(1, "T")
        return T


def read_calibration(path: Path) -> KittiCalibration:
    """An odometry, object or tracking file, or the folder that holds the raw layout's three."""
    if path.is_dir():
        cameras, lidar, imu = (_Rows(path / name) for name in RAW_FILES)
        return KittiCalibration(
            cameras.matrix(4, "P_rect_02"),
            cameras.matrix(4, "P_rect_03"),
            cameras.transform(3, "R_rect_00") @ lidar.raw_transform(),
            imu.raw_transform(),
        )
    rows = _Rows(path)
    T_cam0_lidar = rows.transform(4, "Tr", "Tr_velo_to_cam", "Tr_velo_cam")
    if not rows.has("Tr"):
        T_cam0_lidar = rows.transform(3, "R0_rect", "R_rect") @ T_cam0_lidar
    imu_keys = ("Tr_imu_to_velo", "Tr_imu_velo")
    return KittiCalibration(
        rows.matrix(4, "P2"),
        rows.matrix(4, "P3" if rows.has("P3") else "P2"),
        T_cam0_lidar,
        rows.transform(4, *imu_keys) if rows.has(*imu_keys) else None,
    )


def filler_lines(path: Path) -> list[str]:
    return _Rows(path).zeros


def camera_offset(P: Array) -> Array:
    """Added to a point in camera 0, it gives that point in the camera that `P` belongs to."""
    return np.asarray(np.linalg.solve(P[:, :3], P[:, 3]))
