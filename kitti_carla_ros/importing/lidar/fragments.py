"""A message's real points with their times, and the sweep that such pieces make."""

import dataclasses
from collections.abc import Sequence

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


def sweep_of(fragments: Sequence[CloudFragment]) -> Sweep:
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
        ring=rings_of(np.concatenate(beams), points_lidar) if beams else None,
    )


def rings_of(beam: Array, points_lidar: Array) -> Array | None:
    """Numbered upwards by measured elevation: makers count down, up, or in firing order."""
    if len(beam) != len(points_lidar) or not 0 <= beam.min() <= beam.max() < _MAX_RINGS:
        return None
    beam = beam.astype(np.intp)
    x, y, z = points_lidar.T
    counts = np.bincount(beam)
    elevation = np.bincount(beam, np.arctan2(z, np.hypot(x, y))) / np.maximum(counts, 1)
    elevation[counts == 0] = np.inf
    return np.asarray(np.argsort(np.argsort(elevation)).astype(np.uint16)[beam])
