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
from kitti_carla_ros.simulator.signals import Signals
from kitti_carla_ros.simulator.truth import Truth
from kitti_carla_ros.simulator.vehicles import lamps, physics_of

SILENCE_S = 0.5
_CONTROL_STEP_S = 0.05
_SEEN_M, _SEEN_S = 70.0, 5.0
_OVERRULED_STEPS = 10
_PRIORITY_M, _LONGEST_QUEUE_M = 50.0, 100.0


class Driver(abc.ABC):
    """Sets the ego's pedals, steering and lamps 20 times a second."""

    def __init__(self, session: Session, ego: carla.Actor) -> None:
        self._settings, self._ego, self._weather = session.settings, ego, session.weather
        self._tick_s = session.settings.timing.tick_ns / 1e9
        self._period = max(1, round(_CONTROL_STEP_S / self._tick_s))
        self._step_s = self._period * self._tick_s
        self._controller: Controller | None = None
        self._sent: carla.VehicleControl | None = None
        self._lamps: carla.VehicleLightState | None = None
        self._overruled = 0
        self.time_s = 0.0

    def commands(self, tick: int, snapshot: carla.WorldSnapshot) -> list[object]:
        """The commands to send with a drive's `tick`. `snapshot` is of the tick before."""
        self.time_s = tick * self._tick_s
        if tick % self._period or (actor := snapshot.find(self._ego.id)) is None:
            return []
        # Only now, since the server places the wheels in a vehicle's first ticks.
        if self._controller is None:
            cruise_mps = self._settings.ego.speed_kmh / 3.6
            self._controller = Controller(physics_of(self._ego), self._step_s, cruise_mps)
        self._require_obeyed(self._ego.get_control())  # from the latest snapshot, which is this one
        transform, (vx, vy, _) = actor.get_transform(), vector_of(actor.get_velocity())
        yaw = math.radians(yaw_deg_of(transform.rotation))
        ego = EgoState(
            vector_of(transform.location),
            yaw,
            vx * math.cos(yaw) + vy * math.sin(yaw),
            spin_of(actor.get_angular_velocity())[2],
            transform.get_forward_vector().z,
        )
        setpoint = STOP if self.time_s < self._settings.stand_s else self._setpoint(ego, snapshot)
        throttle, brake, left, gear = self._controller.controls(setpoint, ego)
        reverse = gear < 0
        self._sent = carla.VehicleControl(
            throttle, carla_steer(left), brake, False, reverse, True, gear
        )
        commands = [carla.command.ApplyVehicleControl(self._ego.id, self._sent)]
        braking = brake == 1 or setpoint.acceleration_mps2 < -0.7
        now = lamps(self._weather, braking=braking, reverse=reverse, turn=self._turn())
        if now != self._lamps:
            self._lamps = now
            commands.append(carla.command.SetVehicleLightState(self._ego.id, now))
        return commands

    @abc.abstractmethod
    def _setpoint(self, ego: EgoState, snapshot: carla.WorldSnapshot) -> Setpoint: ...

    def _turn(self) -> int:
        return 0

    def _require_obeyed(self, applied: carla.VehicleControl) -> None:
        sent = self._sent or applied
        apart = max(
            abs(getattr(sent, k) - getattr(applied, k)) for k in ("throttle", "steer", "brake")
        )
        self._overruled = self._overruled + 1 if apart > 1e-3 else 0
        if self._overruled == _OVERRULED_STEPS:
            raise KittiCarlaError(
                "another client is driving the ego too, and overrules kitti_carla. Stop its agent, "
                "or give its Traffic Manager's port as traffic_manager_port; or leave out route "
                "and control, to record that client's driving."
            )


class RouteDriver(Driver):
    def __init__(
        self, session: Session, ego: carla.Actor, route: Route, truth: Truth, signals: Signals
    ) -> None:
        super().__init__(session, ego)
        wishes, extent = session.settings.ego, ego.bounding_box.extent
        self._truth, self._signals = truth, signals
        marks = self._signals.marks() if wishes.obey_lights else None
        halves_m = abs(extent.x), abs(extent.y)
        self.follower = RouteFollower(route, wishes.speed_kmh / 3.6, halves_m, marks)
        # Another client's lights are left as they are.
        self._has_priority = wishes.light_priority and not session.settings.attach
        self.blocked_s = 0.0  # how long it has stood behind `follower.blocker`, with no red ahead

    def _setpoint(self, ego: EgoState, snapshot: carla.WorldSnapshot) -> Setpoint:
        follower, signals = self.follower, self._signals
        reach_m = _SEEN_M + _SEEN_S * abs(ego.speed_mps)
        obstacles = self._truth.obstacles(snapshot, ego.position_map, reach_m)
        setpoint = follower.setpoint(ego, obstacles, signals.state_of, self._step_s)
        if follower.lost:
            raise KittiCarlaError(
                f"the ego is {follower.off_route_m:.0f} m off its route after {self.time_s:.0f} s: "
                "it was hit or moved, or cannot make a turn. Try a lower ego.speed_kmh, a shorter "
                "ego.model or another seed."
            )
        light = follower.next_light
        name, light_m = (
            (light.mark.signal, light.along_m - follower.front_m) if light else ("", math.inf)
        )
        if self._has_priority:
            signals.favour(name if light_m < _PRIORITY_M else None)
        if follower.blocker is None or ego.speed_mps > 0.3:
            self.blocked_s = 0.0
        elif light_m > _LONGEST_QUEUE_M or signals.state_of(name) in ("green", "off"):
            self.blocked_s += self._step_s
        return setpoint

    def _turn(self) -> int:
        return self.follower.turn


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
