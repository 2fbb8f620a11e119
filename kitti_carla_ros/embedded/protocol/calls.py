"""CARLA 0.9.16's remote calls. Arguments and results are structures as msgpack carries them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.names import MAP_PREFIX, TOWNS
from kitti_carla_ros.embedded.protocol.blueprints import definitions
from kitti_carla_ros.embedded.world.actors import SPECTATOR, Actor, Actors, Wire, finite
from kitti_carla_ros.embedded.world.mesh import Tag
from kitti_carla_ros.embedded.world.navigation import navigation_files
from kitti_carla_ros.embedded.world.scenery import Fixture
from kitti_carla_ros.embedded.world.signals import GREEN, RED, YELLOW
from kitti_carla_ros.embedded.world.simulation import World
from kitti_carla_ros.embedded.world.town import Town
from kitti_carla_ros.embedded.world.weather import Weather

WITHHELD = object()  # In place of a result: the caller gets no answer.

_DEFAULT_SETTINGS = [False, False, [False], True, 0.01, 10, 0, True, 3000, 2000, True]
_ANY_TAG = 255
_SPAWN_HEIGHT_M = 0.3
_SPAWN, _DESTROY, _SET_LIGHT = 0, 1, 21


def _accept(actors: Actors, actor_id: int, *_: Any) -> None:
    """Accepts a setting that changes nothing here."""
    actors.get(actor_id)


# What can be done to an actor: its call, its number as a batch command, and who does it.
_ORDERS: list[tuple[str, int | None, Callable[..., None]]] = [
    ("apply_control_to_vehicle", 2, Actors.drive),
    ("apply_control_to_walker", 4, Actors.walk),
    ("set_actor_transform", 6, Actors.set_transform),
    ("set_walker_state", 7, Actors.set_walker_state),
    ("set_actor_target_velocity", 8, Actors.set_velocity),
    ("set_actor_target_angular_velocity", 9, Actors.set_spin),
    ("set_actor_simulate_physics", 14, Actors.set_simulated),
    ("set_actor_autopilot", 16, _accept),
    ("set_vehicle_light_state", 18, Actors.set_light_bits),
    ("set_actor_location", 19, Actors.set_location),
    ("set_actor_collisions", None, Actors.set_collisions),
    ("enable_actor_constant_velocity", None, Actors.set_cruise),
    ("disable_actor_constant_velocity", None, Actors.set_cruise),
]
_ORDERS_BY_NAME = {name: order for name, _, order in _ORDERS}
_ORDERS_BY_NUMBER = {number: order for _, number, order in _ORDERS}


class Calls:
    def __init__(self, world: World, *, serves_files: bool) -> None:
        self._world, self._serves_files = world, serves_files
        self._settings: Wire = list(_DEFAULT_SETTINGS)
        self._uploaded: Town | None = None
        self._managers: dict[int, Wire] = {}
        self._manager_steps = 0
        self._manager_due = False
        self._void: dict[str, Callable[..., Any]] = {
            "load_new_episode": self._load,
            "copy_opendrive_to_file": self._upload,
            "set_weather_parameters": self._set_weather,
            "reset_all_traffic_lights": world.restart_clock,
            "reset_traffic_light_group": lambda light: world.signals.reset(light),
            "freeze_all_traffic_lights": lambda frozen: world.signals.freeze(frozen),
            "set_traffic_light_state": lambda light, state: world.signals.set_state(light, state),
            "set_traffic_light_green_time": partial(self._set_light_time, GREEN),
            "set_traffic_light_yellow_time": partial(self._set_light_time, YELLOW),
            "set_traffic_light_red_time": partial(self._set_light_time, RED),
        }
        self._valued = self._world_calls() | self._actor_calls()

    def _world_calls(self) -> dict[str, Callable[..., Any]]:
        world = self._world
        return {
            "version": lambda: world.faults.version,
            "get_episode_info": lambda: [world.episode, [world.streams.state.token]],
            "get_sensor_token": self._token,
            "get_episode_settings": lambda: self._settings,
            "set_episode_settings": self._set_settings,
            "tick_cue": self._request_tick,
            "get_available_maps": lambda: [f"/{MAP_PREFIX}{name}" for name in TOWNS],
            "get_map_info": self._map_info,
            "get_map_data": lambda: world.town.opendrive,
            "get_required_files": lambda folder: [*self._files] if folder == "Nav" else [],
            "request_file": self._file,
            "query_lights_state": lambda _client: [],
            "get_weather_parameters": lambda: world.weather,
            "project_point": self._project,
            "get_environment_objects": self._environment,
            "get_all_level_BBs": lambda tag: [entry[1] for entry in self._environment(tag)],
            "is_traffic_manager_running": lambda port: port in self._managers,
            "get_traffic_manager_running": lambda port: self._managers.get(port, ["", 0]),
            "add_traffic_manager_running": lambda at: self._managers.setdefault(at[1], at) is at,
            "destroy_traffic_manager": lambda port: self._managers.pop(port, None) is not None,
        }

    def _actor_calls(self) -> dict[str, Callable[..., Any]]:
        world = self._world
        return {
            "get_actor_definitions": definitions,
            "get_spectator": lambda: world.actors.get(SPECTATOR).wire(),
            "get_actors_by_id": lambda ids: [
                world.actors.get(i).wire() for i in ids if i in world.actors.by_id
            ],
            "get_actor_bounding_box": self._box,
            "get_physics_control": lambda actor_id: world.actors.physics_control(actor_id),
            "get_bones_transform": lambda actor_id: world.actors.bones(actor_id),
            "get_group_traffic_lights": lambda light: world.signals.group_of(light),
            "spawn_actor": self._spawn,
            "spawn_actor_with_parent": self._spawn,
            "destroy_actor": self._destroy,
            "get_vehicle_light_state": lambda actor_id: [world.actors.get(actor_id).light_bits],
            "get_vehicle_light_states": self._light_states,
        }

    def answer(self, name: str, arguments: Wire) -> Any:
        """The result in CARLA's wrapping, or None for a call that this server does not have."""
        if name == "apply_batch":
            results = [self._command(*command[0]) for command in arguments[0]]
            if arguments[1]:
                self._world.request_tick()
            return results
        try:
            if name in self._valued:
                value = self._valued[name](*arguments)
                return value if value is WITHHELD else [[1, value]]
            if name in self._void:
                self._void[name](*arguments)
            elif name in _ORDERS_BY_NAME:
                _ORDERS_BY_NAME[name](self._world.actors, *arguments)
            else:
                return None
        except KittiCarlaError as error:
            return [[0 if name in self._valued else True, [str(error)]]]
        return [[False]]

    def _command(self, number: int, fields: Wire) -> Wire:
        try:
            if number == _SPAWN:
                description, transform, parent, _attachment, _socket, afterwards = fields
                actor_id = self._spawn(description, transform, parent[-1] or 0)[0]
                for ((following, arguments),) in afterwards:
                    if following != _SPAWN:
                        self._command(following, [actor_id, *arguments[1:]])
                return [[1, actor_id]]
            if number == _DESTROY:
                self._destroy(*fields)
            elif number == _SET_LIGHT:
                self._world.signals.set_state(*fields)
            elif number in _ORDERS_BY_NUMBER:
                _ORDERS_BY_NUMBER[number](self._world.actors, *fields)
            else:
                raise KittiCarlaError(f"the embedded server lacks batch command {number}")
        except KittiCarlaError as error:
            return [[0, [str(error)]]]
        return [[1, fields[0]]]

    def _request_tick(self) -> int:
        self._manager_due = bool(self._managers)
        return self._world.request_tick()

    def _spawn(self, description: Wire, transform: Wire, parent: int = 0, *_: Any) -> Wire:
        return self._world.actors.spawn(description, transform, parent).wire()

    def _project(self, start: Wire, direction: Wire, reach_m: float) -> Wire:
        origin, along = finite(start), finite(direction) / (math.hypot(*direction) or 1)
        metres, tag = (hit := self._world.first_hit(origin, along, reach_m)) or (0.0, 0)
        return [hit is not None, [(origin + metres * along).tolist(), tag]]

    def _set_light_time(self, state: int, light_id: int, seconds: float) -> None:
        self._world.signals.set_time(state, light_id, seconds)

    def _box(self, actor_id: int) -> Wire:
        """Empty for an actor that has gone: an error would abort a Traffic Manager's process."""
        return self._world.actors.by_id.get(actor_id, Actor(actor_id, [])).box

    def _destroy(self, actor_id: int) -> bool:
        self._world.actors.destroy(actor_id)
        return True

    def _token(self, number: int) -> Wire:
        if number not in self._world.streams.open:
            raise KittiCarlaError(f"stream {number} not found; its sensor may have been destroyed")
        return [self._world.streams.open[number].token]

    def _set_settings(self, settings: Wire) -> int:
        step_s = settings[2][-1] or None
        if step_s is not None and not 1e-6 <= step_s <= 10:
            raise KittiCarlaError(f"fixed_delta_seconds is {step_s}; set it from 1e-6 to 10")
        self._settings = settings
        self._world.synchronous, self._world.fixed_step_s = settings[0], step_s
        self._world.longest_substep_s = settings[4] if settings[3] else math.inf
        return self._world.frame

    def _set_weather(self, values: Wire) -> None:
        self._world.weather = Weather(*finite(values).tolist())

    def _upload(self, opendrive: str, _parameters: Wire) -> None:
        if self._uploaded is None or self._uploaded.opendrive != opendrive:
            self._uploaded = Town.from_opendrive("OpenDriveMap", opendrive)

    def _load(self, path: str, reset_settings: bool, _layers: int) -> None:
        name, town = path.rpartition("/")[2], self._world.town
        if name == "OpenDriveMap" and self._uploaded:
            town = self._uploaded
        elif name in TOWNS and name != town.name:
            town = Town.generated(name)
        elif name not in ("", town.name):
            raise KittiCarlaError(
                f"map {path!r} not found; the embedded server has {', '.join(TOWNS)}"
            )
        if reset_settings:
            self._set_settings(list(_DEFAULT_SETTINGS))
        self._world.load(town)

    def _map_info(self) -> Wire:
        town = self._world.town
        points = [
            [[x, y, z + _SPAWN_HEIGHT_M], [0, math.degrees(yaw), 0]]
            for (x, y, z), yaw in town.spawn_points
        ]
        return [MAP_PREFIX + town.name, points]

    @property
    def _files(self) -> dict[str, bytes]:
        return navigation_files(self._world.town) if self._serves_files else {}

    def _file(self, name: str) -> bytes:
        if name not in self._files:
            raise KittiCarlaError(f"file {name!r} not found; the world may have been reloaded")
        return self._files[name]

    def _environment(self, tag: int) -> Wire:
        fixtures = self._world.town.scenery.fixtures
        # CARLA lists each mesh, so the first parked car has its windows as a second object.
        cars = [fixture for fixture in fixtures if fixture.tag == Tag.CAR]
        listed = enumerate([*fixtures, *(car._replace(extent=car.extent / 2) for car in cars[:1])])
        return [_environment_object(n, f) for n, f in listed if tag in (f.tag, _ANY_TAG)]

    def _light_states(self) -> Any:
        """Answers the Traffic Manager's call of each step, and counts its synchronous steps."""
        self._manager_steps += self._manager_due
        self._manager_due = False
        if 0 < self._world.faults.hung_traffic_manager <= self._manager_steps:
            return WITHHELD
        actors = self._world.actors.solid
        return [[a.id, a.light_bits] for a in actors if a.description[1].startswith("vehicle.")]


def _environment_object(number: int, fixture: Fixture) -> Wire:
    angles = [math.degrees(fixture.pitch), math.degrees(fixture.yaw), 0]
    box = [fixture.centre.tolist(), fixture.extent.tolist(), angles, 0]
    # As large, and as unrelated to any other id, as the hash that Unreal gives.
    identifier = (number + 1) * 0x9E3779B97F4A7C15 % 2**64
    name = f"{Tag(fixture.tag).name.title()}_{number}"
    return [[fixture.foot.tolist(), angles], box, identifier, name, int(fixture.tag)]
