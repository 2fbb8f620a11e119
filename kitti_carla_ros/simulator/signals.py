"""The world's traffic lights and signs: where they stop traffic, and what the lights show."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import carla

from kitti_carla_ros.core.objects import LightState, TrueLight, Vector
from kitti_carla_ros.driving.stop_lines import Mark
from kitti_carla_ros.simulator.axes import carla_location, vector_of, yaw_deg_of
from kitti_carla_ros.simulator.session import Session

_LIGHT = "1000001"  # OpenDRIVE's type, like the next two
_SIGNS: dict[str, Literal["stop", "yield"]] = {"206": "stop", "205": "yield"}
_STATES: dict[carla.TrafficLightState, LightState] = {
    carla.TrafficLightState.Red: "red",
    carla.TrafficLightState.Yellow: "yellow",
    carla.TrafficLightState.Green: "green",
}
_BEFORE_SIGNAL_M = 3.0  # where CARLA puts the middle of a trigger box that it generates
_STEP_M, _LONGEST_JUNCTION_M, _SAME_APPROACH_M = 0.25, 100.0, 25.0
_NEAR_M = 200.0
_LONG_GREEN_S, _SHORT_GREEN_S = 30.0, 3.0


class Signals:
    """A light's name is its OpenDRIVE id, and its state that of the client's latest snapshot."""

    def __init__(self, session: Session) -> None:
        self._town = session.map
        found = session.world.get_actors().filter("traffic.traffic_light")
        self.lights: dict[str, carla.TrafficLight] = {
            light.get_opendrive_id() or f"actor {light.id}": light for light in found
        }
        self._places = {name: vector_of(self.lights[name].get_location()) for name in self.lights}
        self._favoured: str | None = None
        self._usual_green_s: dict[str, float] = {}

    def state_of(self, name: str) -> LightState:
        return _STATES.get(self.lights[name].get_state(), "off")

    def near(self, position_map: Vector, next_light: str | None) -> list[TrueLight]:
        return [
            TrueLight(name, self.state_of(name), place, name == next_light)
            for name, place in sorted(self._places.items())
            if math.dist(place, position_map) < _NEAR_M or name == next_light
        ]

    def marks(self) -> list[Mark]:
        """The stop lines of all lanes, from the map and from the lights' trigger boxes.

        A generated box tells of one lane only, and a stock town's may lie before a crosswalk.
        """
        marks = []
        for landmark in self._town.get_all_landmarks():
            is_light = landmark.type == _LIGHT and landmark.id in self.lights
            if is_light or landmark.type in _SIGNS:
                marks += [
                    Mark(_SIGNS.get(landmark.type, "light"), landmark.id, *_pose_of(waypoint))
                    for waypoint in self._stop_waypoints(landmark)
                ]
        for name, light in self.lights.items():
            own = [mark for mark in marks if mark.signal == name]
            boxed = (Mark("light", name, *_pose_of(w)) for w in light.get_stop_waypoints())
            # A box can reach over to the oncoming lane.
            marks += [m for m in boxed if not own or any(_same_approach(m, o) for o in own)]
        return marks

    def favour(self, name: str | None) -> None:
        """Lengthens this light's green and shortens its junction's others, until the next call.

        No yellow or red is cut, so the traffic is as safe as before.
        """
        if name == self._favoured:
            return
        wanted_s = dict(self._usual_green_s)
        group = {light.id for light in self.lights[name].get_group_traffic_lights()} if name else ()
        for other, light in self.lights.items():
            if light.id in group:
                self._usual_green_s.setdefault(other, light.get_green_time())
                wanted_s[other] = _SHORT_GREEN_S
        for other, seconds in wanted_s.items():
            self.lights[other].set_green_time(seconds)
        if name:  # last, since the lights of one phase share their times
            self.lights[name].set_green_time(_LONG_GREEN_S)
        self._favoured = name

    @contextmanager
    def held(self, name: str, state: LightState) -> Iterator[None]:
        """Sets a light, and freezes all of them meanwhile."""
        self.lights[name].freeze(True)
        self.lights[name].set_state(next(theirs for theirs in _STATES if _STATES[theirs] == state))
        yield
        self.lights[name].freeze(False)

    def way_past_a_light(self, before_m: float, after_m: float) -> tuple[tuple[float, ...], ...]:
        """A route file's two waypoints, with open road from the first to the light. Or none."""
        for mark in (mark for mark in self.marks() if mark.kind == "light"):
            line = self._town.get_waypoint(carla_location(mark.position_map))
            before = [line.previous(before_m * share) for share in (1, 0.75, 0.5, 0.25)]
            open_road = all(len(found) == 1 and not found[0].is_junction for found in before)
            if open_road and (after := line.next(after_m)):
                poses = map(_pose_of, (before[0][0], after[0]))
                return tuple((*place, math.degrees(yaw_rad)) for place, yaw_rad in poses)
        return ()

    def _stop_waypoints(self, landmark: carla.Landmark) -> Iterator[carla.Waypoint]:
        for first, last in map(sorted, landmark.get_lane_validities()):
            for lane in filter(None, range(first, last + 1)):
                waypoint = self._town.get_waypoint_xodr(landmark.road_id, lane, landmark.s)
                if waypoint is None or waypoint.lane_type != carla.LaneType.Driving:
                    continue
                for _ in range(round(_LONGEST_JUNCTION_M / _STEP_M)):
                    if not (waypoint.is_junction and (before := waypoint.previous(_STEP_M))):
                        break
                    waypoint = before[0]
                yield from waypoint.previous(_BEFORE_SIGNAL_M) or [waypoint]


def _pose_of(waypoint: carla.Waypoint) -> tuple[Vector, float]:
    transform = waypoint.transform
    return vector_of(transform.location), math.radians(yaw_deg_of(transform.rotation))


def _same_approach(a: Mark, b: Mark) -> bool:
    near = math.dist(a.position_map, b.position_map) < _SAME_APPROACH_M
    return near and math.cos(a.yaw_rad - b.yaw_rad) > 0.7
