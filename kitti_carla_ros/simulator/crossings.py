"""Finds where a pedestrian can cross the road."""

import carla
import numpy as np

from kitti_carla_ros.simulator.axes import vector_of
from kitti_carla_ros.simulator.identities import instance_containing
from kitti_carla_ros.simulator.truth import Truth
from kitti_carla_ros.simulator.walkers import Crossing, Walker

_MOST_LANES = 8
_WIDEST_M, _STEEPEST_M = 25.0, 0.5
_PARKED_CLEAR_M = 1.2


def find_crossing(town: carla.Map, walker: Walker, truth: Truth) -> Crossing | None:
    """The way straight across from the walker's next goal, unless a parked vehicle is in it."""
    first = walker.target
    if first.is_junction:
        return None
    side = -1 if first.lane_id > 0 else 1
    beyond = (
        town.get_waypoint_xodr(first.road_id, side * n, first.s) for n in range(1, _MOST_LANES)
    )
    lanes = [lane for lane in beyond if lane is not None]
    last = next((lane for lane in lanes if lane.lane_type == carla.LaneType.Sidewalk), None)
    if last is None:
        return None
    start_map, end_map = np.multiply(walker.start, (1, -1, 1)), vector_of(last.transform.location)
    heights = [lane.transform.location.z for lane in (first, lanes[0], last)]
    if np.linalg.norm(start_map - end_map) > _WIDEST_M or np.ptp(heights) > _STEEPEST_M:
        return None
    parked = truth.scenery_near(end_map, _WIDEST_M)
    parked = parked._replace(halves_m=parked.halves_m + _PARKED_CLEAR_M)
    if any(instance_containing(parked, *point) for point in np.linspace(start_map, end_map, 20)):
        return None
    return Crossing(first, last, heights[1])
