"""The world's objects: their kinds, boxes and stable 16-bit ids."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import carla
import numpy as np

from kitti_carla_ros.core.geometry import Array, invert, pose_matrix, transform_points
from kitti_carla_ros.core.objects import UNIT_CORNERS, Kind, TrueObject, Vector
from kitti_carla_ros.core.quaternions import Quat, multiply, rotate
from kitti_carla_ros.driving.follower import OBSTACLE
from kitti_carla_ros.simulator.axes import carla_location, quat_of, spin_of, vector_of, yaw_deg_of
from kitti_carla_ros.simulator.identities import MOVER, ObjectBoxes
from kitti_carla_ros.simulator.session import Session

# Beyond this a car is a few pixels high, and far outside any usual LiDAR's range.
_SCENERY_RADIUS_M = 200.0
_SCENERY_KINDS: dict[str, Kind] = {
    "Car": "car", "Truck": "truck", "Bus": "bus", "Train": "tram",
    "Motorcycle": "motorcycle", "Bicycle": "bicycle",
}  # fmt: skip
_VAN_HEIGHT_M = 1.95  # scenery has one tag for cars and vans
_RIDDEN_LWH = {"bicycle": (1.75, 0.65, 1.8), "motorcycle": (2.1, 0.85, 1.7)}
_LOWEST_WITH_RIDER_M = 1.3
_FLAT_M = 0.1
# A walker's length and width over its height. For CARLA's adults that gives KITTI's mean.
_BODY_LENGTH, _BODY_WIDTH = 0.45, 0.35
_CHILD_M, _ADULT_M = 1.2, 1.5
_NO_TURN = (0.0, 0.0, 0.0, 1.0)
_INSIDE_M = 0.1
_QUARTER_TURN = (0.0, 0.0, math.sqrt(0.5), math.sqrt(0.5))


@dataclass(frozen=True)
class _Actor:
    instance: int
    kind: Kind
    centre_actor: Vector
    quat_actor_box: Quat
    size_lwh: Vector


def boxes_of(objects: Sequence[TrueObject]) -> ObjectBoxes:
    if not objects:
        return ObjectBoxes(np.empty(0, np.uint16), np.empty((0, 4, 4)), np.empty((0, 3)))
    T_map_box = pose_matrix([o.centre_map for o in objects], [o.quat_xyzw for o in objects])
    instances = np.array([o.instance for o in objects], np.uint16)
    return ObjectBoxes(instances, invert(T_map_box), np.array([o.size_lwh for o in objects]) / 2)


class Truth:
    """Knows every object's kind, box and id.

    Ids count from 1 in the order of creation, so they never depend on the server's own.
    """

    def __init__(self, session: Session, ego_id: int) -> None:
        self._session = session
        self.ego_id = ego_id
        self._known = {ego_id}  # actors with a box or without
        self._actors: dict[int, _Actor] = {}  # replaced and never changed, for `frozen`
        self._repaired: set[str] = set()
        self._scenery = _read_scenery(session.world)
        self._scenery_boxes = boxes_of(self._scenery)
        self._scenery_centres = np.array([o.centre_map for o in self._scenery]).reshape(-1, 3)
        self._ids = itertools.cycle(range(len(self._scenery) + 1, 2**16))
        self.velocities_map: dict[int, Vector] = {}  # of actors that we move, which report none
        self.walkers_lag_s = 0.0  # since we last put ours in place

    def add(self, actor: carla.Actor, kind: Kind) -> None:
        self._known.add(actor.id)
        box = actor.bounding_box
        centre, size = vector_of(box.location), _size_of(box)
        if not any(size):  # it has gone again
            return
        if kind in _RIDDEN_LWH and (min(size) < _FLAT_M or size[2] < _LOWEST_WITH_RIDER_M):
            centre, size = self._repair(actor.type_id, _RIDDEN_LWH[kind], centre, size)
        quat = quat_of(box.rotation)
        if kind == "pedestrian":
            (centre, size), quat = _body_box(actor, centre, size), _NO_TURN
        self._actors = self._actors | {actor.id: _Actor(0, kind, centre, quat, size)}
        self.renew(actor.id)

    def add_new_actors(self, snapshot: carla.WorldSnapshot) -> None:
        """Gives a box to each vehicle and walker that another client has spawned."""
        present = {state.id for state in snapshot}
        if not (new := sorted(present - self._known)):
            return
        # Those that are gone free their ids. One with a higher number is still to appear.
        self._actors = {
            i: actor for i, actor in self._actors.items() if i in present or i > max(present)
        }
        self._known.update(new)
        for actor in self._session.world.get_actors(new):
            if kind := _kind_of(actor):
                self.add(actor, kind)

    def obstacles(self, snapshot: carla.WorldSnapshot, ego_map: Vector, radius_m: float) -> Array:
        """The actors near the ego, as `OBSTACLE`."""
        rows, ego = [], carla_location(ego_map)
        for actor_id, actor, state in self._present(snapshot):
            transform = state.get_transform()
            if transform.location.distance(ego) < radius_m:
                velocity = self._velocity(state, snapshot)
                length, width, _ = actor.size_lwh
                place, yaw = (
                    vector_of(transform.location),
                    math.radians(yaw_deg_of(transform.rotation)),
                )
                rows.append((actor_id, place, yaw, (length / 2, width / 2), velocity[:2]))
        return np.array(rows, OBSTACLE)

    def movers(self, snapshot: carla.WorldSnapshot, actor_ids: list[int]) -> Array:
        """Those of the actors that have a box, as `MOVER`."""
        rows = []
        for actor_id in actor_ids:
            if (actor := self._actors.get(actor_id)) and (state := snapshot.find(actor_id)):
                place = vector_of(state.get_transform().location)
                motion = self._velocity(state, snapshot), spin_of(state.get_angular_velocity())
                lag_s = self.walkers_lag_s * (actor.kind == "pedestrian")
                rows.append((actor_id, actor.instance, place, *motion, lag_s))
        return np.array(rows, MOVER)

    def renew(self, actor_id: int) -> None:
        """Gives an actor a new instance id, as one that was teleported needs for tracking."""
        used = {actor.instance for actor in self._actors.values()}
        instance = next(i for i in self._ids if i not in used)
        renewed = dataclasses.replace(self._actors[actor_id], instance=instance)
        self._actors = self._actors | {actor_id: renewed}

    def frozen(self) -> "Truth":
        """A copy that keeps this tick's ids and velocities, while the world goes on."""
        kept = object.__new__(Truth)  # on every tick, so not by the slow `copy`
        kept.__dict__.update(self.__dict__)
        return kept

    def scenery_near(self, position_map: Vector, radius_m: float) -> ObjectBoxes:
        near = self._near(position_map, radius_m)
        return ObjectBoxes(*(column[near] for column in self._scenery_boxes))

    def objects(
        self, snapshot: carla.WorldSnapshot, ego_map: Vector
    ) -> tuple[list[TrueObject], Array]:
        """The objects at that tick, and their actor ids (0 for scenery)."""
        radius_m = max(_SCENERY_RADIUS_M, self._session.rig.reach_m)
        objects = [self._scenery[i] for i in self._near(ego_map, radius_m)]
        actor_ids = [0] * len(objects)
        for actor_id, actor, state in self._present(snapshot):
            transform = state.get_transform()
            quat, (x, y, z) = quat_of(transform.rotation), vector_of(transform.location)
            dx, dy, dz = rotate(quat, actor.centre_actor)
            objects.append(
                TrueObject(
                    instance=actor.instance,
                    kind=actor.kind,
                    scenery=False,
                    centre_map=(x + dx, y + dy, z + dz),
                    quat_xyzw=multiply(quat, actor.quat_actor_box),
                    size_lwh=actor.size_lwh,
                    velocity_map=self._velocity(state, snapshot),
                )
            )
            actor_ids.append(actor_id)
        return objects, np.array(actor_ids, np.int64)

    def _present(
        self, snapshot: carla.WorldSnapshot
    ) -> Iterator[tuple[int, _Actor, carla.ActorSnapshot]]:
        guest = self._session.guest
        for actor_id, actor in self._actors.items():
            # The Traffic Manager destroys vehicles that stay stuck.
            state = snapshot.find(actor_id)
            if state is not None and not (guest and guest.actors.is_hidden(state)):
                yield actor_id, actor, state

    def _velocity(self, state: carla.ActorSnapshot, snapshot: carla.WorldSnapshot) -> Vector:
        velocity = self.velocities_map.get(state.id) or vector_of(state.get_velocity())
        if (guest := self._session.guest) and not any(velocity):
            return guest.actors.velocity_of(state.id, snapshot.frame)
        return velocity

    def _near(self, position_map: Vector, radius_m: float) -> Array:
        reach_m = np.linalg.norm(self._scenery_centres - position_map, axis=1)
        return np.flatnonzero(reach_m - self._scenery_boxes.halves_m[:, 0] < radius_m)

    def _repair(
        self, model: str, usual: Vector, centre: Vector, size: Vector
    ) -> tuple[Vector, Vector]:
        """A two-wheeler's corrected centre and size.

        Some versions give two-wheelers a flat or displaced box, or one without the rider.
        """
        flat = min(size) < _FLAT_M
        repaired = usual if flat else (size[0], max(size[1], usual[1]), usual[2])
        if model not in self._repaired:
            self._repaired.add(model)
            found, used = (" x ".join(f"{m:.2f}" for m in lwh) for lwh in (size, repaired))
            self._session.warn(f"Repaired the box of {model} from {found} m to {used} m.")
        return (0.0 if flat else centre[0], 0.0, repaired[2] / 2), repaired


