"""How much disk a recording needs."""

import shutil
from pathlib import Path

from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.datasets.writer import WORKERS
from kitti_carla_ros.recording.assembly import WINDOW_SWEEPS
from kitti_carla_ros.settings.drive import Settings

_BYTES_A_SLICE = 1300  # odometry, TF, IMU and the slice's own header
_BYTES_AN_OBJECT = 450
_SCENERY_OBJECTS = 150
_BAG_BYTES_A_PIXEL = {"": 3, "depth": 4, "semantic": 1, "instance": 2}
_PNG_SHARE = 0.6  # of the raw size; CARLA's pictures stay below it
# Beyond the de-skewed scan and the two PNGs, which the layouts share.
_LAYOUT_BYTES_A_POINT = {"odometry": 4, "object": 0, "tracking": 0, "raw": 19, "kitti_carla": 28}


def bytes_a_frame(settings: Settings) -> int:
    """An upper estimate for the bag and the layouts: as if every ray hit, uncompressed."""
    points = settings.rays_per_sweep
    cameras = settings.cameras
    images = (
        cameras.width
        * cameras.height
        * sum(_BAG_BYTES_A_PIXEL[stream.partition("_")[2]] for stream in cameras.streams)
    )
    objects = settings.vehicles + settings.cyclists + settings.pedestrians + _SCENERY_OBJECTS
    bag = points * SLICE_POINT.itemsize + images + objects * _BYTES_AN_OBJECT
    bag += settings.timing.slices_per_sweep * _BYTES_A_SLICE
    if not settings.layouts:
        return bag
    a_point = (
        16 + 20 * settings.skewed_scans + sum(_LAYOUT_BYTES_A_POINT[n] for n in settings.layouts)
    )
    return round(bag + points * a_point + images * _PNG_SHARE)


def frames_that_fit(folder: Path, settings: Settings) -> int:
    """How many more frames the disk holds.

    That is after the reserve, and the frames that may still be on their way to the disk.
    """
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    room = shutil.disk_usage(existing).free - settings.bag.keep_free_gb * 1e9
    return int(room // bytes_a_frame(settings)) - WINDOW_SWEEPS - WORKERS
