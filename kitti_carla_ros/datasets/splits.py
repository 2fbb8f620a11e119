"""Says, before anything is written, how one drive's split will differ from `val_share`."""

from kitti_carla_ros.datasets.kitti.image_sets import GUARD_M
from kitti_carla_ros.datasets.options import Export


def split_notices(export: Export, frames: int | None, most_m: float | None = None) -> list[str]:
    """`most_m` is the furthest that the drive can get. It and `frames` are None where unknown."""
    share, split = export.val_share, [n for n in ("object", "nuscenes") if n in export.layouts]
    if not split or share in (0, 1):
        return []
    samples = None if frames is None else len(range(0, frames, export.object_stride))
    if samples and (val := round(samples * share)) in (0, samples):
        return [
            f"{' and '.join(split)}: {'train' if val else 'val'} will be empty, since a val_share "
            f"of {share:g} is {val} of {samples} sample(s). Take more frames."
        ]
    if "object" not in split:
        return []
    if most_m is not None and most_m < GUARD_M:
        return [
            f"object: val will be empty, since train must lie {GUARD_M:.0f} m away from it, and "
            f"the drive covers {most_m:.0f} m at most. Take more frames."
        ]
    return [
        f"object: val is the last {100 * share:g} % of the samples, and none within "
        f"{GUARD_M:.0f} m of those trains. If that leaves none, as on a short drive or many laps, "
        "all train and val is empty."
    ]
