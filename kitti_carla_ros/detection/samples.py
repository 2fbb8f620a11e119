"""The samples that the detector trains and runs on, and their splits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.folders import read_split, sample_key
from kitti_carla_ros.datasets.kitti.images import image_size_wh
from kitti_carla_ros.datasets.kitti.labels import Label, label_from_box
from kitti_carla_ros.datasets.kitti.scans import read_scan
from kitti_carla_ros.datasets.readers.dataset import choose_sequence
from kitti_carla_ros.datasets.readers.kitti import KittiReader
from kitti_carla_ros.datasets.readers.search import Stored, find_sequences
from kitti_carla_ros.detection.encoding import Detection

# The layouts that a detector can read, in order of preference.
_LAYOUTS = ("object", "tracking", "odometry")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ObjectSample:
    """A frame that has a scan. Asking for anything that it lacks is an error."""

    reader: KittiReader
    frame: int
    boxes: str | None = None  # the manner of its labels, exact or kitti, if a manifest tells

    @property
    def name(self) -> str:
        return self.reader.path("scan", self.frame).stem

    def points(self) -> Array:
        """(N, 4): x, y, z and intensity."""
        return read_scan(self.reader.path("scan", self.frame))

    @cached_property
    def calibration(self) -> KittiCalibration:
        return self.reader.calibration(self.frame)

    @cached_property
    def image_size_wh(self) -> tuple[int, int]:
        return image_size_wh(self.reader.path("left", self.frame))

    @cached_property
    def labels(self) -> list[Label]:
        if (labels := self.reader.labels(self.frame)) is None:
            raise KittiCarlaError(
                f"sample {self.name} in {self.reader.folder} has no labels; name a KITTI object "
                "folder that has label_2. `record --layouts object` makes one."
            )
        return [label for _, label in labels]

    def results(self, detections: Sequence[Detection]) -> list[Label]:
        """The detections as KITTI's lines. Only the camera's view counts, as for labels."""
        labels = (
            label_from_box(one.type, one.box_lidar, self.calibration, self.image_size_wh, one.score)
            for one in detections
        )
        return [label for label in labels if label]


def find_samples(path: Path, split: Path | None = None) -> list[ObjectSample]:
    """The samples of the one sequence in or below `path`, or those of them that `split` lists."""
    found = [own for own in find_sequences(path.resolve()) if own.reader.files["scan"]]
    if not any(own.reader.layout in _LAYOUTS for own in found):
        raise KittiCarlaError(
            f"{path} has no scans in a velodyne folder. Name a KITTI object folder; "
            "`record --layouts object` makes one."
        )
    chosen = choose_sequence(path, found, _LAYOUTS)
    samples = [ObjectSample(chosen.reader, n, _boxes_of(chosen)) for n in chosen.reader.frames]
    if split and not (samples := _listed(samples, split)):
        raise KittiCarlaError(f"{split} lists no samples; name another, or leave out --split.")
    return samples


def _boxes_of(sequence: Stored) -> str | None:
    manifest = sequence.root.manifest if sequence.root else None
    if manifest is None or not (manifest.simulator or manifest.campaign):
        return None
    if manifest.campaign:
        return str(manifest.campaign.get("settings", {}).get("boxes", "exact"))
    layout = manifest.layouts.get(sequence.reader.layout)
    return layout.options.get("boxes") if layout else None


def find_splits(paths: Sequence[Path]) -> tuple[list[ObjectSample], list[ObjectSample]]:
    """The training and validation samples of all folders, by each one's own ImageSets."""
    train, validation = [], []
    folders = {
        (own[0].reader.folder, own[0].reader.number): own for own in map(find_samples, paths)
    }
    for (folder, _), samples in folders.items():
        lists = folder.parent / "ImageSets"
        held_out = _listed(samples, lists / "val.txt") if (lists / "val.txt").exists() else []
        validation += held_out
        if (lists / "train.txt").exists():
            train += _listed(samples, lists / "train.txt")
        else:
            _log.warning("%s has no train.txt, so all that no val.txt lists is trained on.", lists)
            frames = {sample.frame for sample in held_out}
            train += [sample for sample in samples if sample.frame not in frames]
    if not train:
        raise KittiCarlaError("no sample is left to train on; list some in ImageSets/train.txt.")
    return train, validation


def _listed(samples: Sequence[ObjectSample], split: Path) -> list[ObjectSample]:
    known, names = {sample_key(sample.name): sample for sample in samples}, read_split(split)
    if absent := [name for name in names if sample_key(name) not in known]:
        raise KittiCarlaError(
            f"{split} names {len(absent)} samples with no scan in {samples[0].reader.folder}, such "
            f"as {absent[0]:.60}; restore them, or take them off the list."
        )
    return [known[sample_key(name)] for name in names]
