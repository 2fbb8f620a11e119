"""The actors of one episode: spawning, commanding and destroying them."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.faults import Faults
from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.protocol.blueprints import MODELS, WALKER_CONTROLLER
from kitti_carla_ros.embedded.protocol.streams import Streams
from kitti_carla_ros.embedded.rendering.embree import Scene
from kitti_carla_ros.embedded.world import drive_train
from kitti_carla_ros.embedded.world.bodies import (
    BODY,
    OTHER,
    RECORD,
    VEHICLE,
    WALKER,
    place,
    rotation,
)
from kitti_carla_ros.embedded.world.catalogue import PAINTS, VehicleModel, WalkerModel
from kitti_carla_ros.embedded.world.contacts import first_touched, touched_actor
from kitti_carla_ros.embedded.world.mesh import TAG
from kitti_carla_ros.embedded.world.people import GAIT_POSES, walker_meshes
from kitti_carla_ros.embedded.world.sensors import KINDS, Sensor, new_sensor
from kitti_carla_ros.embedded.world.signal_control import signal_actors
from kitti_carla_ros.embedded.world.town import Town
from kitti_carla_ros.embedded.world.vehicles import vehicle_mesh

Wire = list[Any]  # A structure as msgpack carries it.
SPECTATOR = 1
_LARGEST = 1e7


@dataclass
class Actor:
    id: int
    description: Wire
    parent: int = 0
    box: Wire = field(default_factory=lambda: [[0, 0, 0], [0, 0, 0], [0, 0, 0], 0])
    meshes: list[Array] = field(default_factory=list)
    sensor: Sensor | None = None
    light_bits: int = 0

    def wire(self) -> Wire:
        tags = np.unique(self.meshes[0][:, TAG]).astype(np.uint8).tobytes() if self.meshes else b""
        token = self.sensor.stream.token if self.sensor else b""
        return [self.id, self.parent, self.description, self.box, tags, token]


@cache
def _shapes(model: VehicleModel | WalkerModel) -> tuple[list[Array], list[Scene]]:
    meshes = walker_meshes(model) if isinstance(model, WalkerModel) else [vehicle_mesh(model)]
    return meshes, [Scene(shape, TAG) for shape in meshes]


def finite(values: Any) -> Array:
    array = np.array(values, float)
    if not np.all(np.abs(array) < _LARGEST):
        raise KittiCarlaError(f"{values} is out of range; give finite numbers")
    return array


def _pose(transform: Wire) -> Array:
    (x, y, z), degrees = transform
    if not all(abs(number) < _LARGEST for number in (x, y, z, *degrees)):
        raise KittiCarlaError(f"{transform} is out of range; give finite numbers")
    return np.array([x, y, z, *(math.radians(d - 360 * round(d / 360)) for d in degrees)])


class Actors:
    """The world's actors.

    Row n of `bodies` and `records` belongs to the nth actor, and a parent precedes its child.
    """

    def __init__(self, town: Town, streams: Streams, faults: Faults) -> None:
        self._town, self._streams, self._faults = town, streams, faults
        self.by_id: dict[int, Actor] = {}
        self.bodies: Array = np.zeros(0, BODY)
        self.records: Array = np.zeros(0, RECORD)
        self._last_id = 0
        self._add(Actor(SPECTATOR, [0, "spectator", []]), np.zeros(1, BODY))
        for type_id, pose, box in signal_actors(town):
            row, actor_id = np.zeros(1, BODY), self._last_id + 1
            row["position"], row["angles"], row["resting"] = pose[:3], pose[3:], True
            self._add(Actor(actor_id, [0, type_id, []], box=[*box, actor_id]), row)
        self._last_fixed_id = self._last_id

    def get(self, actor_id: int) -> Actor:
        if actor_id not in self.by_id:
            raise KittiCarlaError(f"actor {actor_id} not found; it may have been destroyed")
        return self.by_id[actor_id]

    def body(self, actor_id: int, kind: int | None = None) -> Any:
        """The actor's row, as a view."""
        body = self.bodies[self._rows[self.get(actor_id).id]]
        if kind is not None and body["kind"] != kind:
            raise KittiCarlaError(f"actor {actor_id} is not of the kind that this call is for")
        return body

    def spawn(self, description: Wire, transform: Wire, parent: int) -> Actor:
        name, attributes = description[1], {key: value for key, _, value in description[2]}
        actor = Actor(self._last_id + 1, description, self.get(parent).id if parent else 0)
        row, pose = np.zeros(1, BODY), _pose(transform)
        row["position"], row["angles"], row["mount"] = pose[:3], pose[3:], pose
        if name in KINDS:
            stream = self._streams.create()
            try:
                actor.sensor = new_sensor(KINDS[name], attributes, stream, self._faults)
            except KittiCarlaError:
                self._streams.remove(stream)
                raise
        elif name in MODELS and not parent:
            self._embody(actor, row[0], MODELS[name], attributes)
            parked = first_touched(row[0], self._town.parked_boxes) >= 0
            if parked or touched_actor(row[0], self.bodies, True):
                raise KittiCarlaError("Spawn failed because of collision at spawn position")
        elif name != WALKER_CONTROLLER:
            raise KittiCarlaError(
                f"the embedded server cannot spawn {name} here; use its blueprint library, "
                "and attach only sensors and controllers"
            )
        self._add(actor, row)
        return actor

    def _embody(
        self, actor: Actor, body: Any, model: VehicleModel | WalkerModel, attributes: dict[str, str]
    ) -> None:
        actor.meshes = _shapes(model)[0]
        extent = [size / 2 for size in model.size]
        body["extent"], body["simulated"], body["dropped"] = extent, True, True
        self._let_rays_hit(body, model)
        if isinstance(model, WalkerModel):
            body["kind"], body["direction"] = WALKER, (1, 0, 0)
            radius, half_height = model.capsule
            centre_z, extent = half_height - extent[2], [radius, radius, half_height]
        else:
            body["kind"], body["centre_z"] = VEHICLE, extent[2]
            body["two_wheeler"], centre_z = model.wheels == 2, extent[2]
            drive_train.install(body, drive_train.drive_train_of(model))
            body["torques"] *= not self._faults.stuck_vehicles
            body["speed_limit_kmh"] = self._town.style.speed_limit_kmh
            body["colour"] = attributes["color"].split(",") if "color" in attributes else PAINTS[0]
            if self._faults.zero_width_bikes and model.wheels == 2:
                extent[1] = 0.0
        actor.box = [[0, 0, centre_z], extent, [0, 0, 0], actor.id]

    def _let_rays_hit(self, body: Any, model: VehicleModel | WalkerModel) -> None:
        if not (isinstance(model, WalkerModel) and self._faults.lidar_misses_walkers):
            scenes = _shapes(model)[1]
            body["scenes"][: len(scenes)] = [scene.handle for scene in scenes]

    def _add(self, actor: Actor, row: Array) -> None:
        self._last_id = row["id"] = actor.id
        self.by_id[actor.id] = actor
        self._arrange(np.concatenate([self.bodies, row], dtype=BODY), np.arange(len(self.bodies)))

    def destroy(self, actor_id: int) -> None:
        sensor = self.get(actor_id).sensor
        if actor_id <= self._last_fixed_id:
            raise KittiCarlaError("the spectator and the signals cannot be destroyed")
        if sensor:
            self._streams.remove(sensor.stream)
        del self.by_id[actor_id]
        kept = np.flatnonzero(self.bodies["id"] != actor_id)
        self._arrange(self.bodies[kept], kept)

    def _arrange(self, bodies: Array, kept: Array) -> None:
        records = np.zeros(len(bodies), RECORD)
        records["velocity"][: len(kept)] = self.records["velocity"][kept]
        self.bodies, self.records = bodies, records
        self._rows = {actor_id: row for row, actor_id in enumerate(self.by_id)}
        actors = list(self.by_id.values())
        bodies["parent"] = [self._rows.get(actor.parent, -1) for actor in actors]
        self.sensors = [
            (a.sensor, records["pose"][row]) for row, a in enumerate(actors) if a.sensor
        ]
        self.owners = {actor.sensor: actor.parent for actor in actors if actor.sensor}
        self.solid = [actor for actor in actors if actor.meshes]

    def set_transform(self, actor_id: int, transform: Wire) -> None:
        """Moves an actor, relative to its parent if it has one. A vehicle keeps its speed."""
        row, pose = self._rows[self.get(actor_id).id], _pose(transform)
        if not (self._faults.frozen_walkers and self.bodies[row]["kind"] == WALKER):
            place(self.bodies, row, pose)

    def set_location(self, actor_id: int, location: Wire) -> None:
        body = self.body(actor_id)
        angles = body["mount"][3:] if body["parent"] >= 0 else body["angles"]
        self.set_transform(actor_id, [location, np.degrees(angles)])

    def set_velocity(self, actor_id: int, velocity: Wire) -> None:
        body, (x, y, _) = self.body(actor_id), finite(velocity)
        if body["simulated"]:
            c, s = math.cos(body["angles"][1]), math.sin(body["angles"][1])
            body["speed"], body["slide"] = x * c + y * s, y * c - x * s
            body["velocity"][:2] = x, y

    def set_spin(self, actor_id: int, spin_deg: Wire) -> None:
        """Sets the angular velocity, which must be zero: steering alone turns a vehicle."""
        if finite(spin_deg).any():
            raise KittiCarlaError("the embedded server takes only a zero angular velocity")
        body = self.body(actor_id)
        body["rates"] = body["steer_now"] = body["wheel_angle"] = 0

    def set_cruise(self, actor_id: int, local_velocity: Wire | None = None) -> None:
        body = self.body(actor_id, VEHICLE)
        body["cruising"] = local_velocity is not None
        if local_velocity is not None:
            body["speed"], body["slide"], _ = finite(local_velocity)

    def set_simulated(self, actor_id: int, simulated: bool) -> None:
        body = self.body(actor_id)
        if body["kind"] != OTHER and body["simulated"] != simulated:
            body["simulated"], body["dropped"] = simulated, True
            for name in "velocity", "rates", "speed", "slide", "omega":
                body[name] = 0

    def set_collisions(self, actor_id: int, enabled: bool) -> None:
        """Without collisions, rays pass through an actor that the cameras still see."""
        body = self.body(actor_id)
        body["scenes"] = 0
        if enabled and (model := MODELS.get(self.get(actor_id).description[1])):
            self._let_rays_hit(body, model)

    def drive(self, actor_id: int, control: Wire) -> None:
        body = self.body(actor_id, VEHICLE)
        # In this order min and max also turn a NaN into the lower limit.
        body["throttle"], body["brake"] = min(1, max(0, control[0])), min(1, max(0, control[2]))
        body["steer"] = min(1, max(-1, control[1]))
        if body["reverse"] != control[4]:
            body["gear"] = body["next_gear"] = -1 if control[4] else 1
        elif control[5]:
            body["gear"] = body["next_gear"] = min(max(control[6], -1), body["top_gear"])
        body["hand_brake"], body["reverse"], body["manual"] = control[3:6]

    def physics_control(self, actor_id: int) -> Wire:
        body, model = self.body(actor_id, VEHICLE), MODELS[self.get(actor_id).description[1]]
        assert isinstance(model, VehicleModel)
        return drive_train.physics_control(body, drive_train.drive_train_of(model))

    def bones(self, actor_id: int) -> Wire:
        """A walker's feet alone: in the world, on the walker, and on their parent bones."""
        body, feet = self.body(actor_id, WALKER), []
        swing = 0.35 * math.sin(math.tau * body["pose"] / GAIT_POSES)
        for name, side in ("crl_foot__L", -1), ("crl_foot__R", 1):
            own = [side * swing * (not self._faults.frozen_limbs), side * 0.1, -body["extent"][2]]
            world = body["position"] + rotation(*body["angles"]) @ own
            feet.append([name, *([np.array(at).tolist(), [0, 0, 0]] for at in (world, own, own))])
        return [feet]

    def walk(self, actor_id: int, control: Wire) -> None:
        body = self.body(actor_id, WALKER)
        values = finite([*control[0], control[1]])
        body["direction"], body["pace"] = values[:3], values[3]

    def set_walker_state(self, actor_id: int, transform: Wire, speed: float) -> None:
        """Puts a walker's feet, and not its middle, at a place."""
        (x, y, z), angles = transform
        half_height = self.body(actor_id, WALKER)["extent"][2]
        self.set_transform(actor_id, [[x, y, z + half_height], angles])
        yaw = math.radians(angles[1])
        self.walk(actor_id, [[math.cos(yaw), math.sin(yaw), 0], speed])

    def set_light_bits(self, actor_id: int, bits: Any) -> None:
        self.get(actor_id).light_bits = bits[0] if isinstance(bits, list) else bits
