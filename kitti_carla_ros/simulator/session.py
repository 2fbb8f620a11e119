"""A synchronous world on a server, and leaving that server as it was found."""

import logging
import time
from collections.abc import Callable
from typing import Any

import carla
import numpy as np

from kitti_carla_ros.core.distortion import WIDEST_DEG, Distorter
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.recording.records import Simulator
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.rig import roundings
from kitti_carla_ros.settings.weather import RANGES, parse_weather
from kitti_carla_ros.simulator.lease import ServerLease
from kitti_carla_ros.simulator.restore import (
    TIMEOUT_S,
    apply_settings,
    attempt,
    restore,
    restore_from_outside,
)
from kitti_carla_ros.simulator.server import Address, read_opendrive
from kitti_carla_ros.simulator.versions import version_warnings
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.loopback import free_port, loopback_only
from kitti_carla_ros.system.yaml_models import suggestion

log = logging.getLogger(__name__)

_MIN_LOAD_TIMEOUT_S = 180.0
# Python aborts at exit if an image callback is still in flight.
_DRAIN_S = 0.3
# With CARLA's default of 10 ms, vehicles report a yaw rate that they do not have.
_SUBSTEP_S, _MOST_SUBSTEPS = 0.002, 16
_REST_S, _OTHER_TICKER_S = 0.25, 1.0
OUR_ROLE, ATTACHED_ROLE = "kitti_carla", "kitti_carla_attached"
ONE_TICKER = (
    "During a drive only kitti_carla may tick. Make the other script wait with "
    "world.wait_for_tick(), as generate_traffic.py does with --asynch, or stop it."
)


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
    def __init__(self, address: Address, settings: Settings) -> None:
        self.address = address
        self.settings = settings
        self.warnings: list[str] = []
        self.rig = settings.rig
        self._warned_of: set[str] = set()
        self.traffic_manager: carla.TrafficManager | None = None
        self._actor_ids: list[int] = []
        self._borrowed: list[int] = []
        self._changed = False  # whether we have touched the world
        self._sensors: list[carla.Sensor] = []
        self._tick_callbacks: list[int] = []
        for line in roundings(settings.sensors, settings.timing):
            self.warn(line)
        self.distorters = {name: self._distorter(name) for name in self.rig.cameras}
        self.client = carla.Client(address.host, address.port)
        self.client.set_timeout(TIMEOUT_S)
        try:
            self.version: str = self.client.get_server_version()
        except RuntimeError:
            raise KittiCarlaError(
                f"something listens at {address} but does not answer as CARLA does. If the server "
                "is still starting, wait for it; otherwise check the port."
            ) from None
        for warning in version_warnings(self.client.get_client_version(), self.version):
            self.warn(warning)
        # Longer than the watchdog's: when this one ends, the Traffic Manager aborts the process.
        self.client.set_timeout(max(_MIN_LOAD_TIMEOUT_S, 2 * settings.simulation.timeout_s))
        self.world = self.client.get_world()
        self._lease = ServerLease(address, self.world.get_settings())

    def warn(self, warning: str) -> None:
        """Says it now, and keeps it for the manifest."""
        log.warning(warning)
        self.warnings.append(warning)

    def warn_once(self, subject: str, warning: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            self.warn(warning)

    def open_world(self) -> Simulator:
        """Makes the world synchronous: the one that stands if attached, or else a fresh one."""
        settings = self.settings
        weather, load = weather_named(settings.weather), self._loader()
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
        else:
            self._require_unused()
        # Before a load as well as after it, or runs would not repeat.
        self._changed = True
        apply_settings(self.world, synchronous)
        self._wait_for_rest()
        if not settings.attach:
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

    def borrow(self, vehicle: carla.Actor) -> None:
        """Notes that we drive another client's vehicle, which `close` then brakes."""
        self._borrowed.append(vehicle.id)

    def start_traffic_manager(self) -> None:
        """Starts one in this process. CARLA opens its port on every interface, so we limit it."""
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
        brake = carla.VehicleControl(brake=1.0)
        stops = [carla.command.ApplyVehicleControl(i, brake) for i in self._borrowed]
        if (alive := self.address.answers()) and stops:
            attempt("brake the ego", lambda: self.client.apply_batch_sync(stops))
        original = self._lease.original
        self._lease.release(restored=alive and restore(self.client, self._actor_ids, original))

    def rescue(self) -> None:
        """Restores the server from another thread, when this session's own client hangs."""
        address, original = self.address, self._lease.original
        if not address.private and address.answers():
            restored = restore_from_outside(address.host, address.port, self._actor_ids, original)
            self._lease.release(restored=restored)

    def _distorter(self, camera: str) -> Distorter:
        distorter = Distorter(self.rig.geometry.cameras[camera])
        why = f"more than {WIDEST_DEG:g} degrees off its axis, or beyond its distortion's range"
        if distorter.black_share > 0.5:
            raise KittiCarlaError(
                f"most pixels of the camera {camera} look {why}. Check its fx or fov_deg, and its "
                "distortion."
            )
        if distorter.black_share > 0:
            self.warn(f"{camera}: {distorter.black_share:.2%} of its pixels look {why}: black.")
        if distorter.magnification > 1.05:
            self.warn(
                f"{camera}: its lens is so wide that the image's middle is magnified "
                f"{distorter.magnification:.1f} times from what is rendered."
            )
        return distorter

    def _actors(self) -> carla.ActorList:
        """The world's actors, of which a new client knows none before its first frame."""
        if not self.world.get_settings().synchronous_mode:
            self.world.wait_for_tick()
            return self.world.get_actors()
        time.sleep(_REST_S)
        frame = self.world.get_snapshot().frame
        time.sleep(_OTHER_TICKER_S)
        if self.world.get_snapshot().frame != frame:
            raise KittiCarlaError(
                f"another client is ticking the server at {self.address}. {ONE_TICKER}"
            )
        self.world.tick()
        return self.world.get_actors()

    def _remove_leftovers(self) -> None:
        """Removes the sensors of an attached run that was killed."""
        ours = [a.id for a in self._actors() if a.attributes.get("role_name") == ATTACHED_ROLE]
        self.client.apply_batch_sync([carla.command.DestroyActor(actor_id) for actor_id in ours])

    def _require_unused(self) -> None:
        """Refuses to load over another client's actors. A killed run's own do not count."""
        if self.address.private or self.settings.wipe:
            return
        actors = list(self._actors())
        ours = [actor for actor in actors if actor.attributes.get("role_name") == OUR_ROLE]
        known = {*(actor.id for actor in ours), *(a.parent.id for a in ours if a.parent)}
        moving = (actor for actor in actors if actor.type_id.startswith(("vehicle.", "walker.")))
        if count := sum(actor.id not in known for actor in moving):
            raise KittiCarlaError(
                f"the world at {self.address} holds {count} actors of another client, which "
                "loading would remove. Record among them with --attach, or allow that with --wipe."
            )

    def _wait_for_rest(self) -> None:
        """An asynchronous server saves up the cues that it gets, and now works them off."""
        deadline, frame = awake_s() + self.settings.simulation.timeout_s, -1
        while frame != (frame := self.world.get_snapshot().frame):
            if awake_s() > deadline:
                raise KittiCarlaError(f"the server at {self.address} keeps ticking. {ONE_TICKER}")
            time.sleep(_REST_S)

    def _loader(self) -> Callable[[], carla.World]:
        town = self.settings.town
        if not town:
            return lambda: self.client.reload_world(False)
        if (opendrive := read_opendrive(town)) is not None:
            parameters = carla.OpendriveGenerationParameters(
                2.0, 500.0, 0.0, 0.6, True, True, False
            )
            return lambda: self.client.generate_opendrive_world(opendrive, parameters, False)
        names = sorted(path.rsplit("/", 1)[-1] for path in self.client.get_available_maps())
        matches = [name for name in names if name.lower() == town.rsplit("/", 1)[-1].lower()]
        if not matches:
            raise KittiCarlaError(
                f"the server at {self.address} has no map {town!r}. {suggestion(town, names)} "
                "Town06 and Town07 come with CARLA's additional maps."
            )
        return lambda: self.client.load_world(matches[0], False)
