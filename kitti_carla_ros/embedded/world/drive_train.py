"""A vehicle's engine, clutch, automatic gearbox, brakes and steering, arranged as in PhysX.

The Tesla's figures are those that CARLA reports. The other vehicles share one made-up drive train
with five gears, scaled to their mass.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kitti_carla_ros.embedded.jit import kernel
from kitti_carla_ros.embedded.world.bodies import CENTRE_OF_MASS, rotation
from kitti_carla_ros.embedded.world.catalogue import VehicleModel

_RPM = math.tau / 60
_TORQUE_AT = (0.0, 1 / 3, 1.0)  # Shares of the engine's top speed.
# For each kg m^2 of the engine's inertia.
_FULL_THROTTLE_DAMPING, _ENGAGED_DAMPING, _FREE_DAMPING, _CLUTCH = 0.15, 2.0, 0.35, 10.0
# Shares of the engine's top speed at which the gearbox shifts.
_LEAVE_NEUTRAL, _SHIFT_UP, _SHIFT_DOWN, _SHIFT_PAUSE_S = 0.15, 0.65, 0.35, 2.0
_LOCK_DEG = 70.0
_STEERING_KMH, _STEERING_SHARES = (0.0, 20.0, 60.0, 120.0), (1.0, 0.9, 0.8, 0.7)
# Unreal's limits on how fast an input grows and shrinks, in 1/s.
_PEDAL_RATES, _STEERING_RATES = (6.0, 10.0), (2.5, 5.0)
_BRAKE_LAG_S, _STEERING_LAG_S = 0.03, 0.05
_DRAG_COEFFICIENT, _ROLLING_MPS2, _HAND_BRAKE_MPS2 = 0.15, 0.05, 4.0
_MASSES_KG = {"bicycle": 100, "motorcycle": 280, "van": 2500, "truck": 6000, "bus": 7000}
_STRENGTHS = {"bicycle": 0.4, "truck": 0.6, "bus": 0.6}


class DriveTrain(NamedTuple):
    mass_kg: float
    inertia: float  # Of the engine.
    torques_nm: tuple[float, float, float]
    top_rpm: float
    final_ratio: float
    ratios: tuple[float, ...]
    shift_s: float
    radius_m: float
    brake_nm: float  # On each of four wheels.
    wheelbase_m: float
    track_m: float


def drive_train_of(model: VehicleModel) -> DriveTrain:
    # The Traffic Manager's gains suit a car, so others steer much like one.
    axles = min(max(0.61 * model.size[0], 2.4), 3.6), 0.7 * model.size[1]
    if model.id == "vehicle.tesla.model3":
        return DriveTrain(1845, 1.0, (743, 743, 450), 15000, 9, (1.0,), 0.0, 0.37, 700, *axles)
    mass_kg = _MASSES_KG.get(model.base_type, 1500)
    scale = mass_kg / 1500
    peak_nm = 450 * scale * _STRENGTHS.get(model.base_type, 1)
    torques, ratios = (0.8 * peak_nm, peak_nm, 0.8 * peak_nm), (2.5, 1.7, 1.25, 1.0, 0.8)
    return DriveTrain(mass_kg, scale, torques, 5700, 4, ratios, 0.5, 0.35, 1000 * scale, *axles)


def install(body: Any, train: DriveTrain) -> None:
    """Writes the drive train into a body's row, in neutral."""
    body["mass"], body["inertia"], body["torques"] = train[:3]
    body["top_omega"], body["shift_s"] = train.top_rpm * _RPM, train.shift_s
    ratios = np.array([-train.ratios[0], 0, *train.ratios])  # Reverse, neutral, first...
    body["leverage"][: len(ratios)] = ratios * train.final_ratio / train.radius_m
    body["top_gear"] = len(train.ratios)
    body["full_braking"] = 4 * train.brake_nm / train.radius_m / train.mass_kg
    body["wheelbase"], body["track"] = train.wheelbase_m, train.track_m


def physics_control(body: Any, train: DriveTrain) -> list[Any]:
    """CARLA's VehiclePhysicsControl. Its wheels are in centimetres, and placed in the world."""
    wheels = []
    for ahead, right in (1, -1), (1, 1), (-1, -1), (-1, 1):
        hub = (ahead * train.wheelbase_m / 2, right * train.track_m / 2, train.radius_m)
        place_cm = 100 * (body["position"] + rotation(*body["angles"]) @ hub)
        hand_brake_nm = (ahead < 0) * _HAND_BRAKE_MPS2 * train.mass_kg * train.radius_m / 2
        tyre = [3.5, 0.25, _LOCK_DEG * (ahead > 0), 100 * train.radius_m]
        wheels.append([*tyre, train.brake_nm, hand_brake_nm, 3, 20, 3000, place_cm.tolist()])
    dampings = (_FULL_THROTTLE_DAMPING, _ENGAGED_DAMPING, _FREE_DAMPING)
    return [
        [[at * train.top_rpm, nm] for at, nm in zip(_TORQUE_AT, train.torques_nm, strict=True)],
        train.top_rpm,
        train.inertia,
        *(damping * train.inertia for damping in dampings),
        True,
        train.shift_s,
        _CLUTCH * train.inertia,
        train.final_ratio,
        [[ratio, _SHIFT_DOWN, _SHIFT_UP] for ratio in train.ratios],
        train.mass_kg,
        _DRAG_COEFFICIENT,
        CENTRE_OF_MASS,
        list(zip(_STEERING_KMH, _STEERING_SHARES, strict=True)),
        wheels,
        False,
    ]


