"""Finds several LiDARs that publish in turn on one topic, as Livox's driver does by default."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from statistics import median_low

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap
from kitti_carla_ros.foreign.lidar.fragments import CloudFragment
from kitti_carla_ros.foreign.lidar.messages import Cloud

_PROBED_CLOUDS, _MOST_SENSORS = 24, 8
_CELLS = (24, 6)  # of azimuth and elevation
_UNLIKE = 0.1
_SHORTEST_SWEEP_NS = 40_000_000
_INCOMPLETE = "a cloud of one of the topic's LiDARs is missing"


def count_sensors(clouds: Iterator[Cloud], span_ns: int | None, fragments: bool) -> int:
    """How many LiDARs take turns in the first clouds, which are in order of time.

    `span_ns` is how long a cloud's points took, if they tell. `fragments` says that the clouds
    look like the sectors of one turn.
    """
    probes = [(c.stamp_ns, _range_image(c.returns()[0])) for c in islice(clouds, _PROBED_CLOUDS)]
    steps_ns = np.diff([stamp_ns for stamp_ns, _ in probes])
    if len(probes) < 6 or not (step_ns := steps_ns.mean()):
        return 1
    uneven = np.mean((steps_ns > 0) & (steps_ns < step_ns / 2)) > 0.3
    views = _views(np.array([image for _, image in probes]))
    if span_ns:
        # One sensor's clouds follow each other. A filter's rolling window overlaps, but evenly.
        overlap = round(span_ns / step_ns)
        return int(overlap) if overlap > 1 and (uneven or views > 1) else 1
    if fragments and not uneven:
        return 1
    return views if views * step_ns > _SHORTEST_SWEEP_NS else 1


def one_of_each(
    fragments: Iterable[CloudFragment], sensors: int, period_ns: int
) -> Iterator[list[CloudFragment] | Gap]:
    """Groups the clouds of each period. Of several sensors the beams are dropped, as they clash."""
    group: list[CloudFragment] = []
    for fragment in fragments:
        if group and fragment.stamp_ns - group[0].stamp_ns > 0.95 * period_ns:
            yield Gap(group[0].stamp_ns, _INCOMPLETE)
            group = []
        group.append(replace(fragment, beam=None) if sensors > 1 else fragment)
        if len(group) == sensors:
            yield group
            group = []
    if group:
        yield Gap(group[0].stamp_ns, _INCOMPLETE)


def _views(images: Array) -> int:
    """After how many clouds the same view comes again."""
    lags = []
    for k in range(len(images) // 2):
        unlike = np.minimum(np.abs(images[k + 1 :][:_MOST_SENSORS] - images[k]), 1).mean(axis=1)
        lags.append(1 + int(np.argmax(unlike <= max(_UNLIKE, 2 * unlike.min()))))
    return median_low(lags)


def _range_image(points: Array) -> Array:
    """The mean logarithm of the range in coarse cells of direction, and -9 in empty ones."""
    x, y, z = points[:: len(points) // 5000 + 1].astype(float).T
    range_m = np.sqrt(x * x + y * y + z * z)
    directions, bounds = (
        (np.arctan2(y, x), (z / range_m).clip(-0.5, 0.5)),
        [(-np.pi, np.pi), (-0.5, 0.5)],
    )
    counts = np.histogram2d(*directions, _CELLS, bounds)[0].ravel()
    sums = np.histogram2d(*directions, _CELLS, bounds, weights=np.log(range_m))[0].ravel()
    return np.where(counts > 0, sums / np.maximum(counts, 1), -9.0)
