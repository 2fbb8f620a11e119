"""Notices that are printed before a campaign starts, on its split and its bags."""

from collections.abc import Sequence
from pathlib import Path

from kitti_carla_ros.campaign.merge import BAGS
from kitti_carla_ros.campaign.plan import Campaign, DriveSpec
from kitti_carla_ros.campaign.staging import done_folder
from kitti_carla_ros.datasets.nuscenes.scene_names import official_names
from kitti_carla_ros.pipeline.notices import bag_notices


def split_notices(campaign: Campaign, drives: Sequence[DriveSpec]) -> list[str]:
    """Where the split is not what the file asks for, and why."""
    val, share, lines = sum(drive.split == "val" for drive in drives), campaign.val_share, []
    one_sided = 0 < share < 1 and val in (0, len(drives))
    if not campaign.val_towns and (one_sided or abs(val - share * len(drives)) > 0.5):
        lines.append(
            f"val gets {val} of {len(drives)} drive(s), where val_share asks for {share:g}: drives "
            "along one route show the same scenes, so they stay in one split. For more routes, "
            "list more towns or spawn_points."
        )
    if "nuscenes" in campaign.settings.layouts and val > (most := len(official_names("val"))):
        lines.append(
            f"nuScenes has {most} official val scenes, so the devkit's `val` leaves out "
            f"{val - most} drive(s). Its split `kitti_carla_val` has them all."
        )
    return lines


def bags_notices(
    drives: Sequence[DriveSpec], missing: Sequence[DriveSpec], root: Path | None
) -> list[str]:
    """Which bags will go or must stay, and which are asked for but gone."""
    # Only a condition can change the rig or the bag.
    kinds = {drive.condition: drive.settings for drive in missing}.values()
    lines = list(dict.fromkeys(line for settings in kinds for line in bag_notices(settings)))
    if any(settings.drops_bag for settings in kinds):
        lines.append(
            "A drive's bag is deleted once its layouts hold every sensor. To add layouts or "
            "replay later, set keep_bags: true."
        )
    waiting = {drive.name for drive in missing}
    gone = [
        drive.name
        for drive in drives
        if root and drive.settings.bag.keep and drive.name not in waiting
        if not ((done_folder(root, drive) / "bag").exists() or (root / BAGS / drive.name).exists())
    ]
    if gone:
        lines.append(
            f"{len(gone)} drive(s), first {gone[0]}, have no bag to keep: an earlier run deleted "
            "it. To get those bags, record into a new folder."
        )
    return lines
