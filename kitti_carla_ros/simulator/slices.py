"""Turns one tick's LiDAR measurement into slices, in which every point has its own time.

The server casts a tick's whole fan from one pose. Each point is given the time at which a real
LiDAR would have fired its column, and is expressed in the pose of that time. One on a moving object
is carried along to that time too. So each stays exactly on the surface that it hit.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numba
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, multiply, rotate
from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.simulator.axes import mirror
from kitti_carla_ros.simulator.identities import MOVER, ObjectBoxes, instance_containing, is_object
from kitti_carla_ros.simulator.lidars import Fan, Scan

CARLA_POINT = np.dtype(
    [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("cos", "<f4"), ("actor", "<u4"), ("tag", "<u4")]
)
_NO_MOVERS = np.empty(0, MOVER)
_kernel = numba.njit(cache=True, nogil=True)
_rotate, _multiply, _conjugate, _mirror = map(_kernel, (rotate, multiply, conjugate, mirror))


class SliceMaker:
    """Makes one LiDAR's slices."""

    def __init__(self, lidar: LidarSettings, timing: Timing, ego_id: int) -> None:
        self._lidar, self._pattern = lidar, lidar.pattern
        self._ego_id = ego_id
        self._channels = [range(len(group.rings)) for group in lidar.groups]
        self._rings = np.concatenate([group.rings for group in lidar.groups])
        scan = Scan.of(lidar, timing)
        self._field_rad = math.radians(scan.field_deg)
        self._column_rad = self._field_rad * scan.passes_hz * timing.column_ns / 1e9
        self._mount = lidar.beam_origin_m, lidar.quat_xyzw, scan.quat_lidar_scanner
        self._timing, self._ticks_made = timing, 0
        slices, columns = timing.slices_per_tick, np.arange(timing.columns_per_tick)
        slice_of_column = columns * slices // len(columns)
        self._first_columns = np.searchsorted(slice_of_column, np.arange(slices + 1))
        self._times_s = (columns * timing.column_ns - slice_of_column * timing.slice_ns) / 1e9
        # In ticks after the fan's own: when each column fires, and when each slice begins.
        self._column_ticks = columns / len(columns) - timing.lead_slices / slices
        self._slice_ticks = (np.arange(slices) - timing.lead_slices) / slices

    def make(
        self,
        fans: Sequence[Fan],
        motions: tuple[Motion, Motion, Motion],
        movers_of: Callable[[list[int]], Array],
        scenery: ObjectBoxes,
    ) -> list[tuple[Motion, Array]]:
        """Each slice's motion and points.

        It is called for every tick in turn. `fans` has one for each group of beams, in phase.
        `motions` are of the tick before, this tick and the next. `movers_of` gives the `MOVER`s
        for actors' ids.
        """
        measurements = [fan.measurement for fan in fans]
        hits = np.frombuffer(b"".join([m.raw_data for m in measurements]), CARLA_POINT)
        counters = (m.get_point_count for m in measurements)
        counts = [*chain.from_iterable(map(map, counters, self._channels))]
        if sum(counts) != len(hits):
            raise KittiCarlaError(
                "the LiDAR's counts per ring do not add up to its points; use a 0.9.16 server."
            )
        hits, columns, rings = self._rays(hits, np.array(counts), measurements[0].horizontal_angle)
        ids = _actors_hit(hits)
        movers = movers_of(ids.tolist()) if len(ids) else _NO_MOVERS
        rows = np.array([p + q + v + w for p, q, v, w in motions])
        points, states = np.empty(len(hits), SLICE_POINT), np.empty((len(self._slice_ticks), 13))
        ends = _convert(
            hits, columns, rings, self._ego_id, rows, *self._mount, self._column_ticks,
            self._times_s, self._slice_ticks, self._timing.tick_ns / 1e9, movers, *scenery,
            points, states,
        )  # fmt: skip
        if height_m := self._lidar.beam_height_m:
            points["z"] += height_m
        self._ticks_made += 1
        edges = ends[self._first_columns].tolist()
        numbers: list[Any] = [tuple(state) for state in states.tolist()]
        return [
            (Motion(s[:3], s[3:7], s[7:10], s[10:]), points[edges[i] : edges[i + 1]])
            for i, s in enumerate(numbers)
        ]

    def _rays(self, hits: Array, counts: Array, angle_rad: float) -> tuple[Array, Array, Array]:
        """Hits, with the column and the ring of each. A ring of -1 marks one that is not kept."""
        timing, step_rad = self._timing, self._column_rad
        count = timing.columns_per_tick
        # CARLA's angle is that after the fan, and counts clockwise from the field's left edge.
        first_rad = angle_rad - self._field_rad / 2 - count * step_rad
        if self._pattern is None:
            fan = first_rad, step_rad, count, self._field_rad
            columns, rings = _beams(hits, counts, self._rings, *fan)
            return hits, columns, rings
        # In time since the first sweep began, so that a pattern is the same at every step.
        start_ns = timing.first_fan_offset_ns + self._ticks_made * timing.tick_ns
        columns = np.arange(count)
        times_s = (start_ns + columns * timing.column_ns) / 1e9
        wanted = self._pattern.channels_at(times_s, -first_rad - columns * step_rad, len(counts))
        (group,) = self._lidar.groups
        backwards = np.linspace(group.upper_deg, group.lower_deg, len(counts)) > 90
        chosen = _chosen(hits, counts, backwards, wanted, first_rad, step_rad)
        columns, lasers = np.nonzero(chosen >= 0)
        return hits.take(chosen[columns, lasers]), columns.copy(), lasers.copy()


