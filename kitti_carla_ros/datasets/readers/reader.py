"""What is read from a dataset, and the interface of every layout's reader."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sweep import Sweep, deskew
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.labels import Label


@dataclass(frozen=True)
class Scan:
    """A sweep as a dataset holds it. Each array has a row for each point, or is None if unknown."""

    points: Array  # (N, 3) float32, in the LiDAR's frame
    intensity: Array | None
    # True: every point is in the frame of the sample's instant. False: in that of its own time.
    deskewed: bool | None
    times: Array | None = None  # when each was measured, in seconds after the sample's stamp
    classes: Array | None = None  # uint16, SemanticKITTI's numbers
    instances: Array | None = None  # uint16, 0 for none

    def as_sweep(self, stamp_ns: int) -> Sweep:
        """The points and intensities for `deskew` and the layouts. De-skewed ones have one time."""
        zeros = np.zeros(len(self.points), np.float32)
        timed = self.times is not None and not self.deskewed and len(zeros)
        # To the microsecond, so that the points of one firing share an instant.
        offsets_us = np.rint(np.asarray(self.times if timed else [0], float) * 1e6)
        known_us, instant = np.unique(offsets_us.astype(np.int64), return_inverse=True)
        return Sweep(
            self.points,
            zeros if self.intensity is None else self.intensity,
            stamp_ns + 1000 * known_us,
            (instant if timed else zeros).astype(np.int32),
        )


def deskewed_points(sweep: Sweep, poses: Trajectory, T_base_lidar: Array, stamp_ns: int) -> Array:
    """`deskew`, where times outside the trajectory take the pose at its nearest end."""
    span_ns = poses.stamps_ns[[0, -1]]
    inside = Sweep(sweep.points, sweep.intensity, sweep.stamps_ns.clip(*span_ns), sweep.instant)
    return deskew(inside, poses, T_base_lidar, int(np.clip(stamp_ns, *span_ns)))


@dataclass(frozen=True)
class Box:
    """An object's 3D box, in the frame of the rig's first LiDAR at the sample's instant."""

    type: str  # KITTI's: Car, Pedestrian, Cyclist and so on
    T_lidar_box: Array  # (4, 4). The box's axes are x forward, y left and z up, from its centre
    size_lwh: Vector
    instance: int | None = None  # the track's id, where there are tracks
    label: Label | None = None  # KITTI's line: the 2D box, occlusion, and the box in camera 0

    @property
    def centre_lidar(self) -> Array:
        return self.T_lidar_box[:3, 3]

    @property
    def yaw_lidar(self) -> float:
        return math.atan2(self.T_lidar_box[1, 0], self.T_lidar_box[0, 0])

    def contains(self, points_lidar: Array, margin_m: float = 0.0) -> Array:
        """A mask of the points that lie in the box."""
        points_box = (points_lidar - self.centre_lidar) @ self.T_lidar_box[:3, :3]
        return np.asarray((np.abs(points_box) <= np.divide(self.size_lwh, 2) + margin_m).all(1))


class StoredImu(NamedTuple):
    T_base_imu: Array
    readings: Array  # `IMU_ROW`
    quats_xyzw: Array | None = None  # its own orientations


class StoredGnss(NamedTuple):
    T_base_gnss: Array
    fixes: Array  # `FIX_ROW`


class Reader:
    """Reads one sequence on demand. What it does not hold is None; damage is a `KittiCarlaError`.

    Arrays with a row for each frame are indexed by the frame's number, which counts from 0.
    """

    layout: ClassVar[str]

    def __init__(self, folder: Path, name: str, number: int | None = None) -> None:
        self.folder = folder
        self.name = name  # for messages
        self.number = number  # of the sequence, where its folder's name tells

    @cached_property
    def all_frames(self) -> list[int]:
        """The frames of which anything is stored."""
        return list(range(0 if self.stamps_ns is None else len(self.stamps_ns)))

    @property
    def frames(self) -> list[int]:
        """Those that have a scan, if any has."""
        return self.all_frames

    @property
    def stamps_ns(self) -> Array | None:
        return None

    @property
    def T_base_lidar(self) -> Array | None:
        """The first LiDAR's mount. Without one, the LiDAR is the base."""
        return None

    @property
    def T_map_base(self) -> Array | None:
        """The pose at each frame's stamp. Each layout has a map frame of its own."""
        return None

    @property
    def trajectory(self) -> Trajectory | None:
        """The poses that de-skew the scans, in the map of `T_map_base`."""
        return None

    @property
    def ground_truth(self) -> Trajectory | None:
        """The true poses of base_link at their full rate."""
        return None

    @property
    def imus(self) -> dict[str, StoredImu] | None:
        return None

    @property
    def gnss(self) -> StoredGnss | None:
        return None

    def mount(self, lidar: str | None = None) -> Array:
        """`T_base_lidar` of a LiDAR, by default the first."""
        return np.eye(4) if self.T_base_lidar is None else self.T_base_lidar

    def rig(self, frame: int, T_base_lidar: Array | None) -> Rig:
        """The sensors, with the first LiDAR mounted so if the layout does not say."""
        raise KittiCarlaError(f"{self.folder} holds no calibration.")

    def sweeps(self, frame: int) -> dict[str, Scan]:
        return {}

    def images(self, frame: int) -> Mapping[str, Callable[[], Array]]:
        """For each of the frame's images, the function that reads it."""
        return {}

    def objects(self, frame: int) -> list[Box] | None:
        return None
