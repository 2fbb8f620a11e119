"""IMU and GNSS from the true motion. CARLA's own accelerometer is pure noise at a 1 ms step."""

import math
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.geodesy import geodetic_of
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, multiply, rotate
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.settings.drive import Settings

GRAVITY_MPS2 = 9.81


class ImuReading(NamedTuple):
    stamp_ns: int
    quat_xyzw: Quat
    angular_velocity_base: Array
    specific_force_base: Array


class ImuModel:
    """Each reading is the mean over its own interval, and is stamped at that interval's middle."""

    def __init__(self, settings: Settings) -> None:
        imu = self._imu = settings.imu
        slice_ns = settings.timing.slice_ns
        self._period_ns = slice_ns * max(1, round(1e9 / imu.rate_hz / slice_ns))
        self._random = np.random.default_rng([settings.seed, 2])
        self._gyro_bias = self._random.normal(0, imu.gyro_bias_radps, 3)
        self._accel_bias = self._random.normal(0, imu.accel_bias_mps2, 3)
        self._last: tuple[int, Motion] | None = None

    def read(self, stamp_ns: int, motion: Motion) -> ImuReading | None:
        """Called on every slice; answers at the IMU's rate."""
        if self._last is None:
            self._last = stamp_ns, motion
        if stamp_ns - self._last[0] < self._period_ns:
            return None
        (_, before), self._last = self._last, (stamp_ns, motion)
        period_s = self._period_ns / 1e9
        x, y, z, w = multiply(conjugate(before.quat_xyzw), motion.quat_xyzw)
        if w < 0:
            x, y, z, w = -x, -y, -z, -w
        sine = math.hypot(x, y, z)
        rate = 2 * math.atan2(sine, w) / sine / period_s if sine else 0.0
        norm = math.hypot(sine, w + 1)
        middle = multiply(before.quat_xyzw, (x / norm, y / norm, z / norm, (w + 1) / norm))
        old = rotate(before.quat_xyzw, before.velocity_base)
        new = rotate(motion.quat_xyzw, motion.velocity_base)
        ax, ay, az = ((b - a) / period_s for a, b in zip(old, new, strict=True))
        force = rotate(conjugate(middle), (ax, ay, az + GRAVITY_MPS2))
        noise = self._random.standard_normal((2, 3))
        return ImuReading(
            stamp_ns - self._period_ns // 2,
            middle,
            self._gyro_bias
            + noise[0] * self._imu.gyro_noise_radps
            + (x * rate, y * rate, z * rate),
            self._accel_bias + noise[1] * self._imu.accel_noise_mps2 + force,
        )


class GnssModel:
    def __init__(self, settings: Settings) -> None:
        self._noise_m = settings.gnss.noise_m
        self._random = np.random.default_rng([settings.seed, 3])
        self._bias_m = self._random.normal(0, settings.gnss.bias_m, 3)

    def read(self, motion: Motion) -> Vector:
        """Latitude and longitude in degrees, and altitude."""
        error_m = self._bias_m + self._random.normal(0, self._noise_m, 3)
        return geodetic_of(error_m + motion.position_map)
