"""The actors of a drive: the ego with its driver, and the traffic."""

import carla
import numpy as np

from kitti_carla_ros.core.objects import TrueLight
from kitti_carla_ros.driving.route import SPACING_M
from kitti_carla_ros.recorded.records import TownPlan
from kitti_carla_ros.settings.drive import LAP_OVERLAP_M, EgoSettings
from kitti_carla_ros.simulator.axes import vector_of
from kitti_carla_ros.simulator.collisions import Collisions
from kitti_carla_ros.simulator.driver import CommandDriver, Driver, RouteDriver
from kitti_carla_ros.simulator.ego import find_ego, spawn_ego
from kitti_carla_ros.simulator.roads import PlannedRoute, Town
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.signals import Signals
from kitti_carla_ros.simulator.traffic import Traffic
from kitti_carla_ros.simulator.truth import Truth


class Scene:
    """Populates a loaded world. In an attached one it adds at most the ego."""

    def __init__(self, session: Session, endless: bool) -> None:
        settings, self._town = session.settings, Town(session.map, session.town)
        existing = find_ego(session) if settings.attach else None
        if settings.attach and existing is None:
            session.warn(
                "This world has no vehicle with the role hero, so one is added for the drive. "
                "ego_role names another, and ego_wait_s waits for it."
            )
        self.planned: PlannedRoute | None = None
        ours_to_drive = settings.control == "auto" and (existing is None or settings.route)
        if (ours_to_drive and settings.ego.speed_kmh) or (settings.route and existing is None):
            self.planned = self._town.plan(settings, endless, existing and existing.get_transform())
        if existing is None:
            start = (
                self.planned.start if self.planned else self._town.spawn_point(settings.spawn_point)
            )
            self.ego = spawn_ego(session, start)
        else:
            self.ego, start = existing, existing.get_transform()
        self._session = session
        self._start_map = vector_of(start.location)
        self.truth = Truth(session, self.ego.id)
        self.signals, self.collisions = Signals(session), Collisions(session, self.ego)

        self.driver: Driver | None = None
        if settings.control == "topic":
            self.driver = CommandDriver(session, self.ego)
        elif self.planned and settings.ego.speed_kmh:
            route = self.planned.route
            self.driver = RouteDriver(session, self.ego, route, self.truth, self.signals)
        if self.driver and existing is not None and session.guest:
            session.guest.borrow(existing)
        if existing is not None:
            self._warn_of_idle_settings(existing)
        self._route_driver = self.driver if isinstance(self.driver, RouteDriver) else None
        self.traffic = None
        if not settings.attach:
            self.traffic = Traffic(session, self.truth, self.ego, start, self._route_driver)

    @property
    def ending(self) -> str:
        """Why the drive must end with this sweep, if it must."""
        if not self._route_driver:
            return ""
        follower, laps = self._route_driver.follower, self._session.settings.laps
        if laps and follower.index * SPACING_M >= laps * follower.route.length_m + LAP_OVERLAP_M:
            return f"{laps} lap{'s' * (laps > 1)} of {follower.route.length_m:.0f} m driven"
        return follower.route.end if follower.at_end else ""

    def lights(self) -> list[TrueLight]:
        """The lights near the ego, as they are in the client's latest snapshot."""
        line = self._route_driver and self._route_driver.follower.next_light
        name = line.mark.signal if line else None
        return self.signals.near(vector_of(self.ego.get_location()), name)

    def _warn_of_idle_settings(self, ego: carla.Actor) -> None:
        wanted, usual = self._session.settings, EgoSettings()
        idle = {
            "ego.model": wanted.ego.model not in (usual.model, ego.type_id),
            "ego.speed_kmh": wanted.ego.speed_kmh not in (usual.speed_kmh, 0) and not self.driver,
            "stand_s": wanted.stand_s and not self.driver,
        }
        if names := [name for name in idle if idle[name]]:
            self._session.warn(
                f"The ego is another client's {ego.type_id}, so these have no effect: "
                f"{', '.join(names)}. kitti_carla drives it only with route or control."
            )

    def town_plan(self) -> TownPlan:
        near_map = self.planned.route.points_map if self.planned else np.array([self._start_map])
        return self._town.drawing(near_map)

    def release(self) -> list[object]:
        """Starts the traffic. Returns the commands to send with the first tick."""
        return self.traffic.release() if self.traffic else []

    def commands(self, tick: int, snapshot: carla.WorldSnapshot) -> list[object]:
        """The commands to send with a drive's `tick`. `snapshot` is of the tick before."""
        if (guest := self._session.guest) and guest.clock.frame > snapshot.frame:
            return []  # the world is ahead, so they would answer a state that has passed
        commands = self.traffic.commands(tick, snapshot) if self.traffic else []
        return commands + self.driver.commands(tick, snapshot) if self.driver else commands
