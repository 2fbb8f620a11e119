"""A sequence of samples, from one layout and what the drive's other layouts add to it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar, overload

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.readers.kitti import KittiReader
from kitti_carla_ros.datasets.readers.motion import MotionReader
from kitti_carla_ros.datasets.readers.objects import ObjectReader
from kitti_carla_ros.datasets.readers.reader import (
    Box,
    Reader,
    Scan,
    StoredGnss,
    StoredImu,
    deskewed_points,
)
from kitti_carla_ros.datasets.readers.search import Stored, find_sequences

T = TypeVar("T")
# The order in which a folder's layouts are chosen.
PREFERENCE = ("odometry", "raw", "tracking", "object", "kitti_carla")
_MOST_NAMED = 5

_log = logging.getLogger(__name__)


class _Images(Mapping[str, Array]):
    """Reads an image each time that it is asked for."""

    def __init__(self, readers: Mapping[str, Callable[[], Array]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


class Dataset(Sequence["Sample"]):
    """The samples of one sequence. Files are read when their content is asked for.

    `reader` gives the scans and images. Anything else comes from the first of it and `others`,
    which read the same frames, that has it.
    """

    def __init__(self, reader: Reader, others: Sequence[Reader] = ()) -> None:
        self.reader, self.others = reader, list(others)
        self.layout, self.folder = reader.layout, reader.folder

    def __repr__(self) -> str:
        return f"<Dataset: {len(self)} samples of {self.reader.name} ({self.layout})>"

    def __len__(self) -> int:
        return len(self.reader.frames)

    @overload
    def __getitem__(self, index: int) -> "Sample": ...
    @overload
    def __getitem__(self, index: slice) -> list["Sample"]: ...
    def __getitem__(self, index: int | slice) -> "Sample | list[Sample]":
        if isinstance(index, slice):
            return [Sample(self, frame) for frame in self.reader.frames[index]]
        return Sample(self, self.reader.frames[index])

    def __iter__(self) -> Iterator["Sample"]:
        return (Sample(self, frame) for frame in self.reader.frames)

    @cached_property
    def rig(self) -> Rig:
        """The LiDARs and cameras by name, as calibrated for the first sample."""
        if isinstance(self.reader, ObjectReader) and self.reader.calibrations_differ():
            _log.warning("warning: the samples' calibrations differ, so use each `sample.rig`.")
        return self[0].rig

    @cached_property
    def stamps_ns(self) -> Array | None:
        """Each frame's instant, on the clock of the IMUs and the truth."""
        # The odometry layout's times count from its first frame, so they come last.
        readers = sorted([self.reader, *self.others], key=lambda own: own.layout == "odometry")
        return next((own.stamps_ns for own in readers if own.stamps_ns is not None), None)

    @cached_property
    def T_first_lidar(self) -> Array | None:
        """(N, 4, 4): the first LiDAR's pose at each frame, in its frame at frame 0."""
        poses = self.first(lambda r: None if r.T_map_base is None else r.T_map_base @ r.mount())
        return None if poses is None else np.linalg.inv(poses[0]) @ poses

    @property
    def ground_truth(self) -> Trajectory | None:
        """The true poses of base_link in the map, at their full rate."""
        return self.first(lambda reader: reader.ground_truth)

    @property
    def imus(self) -> dict[str, StoredImu]:
        return self.first(lambda reader: reader.imus) or {}

    @property
    def gnss(self) -> StoredGnss | None:
        return self.first(lambda reader: reader.gnss)

    def first(self, read: Callable[[Reader], T | None]) -> T | None:
        """What the first reader that has it gives."""
        return next(
            (own for own in map(read, [self.reader, *self.others]) if own is not None), None
        )


