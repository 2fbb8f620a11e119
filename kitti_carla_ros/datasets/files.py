"""Where layouts put their files, so that a half-written dataset never looks whole."""

import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.inventory import checksum

PARTIAL = ".partial"
Encoder = Callable[[], bytes]
Batch = dict[Encoder, list[Path]]
_COPY_BYTES = 1 << 30


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """Yields the place to write a file, which then appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """The file appears whole or not at all."""
    with _whole(path) as partial:
        partial.write_bytes(data)


def copy_whole(source: Path, target: Path) -> None:
    """Makes an independent copy, which shares its blocks where the file system can do that."""
    with _whole(target) as partial, source.open("rb", 0) as old, partial.open("wb") as new:
        with suppress(AttributeError, OSError):  # only Linux has it, and not on every file system
            while os.copy_file_range(old.fileno(), new.fileno(), _COPY_BYTES):
                pass
        shutil.copyfileobj(old, new)  # whatever is left


def place(source: Path, target: Path) -> None:
    """Puts a file from a folder that will be deleted in its final place.

    A target with the same bytes is left alone, as after an interruption.
    """
    if target.exists():
        if source.samefile(target) or filecmp.cmp(source, target, shallow=False):
            return
        raise KittiCarlaError(
            f"{target} is in the way of {source}, and nothing is overwritten; move it away."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    # A file with several names is one that an earlier release shared between layouts.
    if source.stat().st_nlink == 1:
        with suppress(OSError):
            os.link(source, target)
            return
    copy_whole(source, target)


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def write_batch(batch: Batch) -> dict[Path, int]:
    """Returns each file's checksum. Files that an earlier, interrupted run finished are kept."""
    checksums: dict[Path, int] = {}
    for encode, paths in batch.items():
        # A power cut can leave a file that has its name and no bytes.
        missing = [path for path in paths if not (path.exists() and path.stat().st_size)]
        checksums |= {path: checksum(path) for path in paths if path not in missing}
        if missing:  # never copied from one that was there, which may have been edited
            write_whole(missing[0], data := encode())
            for path in missing[1:]:
                copy_whole(missing[0], path)
            checksums |= dict.fromkeys(missing, checksum(missing[0], data))
    return checksums


class Files:
    """Collects the files that layouts write.

    Paths are relative to the dataset's folder, and start with the layout's name.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._batch: Batch = defaultdict(list)
        self._growing: dict[str, Path] = {}

    def put(self, path: str, encode: Encoder) -> None:
        """A file of the current frame. `encode` runs later, on a worker thread, if at all."""
        self._batch[encode].append(self.root / path)

    def append(self, path: str, data: str | bytes) -> None:
        """Adds to a file that gets its name only when the whole dataset is written."""
        mode = "ab" if path in self._growing else "wb"
        if mode == "wb":
            self._growing[path] = self.root / (path + PARTIAL)
            self._growing[path].parent.mkdir(parents=True, exist_ok=True)
        with self._growing[path].open(mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def adopt(self, path: str, written: Path) -> None:
        """Takes over a file that another library wrote. It gets its name with the appended ones."""
        self._growing[path] = self.root / (path + PARTIAL)
        written.replace(self._growing[path])

    def folder(self, path: str) -> None:
        """A folder that readers expect even when it is empty."""
        (self.root / path).mkdir(parents=True, exist_ok=True)

    def take_batch(self) -> Batch:
        batch, self._batch = self._batch, defaultdict(list)
        return batch

    def commit(self) -> dict[Path, int]:
        """Gives the files that grew their names, and returns their checksums.

        One that is there may have been edited.
        """
        for path, partial in self._growing.items():
            if (self.root / path).exists():
                partial.unlink()
            else:
                partial.replace(self.root / path)
        return {self.root / path: checksum(self.root / path) for path in self._growing}
