"""The package's config/ and rviz/ files, wherever it was installed."""

from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError


def share_file(relative: str) -> Path:
    """Finds a shipped file: in the checkout, or under the prefix of pip or colcon."""
    package_parent, *prefixes = Path(__file__).resolve().parents[2:]
    for folder in (package_parent, *(prefix / "share/kitti_carla" for prefix in prefixes)):
        if (folder / relative).exists():
            return folder / relative
    raise KittiCarlaError(f"{relative} is not installed with kitti_carla; install it again.")
