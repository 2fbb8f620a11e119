"""Makes a rolling shutter's image from one that was rendered at the instant of its middle row.

Each row is warped by the rendered depth and the camera's own motion until that row's time. So all
but the ego count as standing still, and what the motion would uncover is filled from beside it.
"""

import numba
import numpy as np

from kitti_carla_ros.core.geometry import Array

_ROUNDS = 3  # the depth along a moved ray is known only once that ray has been found


def rolling_maps(
    still_maps: list[Array],
    K: Array,
    depth_m: Array,
    twist_optical: Array,
    readout_s: float,
    ego: Array,
) -> tuple[list[Array], Array]:
    """Where each pixel lies in the rendered pinhole, and its depth at its row's time.

    `still_maps` are those places for a camera at rest, negative where there is none. `K` and
    `depth_m` are the pinhole's. `twist_optical` is (2, 3): the velocity, and the angular velocity.
    `ego` (3, 4) takes a point to where the vehicle's own body, which moves along, spans -1 to 1.
    """
    us, vs, depths_m = (np.empty_like(still_maps[0]) for _ in range(3))
    _trace(*still_maps, K, depth_m, twist_optical, readout_s, ego, us, vs, depths_m)
    return [us, vs], depths_m


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _trace(
    still_us: Array, still_vs: Array, K: Array, depth_m: Array, twist: Array, readout_s: float,
    ego: Array, us: Array, vs: Array, depths_m: Array,
) -> None:  # fmt: skip
    rows, (height, width) = len(us), depth_m.shape
    for row in range(rows):
        after_s = readout_s * (row - (rows - 1) / 2) / rows
        (tx, ty, tz), (wx, wy, wz) = twist[0] * after_s, twist[1] * after_s
        for column in range(us.shape[1]):
            u, v, z = 1.0 * still_us[row, column], 1.0 * still_vs[row, column], 0.0
            if u >= -1:
                a, b = (u - K[0, 2]) / K[0, 0], (v - K[1, 2]) / K[1, 1]
                # The pixel's ray in the rendered axes. The turn is small, so first order will do.
                dx, dy, dz = a + wy - wz * b, b + wz * a - wx, 1 + wx * b - wy * a
                z = depth_m[round(v), round(u)]
                for _ in range(0 if _is_inside(ego, a * z, b * z, z) else _ROUNDS):
                    rendered_m = max(depth_m[round(v), round(u)], 0.05)
                    z = (rendered_m - tz) / dz
                    u = min(max(K[0, 0] * (tx + z * dx) / rendered_m + K[0, 2], 0), width - 1)
                    v = min(max(K[1, 1] * (ty + z * dy) / rendered_m + K[1, 2], 0), height - 1)
            us[row, column], vs[row, column], depths_m[row, column] = u, v, z


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _is_inside(box: Array, x: float, y: float, z: float) -> bool:
    for i in range(3):
        if abs(box[i, 0] * x + box[i, 1] * y + box[i, 2] * z + box[i, 3]) > 1:
            return False
    return True
