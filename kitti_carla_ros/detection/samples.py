"""The samples of a folder in KITTI's object layout."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, read_calibration
from kitti_carla_ros.datasets.kitti.folders import image_of, read_split, sample_key, samples_in
from kitti_carla_ros.datasets.kitti.images import image_size_wh
from kitti_carla_ros.datasets.kitti.labels import Label, label_from_box, read_labels
from kitti_carla_ros.datasets.kitti.scans import read_scan
from kitti_carla_ros.detection.encoding import Detection

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ObjectSample:
    folder: Path  # holds velodyne, calib and the rest
    name: str

    @property
    def scan_path(self) -> Path:
        return self.folder / "velodyne" / f"{self.name}.bin"

    @property
    def image_path(self) -> Path:
        return image_of(self.folder, self.name)

    def points(self) -> Array:
        return read_scan(self.scan_path)

    @cached_property
    def calibration(self) -> KittiCalibration:
        return read_calibration(self.folder / "calib" / f"{self.name}.txt")

    @cached_property
    def image_size_wh(self) -> tuple[int, int]:
        return image_size_wh(self.image_path)

    @cached_property
    def labels(self) -> list[Label]:
        return read_labels(self.folder / "label_2" / f"{self.name}.txt")

    def results(self, detections: Sequence[Detection]) -> list[Label]:
        """Those in the camera's view, since nothing else is labelled."""
        labels = (
            label_from_box(one.type, one.box_lidar, self.calibration, self.image_size_wh, one.score)
            for one in detections
        )
        return [label for label in labels if label]


def find_samples(path: Path, split: Path | None = None) -> list[ObjectSample]:
    """`path` is a recording, its object folder, or a folder like `training` in that."""
    parts = ("", "training", "object/training", "testing", "object/testing")
    for folder in ((path / part).resolve() for part in parts):
        if scans := samples_in(folder / "velodyne", ".bin"):
            break
    else:
        raise KittiCarlaError(
            f"{path} has no scans in velodyne, or in that of its training or testing folder. "
            "Name a KITTI object folder; `record --layouts object` makes one."
        )
    names = read_split(split) if split else list(scans)
    if absent := [name for name in names if sample_key(name) not in scans]:
        raise KittiCarlaError(
            f"{split} names {len(absent)} samples with no scan in {folder}, such as "
            f"{absent[0]:.60}; restore them, or take them off the list."
        )
    return [ObjectSample(folder, scans[sample_key(name)].stem) for name in names]


def find_splits(paths: Sequence[Path]) -> tuple[list[ObjectSample], list[ObjectSample]]:
    """The training and validation samples of all folders, by each one's own ImageSets."""
    train, validation = [], []
    for folder in dict.fromkeys(find_samples(path)[0].folder for path in paths):
        lists = folder.parent / "ImageSets"
        held_out = find_samples(folder, lists / "val.txt") if (lists / "val.txt").exists() else []
        validation += held_out
        if (lists / "train.txt").exists():
            train += find_samples(folder, lists / "train.txt")
        else:
            _log.warning("%s has no train.txt, so all that no val.txt lists is trained on.", lists)
            names = {sample.name for sample in held_out}
            train += [sample for sample in find_samples(folder) if sample.name not in names]
    if not train:
        raise KittiCarlaError("no sample is left to train on; list some in ImageSets/train.txt.")
    return train, validation
