"""Writes a dataset folder: locks it, resumes or restores it, and updates its manifest."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Gap, Readings, Sample, Source
from kitti_carla_ros.datasets.files import PARTIAL, is_lost, remove_partials
from kitti_carla_ros.datasets.inventory import changes, files_of, losses, series_of
from kitti_carla_ros.datasets.manifest import (
    NAME,
    GapEntry,
    LayoutEntry,
    Manifest,
    Status,
    load_manifest,
    read_manifest,
    write_manifest,
)
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.writer import DatasetWriter
from kitti_carla_ros.system.folder_lock import LOCK, locked
from kitti_carla_ros.system.progress import progress

# Ours, and what file systems and file managers put into an empty folder.
_HARMLESS = (LOCK, f"{NAME}*{PARTIAL}", "lost+found", ".DS_Store", "Thumbs.db", ".directory")

_log = logging.getLogger(__name__)


def require_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise KittiCarlaError(f"{folder} is a file; name a new or empty folder as the output.")
    if folder.exists() and not all(any(map(p.match, _HARMLESS)) for p in folder.iterdir()):
        raise KittiCarlaError(
            f"{folder} is not empty, and nothing is overwritten; name a new or empty output folder."
        )


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Locks the folder against other recordings and conversions."""
    if load_manifest(folder) is None:
        require_unused(folder)
    with locked(folder):
        for own in (f"{NAME}*", "route.*"):
            remove_partials(folder, own)
        yield


