"""The tracking benchmark's layout."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.datasets.files import Files, files_in, place, write_whole
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label
from kitti_carla_ros.datasets.kitti.oxts import Oxts
from kitti_carla_ros.datasets.kitti.text import numbers
from kitti_carla_ros.datasets.layout import DrivePart, Layout
from kitti_carla_ros.datasets.layouts.object import part_for
from kitti_carla_ros.datasets.missing_data import REPEATED_IMAGES, MissingData, list_repeated_image
from kitti_carla_ros.datasets.options import Export

# The most truncation of levels 0 and 1. TrackEval reads an integer, and scores level 0 alone.
TRUNCATION_LEVELS = (0.15, 0.5)
_DONT_CARE_FILLER = "-1000 -1000 -1000 -10 -1 -1 -1"


class Writer(Layout):
    needs_lidar = needs_left_camera = True
    bytes_a_point = 16
    bytes_an_image_byte = 0.6

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._sequence = f"{export.sequence:04d}"
        self._missing = MissingData()
        self._oxts = Oxts()
        self._part = ""
        self._count = 0

    def add(self, frame: Frame) -> None:
        self._part = part_for(frame, "tracking")
        self._missing.add(frame)
        self._count += 1
        files, folder, sequence = self._files, f"tracking/{self._part}", self._sequence
        name = f"{sequence}/{frame.index:06d}"
        files.put(f"{folder}/velodyne/{name}.bin", frame.scan)
        for kind, camera, png in frame.images():
            files.put(f"{folder}/{kind}_{camera:02d}/{name}.png", png)
        list_repeated_image(files, f"{folder}/{REPEATED_IMAGES}/{sequence}.txt", frame)
        if frame.sample.trajectory is not None:
            record = self._oxts.line(frame.sample)
            files.append(f"{folder}/oxts/{sequence}.txt", record)
        if self._part == "training":
            lines = (_line(frame.index, *pair) for pair in frame.labels)
            files.append(f"{folder}/label_02/{sequence}.txt", "".join(lines))

    def finish(self) -> list[str]:
        folder, sequence = f"tracking/{self._part}", self._sequence
        text = KittiCalibration.of(self._calibration).object_text()
        self._files.append(f"{folder}/calib/{sequence}.txt", text)
        split = "training" if self._part == "training" else "test"
        self._files.append(
            f"{folder}/evaluate_tracking.seqmap.{split}",
            f"{sequence} empty 000000 {self._count:06d}\n",
        )
        remarks = self._missing.remarks()
        if self._part == "testing":
            remarks.append("tracking: there are no true objects, so all frames are under testing.")
        return remarks

    @classmethod
    def merge(cls, folder: Path, parts: Sequence[DrivePart]) -> dict[str, Any]:
        """Joins the sequence maps, which are the only files that drives have in common."""
        sequence_maps: dict[Path, bytes] = defaultdict(bytes)
        for part in parts:
            for path in files_in(part.folder):
                target = folder / path.relative_to(part.folder)
                if ".seqmap." in path.name:
                    sequence_maps[target] += path.read_bytes()
                else:
                    place(path, target)
        for target, lines in sequence_maps.items():
            write_whole(target, lines)
        return {}


def _line(index: int, instance: int, label: Label) -> str:
    box = numbers(label.box_2d, ".6f")
    if label.type == DONT_CARE:
        return f"{index} -1 {DONT_CARE} -1 -1 -10 {box} {_DONT_CARE_FILLER}\n"
    truncated = bisect.bisect_left(TRUNCATION_LEVELS, label.truncated)
    box_3d = numbers([*label.size_hwl, *label.location_cam0, label.rotation_y], ".6f")
    return (
        f"{index} {instance} {label.type} {truncated} {label.occluded} {label.alpha:.6f} "
        f"{box} {box_3d}\n"
    )
