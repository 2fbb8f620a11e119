"""Pedals and steering for a desired acceleration and curvature, on a vehicle that we do not know.

Two integrators correct the nominal values below for slope, drag, understeer, a weak engine.
"""

import math
from typing import NamedTuple

from kitti_carla_ros.core.objects import Vector

_FULL_THROTTLE_MPS2, _FULL_BRAKE_MPS2 = 4.0, 8.0
_FULL_LOCK_RAD = math.radians(70)
_GAIN_PER_S, _SPEEDING_UP_MPS2, _SLOWING_MPS2 = 1.5, 2.0, 4.0
_PEDAL_LEARNING, _STEERING_LEARNING_PER_S = 0.2, 0.7
_STANDING_MPS, _ROLLING_MPS = 0.2, 1.0


class EgoState(NamedTuple):
    position_map: Vector
    yaw_rad: float
    speed_mps: float  # negative in reverse
    yaw_rate_radps: float


class Setpoint(NamedTuple):
    acceleration_mps2: float  # in the direction of travel
    curvature_per_m: float  # positive with the wheels turned left
    reverse: bool = False


class Controls(NamedTuple):
    throttle: float
    brake: float
    steer_left: float
    reverse: bool


STOP = Setpoint(-_SLOWING_MPS2, 0.0)


def acceleration_towards(target_mps: float, speed_mps: float) -> float:
    return min(max(_GAIN_PER_S * (target_mps - speed_mps), -_SLOWING_MPS2), _SPEEDING_UP_MPS2)


def setpoint_of_twist(speed_mps: float, yaw_rate_radps: float, ego: EgoState) -> Setpoint:
    """The setpoint for a velocity command. It never turns on the spot, and stops to reverse."""
    sign = math.copysign(1, speed_mps)
    if not speed_mps or sign * ego.speed_mps < -_STANDING_MPS:
        return STOP._replace(reverse=ego.speed_mps < -_STANDING_MPS)
    curvature = yaw_rate_radps / (sign * max(abs(ego.speed_mps), abs(speed_mps) / 2))
    return Setpoint(acceleration_towards(abs(speed_mps), sign * ego.speed_mps), curvature, sign < 0)


class Controller:
    def __init__(self, length_m: float, step_s: float) -> None:
        self._wheelbase_m, self._step_s = 0.61 * length_m, step_s
        self._pedal_offset = self._curvature_offset = self._last_mps = 0.0

    def controls(self, setpoint: Setpoint, ego: EgoState) -> Controls:
        speed = -ego.speed_mps if setpoint.reverse else ego.speed_mps
        gained, self._last_mps = speed - self._last_mps, speed
        if speed > _ROLLING_MPS:
            error = setpoint.curvature_per_m - ego.yaw_rate_radps / ego.speed_mps
            learnt = self._curvature_offset + _STEERING_LEARNING_PER_S * error * self._step_s
            most = 0.002 + abs(setpoint.curvature_per_m)
            self._curvature_offset = min(max(learnt, -most), most)
        wheels_rad = math.atan(
            self._wheelbase_m * (setpoint.curvature_per_m + self._curvature_offset)
        )
        steer = min(max(wheels_rad / _FULL_LOCK_RAD, -0.8), 0.8)
        if speed < _STANDING_MPS and setpoint.acceleration_mps2 < 0.1:
            return Controls(0.0, 1.0, steer, setpoint.reverse)
        # Hard braking says nothing of the engine.
        if setpoint.acceleration_mps2 > -_SLOWING_MPS2 / 2:
            missed_mps = setpoint.acceleration_mps2 * self._step_s - gained
            self._pedal_offset = min(
                max(self._pedal_offset + _PEDAL_LEARNING * missed_mps, -0.3), 0.7
            )
        pedal = setpoint.acceleration_mps2 / _FULL_THROTTLE_MPS2 + self._pedal_offset
        brake = -pedal * _FULL_THROTTLE_MPS2 / _FULL_BRAKE_MPS2
        return Controls(
            min(max(pedal, 0.0), 1.0), min(max(brake, 0.0), 1.0), steer, setpoint.reverse
        )
