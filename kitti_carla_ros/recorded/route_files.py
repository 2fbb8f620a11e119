"""Writes route.yaml, from which a drive can be repeated, and route.png, a picture of it."""

from pathlib import Path

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.driving.route import SPACING_M, Route, distances_m, resampled
from kitti_carla_ros.recorded.records import TownPlan
from kitti_carla_ros.recorded.town_picture import town_picture
from kitti_carla_ros.settings.route_file import MAX_POINTS, RouteFile

ROUTE_FILES = ("route.yaml", "route.png")
_WAYPOINT_SPACING_M = 5.0
_SHORTEST_M = 10.0


def route_file_of(route: Route, town: str, spawn_point: int | None) -> RouteFile:
    """A file that repeats the route. A spawn point, if given, replaces the first waypoint."""
    count = len(route.points_map)
    stride = max(round(_WAYPOINT_SPACING_M / SPACING_M), count // MAX_POINTS + 1)
    indices = np.r_[np.arange(0, count - 2, stride), [count - 1] * (not route.closed)].astype(int)
    indices = indices if len(indices) > 1 else np.array([0, count - 1])
    rows = np.c_[route.points_map[indices], np.degrees(route.yaws_rad(indices))].round(2) + 0.0
    first = () if spawn_point is None else (spawn_point,)
    waypoints = tuple(map(tuple, rows[len(first) :][:MAX_POINTS].tolist()))
    return RouteFile(town=town, loop=route.closed, spawn_points=first, waypoints=waypoints)


def driven_route(positions_map: Array, town: str) -> RouteFile | None:
    """The route of a drive that we did not plan. None if it hardly moved."""
    if len(positions_map) < 2 or (length_m := distances_m(positions_map)[-1]) < _SHORTEST_M:
        return None
    points_map = resampled(positions_map, np.arange(0, length_m, SPACING_M))
    return route_file_of(Route(points_map, np.zeros(len(points_map), bool), False), town, None)


def write_route(
    folder: Path, title: str, plan: TownPlan, route: RouteFile | None, driven_map: Array
) -> None:
    """Writes route.yaml and route.png, unless they exist."""
    text_path, picture_path = (folder / name for name in ROUTE_FILES)
    if route and not text_path.exists():
        write_whole(text_path, route.text().encode())
    if not picture_path.exists():
        write_whole(picture_path, town_picture(title, plan, route, driven_map))
