"""How many labels a dataset has of each class, how large they are, and how far away."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label

RANGES_M = (0, 15, 30, 50)


class ClassRow(NamedTuple):
    type: str
    levels: Counter[str | None]  # each label under the easiest that it counts in
    sizes: list[str]  # length, width and height
    ranges: list[str]  # a count for each of `RANGES_M`


def label_statistics(drives: list[SequenceUnderCheck]) -> dict[str, list[ClassRow]]:
    """A table for each layout with labels, and for each of its splits."""
    groups: dict[str, dict[str, list[Label]]] = defaultdict(lambda: defaultdict(list))
    # Tracking's truncation is a grade, on which the object benchmark's levels are not defined.
    has_object = any(drive.layout == "object" and drive.labels for drive in drives)
    for drive in (drive for drive in drives if drive.layout == "object" or not has_object):
        parts = {f"the {drive.layout} layout": list(drive.labels)}
        parts |= {f"the split {name}": frames for name, frames in sorted(drive.splits.items())}
        for title, frames in parts.items():
            for label in (label for frame in frames for label in drive.labels.get(frame, [])):
                groups[title][label.type].append(label)
    return {
        title: sorted(
            map(_row, types.values()), key=lambda r: (r.type == DONT_CARE, -r.levels.total())
        )
        for title, types in groups.items()
    }


def _row(labels: list[Label]) -> ClassRow:
    kind, levels = labels[0].type, Counter(label.level for label in labels)
    if kind == DONT_CARE:
        return ClassRow(kind, levels, [""] * 3, [""] * len(RANGES_M))
    sizes = np.array([label.size_hwl[::-1] for label in labels]).T
    distances_m = np.linalg.norm([label.location_cam0[::2] for label in labels], axis=1)
    counts = np.histogram(distances_m, [*RANGES_M, np.inf])[0]
    return ClassRow(
        kind, levels, [f"{own.mean():.2f} ± {own.std():.2f}" for own in sizes], [*map(str, counts)]
    )