@kernel
def _on_curve(x: float, xs: Any, ys: Any) -> float:
    for i in range(1, len(xs)):
        if x < xs[i]:
            return float(ys[i - 1] + (ys[i] - ys[i - 1]) * (x - xs[i - 1]) / (xs[i] - xs[i - 1]))
    return float(ys[len(xs) - 1])


@kernel
def _towards(value: float, goal: float, rates: tuple[float, float], dt: float) -> float:
    most = dt * (rates[0] if (goal > value) == (value >= 0) else rates[1])
    return value + min(max(goal - value, -most), most)


@kernel
def _shift(body: Any, dt: float) -> None:
    """Runs the gearbox, which passes through neutral on each change."""
    body["since_shift_s"] = min(body["since_shift_s"] + dt, _SHIFT_PAUSE_S)
    gear, share = body["gear"], body["omega"] / body["top_omega"]
    rested = body["since_shift_s"] >= _SHIFT_PAUSE_S or gear == 0
    if gear == body["next_gear"] and gear >= 0 and rested and not body["manual"]:
        up = gear < body["top_gear"] and share > (_SHIFT_UP if gear else _LEAVE_NEUTRAL)
        if up or (gear > 1 and share < _SHIFT_DOWN):
            body["gear"], body["next_gear"] = 0, gear + 1 if up else gear - 1
            body["since_shift_s"] = 0.0
    if body["since_shift_s"] >= body["shift_s"]:
        body["gear"] = body["next_gear"]


@kernel
def _pull(body: Any, dt: float) -> float:
    """Turns the engine, and returns the acceleration that it gives through the clutch."""
    throttle = body["throttle_now"] if body["gear"] == body["next_gear"] else 0.0
    omega, leverage = body["omega"], body["leverage"][body["gear"] + 1]
    idle = _ENGAGED_DAMPING if body["gear"] else _FREE_DAMPING
    damping = idle + throttle * (_FULL_THROTTLE_DAMPING - idle)
    slip = _CLUTCH * (omega - leverage * body["speed"]) if body["gear"] else 0.0
    torque = throttle * _on_curve(omega / body["top_omega"], _TORQUE_AT, body["torques"])
    omega += (torque / body["inertia"] - damping * omega - slip) * dt
    body["omega"] = min(omega, body["top_omega"]) if omega > 1e-6 else 0.0
    return float(slip * body["inertia"] * leverage / body["mass"])


@kernel
def accelerate(body: Any, dt: float) -> float:
    """Updates the speed, and returns the acceleration. A standing vehicle never rolls back."""
    if body["cruising"]:
        return 0.0
    body["throttle_now"] = _towards(body["throttle_now"], body["throttle"], _PEDAL_RATES, dt)
    body["brake_now"] = _towards(body["brake_now"], body["brake"], _PEDAL_RATES, dt)
    _shift(body, dt)
    speed, pull = float(body["speed"]), _pull(body, dt)
    asked = body["brake_now"] * body["full_braking"] + body["hand_brake"] * _HAND_BRAKE_MPS2
    body["braking"] += (asked - body["braking"]) * (dt / _BRAKE_LAG_S if speed else 1.0)
    if speed == 0 and body["throttle_now"] == 0:
        return 0.0
    sense = math.copysign(1.0, speed if speed else pull)
    area = 4 * body["extent"][1] * body["extent"][2]
    air = 0.6 * _DRAG_COEFFICIENT * area * speed**2 / body["mass"]
    resistance = sense * (body["braking"] + _ROLLING_MPS2 + air) + 9.81 * math.sin(body["slope"])
    new = speed + (pull - resistance) * dt
    body["speed"] = new = new if new * sense > 0 and (speed or pull) else 0.0
    return float((new - speed) / dt)


@kernel
def steer(body: Any, dt: float) -> float:
    """The tangent of the front axle's angle. The input turns the inner wheel, less with speed."""
    body["steer_now"] = _towards(body["steer_now"], body["steer"], _STEERING_RATES, dt)
    share = _on_curve(3.6 * abs(body["speed"]), _STEERING_KMH, _STEERING_SHARES)
    goal = body["steer_now"] * share * math.radians(_LOCK_DEG)
    # Two lags in a row keep the sideways acceleration continuous.
    body["column_angle"] += (goal - body["column_angle"]) * dt / _STEERING_LAG_S
    body["wheel_angle"] += (body["column_angle"] - body["wheel_angle"]) * dt / _STEERING_LAG_S
    inner = math.tan(body["wheel_angle"])
    return float(inner / (1 + abs(inner) * body["track"] / (2 * body["wheelbase"])))
