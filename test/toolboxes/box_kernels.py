"""Overlaps of upright boxes with each other and with points.

A box is its centre's x, y and z, its length, width and height, and its yaw. A footprint is x, y,
length, width and yaw. Yaw turns from x towards y.
"""

import math

import numpy as np
from numba import njit

FOOTPRINT = [0, 1, 3, 4, 6]


def points_in_boxes(points, boxes, margin_m=1e-5):
    """(boxes, points): whether each holds each. The margin widens the footprint only."""
    inside = np.zeros((len(boxes), len(points)), bool)
    for row, (x, y, z, length, width, height, yaw) in zip(inside, boxes.tolist(), strict=True):
        near = np.flatnonzero(abs(points[:, 0] - x) < (length + width) / 2 + 2 * margin_m)
        dx, dy, dz = (points[near] - (x, y, z)).T
        along = dx * math.cos(yaw) + dy * math.sin(yaw)
        across = dy * math.cos(yaw) - dx * math.sin(yaw)
        row[near] = (
            (abs(along) < length / 2 + margin_m)
            & (abs(across) < width / 2 + margin_m)
            & (abs(dz) <= height / 2)
        )
    return inside


def shared_areas(a, b):
    """(len(a), len(b)): the area that each pair of footprints has in common."""
    areas = np.zeros((len(a), len(b)))
    _fill_areas(np.ascontiguousarray(a, float), np.ascontiguousarray(b, float), areas)
    return areas


def footprint_ious(a, b):
    shared = shared_areas(a, b)
    return shared / np.maximum((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - shared, 1e-8)


def suppress(footprints, max_iou):
    """The indices that non-maximum suppression keeps, of footprints sorted from best to worst."""
    kept, left = [], np.arange(len(footprints))
    while len(left):
        kept.append(left[0])
        left = left[1:][footprint_ious(footprints[left[:1]], footprints[left[1:]])[0] <= max_iou]
    return np.array(kept, np.int64)


@njit(cache=True)
def _fill_areas(a, b, areas):
    polygon, scratch = np.empty((16, 2)), np.empty((16, 2))
    for i in range(len(a)):
        for j in range(len(b)):
            reach = (a[i, 2] + a[i, 3] + b[j, 2] + b[j, 3]) / 2
            if abs(a[i, 0] - b[j, 0]) < reach and abs(a[i, 1] - b[j, 1]) < reach:
                areas[i, j] = _shared_area(a[i], b[j], polygon, scratch)


@njit(cache=True)
def _shared_area(a, b, polygon, scratch):
    """Puts b's corners in a's frame, and cuts that polygon at each of a's four sides."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    x = dx * math.cos(a[4]) + dy * math.sin(a[4])
    y = dy * math.cos(a[4]) - dx * math.sin(a[4])
    cos, sin = math.cos(b[4] - a[4]), math.sin(b[4] - a[4])
    for corner in range(4):
        along = b[2] / 2 if corner in (0, 3) else -b[2] / 2
        across = b[3] / 2 if corner < 2 else -b[3] / 2
        polygon[corner, 0] = x + along * cos - across * sin
        polygon[corner, 1] = y + along * sin + across * cos
    count = 4
    for side in range(4):
        axis, sign = side // 2, 1 - 2 * (side % 2)
        kept = 0
        for i in range(count):
            j = (i + 1) % count
            depth = a[2 + axis] / 2 - sign * polygon[i, axis]
            next_depth = a[2 + axis] / 2 - sign * polygon[j, axis]
            if depth >= 0:
                scratch[kept, 0], scratch[kept, 1] = polygon[i, 0], polygon[i, 1]
                kept += 1
            if depth * next_depth < 0:
                share = depth / (depth - next_depth)
                for k in range(2):
                    scratch[kept, k] = polygon[i, k] + share * (polygon[j, k] - polygon[i, k])
                kept += 1
        polygon, scratch, count = scratch, polygon, kept
    area = 0.0
    for i in range(count):
        j = (i + 1) % count
        area += polygon[i, 0] * polygon[j, 1] - polygon[j, 0] * polygon[i, 1]
    return abs(area) / 2
