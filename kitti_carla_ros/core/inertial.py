"""IMU and GNSS from the true motion. CARLA's own accelerometer is pure noise at a 1 ms step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.geodesy import wgs84_of
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, multiply, rotate
from kitti_carla_ros.core.trajectory import Motion

GRAVITY_MPS2 = 9.81


@dataclass(frozen=True)
class Imu:
    """An IMU's mount and errors. Each pair is the gyroscope's, then the accelerometer's."""

    T_base_imu: Array
    period_ns: int
    noise_density: tuple[float, float] = (0.0, 0.0)  # rad/s and m/s^2, over the root of 1 Hz
    random_walk: tuple[float, float] = (0.0, 0.0)  # rad/s^2 and m/s^3, over the root of 1 Hz
    first_bias: tuple[float, float] = (0.0, 0.0)  # standard deviations in rad/s and m/s^2
    simulated: bool = True  # a real one's errors are unknown

    @property
    def noisy(self) -> bool:
        return any((*self.noise_density, *self.random_walk, *self.first_bias))

    @property
    def variances(self) -> tuple[float, float]:
        """The white noise of one reading."""
        gyro, accel = self.noise_density
        return gyro**2 * 1e9 / self.period_ns, accel**2 * 1e9 / self.period_ns


class ImuReading(NamedTuple):
    stamp_ns: int
    quat_xyzw: Quat | None  # the true orientation, which a noisy sensor does not know
    values: Array  # (2, 3) in the IMU's axes: angular velocity, and specific force
    bias: Array  # (2, 3), as it is in `values`


class ImuModel:
    """Turns the ego's motion into readings.

    Each reading is the mean over its own interval, and is stamped at that interval's middle.
    """

    def __init__(self, imu: Imu, seed: Sequence[int]) -> None:
        self.imu = imu
        self._lever_base: Vector = tuple(imu.T_base_imu[:3, 3].tolist())
        self._quat_base_imu: Quat = tuple(quat_xyzw_of(imu.T_base_imu).tolist())
        self._noise = np.sqrt(imu.variances)[:, None]
        self._walk = np.array(imu.random_walk)[:, None] * math.sqrt(imu.period_ns / 1e9)
        self._random = np.random.default_rng(seed)
        self._bias = np.array(imu.first_bias)[:, None] * self._random.standard_normal((2, 3))
        self._last: tuple[int, Quat, Vector] | None = None

    def read(self, stamp_ns: int, motion: Motion) -> ImuReading | None:
        """The reading that ends now, if one does. Call it on every slice."""
        period_ns, imu = self.imu.period_ns, self.imu
        if self._last is None:
            self._last = stamp_ns, *self._state(motion)
        if stamp_ns - self._last[0] < period_ns:
            return None
        (_, before, old), (quat, new) = self._last, self._state(motion)
        self._last, period_s = (stamp_ns, quat, new), period_ns / 1e9
        x, y, z, w = multiply(conjugate(before), quat)
        if w < 0:
            x, y, z, w = -x, -y, -z, -w
        sine = math.hypot(x, y, z)
        rate = 2 * math.atan2(sine, w) / sine / period_s if sine else 0.0
        norm = math.hypot(sine, w + 1)
        middle = multiply(before, (x / norm, y / norm, z / norm, (w + 1) / norm))
        ax, ay, az = ((b - a) / period_s for a, b in zip(old, new, strict=True))
        force = rotate(conjugate(middle), (ax, ay, az + GRAVITY_MPS2))
        values = np.array([(x * rate, y * rate, z * rate), force])
        if not imu.noisy:
            return ImuReading(stamp_ns - period_ns // 2, middle, values, self._bias)
        values += self._noise * self._random.standard_normal((2, 3))
        if any(imu.random_walk):
            self._bias = self._bias + self._walk * self._random.standard_normal((2, 3))
        return ImuReading(stamp_ns - period_ns // 2, None, values + self._bias, self._bias)

    def _state(self, motion: Motion) -> tuple[Quat, Vector]:
        """The IMU's orientation and velocity in the map. Its lever arm adds spin x lever."""
        (vx, vy, vz), (wx, wy, wz) = motion.velocity_base, motion.angular_velocity_base
        x, y, z = self._lever_base
        velocity_base = vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x
        quat = motion.quat_xyzw
        return multiply(quat, self._quat_base_imu), rotate(quat, velocity_base)


class GnssModel:
    """The position of base_link with white noise and a constant bias."""

    def __init__(self, noise_m: float, bias_m: float, seed: Sequence[int]) -> None:
        self._noise_m = noise_m
        self._random = np.random.default_rng(seed)
        self._bias_m = self._random.normal(0, bias_m, 3)

    def read(self, motion: Motion) -> Vector:
        """Latitude and longitude in degrees, and altitude, on WGS 84."""
        error_m = self._bias_m + self._random.normal(0, self._noise_m, 3)
        return wgs84_of(error_m + motion.position_map)
