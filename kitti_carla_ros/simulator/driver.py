"""Drives the ego: along a route, or by the velocity commands of a topic."""

import abc
import math

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.driving.controls import STOP, Controller, EgoState, Setpoint, setpoint_of_twist
from kitti_carla_ros.driving.follower import RouteFollower
from kitti_carla_ros.driving.route import Route
from kitti_carla_ros.simulator.axes import carla_steer, spin_of, vector_of, yaw_deg_of
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.truth import Truth

SILENCE_S = 0.5
_CONTROL_STEP_S = 0.05
_SEEN_M, _SEEN_S = 40.0, 5.0
_STOP_LIGHTS = (carla.TrafficLightState.Red, carla.TrafficLightState.Yellow)


class Driver(abc.ABC):
    """Sets the ego's pedals and steering 20 times a second."""

    def __init__(self, session: Session, ego: carla.Actor) -> None:
        settings = session.settings
        self._settings, self._ego, self._tick_s = settings, ego, settings.timing.tick_ns / 1e9
        self._period = max(1, round(_CONTROL_STEP_S / self._tick_s))
        self._halves_m = abs(ego.bounding_box.extent.x), abs(ego.bounding_box.extent.y)
        self._controller = Controller(2 * self._halves_m[0], self._period * self._tick_s)
        self.time_s = 0.0

    def commands(self, tick: int, snapshot: carla.WorldSnapshot) -> list[object]:
        """The commands to send with a drive's `tick`. `snapshot` is of the tick before."""
        self.time_s = tick * self._tick_s
        if tick % self._period or self.time_s < self._settings.stand_s:
            return []
        if (actor := snapshot.find(self._ego.id)) is None:
            return []
        transform, (vx, vy, _) = actor.get_transform(), vector_of(actor.get_velocity())
        yaw = math.radians(yaw_deg_of(transform.rotation))
        ego = EgoState(
            vector_of(transform.location),
            yaw,
            vx * math.cos(yaw) + vy * math.sin(yaw),
            spin_of(actor.get_angular_velocity())[2],
        )
        setpoint = self._setpoint(ego, snapshot)
        throttle, brake, left, reverse = self._controller.controls(setpoint, ego)
        control = carla.VehicleControl(throttle, carla_steer(left), brake, False, reverse)
        return [carla.command.ApplyVehicleControl(self._ego.id, control)]

    @abc.abstractmethod
    def _setpoint(self, ego: EgoState, snapshot: carla.WorldSnapshot) -> Setpoint: ...


class RouteDriver(Driver):
    def __init__(self, session: Session, ego: carla.Actor, route: Route, truth: Truth) -> None:
        super().__init__(session, ego)
        settings = session.settings
        self.follower = RouteFollower(route, settings.ego.speed_kmh / 3.6, self._halves_m)
        self._truth = truth
        self.blocked_s = 0.0  # how long the ego has stood behind `follower.blocker`

    def _setpoint(self, ego: EgoState, snapshot: carla.WorldSnapshot) -> Setpoint:
        follower, signals = self.follower, self._settings.ego.obey_lights
        # These two read the client's latest snapshot, which is this one.
        red = signals and self._ego.is_at_traffic_light()
        red = red and self._ego.get_traffic_light_state() in _STOP_LIGHTS
        reach_m = _SEEN_M + _SEEN_S * abs(ego.speed_mps)
        obstacles = self._truth.obstacles(snapshot, ego.position_map, reach_m)
        setpoint = follower.setpoint(ego, obstacles, signals=signals, red=red)
        if follower.lost:
            raise KittiCarlaError(
                f"the ego is {follower.off_route_m:.0f} m off its route after {self.time_s:.0f} s: "
                "it was hit or moved, or cannot make a turn. Try a lower ego.speed_kmh, a shorter "
                "ego.model or another seed."
            )
        blocked = follower.blocker is not None and ego.speed_mps < 0.3 and not red
        self.blocked_s = self.blocked_s + self._period * self._tick_s if blocked else 0.0
        return setpoint


class CommandDriver(Driver):
    """Holds the latest command's speed and yaw rate, and brakes once that is too old."""

    _twist, _heard_s = (0.0, 0.0), -math.inf

    def command(self, speed_mps: float, yaw_rate_radps: float) -> None:
        usable = np.isfinite([speed_mps, yaw_rate_radps]).all()
        self._twist = (speed_mps, yaw_rate_radps) if usable else (0.0, 0.0)
        self._heard_s = self.time_s

    def _setpoint(self, ego: EgoState, snapshot: carla.WorldSnapshot) -> Setpoint:
        if self.time_s - self._heard_s > max(SILENCE_S, 1.5 * self._settings.sweep_ns / 1e9):
            return STOP._replace(reverse=ego.speed_mps < -0.2)
        return setpoint_of_twist(*self._twist, ego)
