"""A CARLA vehicle's physics and lights."""

import math

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.driving.vehicle import Vehicle

# CARLA's vehicles start in neutral, rev up freely, and then leap off.
PARKED_IN_GEAR = carla.VehicleControl(brake=1.0, hand_brake=True, manual_gear_shift=True, gear=1)
_Lamp = carla.VehicleLightState


def physics_of(actor: carla.Vehicle) -> Vehicle:
    physics, pose = actor.get_physics_control(), actor.get_transform()
    wheels = physics.wheels
    # The wheels' positions are in the world, and all their lengths in centimetres.
    hubs_m = np.array([(w.position.x, w.position.y, w.position.z) for w in wheels]) / 100
    wheelbase_m, track_m, _ = np.ptp(hubs_m @ np.array(pose.get_matrix())[:3, :3], axis=0).tolist()
    if not (physics.forward_gears and wheelbase_m > 0.5):
        raise KittiCarlaError(
            f"the server reports no gears or no wheels for {actor.type_id}, so it cannot be "
            "driven. Turn its physics on, or choose another vehicle."
        )
    radius_m = wheels[-1].radius / 100
    return Vehicle(
        mass_kg=physics.mass,
        torque_curve=np.array([(p.x * math.tau / 60, p.y) for p in physics.torque_curve]).T,
        top_radps=physics.max_rpm * math.tau / 60,
        inertia_kgm2=physics.moi,
        dampings=(
            physics.damping_rate_zero_throttle_clutch_engaged,
            physics.damping_rate_full_throttle,
        ),
        clutch=physics.clutch_strength,
        leverages_per_m=tuple(
            gear.ratio * physics.final_ratio / radius_m for gear in physics.forward_gears
        ),
        full_brake_n=sum(wheel.max_brake_torque for wheel in wheels) / radius_m,
        wheelbase_m=wheelbase_m,
        track_m=track_m,
        lock_rad=math.radians(max(wheel.max_steer_angle for wheel in wheels)),
        steering_curve=np.array([(p.x / 3.6, p.y) for p in physics.steering_curve]).T,
    )


def lamps(
    weather: dict[str, float], *, braking: bool, reverse: bool, turn: int
) -> carla.VehicleLightState:
    """The lamps that are on, in the weather at which the Traffic Manager turns on its vehicles'.

    `turn` is 1 to the left, and -1 to the right.
    """
    sun_deg, fog = weather["sun_altitude_angle"], weather["fog_density"] > 20
    dark = sun_deg < 15 or fog or weather["precipitation"] > 80
    on = {
        _Lamp.Position: dark or sun_deg < 35,
        _Lamp.LowBeam: dark,
        _Lamp.Fog: fog,
        _Lamp.Brake: braking,
        _Lamp.Reverse: reverse,
        _Lamp.LeftBlinker: turn > 0,
        _Lamp.RightBlinker: turn < 0,
    }
    return _Lamp(sum(int(lamp) for lamp in on if on[lamp]))
