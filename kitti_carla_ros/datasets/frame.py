"""One sample's files, each encoded on demand and once for all layouts."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Calibration, Sample
from kitti_carla_ros.core.sweep import Sweep, deskew
from kitti_carla_ros.datasets.files import Encoder
from kitti_carla_ros.datasets.kitti.annotation import annotate
from kitti_carla_ros.datasets.kitti.images import encode_depth, encode_png
from kitti_carla_ros.datasets.kitti.labels import Label
from kitti_carla_ros.datasets.kitti.semantic import point_labels

CAMERA_NUMBERS = {"left": 2, "right": 3}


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
        self._labels: list[tuple[int, Label]] | None = None
        self._pngs = {
            stream: partial(encode_depth if stream.endswith("depth") else encode_png, image)
            for stream, image in sample.images.items()
        }

    @property
    def order(self) -> Array:
        """Indices into the sweep, in the order of the scan files."""
        if self._order is None:
            self._order = ring_order(self.sample.sweep)
        return self._order

    @property
    def deskewed_lidar(self) -> Array:
        """The de-skewed points, in the sweep's own order; unchanged where poses or point times are
        unknown.
        """
        sample = self.sample
        if sample.trajectory is None or sample.sweep.stamps_ns.tolist() == [sample.stamp_ns]:
            return sample.sweep.points_lidar
        if self._deskewed is None:
            T_base_lidar = self.calibration.T_base_lidar
            self._deskewed = deskew(sample.sweep, sample.trajectory, T_base_lidar, sample.stamp_ns)
        return self._deskewed

    @property
    def labels(self) -> list[tuple[int, Label]]:
        """What the left camera sees, each with its instance."""
        if self._labels is None:
            self._labels = annotate(self.sample, self.calibration)
        return self._labels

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

    def point_labels(self) -> bytes:
        """SemanticKITTI's, in the order of the scans."""
        labels = point_labels(self.sample.sweep, self.sample.objects or ())
        return labels.take(self.order).tobytes()

    def images(self) -> Iterator[tuple[str, int, Encoder]]:
        """Each image's kind (image, depth, semantic or instance), camera number and PNG."""
        for stream, png in self._pngs.items():
            side, _, kind = stream.partition("_")
            yield kind or "image", CAMERA_NUMBERS[side], png

    def _scan_of(self, points_lidar: Array) -> bytes:
        scan = np.empty((len(points_lidar), 4), "<f4")
        for axis in range(3):
            scan[:, axis] = points_lidar[:, axis]
        scan[:, 3] = self.sample.sweep.intensity
        return scan.take(self.order, axis=0).tobytes()
