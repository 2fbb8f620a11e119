"""An IMU, made from the true motion. CARLA's own accelerometer is pure noise at a 1 ms step."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.inertial import GRAVITY_MPS2, Imu
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, multiply, rotate
from kitti_carla_ros.core.sample import IMU_ROW
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.topics import bias_topic, imu_topic
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Sensor, Topic
from kitti_carla_ros.system.yaml_models import Model

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

_TOPIC = Topic(
    "sensor_msgs/msg/Imu",
    True,
    np.dtype([*IMU_ROW.descr, ("quat_xyzw", "<f8", 4)]),
    lambda data: (*cdr.decode_imu(data), cdr.decode_orientation(data)),
)


class _NoisePerReading(Model):
    """White noise as the standard deviation of one reading. It is added to the densities."""

    accel_noise_mps2: float = Field(default=0.0, ge=0)
    gyro_noise_radps: float = Field(default=0.0, ge=0)


class ImuSettings(Sensor):
    short_forms = _NoisePerReading

    type: Literal["imu"] = "imu"
    rate_hz: float = Field(default=200.0, ge=0.001, le=10_000)
    # As in Kalibr's imu.yaml.
    accelerometer_noise_density: float = Field(default=0.0, ge=0, le=100)
    accelerometer_random_walk: float = Field(default=0.0, ge=0, le=100)
    gyroscope_noise_density: float = Field(default=0.0, ge=0, le=100)
    gyroscope_random_walk: float = Field(default=0.0, ge=0, le=100)
    accel_bias_mps2: float = Field(default=0.0, ge=0)
    gyro_bias_radps: float = Field(default=0.0, ge=0)

    @property
    def model(self) -> Imu:
        return Imu(
            self.T_base_sensor,
            round(1e9 / self.rate_hz),
            noise_density=(self.gyroscope_noise_density, self.accelerometer_noise_density),
            random_walk=(self.gyroscope_random_walk, self.accelerometer_random_walk),
            first_bias=(self.gyro_bias_radps, self.accel_bias_mps2),
        )

    def rounded(self, timing: Timing) -> dict[str, Any]:
        return {"rate_hz": _whole_slices_hz(self.rate_hz, timing.slice_ns)}

    def roundings(self, timing: Timing) -> list[str]:
        rate_hz = _whole_slices_hz(self.rate_hz, timing.slice_ns)
        if abs(rate_hz / self.rate_hz - 1) <= 1e-6:
            return []
        return [f"{self.rate_hz:g} Hz is rounded to {rate_hz:.4g} Hz, a whole number of slices."]

    def topics(self, name: str) -> dict[str, Topic]:
        return dict.fromkeys([imu_topic(name), *[bias_topic(name)] * self.model.noisy], _TOPIC)

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        imu, topic = self.model, imu_topic(name)
        model = ImuModel(imu, [seed, 2, list(rig.imus).index(name)])

        def encode(seen: Observation) -> Iterator[Message]:
            if reading := model.read(seen.stamp_ns, seen.motion):
                stamp_ns, quat, values, bias = reading
                yield topic, cdr.encode_imu(stamp_ns, self.frame, quat, values, imu.variances)
                if imu.noisy:
                    yield bias_topic(name), cdr.encode_imu(stamp_ns, self.frame, None, bias, (0, 0))

        return encode

    @model_validator(mode="before")
    @classmethod
    def _with_noise_per_reading(cls, typed: Any, info: ValidationInfo) -> Any:
        """The context has the drive's `slice_ns`, unless the rate is rounded already."""
        noise, values = _NoisePerReading.taken_from(typed)
        if not (noise.gyro_noise_radps or noise.accel_noise_mps2):
            return values
        imu, slice_ns = cls.model_validate(values), (info.context or {}).get("slice_ns")
        root_hz = math.sqrt(_whole_slices_hz(imu.rate_hz, slice_ns) if slice_ns else imu.rate_hz)
        added = {
            "gyroscope_noise_density": noise.gyro_noise_radps / root_hz,
            "accelerometer_noise_density": noise.accel_noise_mps2 / root_hz,
        }
        return values | {key: math.hypot(getattr(imu, key), more) for key, more in added.items()}


def _whole_slices_hz(rate_hz: float, slice_ns: int) -> float:
    return 1e9 / (max(1, round(1e9 / rate_hz / slice_ns)) * slice_ns)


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
