"""An IMU, made from the true motion. CARLA's own accelerometer is pure noise at a 1 ms step."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.inertial import GRAVITY_MPS2, Imu
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, multiply, rotate
from kitti_carla_ros.core.sample import IMU_ROW
from kitti_carla_ros.core.topics import bias_topic, imu_topic
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Sensor, Topic
from kitti_carla_ros.sensors.sampling import MotionSampler, velocity_at
from kitti_carla_ros.system.yaml_models import Model

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

_ROW = np.dtype([*IMU_ROW.descr, ("quat_xyzw", "<f8", 4)])


class _NoisePerReading(Model):
    """White noise as the standard deviation of one reading. It is added to the densities."""

    accel_noise_mps2: float = Field(default=0.0, ge=0)
    gyro_noise_radps: float = Field(default=0.0, ge=0)


class ImuSettings(Sensor):
    short_forms = _NoisePerReading
    ERRORS = (
        "accelerometer_noise_density", "accelerometer_random_walk", "accel_bias_mps2",
        "gyroscope_noise_density", "gyroscope_random_walk", "gyro_bias_radps",
    )  # fmt: skip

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

    def topics(self, name: str) -> dict[str, Topic]:
        topic = Topic("sensor_msgs/msg/Imu", self.rate_hz, _ROW, _decode)
        return dict.fromkeys([imu_topic(name), *[bias_topic(name)] * self.model.noisy], topic)

    def errors(self, seed: Sequence[int]) -> Callable[[Array], tuple[Array, Array]]:
        """A function that adds the errors to `IMU_ROW`s. It returns those, and their bias."""
        errors = ImuErrors(self.model, seed)

        def add(rows: Array) -> tuple[Array, Array]:
            noisy, bias = rows.copy(), rows.copy()
            for row, its_bias in zip(noisy, bias, strict=True):
                row["gyro"], row["accel"] = errors.add(np.array([row["gyro"], row["accel"]]))
                its_bias["gyro"], its_bias["accel"] = errors.bias
            return noisy, bias

        return add

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        imu, topic, frame = self.model, imu_topic(name), self.frame
        variances = imu.variances
        ideal, errors = IdealImu(self), ImuErrors(imu, [seed, 2, list(rig.imus).index(name)])

        def encode(seen: Observation) -> Iterator[Message]:
            for stamp_ns, quat, values in ideal.until(seen.stamp_ns, seen.motion):
                if imu.noisy:  # such a sensor does not know its orientation
                    yield (
                        topic,
                        cdr.encode_imu(stamp_ns, frame, None, errors.add(values), variances),
                    )
                    yield (
                        bias_topic(name),
                        cdr.encode_imu(stamp_ns, frame, None, errors.bias, (0, 0)),
                    )
                else:
                    yield topic, cdr.encode_imu(stamp_ns, frame, quat, values, variances)

        return encode

    @model_validator(mode="before")
    @classmethod
    def _with_noise_per_reading(cls, typed: Any) -> Any:
        noise, values = _NoisePerReading.taken_from(typed)
        if not (noise.gyro_noise_radps or noise.accel_noise_mps2):
            return values
        imu = cls.model_validate(values)
        added = {
            "gyroscope_noise_density": noise.gyro_noise_radps / math.sqrt(imu.rate_hz),
            "accelerometer_noise_density": noise.accel_noise_mps2 / math.sqrt(imu.rate_hz),
        }
        return values | {key: math.hypot(getattr(imu, key), more) for key, more in added.items()}


def _decode(data: cdr.Data) -> tuple[Any, ...]:
    return *cdr.decode_imu(data), cdr.decode_orientation(data)


class ImuReading(NamedTuple):
    stamp_ns: int
    quat_xyzw: Quat
    values: Array  # (2, 3) in the IMU's axes: angular velocity, and specific force


class IdealImu:
    """Turns the ego's motion into exact readings.

    Each reading is the mean over its own interval, and is stamped at that interval's middle.
    """

    def __init__(self, imu: ImuSettings) -> None:
        self._lever_base, self._sampler = imu.position_m, MotionSampler(imu.rate_hz)
        self._quat_base_imu: Quat = tuple(quat_xyzw_of(imu.T_base_sensor).tolist())
        self._last: tuple[Quat, Vector] | None = None

    def until(self, stamp_ns: int, motion: Motion) -> Iterator[ImuReading]:
        """The readings that have ended since the slice before. Call it on every slice."""
        for end_ns, then in self._sampler.until(stamp_ns, motion):
            velocity_map = rotate(then.quat_xyzw, velocity_at(then, self._lever_base))
            last, self._last = (
                self._last,
                (multiply(then.quat_xyzw, self._quat_base_imu), velocity_map),
            )
            if last:
                yield self._reading(end_ns, *last, *self._last)

    def _reading(
        self, end_ns: int, before: Quat, old_map: Vector, after: Quat, new_map: Vector
    ) -> ImuReading:
        """From the IMU's orientation and velocity at both ends of the interval."""
        period_ns = self._sampler.period_ns
        period_s = period_ns / 1e9
        x, y, z, w = multiply(conjugate(before), after)
        if w < 0:
            x, y, z, w = -x, -y, -z, -w
        sine = math.hypot(x, y, z)
        rate = 2 * math.atan2(sine, w) / sine / period_s if sine else 0.0
        norm = math.hypot(sine, w + 1)
        middle = multiply(before, (x / norm, y / norm, z / norm, (w + 1) / norm))
        ax, ay, az = ((b - a) / period_s for a, b in zip(old_map, new_map, strict=True))
        force = rotate(conjugate(middle), (ax, ay, az + GRAVITY_MPS2))
        values = np.array([(x * rate, y * rate, z * rate), force])
        return ImuReading(end_ns - period_ns // 2, middle, values)


class ImuErrors:
    """Kalibr's model: white noise, and a bias that walks at random."""

    def __init__(self, imu: Imu, seed: Sequence[int]) -> None:
        self._noise = np.sqrt(imu.variances)[:, None]
        self._walk = np.array(imu.random_walk)[:, None] * math.sqrt(imu.period_ns / 1e9)
        self._random = np.random.default_rng(seed)
        self.bias = np.array(imu.first_bias)[:, None] * self._random.standard_normal((2, 3))

    def add(self, values: Array) -> Array:
        """The next reading's values (2, 3) with their errors. `bias` is then that reading's."""
        values = values + self._noise * self._random.standard_normal((2, 3))
        if self._walk.any():
            self.bias = self.bias + self._walk * self._random.standard_normal((2, 3))
        return np.asarray(values + self.bias)
