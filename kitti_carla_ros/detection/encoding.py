"""Encodes boxes as the network's target maps, and decodes its output to boxes.

A box is seven numbers in the grid's frame: the centre's x, y and z, length, width, height, yaw.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.settings import STRIDE, Grid

CLASSES = ("Car", "Pedestrian", "Cyclist")
CAR, PEDESTRIAN, CYCLIST = range(len(CLASSES))
TYPICAL_LWH = np.array([(4.3, 1.8, 1.55), (0.6, 0.6, 1.75), (1.75, 0.6, 1.75)])

# The network's output channels.
HEAT = slice(0, 3)  # a logit for each class
OFFSET = slice(3, 5)  # from the cell's middle to the centre, in output cells
# Sine and cosine of the yaw, then of twice the yaw. The second pair stays sharp where front and
# back look alike, so the first has only to choose between them.
HEADING = slice(5, 9)
Z = slice(9, 10)  # metres above the middle of the grid's range
SIZE = slice(10, 13)  # metres more than the class's typical size
OUTPUTS = 13

MAX_DETECTIONS = 100
MIN_SIZE_M = 0.1
_MIN_SIGMA_CELLS = 5 / 6


@dataclass(frozen=True)
class Detection:
    type: str
    box_lidar: Array
    score: float


def cell_centres(grid: Grid) -> tuple[Array, Array]:
    """The x of each output row and the y of each output column."""
    rows, columns = grid.output_shape
    step_m = grid.cell_m * STRIDE
    x = grid.x_m[0] + (np.arange(rows) + 0.5) * step_m
    return x, grid.y_m[0] + (np.arange(columns) + 0.5) * step_m


def encode(boxes: Array, classes: Array, grid: Grid) -> tuple[Array, Array]:
    """The targets (OUTPUTS, rows, columns), and how much each cell's box values count.

    The heatmap is 1 in the cell of each centre. The eight cells around it learn the box too, so a
    peak that lands one cell off still gives the right one.
    """
    shape, step_m = grid.output_shape, grid.cell_m * STRIDE
    targets, weights = np.zeros((OUTPUTS, *shape), np.float32), np.zeros(shape, np.float32)
    centres = (boxes[:, :2] - (grid.x_m[0], grid.y_m[0])) / step_m
    for box, kind, centre in zip(boxes, classes, centres, strict=True):
        sigma = max(_MIN_SIGMA_CELLS, math.sqrt(box[3] * box[4]) / step_m / 6)
        (row, column), reach = map(math.floor, centre), math.ceil(3 * sigma)
        rows = np.arange(max(row - reach, 0), min(row + reach + 1, shape[0]))[:, None]
        columns = np.arange(max(column - reach, 0), min(column + reach + 1, shape[1]))
        if not rows.size or not columns.size:
            continue
        squared = (rows - row) ** 2 + (columns - column) ** 2
        heat = np.exp(-squared / (2 * sigma**2))
        targets[kind, rows, columns] = np.maximum(targets[kind, rows, columns], heat)

        near = np.nonzero((squared <= 2) & (heat > weights[rows, columns]))
        i, j = rows[near[0], 0], columns[near[1]]
        weights[i, j] = heat[near]
        targets[OFFSET, i, j] = centre[0] - i - 0.5, centre[1] - j - 0.5
        yaw = box[6]
        heading = math.sin(yaw), math.cos(yaw), math.sin(2 * yaw), math.cos(2 * yaw)
        rest = [*heading, box[2] - sum(grid.z_m) / 2, *(box[3:6] - TYPICAL_LWH[kind])]
        targets[HEADING.start :, i, j] = np.array(rest)[:, None]
    return targets, weights


def decode(output: Array, grid: Grid, min_score: float) -> list[Detection]:
    """The boxes at the peaks of the heatmap in one output (OUTPUTS, rows, columns), best first."""
    kinds, rows, columns = _peaks(output[HEAT], logit(min_score))
    values = output[:, rows, columns].astype(float)
    x, y = cell_centres(grid)
    sine, cosine, sine_twice, cosine_twice = values[HEADING]
    axis = np.arctan2(sine_twice, cosine_twice) / 2
    backwards = sine * np.sin(axis) + cosine * np.cos(axis) < 0
    boxes = np.vstack(
        [
            np.stack([x[rows], y[columns]]) + values[OFFSET] * grid.cell_m * STRIDE,
            values[Z] + sum(grid.z_m) / 2,
            (values[SIZE] + TYPICAL_LWH[kinds].T).clip(MIN_SIZE_M),
            axis - backwards * np.copysign(np.pi, axis),
        ]
    ).T
    scores = expit(output[kinds, rows, columns].astype(float))
    return [
        Detection(CLASSES[kinds[n]], boxes[n], float(scores[n])) for n in _distinct(boxes, kinds)
    ]


def _peaks(heat: Array, lowest: float) -> tuple[Array, Array, Array]:
    kinds, rows, columns = np.unravel_index(np.flatnonzero(heat > lowest), heat.shape)
    padded = np.pad(heat, ((0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
    around = np.max([padded[kinds, rows + i, columns + j] for i, j in np.ndindex(3, 3)], axis=0)
    peaks = np.flatnonzero(heat[kinds, rows, columns] >= around)
    best = peaks[np.argsort(-around[peaks], kind="stable")[:MAX_DETECTIONS]]
    return kinds[best], rows[best], columns[best]


def _distinct(boxes: Array, kinds: Array) -> list[int]:
    """Drops a box whose centre lies in a better one of its class: long objects can peak twice."""
    dx, dy = boxes[:, 0] - boxes[:, :1], boxes[:, 1] - boxes[:, 1:2]
    cos, sin = np.cos(boxes[:, 6:]), np.sin(boxes[:, 6:])
    covers = (np.abs(dx * cos + dy * sin) < boxes[:, 3:4] / 2) & (kinds == kinds[:, None])
    covers &= np.abs(dy * cos - dx * sin) < boxes[:, 4:5] / 2
    kept: list[int] = []
    for n in range(len(boxes)):
        if not covers[kept, n].any():
            kept.append(n)
    return kept
