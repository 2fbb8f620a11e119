"""A vehicle's drive train and steering as PhysX models them, solved for the inputs."""

import math
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.core.geometry import Array

_RACING = 0.7  # of the engine's top speed


@dataclass(frozen=True)
class Vehicle:
    mass_kg: float
    torque_curve: Array  # (2, N): the engine's rad/s, and its Nm at full throttle
    top_radps: float
    inertia_kgm2: float  # of the engine
    dampings: tuple[float, float]  # its Nm for each rad/s, with no throttle and with full
    clutch: float  # Nm for each rad/s of slip
    leverages_per_m: tuple[float, ...]  # the engine's radians for each metre, from first gear
    full_brake_n: float
    wheelbase_m: float
    track_m: float
    lock_rad: float  # of the inner wheel
    steering_curve: Array  # (2, N): m/s, and the share of the lock that is left

    def gear_for(self, speed_mps: float) -> int:
        """The lowest gear that holds that speed without racing the engine."""
        racing = sum(n * speed_mps > _RACING * self.top_radps for n in self.leverages_per_m)
        return min(racing + 1, len(self.leverages_per_m))

    def pedals(self, acceleration_mps2: float, speed_mps: float, gear: int) -> tuple[float, float]:
        """The throttle and the brake, which may exceed 1.

        CARLA's engines drag so hard that gentle braking from speed needs some throttle.
        """
        leverage = self.leverages_per_m[max(gear, 1) - 1]
        load_nm = self.mass_kg * acceleration_mps2 / leverage
        omega, (idle, full) = leverage * speed_mps + load_nm / self.clutch, self.dampings
        needed_nm = load_nm + self.inertia_kgm2 * leverage * acceleration_mps2 + idle * omega
        if needed_nm < 0:
            return 0.0, -needed_nm / (1 + idle / self.clutch) * leverage / self.full_brake_n
        most_nm = float(np.interp(omega, *self.torque_curve)) + (idle - full) * omega
        return needed_nm / max(most_nm, 1e-3), 0.0

    def steering(self, curvature_per_m: float, speed_mps: float) -> float:
        """The input for that curvature. It turns the inner wheel, and less so at speed."""
        bend = abs(curvature_per_m)
        inner_rad = math.atan2(self.wheelbase_m * bend, 1 - bend * self.track_m / 2)
        lock_rad = self.lock_rad * float(np.interp(abs(speed_mps), *self.steering_curve))
        return math.copysign(inner_rad / lock_rad, curvature_per_m)
