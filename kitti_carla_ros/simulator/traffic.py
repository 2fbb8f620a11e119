"""Spawns seeded traffic round the ego, and keeps it there."""

from collections.abc import Iterator

import carla
import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Kind
from kitti_carla_ros.simulator.axes import carla_location, vector_of
from kitti_carla_ros.simulator.driver import RouteDriver
from kitti_carla_ros.simulator.places import Places, lanes, sidewalks
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.truth import Truth
from kitti_carla_ros.simulator.walkers import Walker, find_crossing
from kitti_carla_ros.simulator.world import OUR_ROLE

_VEHICLE_SHARES: dict[Kind, float] = {"car": 0.72, "van": 0.12, "truck": 0.08, "motorcycle": 0.08}
_CYCLIST_KMH = (14.0, 20.0)
_WALKING_MPS = (0.9, 1.7)
_DROP_M = 0.3  # spawned on the road's very surface, an actor would collide with it
_WALKER_LIFT_M = 1.2  # its origin is at mid-height
_CLEAR_AHEAD_M, _CLEAR_ASIDE_M = 300.0, 2.0  # of the ego's route, on which nothing is put down
# A vehicle that has held up the ego this long is stuck: in a queue, or across its way.
_QUEUE_S, _DEADLOCK_S = 25.0, 5.0
_CROSSINGS_PER_S, _CROSSING_CLEAR_M, _CROSSING_CLEAR_S = 1 / 8, 8.0, 3.0
# Beyond the LiDAR's range: where traffic is put back, and how far it may then stray.
_UNSEEN_M, _STRAY_M = 10.0, 30.0
_FURTHEST_RETURN_M = 120.0  # no town has room for a wider ring
_MOVES_PER_SWEEP = 3
_HEADWAY_S = 1.8
_WALK_PERIOD_NS = 20_000_000  # 3 cm of walking; each move is a command for the server
# Of a walker's origin above the sidewalk. One outside these has fallen, or stands on something.
_LIFTS_M, _USUAL_LIFT_M = (0.4, 1.3), 1.08


def _behind(ego: carla.Transform) -> carla.Transform:
    """The spectator's place behind the ego, since Unreal loads sharp textures only near it."""
    location = ego.transform(carla.Location(-8, 0, 4))
    return carla.Transform(location, carla.Rotation(pitch=-15, yaw=ego.rotation.yaw))


def kind_of(blueprint: carla.ActorBlueprint) -> str:
    if blueprint.has_attribute("base_type"):
        return str(blueprint.get_attribute("base_type").as_str()).lower()
    return "car" if blueprint.get_attribute("number_of_wheels").as_int() == 4 else "bicycle"


