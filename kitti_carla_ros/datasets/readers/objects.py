"""The readers of KITTI's two layouts with boxes: object and tracking."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, read_calibration
from kitti_carla_ros.datasets.kitti.folders import samples_in
from kitti_carla_ros.datasets.kitti.labels import Label, read_labels, read_tracks
from kitti_carla_ros.datasets.kitti.oxts import oxts_poses
from kitti_carla_ros.datasets.kitti.text import (
    read_table,
)
from kitti_carla_ros.datasets.missing_data import REPEATED_IMAGES
from kitti_carla_ros.datasets.readers.kitti import KittiReader, image_streams, lidar_in_imu


class ObjectReader(KittiReader):
    """The object benchmark, whose samples have no times and each a calibration of its own."""

    layout = "object"
    patterns: Mapping[str, str] = {
        "scan": "velodyne/*.bin",
        **image_streams("{kind}_{camera}/*.png"),
        "calib": "calib/*.txt",
        "labels": "label_2/*.txt",
        "planes": "planes/*.txt",
    }

    @cached_property
    def files(self) -> dict[str, dict[int, Path]]:
        """Samples whose names are no numbers are numbered on from the last that is."""
        places = {stream: self.folder / files for stream, files in self.patterns.items()}
        named = {stream: samples_in(path.parent, path.suffix) for stream, path in places.items()}
        keys = {key for samples in named.values() for key in samples}
        numbers = {key: int(key) for key in keys if key.isdecimal()}
        first = max(numbers.values(), default=-1) + 1
        numbers |= {key: n for n, key in enumerate(sorted(keys - numbers.keys()), first)}
        files = {s: {numbers[key]: path for key, path in own.items()} for s, own in named.items()}
        return defaultdict(dict, files)

    @cached_property
    def T_base_lidar(self) -> Array | None:
        return lidar_in_imu(self.calibration(self.frames[0]))

    def calibration_path(self, frame: int) -> Path:
        return self.path("calib", frame)

    def calibration(self, frame: int) -> KittiCalibration:
        return read_calibration(self.calibration_path(frame))

    def calibrations_differ(self) -> bool:
        texts = (self.calibration_path(frame).read_bytes() for frame in self.frames)
        first = next(texts)
        return any(text != first for text in texts)

    def labels(self, frame: int) -> list[tuple[int | None, Label]] | None:
        path = self.files["labels"].get(frame)
        return None if path is None else [(None, label) for label in read_labels(path)]


class TrackingReader(KittiReader):
    """One sequence of the tracking benchmark. Its folder is the one that all sequences share."""

    layout = "tracking"

    def __init__(self, folder: Path, name: str, sequence: str) -> None:
        super().__init__(folder, f"{name} {sequence}", int(sequence))
        self.sequence = sequence
        images = image_streams(f"{{kind}}_0{{camera}}/{sequence}/*.png")
        self.patterns = {"scan": f"velodyne/{sequence}/*.bin", **images}
        self.oxts_path = folder / "oxts" / f"{sequence}.txt"
        self.labels_path = folder / "label_02" / f"{sequence}.txt"

    @cached_property
    def T_base_lidar(self) -> Array | None:
        return lidar_in_imu(self._calibration)

    @cached_property
    def oxts(self) -> Array | None:
        path = self.oxts_path
        return self._per_frame(path, read_table(path, 30)) if path.exists() else None

    @cached_property
    def T_map_base(self) -> Array | None:
        return None if self.oxts is None or self.T_base_lidar is None else oxts_poses(self.oxts)

    def calibration_path(self, frame: int) -> Path:
        return self.folder / "calib" / f"{self.sequence}.txt"

    def repeated_images_path(self) -> Path:
        return self.folder / REPEATED_IMAGES / f"{self.sequence}.txt"

    def labels(self, frame: int) -> list[tuple[int | None, Label]] | None:
        return self._tracks.get(frame, []) if self.labels_path.exists() else None

    @cached_property
    def _tracks(self) -> dict[int, list[tuple[int | None, Label]]]:
        tracks: dict[int, list[tuple[int | None, Label]]] = defaultdict(list)
        for frame, track, label in read_tracks(self.labels_path):
            tracks[frame].append((track, label))
        return tracks
