"""How much disk a recording needs."""

import shutil
from pathlib import Path

from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.writer import WORKERS
from kitti_carla_ros.recording.assembly import WINDOW_SWEEPS
from kitti_carla_ros.settings.drive import Settings

_BYTES_A_SLICE = 1300  # odometry, TF, IMU and the slice's own header
_BYTES_AN_OBJECT = 450
_SCENERY_OBJECTS = 150
_BAG_BYTES_A_PIXEL = {"": 3, "depth": 4, "semantic": 1, "instance": 2}
_PNG_SHARE = 0.6  # of the raw size; CARLA's pictures stay below it


def bytes_a_frame(settings: Settings) -> int:
    """An upper estimate for the bag and the layouts: as if every ray hit, uncompressed."""
    rig = settings.rig
    points = sum(rig.rays.values())
    images = sum(
        camera.width * camera.height * sum(_BAG_BYTES_A_PIXEL[k] for k in ("", *camera.kinds))
        for camera in rig.cameras.values()
    )
    objects = settings.vehicles + settings.cyclists + settings.pedestrians + _SCENERY_OBJECTS
    bag = points * SLICE_POINT.itemsize + images + objects * _BYTES_AN_OBJECT
    bag += settings.timing.slices_per_sweep * _BYTES_A_SLICE
    if not (layouts := [layout_named(name) for name in settings.layouts]):
        return bag
    a_point = 16 + 20 * settings.skewed_scans + sum(layout.bytes_a_point for layout in layouts)
    image_share = _PNG_SHARE + sum(layout.bytes_an_image_byte for layout in layouts)
    return round(bag + points * a_point + images * image_share)


def frames_that_fit(folder: Path, settings: Settings) -> int:
    """How many more frames the disk holds.

    That is after the reserve, and the frames that may still be on their way to the disk.
    """
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    room = shutil.disk_usage(existing).free - settings.bag.keep_free_gb * 1e9
    return int(room // bytes_a_frame(settings)) - WINDOW_SWEEPS - WORKERS
