"""Atomic writes, and the collector of the layouts' files."""

import filecmp
import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from isal.isal_zlib import crc32

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.inventory import Inventory, checksum, is_editable

PARTIAL = ".partial"
Encoder = Callable[[], bytes]
Batch = dict[Encoder, list[Path]]
Checksums = dict[Path, int | None]
_COPY_BYTES = 1 << 30


@contextmanager
def whole_file(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yields a temporary name to write to. The file then appears under `path` whole, or not at all.

    Each writer has a name of its own, so two that race for one path cannot mix their bytes.
    """
    if not overwrite:
        require_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        yield partial
        if not overwrite:
            with suppress(OSError):  # the name is taken, or the file system has no links
                os.link(partial, path)  # unlike a rename, it fails if another writer was first
                return
            require_new(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_new(path: Path) -> None:
    if path.exists():
        raise KittiCarlaError(f"{path} exists, and nothing is overwritten; name a new file.")


def write_whole(path: Path, data: bytes, overwrite: bool = True) -> None:
    """Writes a file that appears whole or not at all."""
    with whole_file(path, overwrite) as partial:
        partial.write_bytes(data)


def remove_partials(folder: Path, pattern: str = "**/*") -> None:
    """Deletes what killed writers left. The caller must hold the lock on what `pattern` matches."""
    for path in list(filter(Path.is_file, folder.glob(pattern + PARTIAL))):
        path.unlink()


def copy_whole(source: Path, target: Path) -> None:
    """Makes an independent copy, which shares its blocks where the file system can do that."""
    with whole_file(target) as partial, source.open("rb", 0) as old, partial.open("wb") as new:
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


def is_lost(root: Path, path: Path, finished: bool = True) -> bool:
    """Whether a layout's file is missing or empty, so that writing it destroys nothing.

    A power cut can leave a file with no bytes. In a finished layout's text that may be an edit.
    """
    if not path.exists():
        return True
    return not path.stat().st_size and not (finished and is_editable(path.relative_to(root)))


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


class Files:
    """Collects the files that layouts write.

    Paths are relative to the dataset's folder, and start with the layout's name.
    """

    def __init__(self, root: Path, restoring: Mapping[str, Inventory] | None = None) -> None:
        """`restoring` has the layouts that were finished before, and may have been edited."""
        self.root = root
        self._restoring = restoring or {}
        self._adopted: list[str] = []
        self._batch: Batch = defaultdict(list)
        self._growing: dict[str, Path] = {}

    def put(self, path: str, encode: Encoder) -> None:
        """Writes a file of the current frame. `encode` runs later, on a worker thread, if at all.

        The manifest lists all that are put into one folder with one suffix as one series.
        """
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
        """Takes over a file that another library wrote. It gets its name with the appended ones.

        Such files describe each other, so one is restored only beside others that fit it.
        """
        self._adopted.append(path)
        self._growing[path] = self.root / (path + PARTIAL)
        written.replace(self._growing[path])

    def was_written(self, folder: str) -> bool:
        """Whether an earlier run put files into a folder, even if they are lost now."""
        listed = (key for inventory in self._restoring.values() for key in inventory)
        return (self.root / folder).is_dir() or any(key.startswith(f"{folder}/") for key in listed)

    def take_batch(self) -> Batch:
        batch, self._batch = self._batch, defaultdict(list)
        return batch

    def write(self, batch: Batch) -> Checksums:
        """Writes the files that are not there yet. It may run on several threads."""
        checksums: Checksums = {}
        for encode, paths in batch.items():
            lost = [path for path in paths if self._is_lost(path)]
            checksums |= {path: self._checksum_of_kept(path) for path in paths if path not in lost}
            if lost:  # never copied from one that was there, which may have been edited
                write_whole(lost[0], data := encode())
                for path in lost[1:]:
                    copy_whole(lost[0], path)
                checksums |= dict.fromkeys(lost, crc32(data))
        return checksums

    def commit(self) -> Checksums:
        """Renames the appended files to their final names, unless those exist."""
        checksums: Checksums = {}
        try:
            self._require_adopted_to_fit()
            for name, partial in self._growing.items():
                if self._is_lost(path := self.root / name):
                    checksums[path] = checksum(partial)
                    partial.replace(path)
                else:
                    checksums[path] = self._checksum_of_kept(path)
        finally:
            for partial in self._growing.values():
                partial.unlink(missing_ok=True)
        return checksums

    def _is_restored(self, path: Path) -> bool:
        return path.relative_to(self.root).parts[0] in self._restoring

    def _is_lost(self, path: Path) -> bool:
        return is_lost(self.root, path, finished=self._is_restored(path))

    def _checksum_of_kept(self, path: Path) -> int | None:
        """An existing file's checksum. None in a finished layout, where the file may be damaged."""
        return None if self._is_restored(path) else checksum(path)

    def _require_adopted_to_fit(self) -> None:
        lost = [name for name in self._adopted if self._is_lost(self.root / name)]
        for name in self._adopted if lost else ():
            path = self.root / name
            if name not in lost and not filecmp.cmp(path, self._growing[name], shallow=False):
                raise KittiCarlaError(
                    f"{self.root / lost[0]} would not fit {path}, which was changed or is of "
                    f"another release, and nothing is overwritten. Move {path.name} away, and "
                    "run this again."
                )
