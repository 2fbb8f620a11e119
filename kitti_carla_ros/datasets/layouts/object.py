"""The object benchmark's layout. Frames without ground truth go where KITTI's do: to testing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.datasets.files import Encoder, Files, files_in, place, write_whole
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, labels_text, read_labels
from kitti_carla_ros.datasets.kitti.text import numbers, read_lines
from kitti_carla_ros.datasets.layout import DrivePart, Layout
from kitti_carla_ros.datasets.missing_data import MissingData
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.splits import GUARD_M, image_set_files, split_by_stretch

# KITTI's two would move a car's corners by 2 cm, and leave the points on its surface outside.
LABEL_DECIMALS = 4
PLANE_REACH_M = 40.0
_LEAST_ROAD_POINTS = 200


def part_for(frame: Frame, layout: str) -> str:
    """The folder for a frame: `training` if it has true objects, and else `testing`."""
    if not frame.rig.kitti.cameras:
        raise KittiCarlaError(
            f"the {layout} layout needs a left camera image for every scan, and there is none; "
            "name the image topic, or drop that layout."
        )
    return "testing" if frame.sample.objects is None else "training"


class Writer(Layout):
    needs_lidar = needs_left_camera = True
    bytes_a_point = 16
    bytes_an_image_byte = 0.6

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._calib = KittiCalibration.of(rig.kitti.calibration).object_text()
        self._missing = MissingData()
        self._part = ""
        self._count = 0
        self._due = False
        self._labelled: dict[int, Array] = {}  # where each frame that has an object was taken

    def add(self, frame: Frame) -> None:
        self._missing.add(frame)
        self._part = part_for(frame, "object")
        self._due |= frame.index % self._export.object_stride == 0
        whole = frame.has_sweep and all(map(frame.has_image, self._rig.kitti.cameras))
        # The labels would not fit a repeated image, so the next frame with its own takes the turn.
        if not (self._due and whole and frame.repeated_image_s is None):
            return
        self._due = False
        files, folder, name = self._files, f"object/{self._part}", f"{self._count:06d}"
        self._put_inputs(frame, folder, name, frame.images())
        if self._part == "training":
            if not self._count:  # mmdetection3d's preparation fails on an empty test split
                left = (image for image in frame.images() if image[:2] == ("image", 2))
                self._put_inputs(frame, "object/testing", name, left)
            labels = [label for _, label in frame.labels]
            files.put(f"{folder}/label_2/{name}.txt", labels_text(labels, LABEL_DECIMALS).encode)
            files.put(f"{folder}/planes/{name}.txt", partial(_plane_file, frame))
            if frame.T_map_base is not None and any(label.type != DONT_CARE for label in labels):
                self._labelled[self._count] = frame.T_map_base[:3, 3]
        self._count += 1

    def finish(self) -> list[str]:
        if not self._count:
            raise KittiCarlaError(
                "the object layout needs a frame with a scan and images of its own, and there is "
                "none; shorten the outages, or drop that layout."
            )
        remarks = self._missing.remarks()
        if self._part == "testing":
            sets = image_set_files([], [], range(self._count))
            remarks.append("object: there are no true objects, so all frames are under testing.")
        else:
            sets = image_set_files(*self._split(remarks), test=[0])
        for path, text in sets.items():
            self._files.append(f"object/{path}", text)
        return remarks

    @classmethod
    def merge(cls, folder: Path, parts: Sequence[DrivePart]) -> dict[str, Any]:
        """Numbers the samples on, in the order of the drives."""
        first, test = 0, []
        ids: dict[str, list[int]] = {"train": [], "val": []}
        totals: dict[str, Counter[str]] = {"all": Counter(), "train": Counter(), "val": Counter()}
        for source, split, entry in parts:
            for path in (*files_in(source / "training"), *files_in(source / "testing")):
                name = f"{first + int(path.stem):06d}{path.suffix}"
                place(path, folder / path.relative_to(source).with_name(name))
            test += [first + int(n) for n in read_lines(source / "ImageSets/test.txt")]
            # The drive's own list leaves out the samples that show no object.
            ids[split] += [first + int(n) for n in read_lines(source / "ImageSets/trainval.txt")]
            labels = files_in(source / "training/label_2")
            classes = Counter(label.type for path in labels for label in read_labels(path))
            del classes[DONT_CARE]
            totals[split] += classes
            totals["all"] += classes
            entry.update(first_sample=first, samples=len(labels), class_totals=_sorted(classes))
            first += len(labels)
        for name, text in image_set_files(ids["train"], ids["val"], test).items():
            write_whole(folder / name, text.encode())
        return {
            "samples": {"all": first} | {split: len(found) for split, found in ids.items()},
            "class_totals": {split: _sorted(classes) for split, classes in totals.items()},
        }

    def _put_inputs(
        self, frame: Frame, folder: str, name: str, images: Iterable[tuple[str, int, Encoder]]
    ) -> None:
        self._files.put(f"{folder}/velodyne/{name}.bin", frame.scan)
        self._files.put(f"{folder}/calib/{name}.txt", self._calib.encode)
        for kind, camera, png in images:
            self._files.put(f"{folder}/{kind}_{camera}/{name}.png", png)

    def _split(self, remarks: list[str]) -> tuple[list[int], list[int]]:
        ids, share = list(self._labelled), self._export.val_share
        if len(ids) < self._count:
            remarks.append(
                f"object: {self._count - len(ids)} of {self._count} frames show no object and "
                "are in no split, because OpenPCDet fails on an empty label file."
            )
        train, val = split_by_stretch(ids, np.array(list(self._labelled.values())), share)
        if val and not train and share < 1:
            remarks.append(
                f"object: the drive is too short to keep train {GUARD_M:.0f} m away from val, so "
                "val is empty, which stops mmdetection3d; record more frames, or several drives."
            )
            return ids, []
        if between := len(ids) - len(train) - len(val):
            remarks.append(
                f"object: {between} frames lie within {GUARD_M:.0f} m of the val stretch and are "
                "in no split."
            )
        return train, val


def _sorted(classes: Counter[str]) -> dict[str, int]:
    return dict(sorted(classes.items()))


def _plane_file(frame: Frame) -> bytes:
    """The road ahead, as a x + b y + c z + d = 0 in camera 0 with the normal pointing up."""
    calibration, point_class = frame.calibration, frame.sweep.classes
    road: Array = np.empty((0, 3))
    if point_class is not None:
        on_road = (point_class == PointClass.ROAD) | (point_class == PointClass.ROAD_LINE)
        road = transform_points(calibration.T_cam0_lidar, frame.deskewed_lidar[on_road])
        road = road[(road[:, 2] > 0) & (np.linalg.norm(road, axis=1) < PLANE_REACH_M)]
    if len(road) < _LEAST_ROAD_POINTS:
        # Off the road, the plane that the car stands on.
        plane = (calibration.T_base_lidar @ np.linalg.inv(calibration.T_cam0_lidar))[2]
    else:
        known = np.column_stack([road[:, 0], road[:, 2], np.ones(len(road))])
        a, c, d = np.linalg.lstsq(known, road[:, 1], rcond=None)[0]
        plane = np.array([a, -1, c, d]) / np.linalg.norm([a, 1, c])
    return f"# Matrix\nWIDTH 4\nHEIGHT 1\n{numbers(plane, '.6e')}\n".encode()
