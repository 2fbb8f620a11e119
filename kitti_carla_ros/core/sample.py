"""What every source of data hands to every dataset layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import TrueLight, TrueObject

if TYPE_CHECKING:  # so that reading the settings does not wait for Numba and SciPy to load
    from kitti_carla_ros.core.anchor import Anchor
    from kitti_carla_ros.core.rig import Rig
    from kitti_carla_ros.core.sweep import Sweep
    from kitti_carla_ros.core.trajectory import Trajectory

SIDES = ("left", "right")
IMAGE_KINDS = ("depth", "semantic", "instance")
MAX_IMAGE_SIDE_PX = 8192
# Angular velocity in rad/s and specific force in m/s^2, in the IMU's axes.
IMU_ROW = np.dtype([("stamp_ns", "<i8"), ("gyro", "<f8", 3), ("accel", "<f8", 3)])
# Latitude, longitude and altitude on WGS 84; and the variances east, north and up, or zeros.
FIX_ROW = np.dtype([("stamp_ns", "<i8"), ("geodetic", "<f8", 3), ("variances_m2", "<f8", 3)])
# The forward speed and the yaw rate, and the planar pose that they add up to.
WHEEL_ROW = np.dtype(
    [
        ("stamp_ns", "<i8"),
        ("speed_yaw_rate", "<f8", 2),
        ("x_y_yaw", "<f8", 3),
        ("variances", "<f8", 2),
    ]
)
# `velocity` is radial, relative to the sensor, and positive when receding.
RADAR_POINT = np.dtype([(name, "<f4") for name in ("x", "y", "z", "velocity")])

Series = Mapping[int, Array]  # one sensor's measurements by stamp, in order of time


def stream_name(camera: str, kind: str) -> str:
    """The name of one of a camera's images. Its colour image has no kind."""
    return f"{camera}_{kind}" if kind else camera


def split_stream(stream: str) -> tuple[str, str]:
    """The camera and the kind that `stream_name` joined."""
    camera, _, kind = stream.rpartition("_")
    return (camera, kind) if camera and kind in IMAGE_KINDS else (stream, "")


@dataclass(frozen=True)
class Calibration:
    """The calibration of the sensors that the KITTI layouts show.

    Camera 0 is the left rectified optical frame; both P take points in it. Pixel centres are
    integers. With one camera `P_right` repeats `P_left`. With none, camera 0 is nominal, because
    KITTI's readers need four usable matrices all the same.
    """

    T_base_lidar: Array
    T_cam0_lidar: Array
    P_left: Array  # (3, 4)
    P_right: Array
    image_size_wh: tuple[int, int]
    cameras: tuple[str, ...]  # (), ("left",) or ("left", "right")

    @property
    def projections(self) -> tuple[Array, Array]:
        return self.P_left, self.P_right


@dataclass(frozen=True)
class Sample:
    """One frame: what each sensor measured, with the poses and the true objects.

    `images` holds each camera's nearest picture under its name, as it was taken, in (H, W, 3) RGB
    or (H, W) grey uint8. Where recorded it also has NAME_depth (float32 metres along the axis),
    NAME_semantic (uint8 `PointClass`) and NAME_instance (uint16). In other people's bags, a
    sensor that the KITTI layouts do not show may be lacking in a sample.
    """

    stamp_ns: int  # the camera instant
    sweeps: Mapping[str, Sweep]  # by LiDAR
    trajectory: Trajectory | None = None  # spans the sweep and `stamp_ns`
    images: Mapping[str, Array] = field(default_factory=dict)
    image_stamps_ns: Mapping[str, int] = field(default_factory=dict)  # `stamp_ns` where absent
    objects: tuple[TrueObject, ...] | None = None  # None: unknown, which is not "there are none"
    lights: tuple[TrueLight, ...] = ()  # those near the ego, where they are known
    occlusion_ns: int | None = None  # of the depth image that their visibility was measured on
    anchor: Anchor | None = None  # where the map lies on the earth, if that is known
    imu_base: Array | None = None  # (2, 3): a real IMU's `IMU_ROW` now, in base_link's axes
    poses_estimated: bool = False  # from the scans, so they must not be called ground truth
    # All that was taken during this frame's sweep, which may be nothing. See `images_taken`.
    image_series: Mapping[str, Series] = field(default_factory=dict)  # by stream
    radar_series: Mapping[str, Series] = field(default_factory=dict)  # by radar, of `RADAR_POINT`

    def images_taken(self, stream: str) -> Series:
        """A stream's images at its camera's own rate. Each lies in exactly one sample."""
        if stream in self.image_series or stream not in self.images:
            return self.image_series.get(stream, {})
        return {self.image_stamps_ns.get(stream, self.stamp_ns): self.images[stream]}


@dataclass(frozen=True)
class Gap:
    """A frame that could not be written whole."""

    stamp_ns: int
    reason: str


class ImuReadings(NamedTuple):
    """All of one IMU's readings as `IMU_ROW`, in order of time."""

    measured: Array
    bias: Array  # the true one; empty where there is none, or it is unknown
    quats_xyzw: Array | None = None  # (N, 4) its own orientations; zeros where it gave none


@dataclass(frozen=True)
class Readings:
    """What the sensors that run at their own rates have measured in a whole drive."""

    imus: Mapping[str, ImuReadings] = field(default_factory=dict)
    fixes: Array = field(default_factory=lambda: np.empty(0, FIX_ROW))  # in order of time
    wheels: Mapping[str, Array] = field(default_factory=dict)  # of `WHEEL_ROW`


@dataclass(frozen=True)
class Source:
    """A bag, ready to convert. Every sample has the same parts: poses in all or in none."""

    rig: Rig
    frames: Iterator[Sample | Gap]
    frames_expected: int | None  # for the progress bar only
    identity: str  # the same for the same bag and choices, so that a conversion can resume
    plan: list[str]  # what was chosen and what is missing, for the user to read
    # Goes into the manifest once `frames` is exhausted, so it may grow until then.
    facts: dict[str, Any]
    has_poses: bool = True
    readings: Callable[[], Readings] = Readings  # whole once `frames` is exhausted
    # Writes what describes the drive as a whole into the dataset's folder, at the end.
    describe: Callable[[Path], None] = lambda folder: None
    remarks: tuple[str, ...] = ()  # what a user of the dataset must know
