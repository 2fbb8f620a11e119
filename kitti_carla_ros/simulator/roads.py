"""Reads a town's lanes from the server's map, and plans the ego's route through them."""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import carla
import numpy as np
import shapely

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.driving.planner import Lane, Place, RoadNetwork
from kitti_carla_ros.driving.route import Route, distances_m, resampled
from kitti_carla_ros.recorded.records import TownPlan
from kitti_carla_ros.recorded.route_files import route_file_of
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.route_file import RouteFile, is_file, read_route
from kitti_carla_ros.simulator.axes import carla_level_transform, vector_of, waypoint_of, yaw_deg_of

_STEP_M = 1.5
_SHORTEST_CHANGE_M, _LONGEST_CHANGE_M = 15.0, 60.0
_SPARE_M = 200.0
_ENDLESS_M = 500_000.0
_DROP_M = 0.3
_DRAWN_M = 1000.0  # round the route
_SAMPLED_M = 5.0
_Key = tuple[int, int, int]


class PlannedRoute(NamedTuple):
    route: Route
    start: carla.Transform  # where the ego is spawned
    file: RouteFile  # from which the same route is planned again


class Town:
    """A map's road network and spawn points."""

    def __init__(self, town: carla.Map, name: str) -> None:
        self.name, self._spawn_points = name, town.get_spawn_points()
        self._network = RoadNetwork(_read_lanes(town))

    def spawn_point(self, index: int) -> carla.Transform:
        if index >= len(self._spawn_points):
            raise KittiCarlaError(
                f"there is no spawn point {index}: this town has {len(self._spawn_points)}, "
                "counted from 0. `kitti-carla town` shows them."
            )
        return self._spawn_points[index]

    def plan(self, settings: Settings, endless: bool, ego: carla.Transform | None) -> PlannedRoute:
        """The route that the settings ask for. An ego that exists already starts where it is."""
        first: int | None = settings.spawn_point if ego is None else None
        if is_file(settings.route):
            file = read_route(settings.route)
            first = next(iter(file.spawn_points), None) if ego is None else None
            route = self._through(file, ego)
        else:
            start = _place_of(ego or self.spawn_point(settings.spawn_point))
            if settings.route:
                route = self._network.loop(start, settings.route_length_m, settings.seed_of_route)
            else:
                seconds = settings.frames * settings.sweep_ns / 1e9
                length_m = _ENDLESS_M if endless else seconds * settings.ego.speed_kmh / 3.6
                route = self._network.wander(start, length_m + _SPARE_M, settings.seed_of_route)
        file = route_file_of(route, self.name, first)
        if first is not None:
            return PlannedRoute(route, self.spawn_point(first), file)
        x, y, z, yaw_deg = file.waypoints[0]
        return PlannedRoute(route, carla_level_transform((x, y, z + _DROP_M), yaw_deg), file)

    def drawing(self, near_map: Array | None = None) -> TownPlan:
        """The lanes and spawn points within a kilometre of some points; or all of them."""
        lines = [
            shapely.LineString(n.points_map[:, :2])
            for n in self._network.lanes
            if not n.changes_lane
        ]
        places = dict(enumerate(map(_place_of, self._spawn_points)))
        if near_map is not None:
            area = shapely.box(*near_map[:, :2].min(axis=0), *near_map[:, :2].max(axis=0))
            lines = [line for line in lines if area.distance(line) < _DRAWN_M]
            places = {
                n: p for n, p in places.items() if area.distance(shapely.Point(p[:2])) < _DRAWN_M
            }
        return TownPlan(
            lanes=[np.round(line.simplify(0.2).coords, 1).tolist() for line in lines],
            spawn_points={
                n: np.round([p.x, p.y, p.yaw_deg or 0], 1).tolist() for n, p in places.items()
            },
        )

    def _through(self, file: RouteFile, ego: carla.Transform | None) -> Route:
        names = (Path(name.lower()).name for name in (file.town, self.name))
        theirs, ours = (name.removesuffix(".xodr").removesuffix("_opt") for name in names)
        if theirs not in ("", ours):
            raise KittiCarlaError(
                f"the route is for {file.town}, and the town is {self.name}. Set the town, or "
                "take that line out of the route file."
            )
        places = [_place_of(self.spawn_point(index)) for index in file.spawn_points]
        places += [Place(*(waypoint_of(p) if file.axes == "carla" else p)) for p in file.waypoints]
        return self._network.through([_place_of(ego), *places] if ego else places, file.loop)


