"""How much disk a recording needs."""

import shutil
from pathlib import Path

from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.writer import WORKERS
from kitti_carla_ros.recorded.assembly import WINDOW_SWEEPS
from kitti_carla_ros.settings.drive import Settings

_BYTES_A_SLICE = 1300  # odometry, TF, IMU and the slice's own header
_BYTES_AN_OBJECT = 450
_BYTES_A_DETECTION = 220  # nuScenes has 43, and that layout counts a fifth of an image's bytes
_SCENERY_OBJECTS = 150
_BAG_BYTES_A_PIXEL = {"": 3, "depth": 4, "semantic": 1, "instance": 2}
_SKEWED_BYTES_A_POINT = 20  # a second scan and its times


def bytes_a_frame(settings: Settings) -> int:
    """An upper estimate for the bag and the layouts: as if every ray hit, uncompressed."""
    rig = settings.rig
    images = {
        name: camera.width * camera.height * sum(_BAG_BYTES_A_PIXEL[k] for k in ("", *camera.kinds))
        for name, camera in rig.cameras.items()
    }
    taken = images | {n: r.columns * r.channels * _BYTES_A_DETECTION for n, r in rig.radars.items()}
    a_frame = {n: (s.rate_hz or rig.frames_hz) / rig.frames_hz for n, s in rig.triggered.items()}
    every = sum(rig.rays.values()), sum(size * a_frame[name] for name, size in taken.items())
    shown = (
        rig.rays.get(rig.kitti.lidar, 0),
        sum(images.get(n, 0) for n in (rig.kitti.left, rig.kitti.right)),
    )
    objects = settings.vehicles + settings.cyclists + settings.pedestrians + _SCENERY_OBJECTS
    # Poses, readings and labels take no more in a layout than in the bag.
    rest = objects * _BYTES_AN_OBJECT + settings.timing.slices_per_sweep * _BYTES_A_SLICE
    total: float = every[0] * SLICE_POINT.itemsize + every[1] + rest
    for layout in map(layout_named, settings.layouts):
        points, image_bytes = every if layout.holds_any_rig else shown
        total += points * layout.bytes_a_point + image_bytes * layout.bytes_an_image_byte + rest
    if settings.skewed_scans and "odometry" in settings.layouts:
        total += shown[0] * _SKEWED_BYTES_A_POINT
    return round(total)


def frames_that_fit(folder: Path, settings: Settings) -> int:
    """How many more frames the disk holds.

    That is after the reserve, and the frames that may still be on their way to the disk.
    """
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    room = shutil.disk_usage(existing).free - settings.bag.keep_free_gb * 1e9
    return int(room // bytes_a_frame(settings)) - WINDOW_SWEEPS - WORKERS
