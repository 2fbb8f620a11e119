"""What a user must hear before a drive starts, since afterwards it cannot be changed."""

from kitti_carla_ros.datasets.splits import split_notices
from kitti_carla_ros.settings.drive import Settings


def bag_notices(settings: Settings) -> list[str]:
    """Why a bag stays that was to be deleted."""
    if settings.bag.keep or not (names := settings.only_in_bag):
        return []
    return [
        f"The bag is kept, since it holds the only copy of {', '.join(names)}. The layout rosbag "
        "takes every LiDAR, radar and colour image, euroc only grey ones, and odometry also the "
        "depth, semantic and instance images of KITTI's cameras, one a frame."
    ]


def drive_notices(settings: Settings) -> list[str]:
    """What will become of the bag and of the split."""
    frames = settings.frames_expected()
    driving_s = max(frames * settings.sweep_ns / 1e9 - settings.stand_s, 0)
    our_driver = settings.control == "auto" and not settings.attach
    most_m = settings.ego.speed_kmh / 3.6 * driving_s if our_driver else None
    return [*bag_notices(settings), *split_notices(settings.export, frames, most_m)]
