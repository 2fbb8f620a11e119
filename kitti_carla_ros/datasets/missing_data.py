"""Warnings about missing data, shared by the layouts so that the manifest has each once."""

import math

from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.annotation import VISIBLE_SHARES

NEAR_PEDESTRIAN_M = 20.0


class MissingData:
    def __init__(self) -> None:
        self._no_poses = False
        self._no_times = False
        self._missed_in: list[int] = []

    def add(self, frame: Frame) -> None:
        self._no_poses |= frame.T_map_lidar is None
        self._no_times |= len(frame.sweep.stamps_ns) == 1
        if _misses_a_pedestrian(frame):
            self._missed_in.append(frame.index)

    def remarks(self) -> list[str]:
        remarks = []
        if self._no_poses:
            remarks.append("There are no poses: no pose file is written and no scan is de-skewed.")
        if self._no_times:
            remarks.append("All points of a scan carry one time, so scans are written as they are.")
        if self._missed_in:
            remarks.append(
                f"In {len(self._missed_in)} frames, first in frame {self._missed_in[0]}, the "
                f"camera sees a pedestrian within {NEAR_PEDESTRIAN_M:.0f} m whom no LiDAR point "
                "hits; such a pedestrian is a DontCare region. CARLA's LiDAR passes through "
                "walkers whose collisions are off, and a sparse LiDAR can miss them."
            )
        return remarks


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
