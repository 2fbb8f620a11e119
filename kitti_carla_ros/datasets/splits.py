"""Says, before anything is written, how one drive's split will differ from `val_share`."""

from kitti_carla_ros.datasets.kitti.image_sets import GUARD_M
from kitti_carla_ros.datasets.options import Export

# The layouts that have a split.
_IF_TOO_SHORT = {
    "object": "val will be empty",
    "nuscenes": "train and val will show the same things",
}


def split_notices(export: Export, frames: int | None, most_m: float | None = None) -> list[str]:
    """`most_m` is the furthest that the drive can get. It and `frames` are None where unknown."""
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
