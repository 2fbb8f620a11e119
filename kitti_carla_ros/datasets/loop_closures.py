"""Where a drive comes back to a place: the truth for loop closure and place recognition."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.datasets.kitti.text import numbers

RADIUS_M = 6.0  # takes in the oncoming lane
LEAST_DRIVEN_M = 100.0
_SAME_PLACE_M = 0.1
_HEADER = "# frame earlier_frame distance_m turn_deg, and T_earlier_frame as 3 x 4\n"


def loop_closure_lines(poses: Array) -> Iterator[str]:
    """For each frame that revisits a place, the nearest frame of each earlier pass."""
    yield _HEADER
    positions = poses[:, :3, 3]
    places = _places(positions)
    steps_m = np.zeros(len(positions))
    steps_m[places[1:]] = np.linalg.norm(np.diff(positions[places], axis=0), axis=1)
    driven_m, tree = steps_m.cumsum(), KDTree(positions[places])
    for frame in np.flatnonzero(driven_m > LEAST_DRIVEN_M):
        position = positions[frame]
        near = places[tree.query_ball_point(position, RADIUS_M, return_sorted=True)]
        near = near[driven_m[near] < driven_m[frame] - LEAST_DRIVEN_M]
        if not len(near):
            continue
        passes = np.split(near, np.flatnonzero(np.diff(driven_m[near]) > 2 * RADIUS_M) + 1)
        for frames in passes:
            apart_m = np.linalg.norm(positions[frames] - position, axis=1)
            T = invert(poses[frames[apart_m.argmin()]]) @ poses[frame]
            turn_deg = np.degrees(np.arccos(np.clip((np.trace(T[:3, :3]) - 1) / 2, -1, 1)))
            yield (
                f"{frame} {frames[apart_m.argmin()]} {apart_m.min():.3f} {turn_deg:.1f} "
                f"{numbers(T[:3], '.6f')}\n"
            )


def _places(positions: Array) -> Array:
    """The frames that have moved on from the last such frame.

    A stop is then one place however long it lasts, and the jitter of its poses is no driving.
    """
    rows = positions.tolist()
    places: list[int] = []
    for frame, position in enumerate(rows):
        if not places or math.dist(position, rows[places[-1]]) > _SAME_PLACE_M:
            places.append(frame)
    return np.array(places, np.intp)
