"""How much of each box a camera sees, measured on its depth image."""

import numba
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import UNIT_CORNERS, Visibility

_NEAR_M = 0.1
# Meshes stick out of their boxes a little, and the road runs through the bottom of every box.
_SLACK_M = 0.1
_SAMPLES_ACROSS = 48


def measure_visibility(
    depth_m: Array, K: Array, T_cam_box: Array, size_lwh: Array
) -> list[Visibility | None]:
    """Counts each box's visible pixels.

    The N boxes are (N, 4, 4) and (N, 3), in the optical frame of the camera that took `depth_m`.
    """
    (height, width), focals = depth_m.shape, K.diagonal()[:2]
    corners = (UNIT_CORNERS * size_lwh[:, None]) @ np.swapaxes(T_cam_box[:, :3, :3], 1, 2)
    corners += T_cam_box[:, None, :3, 3]
    in_front = corners[..., 2] > _NEAR_M
    pixels = corners[..., :2] / np.maximum(corners[..., 2:], _NEAR_M) * focals + K[:2, 2]
    low, high = np.ceil(pixels.min(axis=1)), np.floor(pixels.max(axis=1)) + 1
    # A box that reaches behind the camera can cover more than its corners do.
    straddling = ~in_front.all(axis=1)
    low[straddling], high[straddling] = (0, 0), (width, height)
    windows = np.clip(np.hstack([low, high]), 0, (width, height) * 2).astype(np.int64)
    windows[~in_front.any(axis=1)] = 0
    counts = _count(depth_m, np.array(K), T_cam_box, size_lwh / 2, windows)
    return [Visibility(*row) if row[0] else None for row in counts.tolist()]


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _count(depth_m: Array, K: Array, poses: Array, halves: Array, windows: Array) -> Array:
    counts = np.zeros((len(poses), 3), np.int64)
    for k in range(len(poses)):
        T, half = poses[k], halves[k]
        left, top, right, bottom = windows[k]
        du, dv = 1 + (right - left) // _SAMPLES_ACROSS, 1 + (bottom - top) // _SAMPLES_ACROSS
        for v in range(top + dv // 2, bottom, dv):
            for u in range(left + du // 2, right, du):
                x, y = (u - K[0, 2]) / K[0, 0], (v - K[1, 2]) / K[1, 1]
                enter, leave, origin, ray = _NEAR_M, np.inf, 0.0, 0.0
                for axis in range(3):
                    origin = -(T[0, axis] * T[0, 3] + T[1, axis] * T[1, 3] + T[2, axis] * T[2, 3])
                    ray = T[0, axis] * x + T[1, axis] * y + T[2, axis]
                    a, b = (-half[axis] - origin) / ray, (half[axis] - origin) / ray
                    enter, leave = max(enter, min(a, b)), min(leave, max(a, b))
                if enter > leave:
                    continue
                seen = depth_m[v, u]
                counts[k, 0] += du * dv
                if seen < enter - _SLACK_M:
                    counts[k, 1] += du * dv
                # `origin` and `ray` are still those of the box's z axis.
                elif seen < leave + _SLACK_M and origin + ray * seen > _SLACK_M - half[2]:
                    counts[k, 2] += du * dv
    return counts


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def count_rays(points_lidar: Array, T_box_lidar: Array, halves_m: Array) -> Array:
    """For each box: the LiDAR's rays that meet it, those that end before it, and those within."""
    counts = np.zeros((len(T_box_lidar), 3), np.int64)
    for k in range(len(T_box_lidar)):
        T, half = T_box_lidar[k], halves_m[k]
        for i in range(len(points_lidar)):
            x, y, z = points_lidar[i, 0], points_lidar[i, 1], points_lidar[i, 2]
            enter, leave = 0.0, np.inf  # along the ray, whose point lies at 1
            for axis in range(3):
                ray = T[axis, 0] * x + T[axis, 1] * y + T[axis, 2] * z
                a, b = (-half[axis] - T[axis, 3]) / ray, (half[axis] - T[axis, 3]) / ray
                enter, leave = max(enter, min(a, b)), min(leave, max(a, b))
            if enter <= leave:
                counts[k, 0] += 1
                counts[k, 1] += enter > 1
                counts[k, 2] += enter <= 1 <= leave
    return counts
