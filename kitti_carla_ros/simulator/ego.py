"""The ego vehicle: spawning or finding it, and its pose and twist at each tick."""

import logging
import math
import time
from collections.abc import Callable

import carla

from kitti_carla_ros.core.centre_of_mass import CentreOfMass
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, multiply, rotate
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.simulator.axes import quat_of, spin_of, vector_of
from kitti_carla_ros.simulator.lidars import scanner_quat
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Stopped
from kitti_carla_ros.simulator.vehicles import PARKED_IN_GEAR
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.yaml_models import suggestion

log = logging.getLogger(__name__)

HERO = "hero"
_WAITING_TICK_S = 0.02
_PLACED_M, _JITTER_MPS = 0.1, 0.2  # of a way that the ego's velocity does not explain
_NEW_ORIGIN_M = 100.0  # a large map's origin moves by whole tiles
_STEEPEST_RISE = math.sin(math.radians(80))
_AGREED_M, _AGREED_RAD = 0.02, math.radians(0.1)


class EgoLost(KittiCarlaError):
    """Another client has removed the ego, or put it somewhere else."""


def spawn_ego(session: Session, at: carla.Transform) -> carla.Actor:
    model = session.settings.ego.model
    models = sorted(blueprint.id for blueprint in session.blueprints.filter("vehicle.*"))
    if model not in models:
        raise KittiCarlaError(f"the server has no ego.model {model!r}. {suggestion(model, models)}")
    blueprint = session.blueprints.find(model)
    blueprint.set_attribute("role_name", HERO)  # a large map is loaded round it
    if (ego := session.spawn(blueprint, at)) is None:
        raise KittiCarlaError(
            f"{model} does not fit where the route starts; choose another spawn_point or start."
        )
    session.client.apply_batch_sync([carla.command.ApplyVehicleControl(ego.id, PARKED_IN_GEAR)])
    return ego


def find_ego(session: Session) -> carla.Actor | None:
    """The vehicle whose role or id is `ego_role`. None if the world simply has no hero."""
    wanted, roles = session.settings.ego_role, _roles(session.world)
    found = _matching(roles, wanted)
    if len(found) > 1:
        raise KittiCarlaError(
            f"{len(found)} vehicles have the role {wanted!r}. Give one's id as ego_role: "
            f"{', '.join(map(str, sorted(found)[:10]))}."
        )
    if not found and wanted != HERO:
        hint = suggestion(wanted, sorted(set(roles.values()))) if roles else "It has no vehicle."
        raise KittiCarlaError(f"no vehicle in this world has the role or id {wanted!r}. {hint}")
    return session.world.get_actor(found[0]) if found else None


def wait_for_ego(session: Session, stopping: Callable[[], bool]) -> None:
    """Ticks slowly until another client has spawned the ego, for `ego_wait_s` at most."""
    wanted, wait_s = session.settings.ego_role, session.settings.ego_wait_s
    if not (session.guest and wait_s):
        return
    log.info("Waiting for a vehicle with the role %s. Start your script now.", wanted)
    deadline = awake_s() + wait_s
    while not _matching(_roles(session.world), wanted):
        if stopping():
            raise Stopped
        if awake_s() > deadline:
            raise KittiCarlaError(
                f"no vehicle with the role or id {wanted!r} came within {wait_s:g} s. Check "
                "ego_role, or raise ego_wait_s; generate_traffic.py needs --hero."
            )
        time.sleep(_WAITING_TICK_S)
        session.guest.clock.tick()


def _roles(world: carla.World) -> dict[int, str]:
    vehicles = world.get_actors().filter("vehicle.*")
    return {vehicle.id: vehicle.attributes.get("role_name", "") for vehicle in vehicles}


def _matching(roles: dict[int, str], wanted: str) -> list[int]:
    return [actor_id for actor_id, role in roles.items() if wanted in (role, str(actor_id))]


