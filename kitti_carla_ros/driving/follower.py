"""Follows a route as a careful driver would: slow in corners, and behind whatever is in the way."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import LightState
from kitti_carla_ros.driving.controls import EgoState, Setpoint, acceleration_towards
from kitti_carla_ros.driving.route import SPACING_M, Route
from kitti_carla_ros.driving.stop_lines import Mark, StopLine, StopLines

CORNERING_MPS2 = 2.5
_BRAKING_MPS2, _HARD_BRAKING_MPS2, _FOLLOWING_MPS2 = 2.0, 8.0, 2.5
_REACTION_S, _HEADWAY_S, _GAP_M = 0.7, 1.5, 2.5
_JUNCTION_MPS = 40 / 3.6
# A junction is clear if nothing comes this near the ego's way through it in that time.
_CONFLICT_M, _CONFLICT_S, _THROUGH_M = 4.0, 5.0, 30.0
_INDICATING_M, _HELD_M = 30.0, 6.0
_BEND_POINTS = 3  # curvature is taken over this many points to either side
_CLEARANCE_M, _SPARE_M = 0.3, 1.0
_FORESIGHT_S = (1.0, 2.0)
_LOST_M = 5.0

OBSTACLE = np.dtype(
    [
        ("id", "i8"),
        ("position", "f8", 3),
        ("yaw_rad", "f8"),
        ("halves_m", "f8", 2),
        ("velocity", "f8", 2),
    ]
)


class Blocker(NamedTuple):
    id: int
    gap_m: float
    speed_mps: float  # along the route
    later_s: float  # when it will be there


class RouteFollower:
    """Pure pursuit for the steering, and the intelligent driver model for the gap."""

    def __init__(
        self,
        route: Route,
        speed_mps: float,
        halves_m: tuple[float, float],
        marks: list[Mark] | None,
    ) -> None:
        """`halves_m` is half the ego's length and width. Without `marks` it heeds no junction."""
        self._careful, self._lines = marks is not None, StopLines(route, marks or ())
        self.front_m = 0.0  # how far along the route the ego's front is
        self.route, self._speed_mps, self._halves_m = route, speed_mps, halves_m
        self.index = 0  # of the nearest point; it counts on over the laps of a closed route
        self.off_route_m = 0.0
        self.blocker: Blocker | None = None

    @property
    def at_end(self) -> bool:
        left_m = self.route.length_m - self.index * SPACING_M
        return not self.route.closed and left_m < self._halves_m[0] + 2 * SPACING_M

    @property
    def lost(self) -> bool:
        return self.off_route_m > _LOST_M

    def ahead_map(self, length_m: float) -> Array:
        return self.route.points_map[self.route.indices(self.index, round(length_m / SPACING_M))]

    @property
    def next_light(self) -> StopLine | None:
        return next((n for n in self._lines.ahead(self.front_m) if n.mark.kind == "light"), None)

    @property
    def turn(self) -> int:
        """1 in or just before a left turn at a junction, -1 for a right one, and otherwise 0."""
        indices = self.route.indices(self.index, round(_INDICATING_M / SPACING_M))
        steps = np.diff(self.route.points_map[indices, :2] @ (1, 1j))
        turned = np.angle(steps[1:] * steps[:-1].conj())[self.route.in_junction[indices[1:-1]]]
        return int(np.sign(turned.sum())) if abs(turned.sum()) > 0.35 else 0

    def setpoint(
        self, ego: EgoState, obstacles: Array, state_of: Callable[[str], LightState], step_s: float
    ) -> Setpoint:
        offsets_m = np.linalg.norm(self.ahead_map(15)[:, :2] - ego.position_map[:2], axis=1)
        self.index, self.off_route_m = self.index + int(offsets_m.argmin()), float(offsets_m.min())
        dx, dy, _ = ego.position_map - self.ahead_map(SPACING_M)[0]
        past_m = dx * math.cos(ego.yaw_rad) + dy * math.sin(ego.yaw_rad)
        self.front_m = self.index * SPACING_M + past_m + self._halves_m[0]
        speed = max(ego.speed_mps, 0.0)
        count = round((30 + 2 * speed + speed**2 / (2 * _BRAKING_MPS2)) / SPACING_M)
        indices = self.route.indices(self.index, count)

        limit_mps = self._lines.speed_limit_mps(self.front_m, speed * _REACTION_S)
        target_mps = min(self._speed_for(indices, speed), limit_mps)
        at_lines = self._lines.acceleration(
            self.front_m, speed, step_s, state_of, lambda line: self._is_clear(line, obstacles)
        )
        acceleration = min(acceleration_towards(target_mps, speed), at_lines)
        blockers = list(self._blockers(ego, indices, obstacles))
        self.blocker = min(blockers, key=lambda blocker: blocker.gap_m, default=None)
        acceleration = min([acceleration, *(_following(blocker, speed) for blocker in blockers)])
        return Setpoint(max(acceleration, -_HARD_BRAKING_MPS2), self._curvature(ego, speed))

    def must_give_way(self, speed_mps: float, vehicles: Array) -> Array:
        """Marks the vehicles that head into the ego's way through a junction, but are not in it."""
        reach_m = min(_CONFLICT_S * speed_mps, self._lines.stop_m - self.front_m)
        indices = self.route.indices(self.index, round(max(reach_m, 0) / SPACING_M))
        way = self.route.points_map[indices[self.route.in_junction[indices]], :2] @ (1, 1j)
        axes, speeds = (
            np.exp(1j * vehicles["yaw_rad"]),
            np.linalg.norm(vehicles["velocity"], axis=1),
        )
        local = (way - vehicles["position"][:, :2] @ [[1], [1j]]) / axes[:, None]
        length_m, width_m = (vehicles["halves_m"] + self._halves_m[1] + _CLEARANCE_M).T[:, :, None]
        in_line = (np.abs(local.imag) < width_m) & (local.real > -length_m)
        ahead_m = np.where(in_line, local.real - length_m, np.inf).min(axis=1, initial=np.inf)
        (x, y, _), (next_x, next_y, _) = self.ahead_map(2 * SPACING_M)
        other_road = np.cos(vehicles["yaw_rad"] - math.atan2(next_y - y, next_x - x)) < 0.7
        return np.asarray(other_road & (ahead_m > 0) & (ahead_m < _HELD_M + 2 * speeds))

    def _is_clear(self, line: StopLine, obstacles: Array) -> bool:
        """Whether no traffic from another road is about to use the junction behind a line."""
        indices = self.route.indices(round(line.along_m / SPACING_M), round(_THROUGH_M / SPACING_M))
        way = self.route.points_map[indices[self.route.in_junction[indices]], :2] @ (1, 1j)
        velocities = obstacles["velocity"] @ (1, 1j)
        other_road = np.cos(obstacles["yaw_rad"] - line.mark.yaw_rad) < 0.9
        traffic = other_road & (np.abs(velocities) > 0.3) & (obstacles["halves_m"][:, 0] > 0.6)
        soon = np.outer(velocities[traffic], np.arange(0, _CONFLICT_S, 0.25))
        soon += obstacles["position"][traffic, :2] @ [[1], [1j]]
        return not (np.abs(soon[..., None] - way) < _CONFLICT_M).any()

    def _speed_for(self, indices: Array, speed_mps: float) -> float:
        """The speed from which every bend, junction and end ahead can be reached slowly enough."""
        route, reach = self.route, _BEND_POINTS
        line = route.points_map[route.indices(self.index - reach, len(indices) + 2 * reach), :2]
        chords = (line[reach:] - line[:-reach]) @ (1, 1j)
        turns = np.abs(np.angle(chords[reach:] * chords[:-reach].conj()))
        limits = np.sqrt(CORNERING_MPS2 * reach * SPACING_M / np.maximum(turns, 1e-6))
        if self._careful:
            limits = np.where(route.in_junction[indices], np.minimum(limits, _JUNCTION_MPS), limits)
        if not route.closed:
            limits[indices == len(route.points_map) - 1] = 0.0
        room_m = np.maximum(np.arange(len(indices)) * SPACING_M - speed_mps * _REACTION_S, 0)
        return min(self._speed_mps, float(np.sqrt(limits**2 + 2 * _BRAKING_MPS2 * room_m).min()))

    def _curvature(self, ego: EgoState, speed_mps: float) -> float:
        """The curvature of the arc from the rear axle to a point of the route ahead."""
        heading = complex(math.cos(ego.yaw_rad), math.sin(ego.yaw_rad))
        axle = complex(*ego.position_map[:2]) - 0.6 * self._halves_m[0] * heading
        reach_m = 3.5 + 0.5 * speed_mps
        goals = (self.ahead_map(reach_m + 5)[:, :2] @ (1, 1j) - axle) / heading
        apart_m = np.maximum.accumulate(np.abs(goals))
        goal = complex(*(np.interp(reach_m, apart_m, part) for part in (goals.real, goals.imag)))
        return 2 * goal.imag / max(abs(goal), 1.0) ** 2

    def _blockers(self, ego: EgoState, indices: Array, obstacles: Array) -> Iterator[Blocker]:
        """The obstacles that are on the route, or will cross it before the ego has passed."""
        (half_m, aside_m), line = self._halves_m, self.route.points_map[indices, :2] @ (1, 1j)
        heights_m, junction = self.route.points_map[indices, 2], self.route.in_junction[indices]
        along_m = np.arange(len(line)) * SPACING_M
        places, velocities = obstacles["position"][:, :2] @ (1, 1j), obstacles["velocity"] @ (1, 1j)
        apart_m = np.abs(line - places[:, None]).min(axis=1)
        near = apart_m <= obstacles["halves_m"][:, 0] + 3 + 2 * np.abs(velocities)
        ahead = ((places - line[0]) / np.exp(1j * ego.yaw_rad)).real >= 0
        for row in np.flatnonzero(near & ahead):
            item, place, velocity = obstacles[row], places[row], complex(velocities[row])
            heading, (length_m, width_m) = np.exp(1j * item["yaw_rad"]), item["halves_m"]
            nearest_m = apart_m[row]
            # What follows us is not about to cross, and outside a junction only walkers are.
            walker, follows = length_m < 0.6, math.cos(item["yaw_rad"] - ego.yaw_rad) > 0.5
            foresight_s = () if (follows and not walker) or nearest_m < 0.5 else _FORESIGHT_S
            level = np.abs(heights_m - item["position"][2]) < 3
            for later_s in (0.0, *foresight_s):
                local = (line - place - velocity * later_s) / heading
                room_m = np.hypot(
                    np.maximum(np.abs(local.real) - length_m, 0),
                    np.maximum(np.abs(local.imag) - width_m, 0),
                ) - (aside_m + _CLEARANCE_M)
                passed_m = ego.speed_mps * (later_s - _REACTION_S) - half_m
                matters = (along_m > max(half_m, passed_m)) & (junction | walker | (later_s == 0))
                if at := int(((room_m < 0) & level & matters).argmax()):
                    way = np.exp(1j * np.angle(line[at] - line[at - 1]))
                    edge = at + room_m[at] / (max(room_m[at - 1], 0) - room_m[at])
                    gap_m = (self.index + edge) * SPACING_M - self.front_m + aside_m
                    yield Blocker(int(item["id"]), gap_m, max((velocity / way).real, 0), later_s)


def _following(blocker: Blocker, speed_mps: float) -> float:
    """The acceleration that keeps the gap. It is below a firm one only to avoid a crash."""
    closing = speed_mps * (speed_mps - blocker.speed_mps)
    wanted_m = _GAP_M + max(0.0, speed_mps * _HEADWAY_S + closing / (2 * _FOLLOWING_MPS2))
    crowding = (wanted_m / max(blocker.gap_m, 0.1)) ** 2
    room_m = blocker.gap_m + blocker.speed_mps**2 / (2 * _HARD_BRAKING_MPS2)
    room_m += _SPARE_M if blocker.later_s else -_SPARE_M
    # What is still far off may well stop at its own light.
    needed = speed_mps**2 / (2 * max(room_m, 0.1)) * (blocker.later_s < _FORESIGHT_S[-1])
    return max(_FOLLOWING_MPS2 * (1 - crowding), -max(_FOLLOWING_MPS2, 1.2 * needed))
