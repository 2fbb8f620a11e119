"""PointNet++'s sampling and neighbour searches, on one cloud of shape (N, 3)."""

import numpy as np
from numba import njit


@njit(cache=True, inline="always")
def _squared_distance(a, i, b, j):
    x, y, z = a[i, 0] - b[j, 0], a[i, 1] - b[j, 1], a[i, 2] - b[j, 2]
    return x * x + y * y + z * z


@njit(cache=True)
def farthest_points(points, chosen):
    """Fills `chosen` with point 0, and then each time the point farthest from those before."""
    gaps = np.full(len(points), np.inf, np.float32)
    last = 0
    for slot in range(len(chosen)):
        chosen[slot] = last
        widest = np.float32(-1)
        for i in range(len(points)):
            gaps[i] = min(gaps[i], _squared_distance(points, i, points, chosen[slot]))
            if gaps[i] > widest:
                widest, last = gaps[i], i


@njit(cache=True)
def ball_query(centres, points, radius, found):
    """Fills each centre's row of `found` with the first points that lie within the radius.

    The first of them pads a short row. The row of an empty ball is left as it was.
    """
    for centre in range(len(centres)):
        count = 0
        for i in range(len(points)):
            if _squared_distance(centres, centre, points, i) < radius * radius:
                if count == 0:
                    found[centre] = i
                found[centre, count] = i
                count += 1
                if count == found.shape[1]:
                    break


@njit(cache=True)
def nearest_points(centres, points, squared_distances, found):
    """Fills each centre's rows with its nearest points, the nearest first."""
    last = found.shape[1] - 1
    for centre in range(len(centres)):
        best, indices = squared_distances[centre], found[centre]
        best[:], indices[:] = np.inf, 0
        for i in range(len(points)):
            distance = _squared_distance(centres, centre, points, i)
            if distance < best[last]:
                slot = last
                while slot > 0 and distance < best[slot - 1]:
                    best[slot], indices[slot] = best[slot - 1], indices[slot - 1]
                    slot -= 1
                best[slot], indices[slot] = distance, i