def _kind_of(actor: carla.Actor) -> Kind | None:
    if actor.type_id.startswith("walker."):
        return "pedestrian"
    if not actor.type_id.startswith("vehicle."):
        return None
    named = actor.attributes.get("base_type", "").lower()
    usual: Kind = "bicycle" if actor.attributes.get("number_of_wheels") == "2" else "car"
    return next((kind for kind in get_args(Kind) if kind == named), usual)


def _body_box(walker: carla.Actor, centre: Vector, size: Vector) -> tuple[Vector, Vector]:
    """A walker's centre and size.

    The server's box is the collision capsule, 0.38 m square, and some children's is an adult's.
    """
    too_tall = walker.attributes.get("age") == "child" and size[2] > _ADULT_M
    height, feet = _CHILD_M if too_tall else size[2], centre[2] - size[2] / 2
    return (0.0, 0.0, feet + height / 2), (_BODY_LENGTH * height, _BODY_WIDTH * height, height)


def _size_of(box: carla.BoundingBox) -> Vector:
    return 2 * abs(box.extent.x), 2 * abs(box.extent.y), 2 * abs(box.extent.z)


def _read_scenery(world: carla.World) -> list[TrueObject]:
    found = [
        (item, kind)
        for label, kind in _SCENERY_KINDS.items()
        for item in world.get_environment_objects(getattr(carla.CityObjectLabel, label))
    ]
    objects: list[TrueObject] = []
    for item, kind in sorted(found, key=lambda pair: pair[0].id):
        box = item.bounding_box  # already in world coordinates
        (length, width, height), quat = _size_of(box), quat_of(box.rotation)
        if min(length, width, height) < _FLAT_M:
            continue
        if width > length:  # a mesh that was modelled along y
            length, width, quat = width, length, multiply(quat, _QUARTER_TURN)
        objects.append(
            TrueObject(
                instance=len(objects) + 1,
                kind="van" if kind == "car" and height > _VAN_HEIGHT_M else kind,
                scenery=True,
                centre_map=vector_of(box.location),
                quat_xyzw=quat,
                size_lwh=(length, width, height),
                velocity_map=(0.0, 0.0, 0.0),
            )
        )
    whole = _without_parts(objects)
    return [dataclasses.replace(item, instance=n) for n, item in enumerate(whole, 1)]


def _without_parts(objects: list[TrueObject]) -> list[TrueObject]:
    """Drops boxes inside another: the server lists each mesh of a parked vehicle."""
    kept: list[TrueObject] = []
    for item in sorted(objects, key=lambda o: -math.prod(o.size_lwh)):
        near = [o for o in kept if math.dist(o.centre_map, item.centre_map) < o.size_lwh[0]]
        if not any(_contains(other, item) for other in near):
            kept.append(item)
    return sorted(kept, key=lambda o: o.instance)


def _contains(outer: TrueObject, inner: TrueObject) -> bool:
    T_outer_inner = invert(outer.T_map_box) @ inner.T_map_box
    corners = transform_points(T_outer_inner, UNIT_CORNERS * inner.size_lwh)
    return bool((np.abs(corners) < np.array(outer.size_lwh) / 2 + _INSIDE_M).all())