def _place_of(transform: carla.Transform) -> Place:
    return Place(*vector_of(transform.location), yaw_deg_of(transform.rotation))


def _key(waypoint: carla.Waypoint) -> _Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _read_lanes(town: carla.Map) -> list[Lane]:
    """The driving lanes in a fixed order, and then the changes between neighbours."""
    # The client's order is arbitrary, and a seed must mean the same on every run.
    waiting = deque(sorted((first for first, _ in town.get_topology()), key=_key))
    found: dict[_Key, tuple[Array, list[_Key], bool]] = {}
    # The topology can lack a lane that ends with no successor. Lanes with negative ids follow `s`.
    samples = town.generate_waypoints(_SAMPLED_M)
    others = deque(sorted(samples, key=lambda w: (_key(w), -w.lane_id * w.s)))
    while waiting or others:
        if _key(first := (waiting or others).popleft()) not in found:
            points_map, onward = _follow(first)
            found[_key(first)] = points_map, sorted({*map(_key, onward)}), first.is_junction
            waiting += sorted(onward, key=_key)
    for key, (points_map, successors, in_junction) in found.items():
        # Up to the nearest successor, so that no place on the road lies between two lanes.
        starts = [found[other][0][0] for other in successors]
        ends = sorted(starts, key=lambda start: np.linalg.norm(start - points_map[-1]))[:1]
        found[key] = np.vstack([points_map, *ends]), successors, in_junction
    pairs = [(key, key) for key in found]
    for (road, section, lane), (points_map, _, in_junction) in found.items():
        if not in_junction and distances_m(points_map)[-1] > _SHORTEST_CHANGE_M:
            beside = ((road, section, lane + step) for step in (-1, 1))
            pairs += [((road, section, lane), other) for other in beside if other in found]
    entered: dict[_Key, list[int]] = {key: [] for key in found}
    for index, (key, _) in enumerate(pairs):
        entered[key].append(index)
    return [
        Lane(
            found[key][0] if key == other else _lane_change(found[key][0], found[other][0]),
            [index for following in found[other][1] for index in entered[following]],
            in_junction=found[key][2],
            changes_lane=key != other,
        )
        for key, other in pairs
    ]


def _follow(first: carla.Waypoint) -> tuple[Array, list[carla.Waypoint]]:
    """A lane's points to its end, and the first waypoints of those that follow it."""
    last, points = first, [vector_of(first.transform.location)]
    while True:
        onward = [w for w in last.next(_STEP_M) if w.lane_type == carla.LaneType.Driving]
        # Along a lane `s` keeps its direction. On a ring, the lane follows itself.
        if (
            len(onward) != 1
            or _key(onward[0]) != _key(first)
            or abs(onward[0].s - last.s) > 2 * _STEP_M
        ):
            break
        last = onward[0]
        points.append(vector_of(last.transform.location))
    if len(points) == 1 and not onward:  # a line needs two points
        points.append(vector_of(first.transform.transform(carla.Location(0.01, 0, 0))))
    return np.array(points), onward


def _lane_change(from_map: Array, to_map: Array) -> Array:
    """A line that leaves one lane for the other, near their end."""
    length_m, shares = distances_m(from_map)[-1], np.linspace(0, 1, len(from_map))
    to_map = resampled(to_map, shares * distances_m(to_map)[-1])
    done = (1 - (1 - shares) * length_m / min(length_m, _LONGEST_CHANGE_M)).clip(0, 1)[:, None]
    return np.asarray(from_map + (to_map - from_map) * done**2 * (3 - 2 * done))
