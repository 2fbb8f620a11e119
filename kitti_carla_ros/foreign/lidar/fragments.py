"""Joins the timed points of one or more messages into a sweep, and numbers its rings."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sweep import Sweep

_MAX_RINGS = 4096


@dataclasses.dataclass(frozen=True)
class CloudFragment:
    stamp_ns: int  # the header's
    start_ns: int
    end_ns: int
    points: Array
    intensity: Array
    times_ns: Array
    beam: Array | None  # in the driver's own numbering

    def part(self, keep: Array) -> "CloudFragment":
        times_ns = self.times_ns[keep]
        return CloudFragment(
            self.stamp_ns,
            int(times_ns.min(initial=self.end_ns)),
            int(times_ns.max(initial=self.start_ns)),
            self.points[keep],
            self.intensity[keep],
            times_ns,
            None if self.beam is None else self.beam[keep],
        )


def sweep_of(fragments: Sequence[CloudFragment], surveyed: Mapping[int, float]) -> Sweep:
    """Joins the fragments. `surveyed` has the elevation of every beam of the LiDAR."""
    points_lidar = np.concatenate([fragment.points for fragment in fragments])
    ends_ns = [min(p.start_ns for p in fragments), max(p.end_ns for p in fragments)]
    times_ns = np.concatenate([ends_ns, *(fragment.times_ns for fragment in fragments)])
    stamps_ns, instant = np.unique(times_ns, return_inverse=True)
    beams = [fragment.beam for fragment in fragments if fragment.beam is not None]
    return Sweep(
        points=points_lidar,
        intensity=np.concatenate([fragment.intensity for fragment in fragments]),
        stamps_ns=stamps_ns,
        instant=instant[2:].astype(np.int32),
        ring=rings_of(np.concatenate(beams), points_lidar, surveyed) if beams else None,
    )


def rings_of(beam: Array, points_lidar: Array, surveyed: Mapping[int, float]) -> Array | None:
    """Numbers the beams upwards by elevation, since makers count down, up, or in firing order.

    A beam that hits nothing in this sweep keeps its number, by its `surveyed` elevation.
    """
    if len(beam) != len(points_lidar) or not is_beam_index(beam):
        return None
    beam = beam.astype(np.intp)
    elevations = {**surveyed, **beam_elevations(beam, points_lidar)}
    rings = np.zeros(max(elevations) + 1, np.uint16)
    rings[sorted(elevations, key=lambda k: (elevations[k], k))] = range(len(elevations))
    return np.asarray(rings[beam])


def is_beam_index(values: Array) -> bool:
    return bool(0 <= values.min() <= values.max() < _MAX_RINGS)


def beam_elevations(beam: Array, points_lidar: Array) -> dict[int, float]:
    """The mean elevation of each beam that has a point."""
    x, y, z = points_lidar.T
    counts, sums = np.bincount(beam), np.bincount(beam, np.arctan2(z, np.hypot(x, y)))
    return {k: float(sums[k] / counts[k]) for k in np.flatnonzero(counts).tolist()}
