"""Spares the server the physics of vehicles that no ray can reach and no camera can resolve.

This is the Traffic Manager's hybrid mode, which moves them along their lanes in steps of 50 ms.
The server then reports no velocity for them, so that is measured here.
"""

import math
from collections import deque
from collections.abc import Iterable

import carla

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.attached.manager import STEP_NS
from kitti_carla_ros.simulator.axes import vector_of
from kitti_carla_ros.simulator.session import Session

_SETTLING_M = 10.0  # for a vehicle's wheels to take its weight again, before a ray can reach it
_CAR_HEIGHT_M, _RESOLVED_PIXELS = 1.5, 16  # KITTI scores nothing under 25 pixels
_CHANGING_M = 5.0  # within the radius, where physics may not be back yet
# A slow vehicle hops on some steps and stands on others, and each jumps as it loses its physics.
_MEAN_STEPS = 4


def physics_radius_m(settings: Settings) -> float:
    """How far from the ego vehicles keep their physics."""
    simulation, rig = settings.simulation, settings.rig
    step_ns = settings.timing.tick_ns if simulation.tick_every_step else STEP_NS
    # It takes each of its steps for 50 ms, so with any other they would drive at a wrong speed.
    if not simulation.spare_server or step_ns != STEP_NS or STEP_NS % settings.timing.tick_ns:
        return math.inf
    focals = [camera.K[1, 1] for camera in rig.cameras.values()]
    resolved_m = max(focals, default=0) * _CAR_HEIGHT_M / _RESOLVED_PIXELS
    return float(max(rig.reach_m + _SETTLING_M, resolved_m))


class FarTraffic:
    def __init__(self, session: Session, manager: carla.TrafficManager, ego_id: int) -> None:
        self._radius_m, self._ego_id = physics_radius_m(session.settings), ego_id
        self._period = STEP_NS // session.settings.timing.tick_ns
        self._places_map: dict[int, deque[Vector]] = {}  # at the latest steps
        self.velocities_map: dict[int, Vector] = {}
        if self._radius_m < math.inf:
            manager.set_hybrid_physics_mode(True)
            manager.set_hybrid_physics_radius(self._radius_m)

    def see(self, tick: int, snapshot: carla.WorldSnapshot, vehicle_ids: Iterable[int]) -> bool:
        """Call it on every tick. Returns whether it has measured the velocities anew."""
        if self._radius_m == math.inf or tick % self._period:
            return False
        before, self._places_map, self.velocities_map = self._places_map, {}, {}
        if (ego := snapshot.find(self._ego_id)) is None:
            return True
        ego_location = ego.get_transform().location
        for state in filter(None, map(snapshot.find, vehicle_ids)):
            location = state.get_transform().location
            if location.distance(ego_location) > self._radius_m - _CHANGING_M:
                places = before.get(state.id) or deque(maxlen=_MEAN_STEPS + 1)
                places.append(vector_of(location))
                self._places_map[state.id] = places
                if seconds := (len(places) - 1) * STEP_NS / 1e9:
                    x, y, z = (
                        (b - a) / seconds for a, b in zip(places[0], places[-1], strict=True)
                    )
                    self.velocities_map[state.id] = x, y, z
        return True

    def forget(self, actor_id: int) -> None:
        """For a vehicle that is put somewhere else."""
        self._places_map.pop(actor_id, None)
        self.velocities_map.pop(actor_id, None)
