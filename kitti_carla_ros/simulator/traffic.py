"""The ego and the seeded traffic round it."""

from collections.abc import Iterator

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Kind
from kitti_carla_ros.simulator.places import Places, lanes, sidewalks, xyz_of
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.truth import Truth
from kitti_carla_ros.simulator.walkers import Walker
from kitti_carla_ros.system.yaml_models import suggestion

_VEHICLE_SHARES: dict[Kind, float] = {"car": 0.72, "van": 0.12, "truck": 0.08, "motorcycle": 0.08}
_CYCLIST_KMH = (14.0, 20.0)
_WALKING_MPS = (0.9, 1.7)
_DROP_M = 0.3  # spawned on the road's very surface, an actor would collide with it
_WALKER_LIFT_M = 1.2  # its origin is at mid-height
_CLEAR_AHEAD_M = 45  # of the ego's lane at the start, so that a drive does not begin in a queue
# Beyond the LiDAR's range: where traffic is put back, and how far it may then stray.
_UNSEEN_M, _STRAY_M = 10.0, 30.0
_FURTHEST_RETURN_M = 120.0  # no town has room for a wider ring
_MOVES_PER_SWEEP = 3
_LOOKED_AHEAD_M, _LOOKED_AHEAD_S = 25.0, 4.5  # a little more than the Traffic Manager does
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
    """Spawns and steers the ego, vehicles and walkers.

    Everything stands still until `release`, so the length of the warm-up leaves no trace.
    """

    def __init__(self, session: Session, truth: Truth) -> None:
        self._session, self._truth = session, truth
        self._settings = settings = session.settings
        self._random = np.random.default_rng([settings.seed, 0])
        self._vehicles: dict[int, tuple[carla.Actor, Kind]] = {}
        self._walkers: dict[int, Walker] = {}
        self._moved: list[int] = []  # by the latest commands, and so new objects
        self._timing = settings.timing
        self._walk_period = max(1, _WALK_PERIOD_NS // self._timing.tick_ns)
        self._spectator_id = session.world.get_spectator().id
        self._return_m = min(session.rig.reach_m, _FURTHEST_RETURN_M) + _UNSEEN_M
        self.ego, self._start = self._spawn_ego()
        anyone = settings.vehicles or settings.cyclists or settings.pedestrians
        self._lanes = lanes(session.map) if anyone else Places([], 0)
        self._sidewalks = (
            sidewalks(session.map, self._lanes) if settings.pedestrians else Places([], 0)
        )
        self._spawn_vehicles()
        self._spawn_walkers()
        brake = carla.VehicleControl(brake=1.0, hand_brake=True)
        parked = [self.ego.id, *self._vehicles]
        session.client.apply_batch_sync(
            [carla.command.ApplyVehicleControl(i, brake) for i in parked]
        )

    def release(self) -> list[object]:
        """Starts the traffic. Returns the commands for the drive's first cue."""
        manager, ego = self._session.traffic_manager, self._settings.ego
        assert manager is not None
        manager.set_random_device_seed(self._settings.seed)  # restarts the traffic lights too
        manager.set_global_distance_to_leading_vehicle(3.0)
        manager.set_desired_speed(self.ego, ego.speed_kmh)
        if not ego.obey_lights:
            manager.ignore_lights_percentage(self.ego, 100)
        if ego.speed_kmh > 0:
            self.ego.set_autopilot(True, manager.get_port())
        for vehicle, kind in self._vehicles.values():
            if kind == "bicycle":
                manager.set_desired_speed(vehicle, self._random.uniform(*_CYCLIST_KMH))
            vehicle.set_autopilot(True, manager.get_port())
        snapshot = self._session.world.get_snapshot()
        return [*self._take_over_walkers(snapshot), *self.commands(0, snapshot)]

    def begin_sweep(self) -> None:
        """Brings the truth up to the commands that went out for this sweep's first tick."""
        for actor_id in self._moved:
            self._truth.renew(actor_id)
        self._moved.clear()
        velocities = {actor_id: walker.velocity for actor_id, walker in self._walkers.items()}
        self._truth.velocities_map = {i: (x, -y, z) for i, (x, y, z) in velocities.items()}

    def nears_dead_end(self, snapshot: carla.WorldSnapshot) -> bool:
        """The Traffic Manager destroys a vehicle once the road that it looks along ends."""
        if not self._settings.ego.speed_kmh:
            return False
        ego = snapshot.find(self.ego.id)
        lane = self._session.map.get_waypoint(ego.get_transform().location)
        ahead_m = max(_LOOKED_AHEAD_M, _LOOKED_AHEAD_S * ego.get_velocity().length())
        # From a lane that merely merges, it moves over.
        beside = (other for other in (lane.get_left_lane(), lane.get_right_lane()) if other)
        ways = (w for w in beside if w.lane_type == lane.lane_type and w.lane_id * lane.lane_id > 0)
        if lane.next(ahead_m) or any(way.next(ahead_m) for way in ways):
            return False
        # The nearest lane may be a stub that nothing leads to, as in Town03, and not the ego's.
        return bool(lane.previous(_LOOKED_AHEAD_M))

    def commands(self, tick: int, snapshot: carla.WorldSnapshot) -> list[object]:
        """What goes with the cue of a sweep's `tick`. `snapshot` is of the tick before."""
        timing = self._timing
        commands: list[object] = []
        if tick == 0:
            commands += self._bring_back(snapshot)
            for actor_id, walker in self._walkers.items():
                was_walking = any(walker.velocity)
                walker.steer(timing.sweep_ns / 1e9)
                if any(walker.velocity) != was_walking:
                    commands.append(carla.command.ApplyWalkerControl(actor_id, walker.control()))
            ego = snapshot.find(self.ego.id).get_transform()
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
        """They have come to rest by physics, which shows how high their origins are."""
        for actor_id, walker in self._walkers.items():
            if (state := snapshot.find(actor_id)) is not None:
                lift_m = state.get_transform().location.z - walker.target.transform.location.z
                walker.lift_m = lift_m if _LIFTS_M[0] < lift_m < _LIFTS_M[1] else _USUAL_LIFT_M
            walker.put(walker.target)
            yield carla.command.SetSimulatePhysics(actor_id, False)

    def _bring_back(self, snapshot: carla.WorldSnapshot) -> Iterator[object]:
        """Moves what has strayed out of sight to just beyond the LiDAR's range."""
        ego = snapshot.find(self.ego.id).get_transform()
        states = {i: s for i in (*self._vehicles, *self._walkers) if (s := snapshot.find(i))}
        places = {actor_id: state.get_transform().location for actor_id, state in states.items()}
        far_m = self._return_m + _STRAY_M
        strays = [i for i, location in places.items() if location.distance(ego.location) > far_m]
        for actor_id in self._random.permutation(strays)[:_MOVES_PER_SWEEP].tolist():
            walker = self._walkers.get(actor_id)
            choice = self._sidewalks if walker else self._lanes
            peers = [i for i in (self._walkers if walker else self._vehicles) if i in places]
            taken = np.array([xyz_of(places[i]) for i in peers])
            # A vehicle is put down at rest, and on a real server what runs into it is wrecked.
            braking_m = np.array([states[i].get_velocity().length() * _HEADWAY_S for i in peers])
            ring_m = (self._return_m, far_m - _UNSEEN_M)
            if (index := choice.free_in_ring(ego, ring_m, taken, braking_m, self._random)) is None:
                continue
            transform = choice.transform(index, _DROP_M)
            places[actor_id] = transform.location
            self._moved.append(actor_id)
            if walker:
                walker.put(choice.waypoints[index])
            else:
                yield carla.command.ApplyTransform(actor_id, transform)
                yield carla.command.ApplyTargetVelocity(actor_id, carla.Vector3D())

    def _spawn_ego(self) -> tuple[carla.Actor, carla.Transform]:
        session, model, index = self._session, self._settings.ego.model, self._settings.spawn_point
        models = sorted(blueprint.id for blueprint in session.blueprints.filter("vehicle.*"))
        if model not in models:
            raise KittiCarlaError(
                f"the server has no ego.model {model!r}. {suggestion(model, models)}"
            )
        points = session.map.get_spawn_points()
        if index >= len(points):
            raise KittiCarlaError(
                f"there is no spawn point {index}: this town has {len(points)}, counted from 0."
            )
        blueprint = session.blueprints.find(model)
        # The Traffic Manager never destroys a hero, however long it stands.
        blueprint.set_attribute("role_name", "hero")
        if (ego := session.spawn(blueprint, points[index])) is None:
            raise KittiCarlaError(f"{model} does not fit at spawn point {index}; choose another.")
        return ego, points[index]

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
        lane = self._session.map.get_waypoint(self._start.location)
        ahead = [w for m in range(5, _CLEAR_AHEAD_M, 5) for w in lane.next(m)]
        free = self._free_places(self._lanes, [self._start, *(w.transform for w in ahead[::2])])
        for kind in (kinds[i] for i in random.permutation(len(kinds))):
            blueprint = self._dress(models[kind][random.integers(len(models[kind]))])
            for index in free:
                if actor := self._session.spawn(blueprint, self._lanes.transform(index, _DROP_M)):
                    self._vehicles[actor.id] = actor, kind
                    self._truth.add(actor, kind)
                    break
        self._report(
            len(self._vehicles), settings.vehicles + settings.cyclists, "vehicles and cyclists"
        )

    def _spawn_walkers(self) -> None:
        random, wanted = self._random, self._settings.pedestrians
        models = sorted(self._session.blueprints.filter("walker.pedestrian.*"), key=lambda b: b.id)
        for index in self._free_places(self._sidewalks, [self._start]) if models else ():
            if len(self._walkers) == wanted:
                break
            blueprint = self._dress(models[random.integers(len(models))])
            if actor := self._session.spawn(
                blueprint, self._sidewalks.transform(index, _WALKER_LIFT_M)
            ):
                self._truth.add(actor, "pedestrian")
                self._walkers[actor.id] = Walker(
                    target=self._sidewalks.waypoints[index],
                    forwards=bool(random.integers(2)),
                    speed_mps=random.uniform(*_WALKING_MPS),
                )
        self._report(len(self._walkers), wanted, "pedestrians")

    def _free_places(self, places: Places, reserved: list[carla.Transform]) -> Iterator[int]:
        taken: Array = np.array([xyz_of(transform.location) for transform in reserved])
        for index in places.nearest_first(taken[0], self._return_m, self._random).tolist():
            if places.is_free(index, taken):
                taken = np.vstack([taken, places.xyz[index]])
                yield index

    def _dress(self, blueprint: carla.ActorBlueprint) -> carla.ActorBlueprint:
        blueprint.set_attribute("role_name", "kitti_carla")
        for name in ("color", "driver_id"):
            values = (
                blueprint.get_attribute(name).recommended_values
                if blueprint.has_attribute(name)
                else []
            )
            if values:
                blueprint.set_attribute(name, values[self._random.integers(len(values))])
        return blueprint

    def _report(self, placed: int, wanted: int, what: str) -> None:
        if placed < wanted:
            self._session.warn(f"This town has room for only {placed} of the {wanted} {what}.")
