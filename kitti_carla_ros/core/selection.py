"""Selects a time span of a drive and the frames that KITTI can show, and merges its LiDARs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, transform_points
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Gap, Sample, Source
from kitti_carla_ros.core.sweep import Sweep

T = TypeVar("T")
_ENDLESS_NS = 2**62


@dataclass(frozen=True)
class Part:
    """The selection by --start, --end and --every. Times are seconds from the bag's start."""

    start_s: float | None = None
    end_s: float | None = None
    every: int = 1

    @property
    def cuts(self) -> bool:
        return bool(self.start_s) or self.end_s is not None

    @property
    def plan(self) -> list[str]:
        end = "its end" if self.end_s is None else f"{self.end_s:g} s"
        line = f"part: from {self.start_s or 0:g} s after the bag's start to {end}"
        return [line + f", one sweep in {self.every}" * (self.every > 1)] * (self != Part())

    def span_ns(self, origin_ns: int) -> range:
        start_ns = origin_ns + round(self.start_s * 1e9) if self.start_s else -_ENDLESS_NS
        end_ns = _ENDLESS_NS if self.end_s is None else origin_ns + round(self.end_s * 1e9)
        return range(start_ns, end_ns)

    def of(self, items: Iterable[T], origin_ns: int, stamp_ns: Callable[[T], int]) -> Iterator[T]:
        """Every Nth sweep of the span, and all of its gaps."""
        span_ns, sweeps = self.span_ns(origin_ns), 0
        for item in items:
            if int(stamp_ns(item)) in span_ns:
                if isinstance(item, Gap) or sweeps % self.every == 0:
                    yield item
                sweeps += not isinstance(item, Gap)

    def sweeps(self, sweep_ns: int) -> range:
        """The numbers of the sweeps that start in the span, where the first starts with the bag."""
        span_ns = self.span_ns(0)
        first, stop = (-(-max(ns, 0) // sweep_ns) for ns in (span_ns.start, span_ns.stop))
        return range(first, stop, self.every)

    def count(self, stamps_ns: Array, origin_ns: int) -> int:
        span_ns = self.span_ns(origin_ns)
        inside = int(((stamps_ns >= span_ns.start) & (stamps_ns < span_ns.stop)).sum())
        return len(range(0, inside, self.every))


WHOLE = Part()


@dataclass(frozen=True)
class PartialSample(Sample):
    """A frame without some sensor's sweep or image, whose other measurements are still wanted."""

    lacking: Mapping[str, str] = field(default_factory=dict)  # why, by sensor


def kitti_gap(sample: Sample, rig: Rig) -> Gap | None:
    """The gap that a sample is to KITTI's layouts, if a sensor that they show is out."""
    lacking = sample.lacking if isinstance(sample, PartialSample) else {}
    shown = (rig.kitti.lidar, *rig.kitti.cameras.values())
    reasons = [lacking[name] for name in shown if name in lacking]
    return Gap(sample.stamp_ns, "; ".join(reasons)) if reasons else None


def with_merged_lidars(source: Source) -> Source:
    """The source with one LiDAR, the first, whose sweeps hold the points of all."""
    if not (rig := source.rig).lidars:
        raise KittiCarlaError("the rig has no LiDAR; leave out --merge-lidars.")
    frames = (item if isinstance(item, Gap) else _merged(item, rig) for item in source.frames)
    source.plan.append(f"merged into one scan: the LiDARs {', '.join(rig.lidars)}")
    first, channels = rig.kitti.lidar, sum(rig.channels.get(name, 1) for name in rig.lidars)
    one = replace(rig, lidars={first: rig.lidars[first]}, channels={first: channels})
    return replace(source, rig=one, frames=frames, identity=f"{source.identity} merged")


def _merged(sample: Sample, rig: Rig) -> Sample | Gap:
    if lacking := [name for name in rig.lidars if name not in sample.sweeps]:
        reason = f"the LiDAR {lacking[0]} has no sweep to merge"
        if isinstance(sample, PartialSample):
            return replace(sample, sweeps={}, lacking={rig.kitti.lidar: reason, **sample.lacking})
        return Gap(sample.stamp_ns, reason)
    named = {name: sample.sweeps[name] for name in rig.lidars}
    sweeps, T_lidar_base = list(named.values()), invert(rig.lidars[rig.kitti.lidar])
    stamps_ns = np.unique(np.concatenate([sweep.stamps_ns for sweep in sweeps]))

    def joined(name: str) -> Array | None:
        parts = [getattr(sweep, name) for sweep in sweeps]
        return None if any(part is None for part in parts) else np.concatenate(parts)

    # Each LiDAR's rings are numbered above all those of the one before, whether they hit or not.
    rings, first = [], 0
    for name, sweep in named.items():
        own = np.zeros(len(sweep.intensity)) if sweep.ring is None else sweep.ring
        rings.append(own.astype(np.uint16) + first)
        first += rig.channels.get(name, 1)
    points = (
        transform_points(T_lidar_base @ rig.lidars[name], sweep.points)
        for name, sweep in named.items()
    )
    instants = (np.searchsorted(stamps_ns, sweep.stamps_ns)[sweep.instant] for sweep in sweeps)
    merged = Sweep(
        points=np.concatenate(list(points), dtype=np.float32),
        intensity=np.concatenate([sweep.intensity for sweep in sweeps]),
        stamps_ns=stamps_ns,
        instant=np.concatenate(list(instants)).astype(np.int32),
        ring=None if named[rig.kitti.lidar].ring is None else np.concatenate(rings),
        cos_incidence=joined("cos_incidence"),
        instances=joined("instances"),
        classes=joined("classes"),
    )
    return replace(sample, sweeps={rig.kitti.lidar: merged})
