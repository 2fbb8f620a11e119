"""Keeps the traffic near the ego, by moving actors while no sensor can see them."""

import itertools
import math
from collections.abc import Iterator

import carla
import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.simulator.axes import vector_of
from kitti_carla_ros.simulator.driver import RouteDriver
from kitti_carla_ros.simulator.places import Places, lanes, sidewalks
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.view import View

_CLEAR_AHEAD_M, _CLEAR_ASIDE_M = 300.0, 2.0  # of the ego's route, on which nothing is put down
# A vehicle that holds up the ego this long, with no red light ahead, is wrecked or deadlocked.
_STUCK_S = 30.0
# Beyond the LiDAR's range: where traffic is put back, and how far it may then stray.
_UNSEEN_M, _STRAY_M = 10.0, 30.0
_FURTHEST_RETURN_M = 120.0  # no town has room for a wider ring
_STRAYS_PER_SWEEP, _PLACES_TRIED = 3, 4
_HEADWAY_S = 1.8
_CROSSING_ROOM_M, _HALF_A_BUS_M = 40.0, 6.0
_REPLANS_M = 25.0  # after a shorter move, the Traffic Manager turns round to its old path
_VEHICLE_TOP_M, _WALKER_TOP_M = 4.5, 2.2


class Recycler:
    """Chooses which actors to move, and where to. `actors` are rows of `OBSTACLE`."""

    def __init__(self, session: Session, start: carla.Transform, driver: RouteDriver | None):
        settings = session.settings
        self._session, self._start, self._driver = session, start, driver
        self._random, self._view = np.random.default_rng([settings.seed, 5]), View(session)
        self._sweep, self._ahead = -1, self._route_ahead()
        self.return_m = min(session.rig.reach_m, _FURTHEST_RETURN_M) + _UNSEEN_M
        anyone = settings.vehicles or settings.cyclists or settings.pedestrians
        self.lanes = lanes(session.map) if anyone else Places([], 0)
        self.sidewalks = (
            sidewalks(session.map, self.lanes) if settings.pedestrians else Places([], 0)
        )

    def moves(
        self, ego: carla.Transform, actors: Array, on_foot: Array, crossing: Array
    ) -> Iterator[tuple[int, int]]:
        """Actors' ids, each with its new index in `sidewalks` or `lanes`. Updates `actors`.

        Call it once before each sweep. `crossing` marks the pedestrians who are crossing a road.
        """
        self._sweep += 1
        distances_m = np.linalg.norm(actors["position"] - vector_of(ego.location), axis=1)
        strays = self._random.permutation(np.flatnonzero(distances_m > self.return_m + _STRAY_M))
        far = np.flatnonzero(~on_foot & (distances_m > self.return_m))
        self._ahead = self._route_ahead()
        in_the_way = far[self._ahead.query(actors["position"][far], distance_upper_bound=1)[0] < 1]
        stuck = np.flatnonzero(~on_foot & (actors["id"] == self._stuck_blocker()))
        for row in dict.fromkeys([*stuck, *in_the_way[:1], *strays[:_STRAYS_PER_SWEEP]]):
            walker = bool(on_foot[row])
            if (
                self._is_seen(ego, actors[row], actors["position"][row], walker)
                and row not in stuck
            ):
                continue
            peers, crossing_map = actors[on_foot == walker], actors["position"][crossing]
            if (index := self._hidden_place(ego, actors[row], peers, crossing_map, walker)) is None:
                continue
            if row in stuck:
                self.warn_if_seen(ego, actors[row], f"had held up the ego for {_STUCK_S:.0f} s")
            actors["position"][row] = (self.sidewalks if walker else self.lanes).points_map[index]
            yield int(actors["id"][row]), index

    def warn_if_seen(self, ego: carla.Transform, vehicle: Array, why_gone: str) -> None:
        if self._is_seen(ego, vehicle, vehicle["position"], walker=False):
            self._session.warn(
                f"At sweep {self._sweep}, a vehicle that {why_gone} vanished in view."
            )

    def clear_of_the_route(self, places_map: Array) -> Array:
        """Marks the places where a vehicle would not stand in the ego's way."""
        apart_m = self._ahead.query(places_map, distance_upper_bound=_CLEAR_ASIDE_M)[0]
        return np.asarray(apart_m > _CLEAR_ASIDE_M)

    def _hidden_place(
        self, ego: carla.Transform, actor: Array, peers: Array, crossing_map: Array, walker: bool
    ) -> int | None:
        places = self.sidewalks if walker else self.lanes
        # A vehicle is put down at rest, and on a real server what runs into it is wrecked.
        braking_m = np.linalg.norm(peers["velocity"], axis=1) * _HEADWAY_S
        ring_m = self.return_m, self.return_m + _STRAY_M - _UNSEEN_M
        allowed = None if walker else self.clear_of_the_route
        free = places.free_in_ring(ego, ring_m, peers["position"], braking_m, allowed, self._random)
        way_m = np.linalg.norm(places.points_map[free] - actor["position"], axis=1)
        free = list(itertools.compress(free, way_m > _REPLANS_M))
        if not walker and len(crossing_map):
            free = [index for index in free if not self._leads_to(index, crossing_map)]
        for index in (*free[:_PLACES_TRIED], *free[-1:]):  # ahead, or else behind
            if not self._is_seen(ego, actor, places.points_map[index], walker):
                return index
        return None

    def _leads_to(self, index: int, crossing_map: Array) -> bool:
        """Whether a vehicle from that place would reach one who found the road clear to cross."""
        offsets = crossing_map - self.lanes.points_map[index]
        near = offsets[np.linalg.norm(offsets, axis=1) < _CROSSING_ROOM_M]
        if not len(near):
            return False
        ahead = vector_of(self.lanes.waypoints[index].transform.get_forward_vector())
        return bool((near @ ahead > -_HALF_A_BUS_M).any())

    def _is_seen(self, ego: carla.Transform, actor: Array, place_map: Array, walker: bool) -> bool:
        top_m = _WALKER_TOP_M if walker else _VEHICLE_TOP_M
        return not self._view.hides(ego, place_map, math.hypot(*actor["halves_m"]), top_m)

    def _stuck_blocker(self) -> int:
        """The id of what has held up the ego for too long, or 0."""
        driver = self._driver
        blocker = driver and driver.follower.blocker
        return blocker.id if driver and blocker and driver.blocked_s > _STUCK_S else 0

    def _route_ahead(self) -> KDTree:
        """The ego's next stretch. Without a route, it is straight ahead."""
        if self._driver:
            return KDTree(self._driver.follower.ahead_map(_CLEAR_AHEAD_M))
        return KDTree(
            [vector_of(self._start.transform(carla.Location(m, 0, 0))) for m in range(45)]
        )