@_kernel  # type: ignore[untyped-decorator]
def _convert(
    hits: Array, columns: Array, rings: Array, ego_id: int,
    motions: Array, lidar_base: Vector, quat_base_lidar: Quat, quat_lidar_sensor: Quat,
    column_ticks: Array, times_s: Array, slice_ticks: Array, tick_s: float, movers: Array,
    box_instances: Array, T_box_map: Array, halves_m: Array, points: Array, states: Array,
) -> Array:  # fmt: skip
    """Fills `points` in order of time, and `states`. Returns where each column's points begin."""
    for i in range(len(slice_ticks)):
        _interpolate(motions, slice_ticks[i], states[i])
    starts = np.zeros(len(column_ticks) + 1, np.int64)
    for i in range(len(hits)):
        starts[columns[i] + 1] += rings[i] >= 0 and hits[i]["actor"] != ego_id
    starts = np.cumsum(starts)
    origin_map, quat = _lidar_in_map(motions[1], lidar_base, quat_base_lidar)
    quat_map_sensor = _multiply(quat, quat_lidar_sensor)
    moves = _moves(motions, column_ticks, lidar_base, quat_base_lidar, origin_map, quat_map_sensor)
    scenery, places = ObjectBoxes(box_instances, T_box_map, halves_m), starts.copy()
    ids = movers["id"]
    for i in range(len(hits)):
        hit, column = hits[i], columns[i]
        if rings[i] < 0 or hit["actor"] == ego_id:
            continue
        x, y, z = _mirror(np.float64(hit["x"]), np.float64(hit["y"]), np.float64(hit["z"]))
        point_class, instance = hit["tag"] & 255, 0
        at = np.searchsorted(ids, hit["actor"]) if hit["actor"] else len(ids)
        if at < len(ids) and ids[at] == hit["actor"]:
            instance, late_s = movers[at]["instance"], column_ticks[column] * tick_s
            x, y, z = _carried((x, y, z), movers[at], late_s, origin_map, quat_map_sensor)
        elif is_object(point_class):
            # The map's parked vehicles are no actors, so the server gives them all id 0.
            (dx, dy, dz), (px, py, pz) = _rotate(quat_map_sensor, (x, y, z)), origin_map
            instance = instance_containing(scenery, px + dx, py + dy, pz + dz)
        cos = min(abs(hit["cos"]), 1.0)
        m = moves[column]
        x, y, z = _rotate((m[3], m[4], m[5], m[6]), (x, y, z))
        point = points[places[column]]
        places[column] += 1
        point["x"], point["y"], point["z"] = x + m[0], y + m[1], z + m[2]
        point["intensity"] = 0  # the server gives none; the sensor model makes it
        point["cos_incidence"] = cos
        point["instance"] = instance
        point["ring"] = rings[i]
        point["class"] = point_class
        point["time"] = times_s[column]
    return np.asarray(starts)


@_kernel  # type: ignore[untyped-decorator]
def _actors_hit(hits: Array) -> Array:
    """Their ids, rising. Scenery has none."""
    ids = [0]
    for i in range(len(hits)):
        if hits[i]["actor"] and hits[i]["actor"] not in ids:
            ids.append(hits[i]["actor"])
    return np.array(sorted(ids))[1:]


@_kernel  # type: ignore[untyped-decorator]
def _carried(
    point: Vector, mover: Any, late_s: float, origin_map: Vector, quat_map_sensor: Quat
) -> Vector:
    """Where a point on an actor is so long after the tick. Both are in the fan's sensor frame."""
    (x, y, z), (px, py, pz) = _rotate(quat_map_sensor, point), mover["position"]
    x, y, z = x + origin_map[0] - px, y + origin_map[1] - py, z + origin_map[2] - pz
    (vx, vy, vz), (wx, wy, wz) = mover["velocity"], mover["spin"]
    velocity_map = vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x
    vx, vy, vz = _rotate(_conjugate(quat_map_sensor), velocity_map)
    late_s += mover["lag_s"]
    return point[0] + vx * late_s, point[1] + vy * late_s, point[2] + vz * late_s


