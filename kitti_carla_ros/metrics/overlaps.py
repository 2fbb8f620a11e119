"""How far labels and results overlap: in the image, from above and in space."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.labels import Label

_FOOTPRINT = np.array([(0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)])
_PAIRS_AT_ONCE = 100_000


@dataclass(frozen=True)
class LabelColumns:
    """The lines of many files as columns, in file order. Types are in lower case."""

    sample: Array
    type: Array
    values: Array  # (N, 15), the numbers of a result line

    @classmethod
    def of(cls, samples: Iterable[Sequence[Label]]) -> "LabelColumns":
        types, values = [], []
        for sample in samples:
            types += [sys.intern(label.type.lower()) for label in sample]
            values.append(np.array([_numbers(label) for label in sample]).reshape(-1, 15))
        return cls(
            np.repeat(np.arange(len(values)), [len(rows) for rows in values]),
            np.array(types, dtype=object),
            np.concatenate([np.empty((0, 15)), *values]),
        )

    def __getitem__(self, chosen: Array) -> "LabelColumns":
        return LabelColumns(self.sample[chosen], self.type[chosen], self.values[chosen])

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def truncated(self) -> Array:
        return self.values[:, 0]

    @property
    def occluded(self) -> Array:
        return self.values[:, 1]

    @property
    def alpha(self) -> Array:
        return self.values[:, 2]

    @property
    def box_2d(self) -> Array:
        return self.values[:, 3:7]

    @property
    def height_px(self) -> Array:
        return np.asarray(np.abs(self.values[:, 6] - self.values[:, 4]))

    @property
    def size_hwl(self) -> Array:
        return self.values[:, 7:10]

    @property
    def location_cam0(self) -> Array:
        return self.values[:, 10:13]

    @property
    def rotation_y(self) -> Array:
        return self.values[:, 13]

    @property
    def score(self) -> Array:
        return self.values[:, 14]


def _numbers(label: Label) -> tuple[float, ...]:
    box_3d = (*label.size_hwl, *label.location_cam0, label.rotation_y)
    return (label.truncated, label.occluded, label.alpha, *label.box_2d, *box_3d, label.score or 0)


def same_sample_pairs(a: LabelColumns, b: LabelColumns) -> Iterator[tuple[Array, Array]]:
    """Indices into both, ordered by the first and then the second, in one or more batches."""
    start = np.searchsorted(b.sample, a.sample, side="left")
    count = np.searchsorted(b.sample, a.sample, side="right") - start
    batch = np.cumsum(count) // _PAIRS_AT_ONCE
    for rows in np.split(np.arange(len(a)), np.flatnonzero(np.diff(batch)) + 1):
        before = np.cumsum(count[rows]) - count[rows]
        in_a = np.repeat(rows, count[rows])
        yield in_a, np.arange(len(in_a)) + np.repeat(start[rows] - before, count[rows])


def share_inside_2d(a: LabelColumns, b: LabelColumns) -> Array:
    """Row by row, the part of each image box of `a` that lies in that of `b`."""
    return _ratio(_shared_px(a, b), _area_px(a))


def ious(a: LabelColumns, b: LabelColumns) -> dict[str, Array]:
    """Row by row, for the metrics "2d", "bev" and "3d"."""
    (height_a, width_a, length_a), (height_b, width_b, length_b) = a.size_hwl.T, b.size_hwl.T
    apart_m = np.linalg.norm((a.location_cam0 - b.location_cam0)[:, ::2], axis=1)
    near = 2 * apart_m < np.hypot(width_a, length_a) + np.hypot(width_b, length_b)
    near &= (a.size_hwl > 0).all(axis=1) & (b.size_hwl > 0).all(axis=1)
    ground = np.zeros(len(a))
    # Without a fixed grid, GEOS can find no overlap between boxes that differ by a rounding error.
    shared = shapely.intersection(_footprints(a[near]), _footprints(b[near]), grid_size=1e-9)
    ground[near] = shapely.area(shared)

    # The camera's y points down, and a location is the bottom of its box.
    bottom_a, bottom_b = a.location_cam0[:, 1], b.location_cam0[:, 1]
    rise = np.minimum(bottom_a, bottom_b) - np.maximum(bottom_a - height_a, bottom_b - height_b)
    volume = ground * rise.clip(0)
    pixels = _shared_px(a, b)
    return {
        "2d": _ratio(pixels, _area_px(a) + _area_px(b) - pixels),
        "bev": _ratio(ground, width_a * length_a + width_b * length_b - ground),
        "3d": _ratio(volume, a.size_hwl.prod(axis=1) + b.size_hwl.prod(axis=1) - volume),
    }


def _footprints(boxes: LabelColumns) -> Array:
    along, across = _FOOTPRINT.T[:, None] * boxes.size_hwl.T[[2, 1], :, None]
    cos, sin = np.cos(boxes.rotation_y)[:, None], np.sin(boxes.rotation_y)[:, None]
    corners_xz = np.stack([along * cos + across * sin, across * cos - along * sin], axis=-1)
    return np.asarray(shapely.polygons(corners_xz + boxes.location_cam0[:, None, ::2]))


def _shared_px(a: LabelColumns, b: LabelColumns) -> Array:
    low = np.maximum(a.box_2d[:, :2], b.box_2d[:, :2])
    high = np.minimum(a.box_2d[:, 2:], b.box_2d[:, 2:])
    return np.asarray((high - low).clip(0).prod(axis=1))


def _area_px(boxes: LabelColumns) -> Array:
    return np.asarray((boxes.box_2d[:, 2:] - boxes.box_2d[:, :2]).prod(axis=1))


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(part > 0, whole, 1))
