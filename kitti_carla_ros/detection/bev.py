"""The bird's-eye map that the network reads."""

import numba
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.settings import Grid

CHANNELS = ("intensity", "height", "density")
_FULL_CELL = 63
_DENSITY = (np.log1p(np.arange(_FULL_CELL + 1)) / np.log1p(_FULL_CELL)).astype(np.float32)


def bird_eye_map(points_lidar: Array, grid: Grid, A_grid_lidar: Array | None = None) -> Array:
    """(3, rows, columns) float32 from (N, 4) points, which `A_grid_lidar` may move first.

    Intensity and height are those of each cell's highest point. All three run from 0 to 1.
    """
    lows = np.array([grid.x_m[0], grid.y_m[0], grid.z_m[0]])
    units = np.array([grid.cell_m, grid.cell_m, grid.z_m[1] - grid.z_m[0]])
    A_cells_lidar = np.eye(4)[:3] if A_grid_lidar is None else A_grid_lidar[:3].copy()
    A_cells_lidar[:, 3] -= lows
    A_cells_lidar /= units[:, None]
    bev = np.zeros((len(CHANNELS), *grid.shape), np.float32)
    _fill(np.ascontiguousarray(points_lidar, np.float32), A_cells_lidar, bev)
    return bev


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _fill(points: Array, A: Array, bev: Array) -> None:
    _, rows, columns = bev.shape
    counts = np.zeros((rows, columns), np.uint8)
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        row = A[0, 0] * x + A[0, 1] * y + A[0, 2] * z + A[0, 3]
        # Written so that NaN fails too.
        if not 0 <= row < rows:
            continue
        column = A[1, 0] * x + A[1, 1] * y + A[1, 2] * z + A[1, 3]
        height = A[2, 0] * x + A[2, 1] * y + A[2, 2] * z + A[2, 3]
        if not (0 <= column < columns and 0 <= height <= 1):
            continue
        i, j = int(row), int(column)
        if height >= bev[1, i, j]:
            bev[0, i, j] = min(points[n, 3], 1) if points[n, 3] > 0 else 0
            bev[1, i, j] = height
        counts[i, j] = min(counts[i, j] + 1, _FULL_CELL)
        bev[2, i, j] = _DENSITY[counts[i, j]]