class Traffic:
    """Spawns and steers the vehicles and walkers.

    Everything stands still until `release`, so the length of the warm-up leaves no trace.
    """

    def __init__(
        self,
        session: Session,
        truth: Truth,
        ego: carla.Actor,
        start: carla.Transform,
        driver: RouteDriver | None,
    ) -> None:
        self._session, self._truth, self._driver = session, truth, driver
        self._settings = settings = session.settings
        self._random = np.random.default_rng([settings.seed, 0])
        self._vehicles: dict[int, tuple[carla.Actor, Kind]] = {}
        self._walkers: dict[int, Walker] = {}
        self._moved: list[int] = []  # by the latest commands, and so new objects
        self._timing = settings.timing
        self._walk_period = max(1, _WALK_PERIOD_NS // self._timing.tick_ns)
        self._spectator_id = session.world.get_spectator().id
        self._return_m = min(session.rig.reach_m, _FURTHEST_RETURN_M) + _UNSEEN_M
        self._ego, self._start = ego, start
        anyone = settings.vehicles or settings.cyclists or settings.pedestrians
        self._lanes = lanes(session.map) if anyone else Places([], 0)
        self._sidewalks = (
            sidewalks(session.map, self._lanes) if settings.pedestrians else Places([], 0)
        )
        self._spawn_vehicles()
        self._spawn_walkers()
        brake = carla.VehicleControl(brake=1.0, hand_brake=True)
        stops = [carla.command.ApplyVehicleControl(i, brake) for i in self._vehicles]
        session.client.apply_batch_sync(stops)
        session.start_traffic_manager()

    def release(self) -> list[object]:
        """Starts the traffic. Returns the commands to send with the first tick."""
        manager = self._session.traffic_manager
        assert manager is not None
        manager.set_random_device_seed(self._settings.seed)  # restarts the traffic lights too
        manager.set_global_distance_to_leading_vehicle(3.0)
        for vehicle, kind in self._vehicles.values():
            if kind == "bicycle":
                manager.set_desired_speed(vehicle, self._random.uniform(*_CYCLIST_KMH))
            vehicle.set_autopilot(True, manager.get_port())
        snapshot = self._session.world.get_snapshot()
        return [*self._take_over_walkers(snapshot), *self.commands(0, snapshot)]

    def begin_sweep(self) -> None:
        """Tells the ground truth which actors were teleported, and the walkers' velocities."""
        for actor_id in self._moved:
            self._truth.renew(actor_id)
        self._moved.clear()
        self._truth.velocities_map = {i: walker.velocity for i, walker in self._walkers.items()}

    def commands(self, tick: int, snapshot: carla.WorldSnapshot) -> list[object]:
        """The commands to send with a sweep's `tick`. `snapshot` is of the tick before."""
        timing = self._timing
        commands: list[object] = []
        if tick == 0:
            commands += self._bring_back(snapshot)
            for actor_id, walker in self._walkers.items():
                self._maybe_cross(walker, snapshot)
                was_walking = any(walker.velocity)
                walker.steer(timing.sweep_ns / 1e9)
                if any(walker.velocity) != was_walking:
                    commands.append(carla.command.ApplyWalkerControl(actor_id, walker.control()))
            ego = snapshot.find(self._ego.id).get_transform()
            commands.append(carla.command.ApplyTransform(self._spectator_id, _behind(ego)))
        # In step with the cameras, so that they see each walker exactly on its path.
        if (tick - timing.camera_tick) % self._walk_period == 0 or (tick == 0 and self._moved):
            after_s = tick * timing.tick_ns / 1e9
            commands += [
                carla.command.ApplyTransform(actor_id, walker.transform(after_s))
                for actor_id, walker in self._walkers.items()
            ]
        return commands

    def _take_over_walkers(self, snapshot: carla.WorldSnapshot) -> Iterator[object]:
        """Turns the walkers' physics off, after it has shown how high their origins rest."""
        for actor_id, walker in self._walkers.items():
            if (state := snapshot.find(actor_id)) is not None:
                lift_m = state.get_transform().location.z - walker.target.transform.location.z
                walker.lift_m = lift_m if _LIFTS_M[0] < lift_m < _LIFTS_M[1] else _USUAL_LIFT_M
            walker.put(walker.target)
            yield carla.command.SetSimulatePhysics(actor_id, False)

    def _bring_back(self, snapshot: carla.WorldSnapshot) -> Iterator[object]:
        """Moves what has strayed out of sight to just beyond the LiDAR's range."""
        ego = snapshot.find(self._ego.id).get_transform()
        states = {i: s for i in (*self._vehicles, *self._walkers) if (s := snapshot.find(i))}
        places = {actor_id: state.get_transform().location for actor_id, state in states.items()}
        far_m = self._return_m + _STRAY_M
        strays = [i for i, location in places.items() if location.distance(ego.location) > far_m]
        moving = self._random.permutation(strays)[:_MOVES_PER_SWEEP].tolist()
        for actor_id in dict.fromkeys([*self._in_the_way(places, ego), *moving]):
            walker = self._walkers.get(actor_id)
            choice = self._sidewalks if walker else self._lanes
            peers = [i for i in (self._walkers if walker else self._vehicles) if i in places]
            taken = np.array([vector_of(places[i]) for i in peers])
            # A vehicle is put down at rest, and on a real server what runs into it is wrecked.
            braking_m = np.array([states[i].get_velocity().length() * _HEADWAY_S for i in peers])
            ring_m = (self._return_m, far_m - _UNSEEN_M)
            allowed = None if walker else self._clear_of_the_route()
            index = choice.free_in_ring(ego, ring_m, taken, braking_m, allowed, self._random)
            if index is None:
                continue
            transform = choice.transform(index, _DROP_M)
            places[actor_id] = transform.location
            self._moved.append(actor_id)
            if walker:
                walker.put(choice.waypoints[index])
            else:
                yield carla.command.ApplyTransform(actor_id, transform)
                yield carla.command.ApplyTargetVelocity(actor_id, carla.Vector3D())

    def _in_the_way(self, places: dict[int, carla.Location], ego: carla.Transform) -> list[int]:
        """The vehicle that the ego is stuck behind, and one on its route that is out of sight."""
        if (driver := self._driver) is None:
            return []
        blocker, found = driver.follower.blocker, []
        if blocker and driver.blocked_s > (_QUEUE_S if blocker.same_way else _DEADLOCK_S):
            found += [blocker.id] if blocker.id in self._vehicles else []
        unseen = [
            i
            for i in self._vehicles
            if i in places and places[i].distance(ego.location) > self._return_m
        ]
        if unseen:
            apart_m = self._route_ahead().query([vector_of(places[i]) for i in unseen])[0]
            found += [i for i, metres in zip(unseen, apart_m, strict=True) if metres < 1][:1]
        return found

    def _route_ahead(self) -> KDTree:
        """The ego's next stretch. Without a route, it is straight ahead."""
        if self._driver:
            return KDTree(self._driver.follower.ahead_map(_CLEAR_AHEAD_M))
        return KDTree(
            [vector_of(self._start.transform(carla.Location(m, 0, 0))) for m in range(45)]
        )

    def _clear_of_the_route(self) -> Array:
        """Marks the places on lanes where a vehicle would not stand in the ego's way."""
        apart_m = self._route_ahead().query(
            self._lanes.points_map, distance_upper_bound=_CLEAR_ASIDE_M
        )[0]
        return np.asarray(apart_m > _CLEAR_ASIDE_M)

    def _maybe_cross(self, walker: Walker, snapshot: carla.WorldSnapshot) -> None:
        """Now and then a walker who crosses roads sets out, if no vehicle is in the way or near."""
        if not walker.crosses or walker.crossing:
            return
        if self._random.random() > _CROSSINGS_PER_S * self._timing.sweep_ns / 1e9:
            return
        if (crossing := find_crossing(self._session.map, walker, self._truth)) is None:
            return
        middle = carla_location(crossing.middle)
        for state in filter(None, map(snapshot.find, (self._ego.id, *self._vehicles))):
            clear_m = _CROSSING_CLEAR_M + _CROSSING_CLEAR_S * state.get_velocity().length()
            if state.get_transform().location.distance(middle) < clear_m:
                return
        walker.cross(crossing)

    def _spawn_vehicles(self) -> None:
        settings, random = self._settings, self._random
        models: dict[str, list[carla.ActorBlueprint]] = {}
        for blueprint in sorted(self._session.blueprints.filter("vehicle.*"), key=lambda b: b.id):
            models.setdefault(kind_of(blueprint), []).append(blueprint)
        offered = [kind for kind in _VEHICLE_SHARES if kind in models]
        shares = np.array([_VEHICLE_SHARES[kind] for kind in offered])
        kinds = [
            offered[i]
            for i in random.choice(len(offered), settings.vehicles, p=shares / shares.sum())
        ]
        kinds += ["bicycle"] * (settings.cyclists if "bicycle" in models else 0)
        clear = self._clear_of_the_route()
        free = (index for index in self._free_places(self._lanes) if clear[index])
        for kind in (kinds[i] for i in random.permutation(len(kinds))):
            blueprint = self._randomised(models[kind][random.integers(len(models[kind]))])
            for index in free:
                if actor := self._session.spawn(blueprint, self._lanes.transform(index, _DROP_M)):
                    self._vehicles[actor.id] = actor, kind
                    self._truth.add(actor, kind)
                    break
        self._warn_of_shortfall(
            len(self._vehicles), settings.vehicles + settings.cyclists, "vehicles and cyclists"
        )

    def _spawn_walkers(self) -> None:
        random, wanted = self._random, self._settings.pedestrians
        models = sorted(self._session.blueprints.filter("walker.pedestrian.*"), key=lambda b: b.id)
        for index in self._free_places(self._sidewalks) if models else ():
            if len(self._walkers) == wanted:
                break
            blueprint = self._randomised(models[random.integers(len(models))])
            if actor := self._session.spawn(
                blueprint, self._sidewalks.transform(index, _WALKER_LIFT_M)
            ):
                self._truth.add(actor, "pedestrian")
                box = actor.bounding_box
                self._walkers[actor.id] = Walker(
                    target=self._sidewalks.waypoints[index],
                    forwards=bool(random.integers(2)),
                    speed_mps=random.uniform(*_WALKING_MPS),
                    crosses=random.random() < self._settings.crossing_share,
                    origin_height_m=box.extent.z - box.location.z,
                )
        self._warn_of_shortfall(len(self._walkers), wanted, "pedestrians")

    def _free_places(self, places: Places) -> Iterator[int]:
        taken: Array = np.array([vector_of(self._start.location)])
        for index in places.nearest_first(taken[0], self._return_m, self._random).tolist():
            if places.is_free(index, taken):
                taken = np.vstack([taken, places.points_map[index]])
                yield index

    def _randomised(self, blueprint: carla.ActorBlueprint) -> carla.ActorBlueprint:
        blueprint.set_attribute("role_name", OUR_ROLE)
        for name in ("color", "driver_id"):
            values = (
                blueprint.get_attribute(name).recommended_values
                if blueprint.has_attribute(name)
                else []
            )
            if values:
                blueprint.set_attribute(name, values[self._random.integers(len(values))])
        return blueprint

    def _warn_of_shortfall(self, placed: int, wanted: int, what: str) -> None:
        if placed < wanted:
            self._session.warn(f"This town has room for only {placed} of the {wanted} {what}.")
