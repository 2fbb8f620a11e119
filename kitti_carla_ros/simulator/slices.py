"""One semantic LiDAR measurement becomes one slice."""

import math

import carla
import numba
import numpy as np

from kitti_carla_ros.core.classes import REFLECTIVITY
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, rotate
from kitti_carla_ros.core.settings import Settings
from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.simulator.identities import Boxes, instance_containing, is_object

_CARLA_POINT = np.dtype(
    [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("cos", "<f4"), ("actor", "<u4"), ("tag", "<u4")]
)
_ATTENUATION_PER_M = 0.004  # that of CARLA's plain LiDAR
_GRAZING_SHARE = 0.5  # of the head-on return, that is left at grazing incidence
_rotate = numba.njit(cache=True, nogil=True)(rotate)


class SliceMaker:
    def __init__(self, settings: Settings, ego_id: int, class_table: Array) -> None:
        self._lidar = settings.lidar
        self._ego_id = ego_id
        self._class_table = class_table
        self._random = np.random.default_rng([settings.seed, 1])
        self._channels = range(settings.lidar.channels)
        self._none = np.empty(0)

    def make(
        self,
        measurement: carla.SemanticLidarMeasurement,
        lidar_in_map: tuple[Vector, Quat],
        actors: Array,
        scenery: Boxes,
    ) -> Array:
        """`actors` is (2, N): rising actor ids, and their instances."""
        hits = np.frombuffer(measurement.raw_data, _CARLA_POINT)
        counts = np.fromiter(map(measurement.get_point_count, self._channels), np.int64)
        lidar, random = self._lidar, self._random
        noise_m = (
            random.normal(0, lidar.range_noise_m, len(hits)) if lidar.range_noise_m else self._none
        )
        luck = random.random(len(hits)) - lidar.dropout if lidar.dropout else self._none
        points = np.empty(len(hits), SLICE_POINT)
        kept = _convert(
            hits, counts, self._ego_id, self._class_table, actors, *scenery, *lidar_in_map,
            noise_m, luck, points,
        )  # fmt: skip
        if kept < 0:
            raise KittiCarlaError(
                "the LiDAR's counts per ring do not add up to its points, as on CARLA 0.9.11 and "
                "before; use a 0.9.16 server."
            )
        return points[:kept]


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _convert(
    hits: Array, counts: Array, ego_id: int, class_table: Array, actors: Array,
    box_instances: Array, T_box_map: Array, halves_m: Array, position: Vector, quat: Quat,
    noise_m: Array, luck: Array, points: Array,
) -> int:  # fmt: skip
    if counts.sum() != len(hits):
        return -1
    scenery = Boxes(box_instances, T_box_map, halves_m)
    kept, end = 0, 0
    for channel in range(len(counts)):
        start, end = end, end + counts[channel]
        for i in range(start, end):
            hit = hits[i]
            if hit["actor"] == ego_id or (len(luck) and luck[i] < 0):
                continue
            x, y, z = np.float64(hit["x"]), -np.float64(hit["y"]), np.float64(hit["z"])
            point_class, instance = class_table[hit["tag"] & 255], 0
            at = np.searchsorted(actors[0], hit["actor"]) if hit["actor"] else actors.shape[1]
            if at < actors.shape[1] and actors[0, at] == hit["actor"]:
                instance = actors[1, at]
            elif is_object(point_class):
                # The map's parked vehicles are no actors, so the server gives them all id 0.
                dx, dy, dz = _rotate(quat, (x, y, z))
                px, py, pz = position
                instance = instance_containing(scenery, px + dx, py + dy, pz + dz)
            range_m = math.sqrt(x * x + y * y + z * z)
            cos = min(abs(hit["cos"]), 1.0)
            strength = REFLECTIVITY[point_class] * (_GRAZING_SHARE + (1 - _GRAZING_SHARE) * cos)
            scale = max(1 + noise_m[i] / range_m, 0.0) if len(noise_m) and range_m else 1.0
            point = points[kept]
            point["x"], point["y"], point["z"] = x * scale, y * scale, z * scale
            point["intensity"] = (
                round(100 * strength * math.exp(-_ATTENUATION_PER_M * range_m)) / 100
            )
            point["cos_incidence"] = cos
            point["instance"] = instance
            point["ring"] = len(counts) - 1 - channel
            point["class"] = point_class
            kept += 1
    return kept