@_kernel  # type: ignore[untyped-decorator]
def _beams(
    hits: Array, counts: Array, rings: Array, first_rad: float, step_rad: float, count: int,
    field_rad: float,
) -> tuple[Array, Array]:  # fmt: skip
    """Each hit's column and ring.

    The server leaves out the rays that miss, so a hit's column has to be read from its azimuth.
    """
    middle_rad = first_rad + (count - 1) / 2 * step_rad
    cos, sin = math.cos(middle_rad), math.sin(middle_rad)
    columns, hit_rings, end = np.zeros(len(hits), np.int64), np.full(len(hits), -1), 0
    for channel in range(len(counts)):
        start, end = end, end + counts[channel]
        for i in range(start, end if rings[channel] >= 0 else start):
            x, y = hits[i]["x"], hits[i]["y"]
            if field_rad == math.tau:  # turned to the fan first, as atan2 is quickest near zero
                aside_rad = math.atan2(y * cos - x * sin, x * cos + y * sin)
            else:  # from its right edge, a limited field jumps back to its left
                aside_rad = math.atan2(y, x) - middle_rad
                aside_rad -= field_rad * round(aside_rad / field_rad)
            columns[i] = min(max(round(aside_rad / step_rad + (count - 1) / 2), 0), count - 1)
            hit_rings[i] = rings[channel]
    return columns, hit_rings


@_kernel  # type: ignore[untyped-decorator]
def _chosen(
    hits: Array, counts: Array, backwards: Array, wanted: Array, first_rad: float, step_rad: float
) -> Array:
    """For each column and laser, the index of the hit on its `wanted` channel, or -1."""
    chosen, ends = np.full(wanted.shape, -1), np.cumsum(counts)
    count, per_turn = len(wanted), math.tau / step_rad
    for channel in range(wanted.min(), wanted.max() + 1):
        for i in range(ends[channel] - counts[channel], ends[channel]):
            azimuth_rad = math.atan2(np.float64(hits[i]["y"]), np.float64(hits[i]["x"]))
            turned = (azimuth_rad + math.pi * backwards[channel] - first_rad) / step_rad
            # A long tick has several turns. The hit is of the one in which a column meets it best.
            place, column, off = (turned + 0.5) % per_turn - 0.5, -1, 1.0
            while place < count - 0.5:
                if abs(place - round(place)) < off:
                    column, off = round(place), abs(place - round(place))
                place += per_turn
            for laser in range(wanted.shape[1] if column >= 0 else 0):
                if wanted[column, laser] == channel:
                    chosen[column, laser] = i
    return chosen


@_kernel  # type: ignore[untyped-decorator]
def _moves(
    motions: Array,
    column_ticks: Array,
    lidar_base: Vector,
    quat_base_lidar: Quat,
    origin: Vector,
    quat_map_sensor: Quat,
) -> Array:
    """For each column, the fan's sensor frame in the LiDAR frame of that time: xyz, quaternion."""
    moves, state = np.empty((len(column_ticks), 7)), np.empty(13)
    for column in range(len(column_ticks)):
        _interpolate(motions, column_ticks[column], state)
        (x, y, z), quat = _lidar_in_map(state, lidar_base, quat_base_lidar)
        back, move = _conjugate(quat), moves[column]
        move[0], move[1], move[2] = _rotate(back, (origin[0] - x, origin[1] - y, origin[2] - z))
        move[3], move[4], move[5], move[6] = _multiply(back, quat_map_sensor)
    return moves


@_kernel  # type: ignore[untyped-decorator]
def _lidar_in_map(state: Array, lidar_base: Vector, quat_base_lidar: Quat) -> tuple[Vector, Quat]:
    quat = state[3], state[4], state[5], state[6]
    dx, dy, dz = _rotate(quat, lidar_base)
    return (state[0] + dx, state[1] + dy, state[2] + dz), _multiply(quat, quat_base_lidar)


@_kernel  # type: ignore[untyped-decorator]
def _interpolate(motions: Array, ticks: float, state: Array) -> None:
    """The motion so many ticks, from -1 to 1, after the middle one of `motions`."""
    own, other, share = motions[1], motions[2 if ticks > 0 else 0], abs(ticks)
    # q and -q are the same rotation, so take the nearer.
    dot = own[3] * other[3] + own[4] * other[4] + own[5] * other[5] + own[6] * other[6]
    for i in range(13):
        target = -other[i] if dot < 0 and 3 <= i < 7 else other[i]
        state[i] = own[i] + share * (target - own[i])
    norm = math.sqrt(state[3] ** 2 + state[4] ** 2 + state[5] ** 2 + state[6] ** 2)
    for i in range(3, 7):
        state[i] /= norm
