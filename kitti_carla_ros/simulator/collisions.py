"""Notices collisions near the ego.

CARLA's sensor feels whatever the ego hits, but no invincible walker and no crash between others.
Those are found where two boxes overlap.
"""

import functools
import math
from collections.abc import Iterator

import carla
import numpy as np
import shapely
from scipy.spatial.distance import pdist, squareform

from kitti_carla_ros.core.geometry import Array, pose_matrix, transform_points
from kitti_carla_ros.core.objects import Collision, TrueObject
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.simulator.axes import vector_of
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox
from kitti_carla_ros.simulator.world import ATTACHED_ROLE, OUR_ROLE

_SAME_CONTACT_NS = 1_000_000_000
_FOOTPRINT = [0, 2, 6, 4]  # of a box's corners
_PARKED = [f"static.{tag}" for tag in ("car", "truck", "bus", "train", "motorcycle", "bicycle")]
_NEAR_M = 1.5  # the ego has moved on since the event
_EGO = 0, "ego"
_Party = tuple[int, str]  # an instance, and its kind


class Collisions:
    def __init__(self, session: Session, ego: carla.Actor) -> None:
        self._reach_m, box = session.rig.reach_m, ego.bounding_box
        self._centre_base, self._size = vector_of(box.location), 2 * np.abs(vector_of(box.extent))
        self._latest_ns: dict[tuple[_Party, _Party], int] = {}
        self._later: list[carla.CollisionEvent] = []
        self._events, self._warn = Inbox(), session.warn
        self._tick_ns, self._sweep_ns = session.settings.timing.tick_ns, session.settings.sweep_ns
        blueprint = session.blueprints.find("sensor.other.collision")
        blueprint.set_attribute("role_name", ATTACHED_ROLE if session.settings.attach else OUR_ROLE)
        session.listen(session.spawn(blueprint, carla.Transform(), ego), self._events.put)

    def begun(
        self,
        frame: int,
        stamp_ns: int,
        ego: Motion,
        objects: list[TrueObject],
        actor_ids: Array,
    ) -> list[Collision]:
        """The contacts that have begun since the last call. The rest is of the server's `frame`."""
        actors = {i: o for i, o in zip(actor_ids.tolist(), objects, strict=True) if i}
        own = self._box_of(ego)
        contacts = [(stamp_ns, pair) for pair in self._overlaps(own, list(actors.values()))]
        parked = functools.cache(lambda: _nearest_parked(own, objects))
        # Never waited for, as there is no message without a contact.
        events = self._later + [self._events.get() for _ in range(self._events.qsize())]
        self._later = [event for event in events if event.frame > frame]
        for event in (event for event in events if event.frame <= frame):
            known = actors.get(event.other_actor.id)
            if event.other_actor.type_id in _PARKED:  # the event does not tell which
                known = parked()
            other = (known.instance, known.kind) if known else (0, event.other_actor.type_id)
            if (at_ns := stamp_ns + (event.frame - frame) * self._tick_ns) >= START_NS:
                contacts.append((at_ns, (_EGO, other)))
        begun = []
        for at_ns, pair in sorted(contacts):
            if pair not in self._latest_ns or at_ns - self._latest_ns[pair] > _SAME_CONTACT_NS:
                (a, a_kind), (b, b_kind) = pair
                begun.append(Collision(at_ns, (a, b), (a_kind, b_kind)))
                sweep = (at_ns - START_NS) // self._sweep_ns
                names = (f"{kind} {number}" if number else kind for number, kind in pair)
                self._warn(f"At sweep {sweep}, there is a collision of {' and '.join(names)}.")
            self._latest_ns[pair] = at_ns
        return begun

    def _box_of(self, ego: Motion) -> TrueObject:
        T_map_base = pose_matrix(ego.position_map, ego.quat_xyzw)
        centre_map = tuple(transform_points(T_map_base, np.array([self._centre_base]))[0])
        return TrueObject(0, "car", False, centre_map, ego.quat_xyzw, tuple(self._size), (0, 0, 0))

    def _overlaps(
        self, own: TrueObject, actors: list[TrueObject]
    ) -> Iterator[tuple[_Party, _Party]]:
        boxes = [own, *sorted(actors, key=lambda actor: actor.instance)]
        apart_m = squareform(pdist([box.centre_map for box in boxes]))
        radii_m = np.linalg.norm([box.size_lwh for box in boxes], axis=1) / 2
        close = np.triu(apart_m < radii_m + radii_m[:, None], 1) & (apart_m[0] < self._reach_m)
        for a, b in ((boxes[i], boxes[j]) for i, j in np.argwhere(close)):
            # Pedestrians' boxes are wider than their bodies, and brushing past is no collision.
            if not a.kind == b.kind == "pedestrian" and _footprint(a).intersects(_footprint(b)):
                yield _EGO if a is own else (a.instance, a.kind), (b.instance, b.kind)


def _nearest_parked(own: TrueObject, objects: list[TrueObject]) -> TrueObject | None:
    near = [o for o in objects if o.scenery and _footprint(o).distance(_footprint(own)) < _NEAR_M]
    return min(near, key=lambda item: math.dist(item.centre_map, own.centre_map), default=None)


def _footprint(box: TrueObject) -> shapely.Polygon:
    return shapely.Polygon(box.corners_map()[_FOOTPRINT, :2])