class EgoTracker:
    def __init__(self, session: Session, ego_id: int) -> None:
        settings = session.settings
        self._session, self._ego_id = session, ego_id
        # Unreal's angles are least exact near a pitch of 90 degrees, so take the levellest LiDAR.
        quats = {n: scanner_quat(lidar, settings.timing) for n, lidar in session.rig.lidars.items()}
        rises = {name: abs(rotate(quat, (1, 0, 0))[2]) for name, quat in quats.items()}
        self.lidar = min(rises, key=rises.__getitem__, default="")
        if self.lidar:
            self._upright = rises[self.lidar] > _STEEPEST_RISE
            self._lidar_base = session.rig.lidars[self.lidar].beam_origin_m
            self._quat_sensor_base = conjugate(quats[self.lidar])
        self._origin_map: Vector = (0.0, 0.0, 0.0)
        self._tick_s = settings.timing.tick_ns / 1e9
        self._before: carla.ActorSnapshot | None = None
        self._unexplained_m = 0.0
        self.centre_of_mass = CentreOfMass(self._tick_s)

    def motion(self, header: carla.Transform | None, snapshot: carla.WorldSnapshot) -> Motion:
        """The ego's motion. `header` is its LiDAR's, if it has one."""
        if (ego := snapshot.find(self._ego_id)) is None:
            raise EgoLost("another client has removed the ego")
        if self._session.guest:
            self._require_driven(ego)
        stated = ego.get_transform()
        if header is None:
            position, quat = vector_of(stated.location), quat_of(stated.rotation)
        else:
            position, quat = self._pose_by(header, stated)
        velocity_map, back = vector_of(ego.get_velocity()), conjugate(quat)
        spin_base = rotate(back, spin_of(ego.get_angular_velocity()))
        self.centre_of_mass.add(position, quat, velocity_map)
        velocity_base = self.centre_of_mass.base_velocity(rotate(back, velocity_map), spin_base)
        return Motion(position, quat, velocity_base, spin_base)

    def _pose_by(self, header: carla.Transform, stated: carla.Transform) -> tuple[Vector, Quat]:
        """The pose that the rays were cast from, which the snapshot's should agree with."""
        quat = multiply(quat_of(header.rotation), self._quat_sensor_base)
        quat = quat_of(stated.rotation) if self._upright else quat
        (x, y, z), (dx, dy, dz) = vector_of(header.location), rotate(quat, self._lidar_base)
        ox, oy, oz = self._origin_map
        position = x - dx + ox, y - dy + oy, z - dz + oz
        stated_map = vector_of(stated.location)
        apart_m = math.dist(position, stated_map)
        turn_rad = 2 * math.hypot(*multiply(conjugate(quat), quat_of(stated.rotation))[:3])
        if apart_m > _NEW_ORIGIN_M:
            self._follow_origin(position, stated_map)
            position = stated_map
        elif apart_m > _AGREED_M or turn_rad > _AGREED_RAD:
            self._session.warn_once(
                "poses",
                f"The LiDAR's pose and the world's snapshot disagree by {apart_m * 100:.0f} cm and "
                f"{math.degrees(turn_rad):.1f} degrees, so boxes and images may be that far off "
                "the points. Run `kitti-carla doctor --carla`, and report what it finds.",
            )
        return position, quat

    def _require_driven(self, ego: carla.ActorSnapshot) -> None:
        """Raises if the ego is placed and not driven, which would falsify its twist and IMU."""
        before, self._before = self._before or ego, ego
        moved_m = ego.get_transform().location.distance(before.get_transform().location)
        speed_mps = max(state.get_velocity().length() for state in (before, ego))
        driven_m = (1.5 * speed_mps + _JITTER_MPS) * self._tick_s
        self._unexplained_m = max(0.0, self._unexplained_m + moved_m - driven_m)
        if self._unexplained_m > _PLACED_M:
            raise EgoLost("another client has moved the ego by setting its place")

    def _follow_origin(self, position: Vector, stated_map: Vector) -> None:
        """Follows a jump of the origin.

        On a large map, sensors report from a local origin that jumps, and snapshots do not.
        """
        x, y, z = (
            o + s - p for o, s, p in zip(self._origin_map, stated_map, position, strict=True)
        )
        self._origin_map = x, y, z
        self._session.warn_once(
            "origin",
            "This is one of CARLA's large maps, whose moving origin is followed. Its parked "
            "vehicles get no boxes, and ids in instance images may be wrong.",
        )
