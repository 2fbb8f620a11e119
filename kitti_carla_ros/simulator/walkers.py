"""Pedestrians who walk along the sidewalks, and cross to the other one.

They are put in place with their physics off, as CARLA's own AI walkers are. Those move only on
`world.tick()`, and a walker that is merely told a speed never starts at a step of 1 ms: Unreal
rounds its first move to nothing, and takes its speed from that move.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import carla

from kitti_carla_ros.core.objects import Vector

_STRIDE_M = 2.0
_REACHED_M = 1.0
_KEEP_RIGHT_M = 0.35  # nothing stops them from walking through each other
_TURN_RADPS = 5.0
_KERB_S = 0.15


class Crossing(NamedTuple):
    """The way over a road, from the middle of one sidewalk to that of the other."""

    first: carla.Waypoint
    last: carla.Waypoint
    road_z: float

    @property
    def middle(self) -> Vector:
        first, last = self.first.transform.location, self.last.transform.location
        return (first.x + last.x) / 2, (first.y + last.y) / 2, self.road_z

    def on_the_road(self, x: float, y: float) -> bool:
        ends = [(end.transform.location, end.lane_width / 2) for end in (self.first, self.last)]
        (a, near_m), (b, far_m) = ends
        width_m = math.hypot(b.x - a.x, b.y - a.y)
        along_m = ((x - a.x) * (b.x - a.x) + (y - a.y) * (b.y - a.y)) / width_m
        return bool(near_m < along_m < width_m - far_m)


@dataclass
class Walker:
    """A pedestrian, who walks straight within a sweep. Everything is in CARLA's axes."""

    target: carla.Waypoint
    forwards: bool  # along the lane, or against it
    speed_mps: float
    crosses: bool = False  # whether it ever does
    origin_height_m: float = 0.9  # above its feet
    crossing: Crossing | None = None
    lift_m: float = 0.0  # of its origin above the sidewalk's waypoints
    start: Vector = (0.0, 0.0, 0.0)  # where this sweep's stretch begins
    velocity: Vector = (0.0, 0.0, 0.0)
    heading_rad: float = 0.0
    _goal: Vector = (0.0, 0.0, 0.0)

    def put(self, waypoint: carla.Waypoint) -> None:
        at = waypoint.transform
        self.target, self.velocity = waypoint, (0.0, 0.0, 0.0)
        self.start = at.location.x, at.location.y, at.location.z + self.lift_m
        self.heading_rad = math.radians(at.rotation.yaw + 180 * (not self.forwards))
        self._goal, self.crossing = self.start, None

    def cross(self, crossing: Crossing) -> None:
        goal = crossing.last.transform.location
        self.crossing, self.target = crossing, crossing.last
        self._goal = goal.x, goal.y, goal.z + self.lift_m

    def position(self, after_s: float) -> Vector:
        (x, y, z), (vx, vy, vz) = self.start, self.velocity
        return x + vx * after_s, y + vy * after_s, z + vz * after_s

    def transform(self, after_s: float) -> carla.Transform:
        rotation = carla.Rotation(0.0, math.degrees(self.heading_rad), 0.0)
        return carla.Transform(carla.Location(*self.position(after_s)), rotation)

    def control(self) -> carla.WalkerControl:
        """The control for this stretch. With physics off, this only drives the animation."""
        direction = carla.Vector3D(math.cos(self.heading_rad), math.sin(self.heading_rad), 0)
        return carla.WalkerControl(direction, math.hypot(*self.velocity[:2]))

    def steer(self, sweep_s: float) -> None:
        """Begins the next sweep's stretch where the last one ends."""
        self.start = x, y, z = self.position(sweep_s)
        if math.dist(self._goal[:2], (x, y)) < _REACHED_M and not self._choose_goal():
            self.velocity = 0.0, 0.0, 0.0
            return
        dx, dy, dz = self._goal[0] - x, self._goal[1] - y, self._goal[2] - z
        turn, most = math.atan2(dy, dx) - self.heading_rad, _TURN_RADPS * sweep_s
        self.heading_rad += min(max(math.remainder(turn, math.tau), -most), most)
        self.heading_rad = heading = math.remainder(self.heading_rad, math.tau)
        speed, slope = self.speed_mps, dz / max(math.hypot(dx, dy), _REACHED_M)
        vx, vy, vz = speed * math.cos(heading), speed * math.sin(heading), speed * slope
        if self.crossing:  # down the kerb and up again, each within a step
            down = self.crossing.on_the_road(x + vx * sweep_s, y + vy * sweep_s)
            level = self.crossing.road_z + self.origin_height_m if down else self._goal[2]
            vz = (level - z) / max(sweep_s, _KERB_S)
        self.velocity = vx, vy, vz

    def _choose_goal(self) -> bool:
        """Picks the next point to walk to. False on a stub of sidewalk that leads nowhere."""
        if not (onward := self._onward()):
            self.forwards = not self.forwards
            if not (onward := self._onward()):
                return False
        self.target, self.crossing = onward[0], None
        right_m = _KEEP_RIGHT_M if self.forwards else -_KEEP_RIGHT_M
        goal = self.target.transform.transform(carla.Location(0, right_m, 0))
        self._goal = goal.x, goal.y, goal.z + self.lift_m
        return True

    def _onward(self) -> list[carla.Waypoint]:
        step = self.target.next if self.forwards else self.target.previous
        here = self.target.transform.location
        return [
            waypoint
            for waypoint in step(_STRIDE_M)
            if waypoint.lane_type == carla.LaneType.Sidewalk
            and waypoint.transform.location.distance(here) < 2 * _STRIDE_M
        ]
