"""Writes traffic_lights.csv: what each light near the ego showed in each frame."""

import csv
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.core.objects import TrueLight
from kitti_carla_ros.datasets.files import whole_file
from kitti_carla_ros.system.spool import Spool

LIGHT_FILE = "traffic_lights.csv"
_COLUMNS = {"frame": "i8", "id": "U32", "state": "U6", "for_ego": "i1"} | dict.fromkeys("xyz", "f8")


class LightFile:
    def __init__(self) -> None:
        self._rows = Spool(list(_COLUMNS.items()))

    def add(self, frame: int, lights: tuple[TrueLight, ...], T_lidar_map: Array) -> None:
        places_map = np.array([light.position_map for light in lights]).reshape(-1, 3)
        for light, place in zip(lights, transform_points(T_lidar_map, places_map), strict=True):
            self._rows.append(frame, light.id, light.state, light.for_ego, *place.round(3))

    def write(self, folder: Path) -> None:
        """Writes the file, unless it exists or no light was near."""
        if len(rows := self._rows.rows()) and not (folder / LIGHT_FILE).exists():
            with whole_file(folder / LIGHT_FILE) as path, path.open("w", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(_COLUMNS)
                writer.writerows(row.item() for row in rows)
