"""A connection to a server: it opens a synchronous world, and restores the server at its end."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import carla
import numpy as np

from kitti_carla_ros.core.distortion import Distorter
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.recorded.records import Simulator
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.rig import roundings
from kitti_carla_ros.settings.weather import RANGES, parse_weather
from kitti_carla_ros.simulator.attached.guest import Guest
from kitti_carla_ros.simulator.lease import (
    TIMEOUT_S,
    ServerLease,
    apply_settings,
    attempt,
    restore,
    restore_from_outside,
)
from kitti_carla_ros.simulator.server import Address
from kitti_carla_ros.simulator.versions import check_versions
from kitti_carla_ros.simulator.world import (
    ATTACHED_ROLE,
    actors_of,
    require_unused,
    town_loader,
    wait_for_rest,
)
from kitti_carla_ros.system.loopback import free_port, loopback_only
from kitti_carla_ros.system.yaml_models import suggestion

log = logging.getLogger(__name__)

_MIN_LOAD_TIMEOUT_S = 180.0
# Python aborts at exit if an image callback is still in flight.
_DRAIN_S = 0.3
# With CARLA's default of 10 ms, vehicles report a yaw rate that they do not have.
_SUBSTEP_S, _MOST_SUBSTEPS = 0.002, 16


def weather_named(text: str) -> carla.WeatherParameters:
    """The parameters of a preset's name, with any changes after it."""
    name, changes = parse_weather(text)
    presets = {p.lower(): p for p in dir(carla.WeatherParameters) if p[0].isupper()}
    if name.lower() not in presets:
        raise KittiCarlaError(f"there is no weather {name!r}. {suggestion(name, presets.values())}")
    preset = getattr(carla.WeatherParameters, presets[name.lower()])
    return carla.WeatherParameters(**_parameters_of(preset) | changes)


def _parameters_of(weather: carla.WeatherParameters) -> dict[str, float]:
    return {key: getattr(weather, key) for key in RANGES if hasattr(weather, key)}


