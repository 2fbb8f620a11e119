"""The object layout's ImageSets: which frames train, and which validate."""

from collections.abc import Sequence

from scipy.spatial import KDTree

from kitti_carla_ros.core.geometry import Array

GUARD_M = 30.0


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
    """The end of a drive validates. Frames taken near any of those, at any time, do not train."""
    cut = len(ids) - round(len(ids) * val_share)
    if cut in (0, len(ids)):
        return list(ids[:cut]), list(ids[cut:])
    distance_m, _ = KDTree(positions_map[cut:]).query(positions_map[:cut])
    return [ids[i] for i in range(cut) if distance_m[i] >= GUARD_M], list(ids[cut:])
