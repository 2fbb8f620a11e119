"""Whether any LiDAR, radar or camera of the rig could see a place."""

import math
from typing import NamedTuple

import carla
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import rotate
from kitti_carla_ros.simulator.axes import carla_location, quat_of, vector_of
from kitti_carla_ros.simulator.session import Session

_Label = carla.CityObjectLabel
_OPAQUE = (_Label.Buildings, _Label.Walls, _Label.Terrain, _Label.Ground, _Label.Roads)
# For the ego's travel and turn between a move and the measurements before and after it.
_SPARE_M, _SPARE_RAD = 2.0, math.radians(6)
_RAY_SPACING_M = 1.0
_CLEAR_OF_EGO_M = 6.0


class _Eye(NamedTuple):
    position_base: Vector
    axis_base: Vector
    half_angle_rad: float
    range_m: float


class View:
    def __init__(self, session: Session, *, lidars: bool = True) -> None:
        self._world, rig = session.world, session.rig
        self._eyes = [
            _Eye(lidar.position_m, (1, 0, 0), math.pi, lidar.range_m)
            for lidar in rig.lidars.values()
            if lidars
        ]
        for radar in rig.radars.values() if lidars else ():
            half_rad = math.radians(
                math.hypot(radar.horizontal_fov_deg, radar.vertical_fov_deg) / 2
            )
            axis = rotate(radar.quat_xyzw, (1, 0, 0))
            self._eyes.append(_Eye(radar.position_m, axis, half_rad, radar.range_m))
        for name, camera in rig.cameras.items():
            pinhole = session.distorters[name].pinhole
            corner_rad = math.atan(math.hypot(*pinhole.size_wh) / 2 / pinhole.K[0, 0])
            axis = rotate(camera.quat_xyzw, (1, 0, 0))
            self._eyes.append(_Eye(camera.position_m, axis, corner_rad, math.inf))

    def hides(self, ego: carla.Transform, place_map: Array, radius_m: float, top_m: float) -> bool:
        """Whether something that wide and high is out of range, out of frame or behind a wall."""
        ego_map, quat = vector_of(ego.location), quat_of(ego.rotation)
        radius_m, top_map = radius_m + _SPARE_M, np.add(place_map, (0, 0, top_m))
        for eye in self._eyes:
            start = np.add(ego_map, rotate(quat, eye.position_base))
            distance_m = math.dist(place_map, start)
            if distance_m < radius_m + _CLEAR_OF_EGO_M:
                return False
            towards = (place_map - start) / distance_m
            off_axis_rad = math.acos(min(max(towards @ rotate(quat, eye.axis_base), -1), 1))
            edge_rad = off_axis_rad - math.asin(radius_m / distance_m)
            if edge_rad > eye.half_angle_rad + _SPARE_RAD or distance_m - radius_m > eye.range_m:
                continue
            aside = np.array([towards[1], -towards[0], 0])
            for offset_m in np.arange(-radius_m, radius_m + _RAY_SPACING_M, _RAY_SPACING_M):
                if not self._is_blocked(start, top_map + offset_m * aside, radius_m):
                    return False
        return True

    def _is_blocked(self, start_map: Array, end_map: Array, short_m: float) -> bool:
        distance_m = math.dist(end_map, start_map)
        along = (end_map - start_map) / distance_m
        hit = self._world.project_point(
            carla_location(tuple((start_map + _CLEAR_OF_EGO_M * along).tolist())),
            carla_location(tuple(along.tolist())),
            distance_m - _CLEAR_OF_EGO_M - short_m,
        )
        return hit is not None and hit.label in _OPAQUE
