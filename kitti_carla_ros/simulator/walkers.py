"""Pedestrians who walk along the sidewalks.

CARLA's AI walkers move only on `world.tick()`, so at one tick in fifty they would crawl.
"""

import math
from dataclasses import dataclass

import carla

_STRIDE_M = 2.0
_REACHED_M = 1.0
_PATIENCE_S = 5.0


@dataclass
class Walker:
    target: carla.Waypoint
    forwards: bool  # along the lane, or against it
    speed_mps: float
    stalled_s: float = 0.0
    steered: bool = False

    def control(self, at: carla.Location, elapsed_s: float) -> carla.WalkerControl | None:
        """None while the control in force is still right."""
        goal = self.target.transform.location
        self.stalled_s += elapsed_s
        if self.stalled_s > _PATIENCE_S:
            self.forwards = not self.forwards  # something stands in the way
        elif self.steered and math.hypot(goal.x - at.x, goal.y - at.y) > _REACHED_M:
            return None
        onward = self._onward()
        if not onward:
            self.forwards = not self.forwards
            onward = self._onward()
        self.target = onward[0] if onward else self.target
        self.stalled_s, self.steered = 0.0, True
        goal = self.target.transform.location
        heading = math.atan2(goal.y - at.y, goal.x - at.x)
        direction = carla.Vector3D(math.cos(heading), math.sin(heading), 0)
        return carla.WalkerControl(direction, self.speed_mps if onward else 0.0)

    def _onward(self) -> list[carla.Waypoint]:
        step = self.target.next if self.forwards else self.target.previous
        here = self.target.transform.location
        return [
            waypoint
            for waypoint in step(_STRIDE_M)
            if waypoint.lane_type == carla.LaneType.Sidewalk
            and waypoint.transform.location.distance(here) < 2 * _STRIDE_M
        ]
