"""Turns the velocity of a vehicle's centre of mass, which CARLA reports, into base_link's.

The server does not say where that centre is, so it is fitted to the drive. If the centre lies at
r, the reported velocity integrates to the change of position plus (R_after - R_before) r.
"""

import numpy as np

from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat

_WINDOW_S = 0.02
# A turn this small says no more than the float32 positions' rounding does.
_PRIOR_TURN_RAD = 0.0005
# A new fit is blended in, since a step in velocity would be a spike in the IMU.
_BLEND_S = 0.04
_FURTHEST_M, _NOISE_M = 3.0, 0.002


class CentreOfMass:
    def __init__(self, tick_s: float) -> None:
        self.offset_base: Vector = (0.0, 0.0, 0.0)
        self._tick_s, self._window = tick_s, max(1, round(_WINDOW_S / tick_s))
        self._blend = min(1.0, tick_s / _BLEND_S)
        self._fitted: Vector = self.offset_base
        self._normal, self._moment = np.eye(3) * _PRIOR_TURN_RAD**2, np.zeros(3)
        self._T_map_start: Array | None = None
        self._velocities_map: list[Vector] = []

    def add(self, position_map: Vector, quat: Quat, velocity_map: Vector) -> None:
        """Adds one tick to the fit. Call it on every tick, with the velocity as reported."""
        self._velocities_map.append(velocity_map)
        if self._T_map_start is None or len(self._velocities_map) > self._window:
            T_map_base = pose_matrix(position_map, quat)
            if self._T_map_start is not None:
                self._fit(T_map_base - self._T_map_start)
            self._T_map_start, self._velocities_map = T_map_base, [velocity_map]
        (x, y, z), (fx, fy, fz), blend = self.offset_base, self._fitted, self._blend
        self.offset_base = x + (fx - x) * blend, y + (fy - y) * blend, z + (fz - z) * blend

    def base_velocity(self, velocity_base: Vector, spin_base: Vector) -> Vector:
        """The reported velocity less spin x offset, all in the vehicle's axes."""
        (vx, vy, vz), (wx, wy, wz), (x, y, z) = velocity_base, spin_base, self.offset_base
        return vx - (wy * z - wz * y), vy - (wz * x - wx * z), vz - (wx * y - wy * x)

    def _fit(self, change: Array) -> None:
        velocities = np.array(self._velocities_map)
        travelled = (velocities[1:] + velocities[:-1]).sum(axis=0) * self._tick_s / 2
        turn, excess = change[:3, :3], travelled - change[:3, 3]
        # More than any centre could explain is a collision or a teleport.
        if np.linalg.norm(excess) < _NOISE_M + _FURTHEST_M * np.linalg.norm(turn):
            self._normal += turn.T @ turn
            self._moment += turn.T @ excess
            x, y, z = np.linalg.solve(self._normal, self._moment).tolist()
            self._fitted = x, y, z
