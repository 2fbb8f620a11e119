"""Splits a drive into train and val, and predicts where that will differ from `val_share`."""

from collections.abc import Sequence

from scipy.spatial import KDTree

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.options import Export

GUARD_M = 30.0  # the least distance between a train frame and a val frame
# The layouts that have a split.
_IF_TOO_SHORT = {
    "object": "val will be empty",
    "nuscenes": "train and val will show the same things",
}


def image_set_files(
    train: Sequence[int], val: Sequence[int], test: Sequence[int] = ()
) -> dict[str, str]:
    """The four lists' text, by their path below the object folder. Detectors open all four."""
    sets = {"train": train, "val": val, "trainval": sorted({*train, *val}), "test": test}
    return {
        f"ImageSets/{name}.txt": "".join(f"{index:06d}\n" for index in ids)
        for name, ids in sets.items()
    }


def split_by_stretch(
    ids: Sequence[int], positions_map: Array, val_share: float
) -> tuple[list[int], list[int]]:
    """Train and val. Val is the drive's end, and train leaves out every frame taken near it."""
    cut = len(ids) - round(len(ids) * val_share)
    if cut in (0, len(ids)):
        return list(ids[:cut]), list(ids[cut:])
    distance_m, _ = KDTree(positions_map[cut:]).query(positions_map[:cut])
    return [ids[i] for i in range(cut) if distance_m[i] >= GUARD_M], list(ids[cut:])


def split_notices(export: Export, frames: int | None, most_m: float | None = None) -> list[str]:
    """What to tell the user before a drive of at most `most_m`. None stands for unknown."""
    share, split = export.val_share, [n for n in _IF_TOO_SHORT if n in export.layouts]
    if not split or share in (0, 1):
        return []
    samples = None if frames is None else len(range(0, frames, export.object_stride))
    if samples and (val := round(samples * share)) in (0, samples):
        return [
            f"{' and '.join(split)}: {'train' if val else 'val'} will be empty, since a val_share "
            f"of {share:g} is {val} of {samples} sample(s). Take more frames."
        ]
    if most_m is not None and most_m < GUARD_M:
        return [
            f"{name}: {_IF_TOO_SHORT[name]}, since train should lie {GUARD_M:.0f} m away from val "
            f"and the drive covers {most_m:.0f} m at most. Take more frames."
            for name in split
        ]
    return [
        f"{name}: val is the last {100 * share:g} % of the samples, and none within {GUARD_M:.0f} "
        f"m of those trains. If the drive has no such stretch, {_IF_TOO_SHORT[name]}."
        for name in split
    ]