class Session:
    """Owns the client, and every actor and callback that a drive adds to the world."""

    def __init__(self, address: Address, settings: Settings) -> None:
        self.address = address
        self.settings = settings
        self.warnings: list[str] = []
        self.rig = settings.rig
        self._warned_of: set[str] = set()
        self._held: dict[int, list[str]] = {}  # by thread
        self.traffic_manager: carla.TrafficManager | None = None
        self.guest: Guest | None = None  # once attached
        self._actor_ids: list[int] = []
        self._changed = False  # whether we have touched the world
        self._sensors: list[carla.Sensor] = []
        self._tick_callbacks: list[int] = []
        for line in roundings(settings.sensors, settings.timing):
            self.warn(line)
        views = self.rig.geometry.cameras
        self.distorters = {
            name: Distorter(views[name], rolling=bool(camera.readout_s))
            for name, camera in self.rig.cameras.items()
        }
        for name, distorter in self.distorters.items():
            for line in distorter.check(name):
                self.warn(line)
        self.client = carla.Client(address.host, address.port)
        self.client.set_timeout(TIMEOUT_S)
        try:
            self.version: str = self.client.get_server_version()
        except RuntimeError:
            raise KittiCarlaError(
                f"something listens at {address} but does not answer as CARLA does. If the server "
                "is still starting, wait for it; otherwise check the port."
            ) from None
        trusted = settings.simulation.trust_version
        if warning := check_versions(self.client.get_client_version(), self.version, trusted):
            self.warn(warning)
        # Longer than the watchdog's: when this one ends, the Traffic Manager aborts the process.
        self.client.set_timeout(max(_MIN_LOAD_TIMEOUT_S, 2 * settings.simulation.timeout_s))
        self.world = self.client.get_world()
        self._lease = ServerLease(address, self.world.get_settings())

    def warn(self, warning: str) -> None:
        """Logs a warning, and keeps it for the manifest."""
        if (held := self._held.get(threading.get_ident())) is not None:
            held.append(warning)
            return
        log.warning(warning)
        self.warnings.append(warning)

    def warn_once(self, subject: str, warning: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            self.warn(warning)

    @contextmanager
    def holding_warnings(self) -> Iterator[list[str]]:
        """Collects this thread's warnings, for the caller to give later."""
        held = self._held[threading.get_ident()] = []
        try:
            yield held
        finally:
            del self._held[threading.get_ident()]

    def open_world(self) -> Simulator:
        """Makes the world synchronous: the current one if attached, or else a fresh one."""
        settings = self.settings
        weather = weather_named(settings.weather)
        load = town_loader(self.client, self.address, settings.town)
        # Unreal's step is a float32. Builds after 0.9.16 tick twice to reach a longer double.
        tick_s = float(np.float32(settings.timing.tick_ns / 1e9))
        synchronous = {
            "synchronous_mode": True,
            "fixed_delta_seconds": tick_s,
            "no_rendering_mode": not (settings.simulation.draw_spectator and self.rig.cameras),
            "substepping": True,
            "max_substep_delta_time": max(_SUBSTEP_S, tick_s / (_MOST_SUBSTEPS - 1)),
            "max_substeps": _MOST_SUBSTEPS,
        }
        if settings.attach:
            self._remove_leftovers()
        elif not (self.address.private or settings.wipe):
            require_unused(self.world, self.address)
        # Before a load as well as after it, or runs would not repeat.
        self._changed = True
        apply_settings(self.world, synchronous)
        wait_for_rest(self.world, self.address, settings.simulation.timeout_s)
        if settings.attach:
            self.guest = Guest(self.client, self.address, settings, self.warn_once)
        else:
            self.world = load()
            apply_settings(self.world, synchronous)
            self.world.set_weather(weather)
        self.weather = _parameters_of(self.world.get_weather() if settings.attach else weather)
        self.map = self.world.get_map()
        self.blueprints = self.world.get_blueprint_library()
        self.town = (settings.town or self.map.name).rsplit("/", 1)[-1]
        embedded = self.map.name.startswith("Embedded/")
        return Simulator("embedded" if embedded else "carla", self.version, self.town)

    def look_at_map(self) -> tuple[carla.Map, str]:
        """The town's map and name. The world is touched only if it holds another town."""
        current = self.world.get_map()
        name = current.name.rsplit("/", 1)[-1]
        if self.settings.town.lower() in ("", name.lower()):
            return current, name
        self.open_world()
        return self.map, self.town

    def start_traffic_manager(self) -> None:
        """Starts a Traffic Manager in this process, and limits its open port to this machine."""
        self.traffic_manager_port = port = free_port()

        def warn_of_open_port(reason: str) -> None:
            self.warn(
                f"Other machines may reach the Traffic Manager on TCP port {port}, which has no "
                f"password ({reason}). Limiting it to this machine needs Linux 5.7 or later; "
                "otherwise block incoming connections with a firewall."
            )

        with loopback_only(port, warn_of_open_port):
            self.traffic_manager = self.client.get_trafficmanager(port)
        self.traffic_manager.set_synchronous_mode(True)

    def spawn(
        self,
        blueprint: carla.ActorBlueprint,
        at: carla.Transform,
        parent: carla.Actor | None = None,
    ) -> carla.Actor | None:
        """Spawns an actor that `close` will remove. None if the place is taken."""
        actor = self.world.try_spawn_actor(blueprint, at, attach_to=parent)
        if actor is not None:
            self._actor_ids.append(actor.id)
        return actor

    def listen(self, sensor: carla.Sensor, callback: Callable[[Any], None]) -> None:
        self._sensors.append(sensor)
        sensor.listen(callback)

    def on_tick(self, callback: Callable[[Any], None]) -> None:
        self._tick_callbacks.append(self.world.on_tick(callback))

    def remove_sensor(self, sensor: carla.Sensor) -> None:
        self._sensors.remove(sensor)
        self._actor_ids.remove(sensor.id)
        sensor.stop()
        sensor.destroy()

    def close(self) -> None:
        self.client.set_timeout(TIMEOUT_S)
        for sensor in self._sensors:
            attempt("stop a sensor", sensor.stop)
        for callback in self._tick_callbacks:
            self.world.remove_on_tick(callback)
        time.sleep(_DRAIN_S if self._sensors else 0)
        # Before the actors go, or its next step would ask for them.
        if self.traffic_manager is not None:
            attempt("stop the Traffic Manager", self.traffic_manager.shut_down)
        if not self._changed:
            self._lease.release(restored=not self._lease.inherited)
            return
        alive, original = self.address.answers(), self._lease.original
        if alive and (guest := self.guest):
            attempt("leave the world", lambda: guest.leave(original))
        self._lease.release(restored=alive and restore(self.client, self._actor_ids, original))
        if self.guest:
            self.guest.close(synchronous=original["synchronous_mode"])

    def rescue(self) -> None:
        """Restores the server from another thread, when this session's own client hangs."""
        address, original = self.address, self._lease.original
        if not address.private and address.answers():
            restored = restore_from_outside(address.host, address.port, self._actor_ids, original)
            self._lease.release(restored=restored)
        if self.guest:
            self.guest.manager.hand_back(synchronous=original["synchronous_mode"])

    def _remove_leftovers(self) -> None:
        """Removes the sensors of an attached run that was killed."""
        actors = actors_of(self.world, self.address)
        ours = [a.id for a in actors if a.attributes.get("role_name") == ATTACHED_ROLE]
        self.client.apply_batch_sync([carla.command.DestroyActor(actor_id) for actor_id in ours])
