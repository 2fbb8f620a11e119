"""What RViz's and Foxglove's files share: the shipped ones show the default rig under /kitti."""

import hashlib
import os
from pathlib import Path

from kitti_carla_ros.settings.rig import RigSettings

LIDAR, LEFT, RIGHT = "/kitti/velodyne/", "/kitti/camera/left/", "/kitti/camera/right/"
RADAR_SCALE_MPS = 15  # the radial velocity at each end of the colours


def shipped_files_fit(rig: RigSettings) -> bool:
    names = [*rig.lidars], [*rig.cameras], [*rig.radars]
    return names == (["velodyne"], ["left", "right"], [])


def cached_copy(shipped: Path, text: str) -> Path:
    """Writes a shipped file's text for another rig into the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kitti_carla")
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{shipped.stem}_{hashlib.sha256(text.encode()).hexdigest()[:8]}{shipped.suffix}"
    if not path.exists():  # the user may have saved changes to it
        path.write_text(text)
    return path
