"""Wheel odometry: the forward speed and the yaw rate, and the planar pose that they add up to."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.quaternions import conjugate, rotate
from kitti_carla_ros.core.sample import WHEEL_ROW
from kitti_carla_ros.core.topics import wheels_topic
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Position, Sensor, Topic
from kitti_carla_ros.sensors.sampling import MotionSampler, velocity_at

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig


class WheelOdometrySettings(Sensor):
    ERRORS = ("scale_error", "noise_mps", "yaw_rate_noise_radps")

    type: Literal["wheel_odometry"] = "wheel_odometry"
    # The default vehicle's rear axle, which does not move sideways in a turn.
    position_m: Position = (-1.45, 0.0, 0.0)
    rate_hz: float = Field(default=50.0, ge=1, le=1000)
    scale_error: float = Field(default=0.0, ge=-0.5, le=0.5)
    noise_mps: float = Field(default=0.0, ge=0, le=10)
    yaw_rate_noise_radps: float = Field(default=0.0, ge=0, le=10)

    def topics(self, name: str) -> dict[str, Topic]:
        topic = Topic("nav_msgs/msg/Odometry", self.rate_hz, WHEEL_ROW, cdr.decode_wheels)
        return {wheels_topic(name): topic}

    def errors(self, seed: Sequence[int]) -> Callable[[Array], Array]:
        """A function that adds the errors to `WHEEL_ROW`s, and adds up their poses anew."""
        random, pose = np.random.default_rng(seed), _DeadReckoning()
        noise = np.array([self.noise_mps, self.yaw_rate_noise_radps])

        def add(rows: Array) -> Array:
            rows = rows.copy()
            # The wheels' radius scales both, since a turn is told from their difference.
            rows["speed_yaw_rate"] *= 1 + self.scale_error
            rows["speed_yaw_rate"] += noise * random.standard_normal((len(rows), 2))
            rows["variances"] = rows["variances"] * (1 + self.scale_error) ** 2 + noise**2
            for row in rows:
                row["x_y_yaw"] = pose.at(int(row["stamp_ns"]), row["speed_yaw_rate"].copy())
            return rows

        return add

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        sampler, quat_sensor_base = MotionSampler(self.rate_hz), conjugate(self.quat_xyzw)
        with_errors = self.errors([seed, 4, list(rig.wheels).index(name)])

        def encode(seen: Observation) -> Iterator[Message]:
            for stamp_ns, motion in sampler.until(seen.stamp_ns, seen.motion):
                speed_mps = rotate(quat_sensor_base, velocity_at(motion, self.position_m))[0]
                yaw_rate_radps = rotate(quat_sensor_base, motion.angular_velocity_base)[2]
                exact = np.array([(stamp_ns, (speed_mps, yaw_rate_radps), 0, 0)], WHEEL_ROW)
                _, *vectors = with_errors(exact)[0]
                yield wheels_topic(name), cdr.encode_wheels(stamp_ns, self.frame, vectors)

        return encode


class _DeadReckoning:
    """Integrates speed and yaw rate by the midpoint rule, from the origin."""

    def __init__(self) -> None:
        self._x = self._y = self._yaw = 0.0
        self._last: tuple[int, Array] | None = None

    def at(self, stamp_ns: int, rates: Array) -> tuple[float, float, float]:
        (last_ns, last), self._last = self._last or (stamp_ns, rates), (stamp_ns, rates)
        step_m, turn_rad = (last + rates) / 2 * (stamp_ns - last_ns) / 1e9
        self._x += step_m * math.cos(self._yaw + turn_rad / 2)
        self._y += step_m * math.sin(self._yaw + turn_rad / 2)
        self._yaw = math.remainder(self._yaw + turn_rad, math.tau)
        return self._x, self._y, self._yaw
