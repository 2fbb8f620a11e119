"""A depth-buffer rasteriser in homogeneous coordinates, which needs no clipping.

A projection is a 3x4 matrix to (column x depth, row x depth, depth). Buffers hold the inverse
depth, which is linear across the image, and the number of the triangle that won.
"""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, kernel

Vector = tuple[float, float, float]
_NEAR_M = 0.02


@kernel
def _point(p: Array, x: float, y: float, z: float) -> Vector:
    return (
        p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3],
        p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3],
        p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3],
    )


@kernel
def project(p: Array, mesh: Array, row: int) -> tuple[Vector, Vector, Vector]:
    t = mesh[row]
    return _point(p, t[0], t[1], t[2]), _point(p, t[3], t[4], t[5]), _point(p, t[6], t[7], t[8])


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _bounds(corners: tuple[Vector, Vector, Vector]) -> tuple[float, float, float, float]:
    """A triangle's left, right, top and bottom pixels, of its part in front of the camera."""
    left = top = 1e9
    right = bottom = -1e9
    for i in range(3):
        a, b = corners[i], corners[(i + 1) % 3]
        if a[2] >= _NEAR_M:
            x, y = a[0] / a[2], a[1] / a[2]
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        if (a[2] >= _NEAR_M) != (b[2] >= _NEAR_M):
            t = (_NEAR_M - a[2]) / (b[2] - a[2])
            x, y = (a[0] + t * (b[0] - a[0])) / _NEAR_M, (a[1] + t * (b[1] - a[1])) / _NEAR_M
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    return left, right, top, bottom


@kernel
def _limit(edge: Vector, sign: float) -> Vector:
    """An edge as column = slope x row + offset, and the side on which the triangle lies.

    Both triangles of an edge get the very same line, so no pixel leaks between them.
    """
    across = edge[0] if edge[0] != 0 else math.copysign(1e-30, edge[1])
    return -edge[1] / across, -edge[2] / across, across * sign


@kernel
def _narrow(limit: Vector, y: int, low: float, high: float) -> tuple[float, float]:
    x = limit[0] * y + limit[1]
    return (max(low, x), high) if limit[2] > 0 else (low, min(high, x))


@kernel
def _fill(nearness: Array, winners: Array, start: float, step: float, row: int) -> None:
    for x in range(len(nearness)):
        value, old, winner = np.float32(start + step * x), nearness[x], winners[x]
        nearness[x] = value if value > old else old
        winners[x] = np.int32(row) if value > old else winner


@kernel
def draw(
    mesh: Array, spans: Array, p: Array, parallel: bool, nearness: Array, winners: Array
) -> None:
    """Draw the rows of the mesh in each (start, stop) span.

    With `parallel`, the projection gives column, row and a height between 0 and 50, and the
    highest wins.
    """
    height, width = nearness.shape
    for span in range(len(spans)):
        for row in range(spans[span, 0], spans[span, 1]):
            a, b, c = project(p, mesh, row)
            if parallel:
                a = (a[0] / a[2], a[1] / a[2], 1 / a[2])
                b = (b[0] / b[2], b[1] / b[2], 1 / b[2])
                c = (c[0] / c[2], c[1] / c[2], 1 / c[2])
            left, right, top, bottom = _bounds((a, b, c))
            left, right = max(np.ceil(left - 1e-6), 0.0), min(np.floor(right + 1e-6), width - 1.0)
            top, bottom = max(np.ceil(top - 1e-6), 0.0), min(np.floor(bottom + 1e-6), height - 1.0)
            if left > right or top > bottom:
                continue
            e0, e1, e2 = cross(b, c), cross(c, a), cross(a, b)
            volume = a[0] * e0[0] + a[1] * e0[1] + a[2] * e0[2]
            if abs(volume) < 1e-12:
                continue
            sign = math.copysign(1.0, volume)
            dx, dy = (e0[0] + e1[0] + e2[0]) / volume, (e0[1] + e1[1] + e2[1]) / volume
            origin = (e0[2] + e1[2] + e2[2]) / volume
            limits = _limit(e0, sign), _limit(e1, sign), _limit(e2, sign)
            for y in range(int(top), int(bottom) + 1):
                low, high = _narrow(limits[0], y, left, right)
                low, high = _narrow(limits[1], y, low, high)
                low, high = _narrow(limits[2], y, low, high)
                if low <= high:
                    first, stop = math.ceil(low), int(high) + 1
                    start = origin + dy * y + dx * first
                    _fill(nearness[y, first:stop], winners[y, first:stop], start, dx, row)


@kernel
def encode_depth(nearness: Array, image: Array) -> None:
    """CARLA's 24-bit code of the depth along the axis, red being the lowest byte."""
    for y in range(nearness.shape[0]):
        for x in range(nearness.shape[1]):
            code = np.int32(min(float(16777.215 / np.float64(nearness[y, x])) + 0.5, 16777215.0))
            image[y, x] = 0xFF000000 | (code & 0xFF) << 16 | code & 0xFF00 | code >> 16
