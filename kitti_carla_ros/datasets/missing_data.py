"""Warnings about missing data, shared by the layouts so that the manifest has each once."""

import math
from collections import defaultdict

from kitti_carla_ros.datasets.files import Files
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.annotation import VISIBLE_SHARES

NEAR_PEDESTRIAN_M = 20.0
REPEATED_IMAGES = "repeated_images"  # the name of the file that lists them
_WRITTEN_INSTEAD = "so that the numbers stay in step; the object layout leaves such frames out."
_REMARKS = {
    "pedestrian": (
        f"the camera sees a pedestrian within {NEAR_PEDESTRIAN_M:.0f} m whom no LiDAR point "
        "hits; such a pedestrian is a DontCare region. CARLA's LiDAR passes through "
        "walkers whose collisions are off, and a sparse LiDAR can miss them."
    ),
    "scan": f"the LiDAR gave nothing. Its scan is empty, {_WRITTEN_INSTEAD}",
    "image": f"a camera gave nothing. Its image is black, {_WRITTEN_INSTEAD}",
    "repeated": (
        "the camera took no image, being slower than the frames, and its nearest is repeated. "
        f"Poses and labels are still of the frame's own instant. `{REPEATED_IMAGES}` lists these "
        "frames."
    ),
}


def list_repeated_image(files: Files, path: str, frame: Frame) -> None:
    """If the frame's left image is another's, adds a line with its number and that image's time."""
    if (seconds := frame.repeated_image_s) is not None:
        files.append(path, f"{frame.index} {seconds:.9f}\n")


class MissingData:
    def __init__(self) -> None:
        self._no_poses = False
        self._no_times = False
        self._frames: dict[str, list[int]] = defaultdict(list)  # by remark

    def add(self, frame: Frame) -> None:
        self._no_poses |= frame.T_map_lidar is None
        self._no_times |= frame.has_sweep and len(frame.sweep.stamps_ns) == 1
        for remark, applies in (
            ("pedestrian", frame.has_sweep and _misses_a_pedestrian(frame)),
            ("scan", frame.rig.lidars and not frame.has_sweep),
            ("image", not all(map(frame.has_image, frame.rig.kitti.cameras))),
            ("repeated", frame.repeated_image_s is not None),
        ):
            if applies:
                self._frames[remark].append(frame.index)

    def remarks(self) -> list[str]:
        remarks = []
        if self._no_poses:
            remarks.append("There are no poses: no pose file is written and no scan is de-skewed.")
        if self._no_times:
            remarks.append("All points of a scan carry one time, so scans are written as they are.")
        return remarks + [
            f"In {len(frames)} frames, first in frame {frames[0]}, {_REMARKS[remark]}"
            for remark, frames in self._frames.items()
        ]


def _misses_a_pedestrian(frame: Frame) -> bool:
    instance = frame.sweep.instances
    if instance is None or frame.T_map_lidar is None:
        return False
    return any(
        thing.kind == "pedestrian"
        and thing.visibility is not None
        and thing.visibility.visible_share >= VISIBLE_SHARES[0]
        # Not just an empty corner of the box at the image's edge.
        and thing.visibility.own_px > thing.visibility.box_px / 10
        and math.dist(thing.centre_map, frame.T_map_lidar[:3, 3]) < NEAR_PEDESTRIAN_M
        and thing.instance not in instance
        for thing in frame.sample.objects or ()
    )
