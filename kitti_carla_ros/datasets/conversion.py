"""A conversion into a dataset folder: claiming it, resuming, and keeping its manifest true."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Gap, Readings, Sample, Source
from kitti_carla_ros.datasets.files import PARTIAL, is_lost
from kitti_carla_ros.datasets.inventory import changes, files_of, losses
from kitti_carla_ros.datasets.manifest import (
    NAME,
    inventory_of,
    read_manifest,
    stored,
    write_manifest,
)
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.writer import DatasetWriter
from kitti_carla_ros.system.folder_lock import LOCK, locked

# Ours, and what file systems and file managers put into an empty folder.
_HARMLESS = (LOCK, NAME + PARTIAL, "lost+found", ".DS_Store", "Thumbs.db", ".directory")

_log = logging.getLogger(__name__)


def require_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise KittiCarlaError(f"{folder} is a file; name a new or empty folder as the output.")
    if folder.exists() and any(p.name not in _HARMLESS for p in folder.iterdir()):
        raise KittiCarlaError(
            f"{folder} is not empty, and nothing is overwritten; name a new or empty output folder."
        )


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keeps every other recording and conversion out of the folder."""
    if read_manifest(folder) is None:
        require_unused(folder)
    with locked(folder):
        yield


class Conversion:
    """Writes samples into a dataset folder, and keeps its manifest up to date.

    Layouts that the folder holds whole are left alone, and lost files are written again. No file
    that holds anything is overwritten.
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
        self._manifest = read_manifest(folder) or {"status": "empty"}
        if self._manifest["status"] == "empty":  # no frame was written, so nothing is lost
            self._manifest = {"source": identity, "layouts": {}}
        if self._manifest["source"] != identity:
            raise KittiCarlaError(
                f"{folder} was made from another bag, or with other choices; name a new folder."
            )
        self._require_same_input()
        layouts = self._manifest["layouts"]
        options = export.stored
        for name in export.layouts:
            if name in layouts and layouts[name].get("options") != options:
                raise KittiCarlaError(
                    f"{folder / name} was written with {layouts[name].get('options')}, and nothing "
                    "is overwritten; use the same options, or name a new folder."
                )
        self.layouts = tuple(name for name in export.layouts if not self._is_whole(name))
        self._new = {
            name: layouts.get(name, {}) | {"finished": False, "options": options}
            for name in self.layouts
            if not layouts.get(name, {}).get("finished")
        }
        # Earlier releases marked a layout unfinished while they restored it, and kept its streams.
        self.finished_before = [
            name
            for name in export.layouts
            if name not in self._new or self._new[name].get("streams")
        ]
        written = export.model_copy(update={"layouts": self.layouts})
        self.writer = DatasetWriter(folder, rig, written, self.finished_before)
        if not layouts:
            self._manifest["layouts"] = dict(self._new)
            self._save("unfinished")

    def add(self, item: Sample | Gap) -> None:
        first = isinstance(item, Sample) and self.writer.frames_written == 0
        self.writer.add(item)
        # Only now, so that a layout which refuses this bag leaves a finished folder finished.
        if first and self._new:
            self._manifest["layouts"].update(self._new)
            self._save("unfinished")

    def finish(self, readings: Readings, remarks: Sequence[str] = ()) -> dict[str, Any]:
        """Returns the manifest."""
        written, before = self.writer.frames_written, self._manifest.get("frames_written")
        if before and written != before:
            raise KittiCarlaError(
                f"this bag gives {written} frames, and {self._folder} was made with {before}: one "
                "of the two bags is cut off or damaged. Convert the whole one into a new folder."
            )
        remarks = [*remarks, *self.writer.finish(readings)]
        for name in self.layouts if written else ():
            self._record(name)
        self._manifest.update(
            frames_written=written,
            gaps=[dataclasses.asdict(gap) for gap in self.writer.gaps],
            remarks=list(dict.fromkeys([*self._manifest.get("remarks", []), *remarks])),
        )
        whole = all(layout["finished"] for layout in self._manifest["layouts"].values())
        self._save("empty" if not written else "finished" if whole else "unfinished")
        return read_manifest(self._folder) or {}

    def _record(self, layout: str) -> None:
        """A stream keeps its first record, unless all its files have just been written anew."""
        inventory = inventory_of(self._manifest, layout)
        for pattern, stream in self.writer.inventory.items():
            if pattern not in inventory or stream.crc32_sum is not None:
                inventory[pattern] = stream
        self._manifest["layouts"][layout].update(finished=True, streams=stored(inventory, layout))

    def _is_whole(self, layout: str) -> bool:
        """Format 1 lists no files, so only writing the layout again can tell."""
        folder = self._folder
        if not self._manifest["layouts"].get(layout, {}).get("finished"):
            return False
        inventory = inventory_of(self._manifest, layout)
        paths = (path for paths in files_of(folder, inventory).values() for path in paths)
        return bool(inventory) and not (
            any(losses(folder, inventory))
            or any(is_lost(folder, path) for path in paths)
            or any((folder / layout).rglob(f"*{PARTIAL}"))  # of an interrupted restoring
        )

    def _require_same_input(self) -> None:
        """A part of a recording has the same identity as the whole."""
        before, now = (facts.get("input_messages", {}) for facts in (self._manifest, self._facts))
        for topic, count in now.items():
            if before.get(topic, count) != count:
                raise KittiCarlaError(
                    f"{self._folder} was made from {before[topic]} messages on {topic!r}, and this "
                    f"bag has {count}: one of the two is cut off. Convert into a new folder."
                )

    def _save(self, status: str) -> None:
        self._manifest = {"status": status} | self._manifest | self._facts | {"status": status}
        write_manifest(self._folder, self._manifest)


def convert_source(source: Source, folder: Path, export: Export) -> dict[str, Any]:
    """Returns the manifest."""
    with claim(folder):
        conversion = Conversion(folder, source.identity, source.rig, export, source.facts)
        if conversion.layouts or not export.layouts:
            frames = tqdm(source.frames, total=source.frames_expected, unit=" frames", disable=None)
            for item in frames:
                conversion.add(item)
            source.describe(folder)
            conversion.finish(source.readings(), source.remarks)
        manifest = read_manifest(folder) or {}
        for layout in conversion.finished_before:
            for files, text in changes(folder, inventory_of(manifest, layout)):
                _log.warning(
                    "warning: %s %s, and is kept. To restore it, move it away first.", files, text
                )
    if not manifest["frames_written"]:
        reasons = [gap["reason"] for gap in manifest["gaps"]] or ["the bag holds no whole sweep"]
        raise KittiCarlaError(
            f"no frame could be written: {Counter(reasons).most_common(1)[0][0]}. "
            f"{folder / NAME} lists every dropped frame."
        )
    return manifest
