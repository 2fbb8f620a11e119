"""Pedals and steering for a desired acceleration and curvature.

The vehicle's own physics give the inputs. Two integrators correct them for drag and understeer.
"""

import math
from typing import NamedTuple

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.driving.vehicle import Vehicle

_GAIN_PER_S, _SPEEDING_UP_MPS2, _SLOWING_MPS2 = 1.5, 2.0, 3.0
_RISING_MPS3 = 4.0
_PEDAL_LEARNING_PER_S, _STEERING_LEARNING_PER_S = 1.0, 0.7
# Wide, since CARLA does not tell the ratio of the reverse gear.
_LEARNT_MPS2 = (-2.0, 6.0)
_HELD_MPS, _STANDING_MPS, _ROLLING_MPS = 0.03, 0.2, 1.0
_GRAVITY_MPS2 = 9.81
_LEEWAY = 0.9  # so that passing the cruising speed a little changes no gear


class EgoState(NamedTuple):
    position_map: Vector
    yaw_rad: float
    speed_mps: float  # negative in reverse
    yaw_rate_radps: float
    climb: float  # the sine of the nose's angle above the horizon


class Setpoint(NamedTuple):
    acceleration_mps2: float  # in the direction of travel
    curvature_per_m: float  # positive with the wheels turned left
    reverse: bool = False


class Controls(NamedTuple):
    throttle: float
    brake: float
    steer_left: float
    gear: int  # -1 is reverse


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
    """Stays in the one gear that suits `cruise_mps`, unless the vehicle goes faster.

    CARLA's automatic gearbox waits in neutral until the engine races, and jolts at each change.
    """

    def __init__(self, vehicle: Vehicle, step_s: float, cruise_mps: float) -> None:
        self._vehicle, self._step_s, self._cruise_mps = vehicle, step_s, cruise_mps
        self._learnt_mps2 = self._learnt_per_m = 0.0
        self._asked_mps2, self._expected_mps, self._gear = 0.0, math.nan, 1

    def controls(self, setpoint: Setpoint, ego: EgoState) -> Controls:
        sign = -1 if setpoint.reverse else 1
        speed, steer = sign * ego.speed_mps, self._steering(setpoint, ego)
        kept = self._gear if speed > _STANDING_MPS else 1
        self._gear = max(kept, self._vehicle.gear_for(max(_LEEWAY * speed, self._cruise_mps)))
        gear = -1 if setpoint.reverse else self._gear
        if speed < _HELD_MPS and setpoint.acceleration_mps2 <= 0:
            self._asked_mps2, self._expected_mps = 0.0, math.nan
            return Controls(0.0, 1.0, steer, gear)
        if not math.isnan(self._expected_mps):
            learnt = self._learnt_mps2 + _PEDAL_LEARNING_PER_S * (self._expected_mps - speed)
            self._learnt_mps2 = min(max(learnt, _LEARNT_MPS2[0]), _LEARNT_MPS2[1])
        asked = min(setpoint.acceleration_mps2, self._asked_mps2 + _RISING_MPS3 * self._step_s)
        self._asked_mps2 = max(asked, -_SLOWING_MPS2)
        # What was learnt must never weaken hard braking.
        learnt = min(self._learnt_mps2, 0) if asked < -_SLOWING_MPS2 else self._learnt_mps2
        wanted = asked + learnt + sign * _GRAVITY_MPS2 * ego.climb
        throttle, brake = self._vehicle.pedals(wanted, max(speed, 0), gear)
        possible = max(throttle, brake) < 1 and asked >= -_SLOWING_MPS2
        self._expected_mps = speed + asked * self._step_s if possible else math.nan
        return Controls(min(throttle, 1.0), min(brake, 1.0), steer, gear)

    def _steering(self, setpoint: Setpoint, ego: EgoState) -> float:
        if abs(ego.speed_mps) > _ROLLING_MPS:
            error = setpoint.curvature_per_m - ego.yaw_rate_radps / ego.speed_mps
            learnt = self._learnt_per_m + _STEERING_LEARNING_PER_S * error * self._step_s
            most = 0.002 + abs(setpoint.curvature_per_m)
            self._learnt_per_m = min(max(learnt, -most), most)
        steer = self._vehicle.steering(setpoint.curvature_per_m + self._learnt_per_m, ego.speed_mps)
        return min(max(steer, -1.0), 1.0)