class Conversion:
    """Writes samples into a dataset folder, and keeps its manifest up to date.

    Layouts that the folder holds whole are left alone, and lost files are written again. No file
    that holds anything is overwritten. The caller must have claimed the folder.
    """

    def __init__(
        self,
        folder: Path,
        identity: str,
        rig: Rig,
        export: Export,
        facts: dict[str, Any],
    ) -> None:
        self._folder = folder
        self._facts = facts
        manifest = load_manifest(folder)
        if manifest is None or manifest.status == "empty":  # with no frame, nothing is lost
            manifest = Manifest(status="unfinished", source=identity, layouts={})
        self.manifest, layouts = manifest, manifest.layouts
        self._require_same_input(identity, export)
        self._forget_deleted_layouts()
        self.layouts = tuple(name for name in export.layouts if not self._is_whole(name))
        # Earlier releases marked a layout unfinished while they restored it, and kept its streams.
        self.finished_before = {
            name: entry.streams
            for name, entry in layouts.items()
            if name in export.layouts and (entry.status == "finished" or entry.streams)
        }
        self._new = {
            name: LayoutEntry(status="unfinished", options=export.stored)
            for name in export.layouts
            if name not in layouts
        }
        for name in self.layouts:
            remove_partials(folder / name)
        written = export.model_copy(update={"layouts": self.layouts})
        self.writer = DatasetWriter(folder, rig, written, self.finished_before)
        if not layouts:
            layouts.update(self._new)
            self._save("unfinished")

    def add(self, item: Sample | Gap) -> None:
        first = isinstance(item, Sample) and self.writer.frames_taken == 0
        self.writer.add(item)
        # Listed after the first frame, so that a layout that refuses the bag changes no status.
        if first and self._new:
            self.manifest.layouts.update(self._new)
            self._save("unfinished")

    def finish(self, readings: Readings, remarks: Sequence[str] = ()) -> dict[str, Any]:
        """Finishes the layouts, and returns the manifest."""
        manifest, written = self.manifest, self.writer.frames_written
        if manifest.frames_written not in (0, written):
            raise KittiCarlaError(
                f"this bag gives {written} frames, and {self._folder} was made with "
                f"{manifest.frames_written}: one of the two bags is cut off or damaged. Convert "
                "the whole one into a new folder."
            )
        remarks = [*manifest.remarks, *remarks, *self.writer.finish(readings)]
        filled = self.writer.filled
        for name in filled:
            self._record(name)
        # An outage that lasts the whole drive leaves nothing for KITTI's layouts.
        holds_data = written or any(e.status == "finished" for e in manifest.layouts.values())
        for name in (name for name in self.layouts if holds_data and name not in filled):
            manifest.layouts.pop(name, None)
        manifest.frames_written = written
        manifest.gaps = [GapEntry(**dataclasses.asdict(gap)) for gap in self.writer.gaps]
        manifest.remarks = list(dict.fromkeys(remarks))
        self._save(self._status() if holds_data else "empty")
        return read_manifest(self._folder) or {}

    def _status(self) -> Status:
        finished = all(entry.status == "finished" for entry in self.manifest.layouts.values())
        return "finished" if finished else "unfinished"

    def _forget_deleted_layouts(self) -> None:
        """Drops the layouts that failed to be added, once the user has deleted their folders."""
        layouts = self.manifest.layouts
        deleted = [name for name in layouts if self.manifest.is_abandoned(self._folder, name)]
        for name in deleted:
            del layouts[name]
        if deleted:
            write_manifest(self._folder, self.manifest.as_dict() | {"status": self._status()})

    def _record(self, layout: str) -> None:
        """Marks a layout finished. A stream keeps its entry unless all its files are new."""
        entry = self.manifest.layouts[layout]
        streams = dict(entry.streams)
        for key, stream in self.writer.inventory.items():
            # Format 2 took a single file with digits in its name for a series.
            listed = key in entry.streams or series_of(Path(key)) in entry.streams
            renewed = key in entry.streams and stream.crc32_sum is not None
            if key.startswith(f"{layout}/") and (renewed or not listed):
                streams[key] = stream
        entry.status, entry.streams = "finished", dict(sorted(streams.items()))

    def _is_whole(self, layout: str) -> bool:
        """Whether a layout has all its files. Never in format 1, which does not list them."""
        folder, entry = self._folder, self.manifest.layouts.get(layout)
        if entry is None or entry.status != "finished" or not entry.streams:
            return False
        paths = (path for paths in files_of(folder, entry.streams).values() for path in paths)
        return not (
            any(losses(folder, entry.streams))
            or any(is_lost(folder, path) for path in paths)
            or any((folder / layout).rglob(f"*{PARTIAL}"))  # of an interrupted restoring
        )

    def _require_same_input(self, identity: str, export: Export) -> None:
        manifest = self.manifest
        if manifest.source != identity:
            if manifest.degradation != self._facts.get("degradation"):
                made = "with other faults than" if manifest.degradation else "without the faults of"
                raise KittiCarlaError(
                    f"{self._folder} was made {made} this conversion, and one dataset never mixes "
                    "two conditions. Give the same --degrade, or name a new folder."
                )
            raise KittiCarlaError(
                f"{self._folder} was made from another bag, or with other choices; or its input "
                "has changed, or was read otherwise by an earlier release. Name a new folder."
            )
        # A recording that is cut off has the same identity as the whole one.
        for topic, count in self._facts.get("input_messages", {}).items():
            if (before := manifest.input_messages.get(topic, count)) != count:
                raise KittiCarlaError(
                    f"{self._folder} was made from {before} messages on {topic!r}, and this "
                    f"bag has {count}: one of the two is cut off. Convert into a new folder."
                )
        for name, entry in manifest.layouts.items():
            changed = name in export.layouts and entry.options != export.stored
            if changed and not manifest.is_abandoned(self._folder, name):
                raise KittiCarlaError(
                    f"{self._folder / name} was written with {entry.options}, and nothing is "
                    "overwritten; use the same options, or name a new folder."
                )

    def _save(self, status: Status) -> None:
        self.manifest.status = status
        write_manifest(self._folder, self.manifest.as_dict() | self._facts)


def convert_source(source: Source, folder: Path, export: Export) -> dict[str, Any]:
    """Writes a source into a dataset folder, and returns the manifest."""
    with claim(folder):
        conversion = Conversion(folder, source.identity, source.rig, export, source.facts)
        if conversion.layouts or not export.layouts:
            for item in progress(source.frames, "converting", source.frames_expected, "frames"):
                conversion.add(item)
            source.describe(folder)
            conversion.finish(source.readings(), source.remarks)
        manifest = conversion.manifest
        for layout in conversion.finished_before:
            for files, text in changes(folder, manifest.layouts[layout].streams):
                _log.warning(
                    "warning: %s %s, and is kept. To restore it, move it away first.", files, text
                )
        if manifest.status == "empty" or not manifest.layouts.keys() >= set(export.layouts):
            reasons = [gap.reason for gap in manifest.gaps] or ["the bag holds no whole sweep"]
            raise KittiCarlaError(
                f"no frame could be written: {Counter(reasons).most_common(1)[0][0]}. "
                f"{folder / NAME} lists every dropped frame."
            )
        return read_manifest(folder) or {}
