"""Where a drive comes back to a place: the truth for loop closure and place recognition."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.datasets.kitti.text import numbers

RADIUS_M = 6.0  # takes in the oncoming lane
LEAST_DRIVEN_M = 100.0
_HEADER = "# frame earlier_frame distance_m turn_deg, and T_earlier_frame as 3 x 4\n"


def loop_closure_lines(poses: Array) -> Iterator[str]:
    """For each frame that revisits a place, the nearest frame of each earlier pass."""
    yield _HEADER
    positions = poses[:, :3, 3]
    driven_m = np.r_[0, np.linalg.norm(np.diff(positions, axis=0), axis=1).cumsum()]
    tree = KDTree(positions)
    for frame, position in enumerate(positions):
        near = np.array(tree.query_ball_point(position, RADIUS_M, return_sorted=True))
        near = near[driven_m[near] < driven_m[frame] - LEAST_DRIVEN_M]
        passes = np.split(near, np.flatnonzero(np.diff(driven_m[near]) > 2 * RADIUS_M) + 1)
        for frames in passes if len(near) else ():
            apart_m = np.linalg.norm(positions[frames] - position, axis=1)
            T = invert(poses[frames[apart_m.argmin()]]) @ poses[frame]
            turn_deg = np.degrees(np.arccos(np.clip((np.trace(T[:3, :3]) - 1) / 2, -1, 1)))
            yield (
                f"{frame} {frames[apart_m.argmin()]} {apart_m.min():.3f} {turn_deg:.1f} "
                f"{numbers(T[:3], '.6f')}\n"
            )
