"""One sample's files, each encoded on demand and once for all layouts."""

import cv2
import fpng
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Calibration, Sample
from kitti_carla_ros.core.sweep import Sweep, deskew


def ring_order(sweep: Sweep) -> Array:
    """KITTI's order: the top ring first, each from straight ahead towards the left."""
    count = len(sweep.points_lidar)
    if sweep.ring is None:
        return np.arange(count)
    x, y = np.ascontiguousarray(sweep.points_lidar[:, :2].T)
    # Sorting one packed key is several times quicker than an indirect sort, and as stable.
    azimuth = (np.arctan2(y, x) * np.float32(2**22 / (2 * np.pi))).astype(np.int64) & (2**22 - 1)
    keys = (-sweep.ring.astype(np.int64) << 46) | (azimuth << 24) | np.arange(count)
    keys.sort()
    return np.asarray(keys & (2**24 - 1))


def encode_png(image: Array) -> bytes:
    """8-bit RGB, or grey of 8 or 16 bits."""
    if image.ndim == 3:
        return bytes(fpng.from_ndarray(np.require(image, requirements=["C", "W"])))
    return bytes(cv2.imencode(".png", image)[1].tobytes())


class Frame:
    """A sample at its index. Layouts that pass `Files.put` the same method share one file."""

    def __init__(self, index: int, sample: Sample, calibration: Calibration) -> None:
        self.index = index
        self.sample = sample
        self.calibration = calibration
        self.T_map_base: Array | None = None  # at the camera instant, as is `T_map_lidar`
        self.T_map_lidar: Array | None = None
        if sample.trajectory is not None:
            self.T_map_base = sample.trajectory.at(sample.stamp_ns)[0]
            self.T_map_lidar = self.T_map_base @ calibration.T_base_lidar
        self._order: Array | None = None
        self._deskewed: Array | None = None

    @property
    def order(self) -> Array:
        """Indices into the sweep, in the order of the scan files."""
        if self._order is None:
            self._order = ring_order(self.sample.sweep)
        return self._order

    @property
    def deskewed_lidar(self) -> Array:
        """In the sweep's own order; unchanged where poses or point times are unknown."""
        sample = self.sample
        if sample.trajectory is None or sample.sweep.stamps_ns.tolist() == [sample.stamp_ns]:
            return sample.sweep.points_lidar
        if self._deskewed is None:
            T_base_lidar = self.calibration.T_base_lidar
            self._deskewed = deskew(sample.sweep, sample.trajectory, T_base_lidar, sample.stamp_ns)
        return self._deskewed

    def scan(self) -> bytes:
        return self._scan_of(self.deskewed_lidar)

    def skewed_scan(self) -> bytes:
        return self._scan_of(self.sample.sweep.points_lidar)

    def point_times(self) -> bytes:
        """float32 seconds after the camera instant, in the order of the scans."""
        return (
            self.sample.sweep.seconds_after(self.sample.stamp_ns)[self.order]
            .astype("<f4")
            .tobytes()
        )

    def left_png(self) -> bytes:
        return encode_png(self.sample.images["left"])

    def right_png(self) -> bytes:
        return encode_png(self.sample.images["right"])

    def _scan_of(self, points_lidar: Array) -> bytes:
        scan = np.empty((len(points_lidar), 4), "<f4")
        for axis in range(3):
            scan[:, axis] = points_lidar[:, axis]
        scan[:, 3] = self.sample.sweep.intensity
        return scan.take(self.order, axis=0).tobytes()