@dataclass(frozen=True)
class Sample:
    """One frame. What the dataset does not hold is None."""

    dataset: Dataset
    frame: int  # the number in its files' names

    @property
    def stamp_ns(self) -> int | None:
        stamps_ns = self.dataset.stamps_ns
        return None if stamps_ns is None else int(stamps_ns[self.frame])

    @cached_property
    def sweeps(self) -> dict[str, Scan]:
        """By LiDAR."""
        return self.dataset.reader.sweeps(self.frame)

    @property
    def images(self) -> Mapping[str, Array]:
        """By camera; and as CAMERA_depth, CAMERA_semantic and CAMERA_instance."""
        return _Images(self.dataset.reader.images(self.frame))

    @cached_property
    def objects(self) -> list[Box] | None:
        """None means unknown, and an empty list that there are none."""
        return self.dataset.first(lambda reader: reader.objects(self.frame))

    @property
    def T_first_lidar(self) -> Array | None:
        poses = self.dataset.T_first_lidar
        return None if poses is None else poses[self.frame]

    @cached_property
    def rig(self) -> Rig:
        T_base_lidar = self.dataset.first(lambda reader: reader.T_base_lidar)
        return self.dataset.reader.rig(self.frame, T_base_lidar)

    def deskewed(self, lidar: str = "velodyne") -> Scan:
        """The LiDAR's sweep, de-skewed if there are point times and poses. Its flag tells."""
        if lidar not in self.sweeps:
            raise KittiCarlaError(
                f"frame {self.frame} of {self.dataset.folder} has no sweep of {lidar!r}; "
                f"it has {', '.join(self.sweeps) or 'none'}."
            )
        scan, reader = self.sweeps[lidar], self.dataset.reader
        if scan.deskewed is not False or scan.times is None or reader.trajectory is None:
            return scan
        assert reader.stamps_ns is not None
        stamp_ns = int(reader.stamps_ns[self.frame])
        sweep, T_base_lidar = scan.as_sweep(stamp_ns), reader.mount(lidar)
        points = deskewed_points(sweep, reader.trajectory, T_base_lidar, stamp_ns)
        return replace(scan, points=points, deskewed=True)


def choose_sequence(
    path: Path, found: Sequence[Stored], layouts: Sequence[str] = PREFERENCE
) -> Stored:
    """The one sequence of the first of `layouts` that has any. `training` goes before `testing`."""
    for layout in layouts:
        if filled := [own for own in found if own.reader.layout == layout and own.reader.frames]:
            break
    else:
        raise KittiCarlaError(
            f"{path} holds no KITTI data{f' of the {layouts[0]} layout' * (len(layouts) == 1)}. "
            "For a bag, run `kitti-carla convert` first."
        )
    filled = [own for own in filled if own.reader.folder.name != "testing"] or filled
    if len(filled) > 1:
        named = ", ".join(str(own.path) for own in filled[:_MOST_NAMED])
        raise KittiCarlaError(f"{path} holds {len(filled)} sequences; name one, such as {named}.")
    chosen = filled[0]
    if chosen.root and (flaw := chosen.root.flaw(chosen.reader.layout)):
        _log.warning("warning: %s", flaw)
    return chosen


def joined(chosen: Stored, found: Sequence[Stored]) -> Dataset:
    """The chosen sequence, with the other layouts that its manifest lists for the same drive."""
    reader, root = chosen.reader, chosen.root
    if root is None or chosen.drive is None:
        return Dataset(reader)
    peers: list[KittiReader] = [
        own.reader
        for layout in PREFERENCE
        for own in found
        if own is not chosen and own.reader.layout == layout
        # The object layout may have skipped frames.
        if (own.root, own.drive) == (root, chosen.drive)
        and own.reader.all_frames[-1:] == reader.all_frames[-1:]
    ]
    for stream in ("point_labels", "point_times"):  # these layouts have their points in one order
        reader.files[stream] = next(filter(None, (r.files[stream] for r in (reader, *peers))), {})
    motions = [
        MotionReader(folder, folder.name)
        for folder in (root.folder / "motion").glob("[0-9]*")
        if folder.name.isdecimal() and root.drive_of("motion", int(folder.name)) == chosen.drive
    ]
    return Dataset(reader, [*peers, *motions])


def open_layouts(path: Path, layouts: Sequence[str] = PREFERENCE) -> Dataset:
    """`open_dataset` without a recording's bag."""
    found = find_sequences(path)
    return joined(choose_sequence(path, found, layouts), found)
