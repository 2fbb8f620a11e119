"""Finds routes through a town's lanes: at random, in a loop, or through given places."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import csgraph, csr_matrix

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.driving.route import SPACING_M, Route, distances_m, resampled

FURTHEST_FROM_A_LANE_M = 5.0
_AMBIGUOUS_M = 1.0  # lanes this much further off than the nearest may be meant too
_OTHER_LEVEL_M = 3.0
_LANE_CHANGE_COST_M = 200.0
_COST_PER_METRE_OFF = 20.0
_LOOPS_TRIED = 300


class Lane(NamedTuple):
    """A stretch without forks, or the change from one such stretch to its neighbour."""

    points_map: Array  # (N, 3) in the direction of travel, N > 1
    successors: list[int]
    in_junction: bool
    changes_lane: bool


class Place(NamedTuple):
    """A position in the map frame. A height or a heading, if given, narrows the choice of lane."""

    x: float
    y: float
    z: float | None = None
    yaw_deg: float | None = None


class _LanePoint(NamedTuple):
    """A `Place` projected onto a lane."""

    lane: int
    along_m: float
    off_m: float  # the distance from the place to the lane


class RoadNetwork:
    def __init__(self, lanes: Sequence[Lane]) -> None:
        self.lanes = lanes
        self._lines = [shapely.LineString(lane.points_map[:, :2]) for lane in lanes]
        self._tree = shapely.STRtree(self._lines)
        self._lengths_m = shapely.length(self._lines)
        edges = [(i, j) for i, lane in enumerate(lanes) for j in lane.successors]
        costs = [self._lengths_m[i] + _LANE_CHANGE_COST_M * lanes[j].changes_lane for i, j in edges]
        rows, columns = np.array(edges, np.int32).reshape(-1, 2).T
        self._graph = csr_matrix((costs, (rows, columns)), (len(lanes),) * 2)
        self._paths_from = functools.lru_cache(256)(self._shortest_paths)
        self._reach_m = self._longest_drives_m()

    def wander(self, start: Place, length_m: float, seed: int) -> Route:
        """A random route that avoids dead ends. With the same seed, a longer one begins alike."""
        spot, random = self._start(start), np.random.default_rng([seed, 4])
        lanes = self._walk(spot.lane, spot.along_m + length_m, random)
        end = (
            "the route has ended"
            if self.lanes[lanes[-1]].successors
            else "the ego reached a dead end"
        )
        return self._route(lanes, spot.along_m, self._lengths_m[lanes[-1]], end)

    def loop(self, start: Place, length_m: float, seed: int) -> Route:
        """A random loop through the start, of about that length, that repeats few lanes."""
        spot, random = self._start(start), np.random.default_rng([seed, 4])
        loops = []
        for share in np.linspace(0, 1, _LOOPS_TRIED):
            out = self._walk(spot.lane, share * length_m, random)
            if back := self._way(out[-1], spot.lane)[1]:
                loops.append(out + back)
        if not loops:
            raise KittiCarlaError(
                "no road leads back to the start, so there is no loop. Choose another spawn_point "
                "(`kitti-carla town` shows them), or leave out the route."
            )

        def cost_m(lanes: list[int]) -> float:
            driven_m = self._lengths_m[lanes[1:]].sum()
            twice_m = driven_m - self._lengths_m[list(set(lanes))].sum()
            changes = sum(self.lanes[lane].changes_lane for lane in lanes)
            return float(abs(driven_m - length_m) + twice_m / 2 + _LANE_CHANGE_COST_M * changes)

        enough_m = min(map(cost_m, loops)) + length_m / 10
        good = [lanes for lanes in loops if cost_m(lanes) <= enough_m]
        return self._route(good[random.integers(len(good))], spot.along_m, spot.along_m, end="")

    def through(self, places: Sequence[Place], closed: bool) -> Route:
        """The shortest legal way through the places in turn.

        Where lanes overlap, as in a junction, a place means the one that gives the shortest route.
        """
        start = self._start(places[0])
        steps = [self._lane_points(place, n) for n, place in enumerate(places[1:], 2)]
        steps += [[start]] if closed else []
        ways = {start: (0.0, [start.lane])}  # to each spot of the latest place: cost, and lanes
        for number, spots in enumerate(steps, 2):
            ways = {spot: way for spot in spots if (way := self._best_way(ways, spot))}
            if not ways:
                goal = "the start" if number > len(places) else f"point {number}"
                raise KittiCarlaError(
                    f"no legal way leads from point {number - 1} of the route to {goal}. Move one "
                    "of them; `kitti-carla town` shows the lanes."
                )
        last = min(ways, key=lambda spot: ways[spot][0])
        route = self._route(ways[last][1], start.along_m, last.along_m, "" if closed else Route.end)
        if route.length_m < 2 * FURTHEST_FROM_A_LANE_M:
            raise KittiCarlaError("the route is under 10 m long; give it points further apart.")
        return route

    def _best_way(
        self, ways: dict[_LanePoint, tuple[float, list[int]]], goal: _LanePoint
    ) -> tuple[float, list[int]] | None:
        found = []
        for spot, (cost_m, lanes) in ways.items():
            ahead = goal.lane == spot.lane and goal.along_m > spot.along_m - _AMBIGUOUS_M
            more_m, more = (0.0, []) if ahead else self._way(spot.lane, goal.lane)
            more_m += goal.along_m - spot.along_m + _COST_PER_METRE_OFF * goal.off_m
            found.append((cost_m + more_m, lanes, more))
        cost_m, lanes, more = min(found, key=lambda way: way[0])
        return (cost_m, lanes + more) if math.isfinite(cost_m) else None

    def _way(self, first: int, last: int) -> tuple[float, list[int]]:
        """The cost from the start of one lane to that of another, and the lanes after the first."""
        costs = {
            lane: self._graph[first, lane] + self._paths_from(lane)[0][last]
            for lane in self.lanes[first].successors
        }
        if not math.isfinite(cost_m := min(costs.values(), default=math.inf)):
            return math.inf, []
        lanes, before = [last], self._paths_from(min(costs, key=costs.__getitem__))[1]
        while before[lanes[-1]] >= 0:
            lanes.append(int(before[lanes[-1]]))
        return float(cost_m), lanes[::-1]

    def _shortest_paths(self, lane: int) -> tuple[Array, Array]:
        costs, before = csgraph.dijkstra(self._graph, indices=lane, return_predecessors=True)
        return costs, before

    def _walk(self, lane: int, length_m: float, random: np.random.Generator) -> list[int]:
        lanes, walked_m = [lane], self._lengths_m[lane]
        while walked_m < length_m and (onward := self.lanes[lanes[-1]].successors):
            ranks = [(self._reach_m[i], not self.lanes[i].changes_lane) for i in onward]
            best = [i for i, rank in zip(onward, ranks, strict=True) if rank == max(ranks)]
            lanes.append(best[random.integers(len(best))])
            walked_m += self._lengths_m[lanes[-1]]
        return lanes

    def _longest_drives_m(self) -> Array:
        """How far one can drive from each lane's start. Infinite where a loop can be reached."""
        reach_m = np.full(len(self.lanes), np.inf)
        open_ends = np.array([len(lane.successors) for lane in self.lanes])
        before, settled = self._graph.T.tocsr(), np.flatnonzero(open_ends == 0).tolist()
        for lane in settled:
            onward_m = reach_m[self.lanes[lane].successors].max(initial=0)
            reach_m[lane] = self._lengths_m[lane] + onward_m
            for earlier in before[lane].indices:
                open_ends[earlier] -= 1
                settled += [earlier] * (open_ends[earlier] == 0).item()
        return reach_m

    def _start(self, place: Place) -> _LanePoint:
        """The nearest lane point to start from, or a neighbour if that lane ends much sooner."""
        spots = self._lane_points(place, 1)
        own = min(
            spots,
            key=lambda spot: (
                self.lanes[spot.lane].changes_lane,
                round(spot.off_m, 1),
                -self._reach_m[spot.lane],
            ),
        )
        longer = [spot for spot in spots if self._reach_m[spot.lane] > self._reach_m[own.lane] + 50]
        return max(longer, key=lambda spot: self._reach_m[spot.lane], default=own)

    def _lane_points(self, place: Place, number: int) -> list[_LanePoint]:
        point, spots = shapely.Point(place.x, place.y), []
        for lane in sorted(self._tree.query(point, "dwithin", FURTHEST_FROM_A_LANE_M).tolist()):
            along_m = self._lines[lane].project(point)
            behind, ahead = resampled(self.lanes[lane].points_map, along_m + np.array([-0.5, 0.5]))
            yaw_deg = math.degrees(math.atan2(ahead[1] - behind[1], ahead[0] - behind[0]))
            level = place.z is None or abs(place.z - ahead[2]) < _OTHER_LEVEL_M
            facing = place.yaw_deg is None or abs(math.remainder(place.yaw_deg - yaw_deg, 360)) < 60
            if level and facing:
                spots.append(_LanePoint(lane, along_m, self._lines[lane].distance(point)))
        if not spots:
            raise KittiCarlaError(
                f"point {number} of the route, at x {place.x:.1f} and y {place.y:.1f}, is not "
                f"within {FURTHEST_FROM_A_LANE_M:g} m of a lane at its height and heading. Check "
                "the town. For numbers from a CARLA script, whose y is flipped, add `axes: carla`."
            )
        nearest_m = min(spot.off_m for spot in spots)
        return [spot for spot in spots if spot.off_m < nearest_m + _AMBIGUOUS_M]

    def _route(self, lanes: list[int], first_m: float, last_m: float, end: str) -> Route:
        """From `first_m` on the first lane to `last_m` on the last. With no `end` it is a loop."""
        parts = [self.lanes[lane] for lane in lanes]
        line = np.vstack(
            [np.c_[p.points_map, np.full(len(p.points_map), p.in_junction)] for p in parts]
        )
        end_m = max(
            first_m + SPACING_M, distances_m(line)[-1] - self._lengths_m[lanes[-1]] + last_m
        )
        points = resampled(line, np.arange(first_m, end_m - SPACING_M / 2 * (not end), SPACING_M))
        return Route(points[:, :3], points[:, 3] > 0.5, closed=not end, end=end)
