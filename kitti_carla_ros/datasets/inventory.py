"""Counts and checksums of a layout's files, to compare a folder with its manifest."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from isal.isal_zlib import crc32
from pydantic import BaseModel, Field

from kitti_carla_ros.datasets.layouts import KITTI_LAYOUTS
from kitti_carla_ros.system.progress import progress

_BLOCK_BYTES = 1 << 22


class Stream(BaseModel):
    """One file, or a series: the files of one type that a layout puts in a folder by frame."""

    files: int = Field(ge=0)
    # Modulo 2^32, so that it does not depend on their order or numbers. None if only counted.
    crc32_sum: int | None = None

    def plus(self, other: "Stream") -> "Stream":
        files = self.files + other.files
        if self.crc32_sum is None or other.crc32_sum is None:
            return Stream(files=files)
        return Stream(files=files, crc32_sum=(self.crc32_sum + other.crc32_sum) % 2**32)


Inventory = dict[str, Stream]  # by the path below the dataset's folder; FOLDER/*.TYPE for a series


def series_of(path: Path) -> str:
    """The key of the series that a frame's file belongs to."""
    return path.with_name(f"*{path.suffix}").as_posix()


def stream_of(path: Path, crc32: int | None) -> Stream:
    """The stream of one file, whose path is below the dataset's folder."""
    if crc32 is None or is_editable(path):
        return Stream(files=1)
    return Stream(files=1, crc32_sum=crc32)


def add_to(inventory: Inventory, pattern: str, stream: Stream) -> None:
    inventory[pattern] = inventory[pattern].plus(stream) if pattern in inventory else stream


def is_editable(path: Path) -> bool:
    """Whether a file below a dataset's folder is KITTI's text, whose labels and splits people edit.

    Such files are only counted. Every other file of every layout has a checksum.
    """
    return path.parts[0] in KITTI_LAYOUTS and (path.suffix == ".txt" or ".seqmap." in path.name)


def checksum(path: Path) -> int:
    """A file's CRC-32."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            crc = crc32(block, crc)
    return crc


def files_of(root: Path, inventory: Mapping[str, Stream]) -> dict[str, list[Path]]:
    """The files that each stream has now. Lists each folder once."""
    found = defaultdict(list)
    for folder in {Path(pattern).parent for pattern in inventory}:
        for path in (root / folder).iterdir() if (root / folder).is_dir() else ():
            if path.is_file() and not path.name.startswith("."):
                key = (folder / path.name).as_posix()
                found[key if key in inventory else series_of(Path(key))].append(path)
    return {pattern: found[pattern] for pattern in inventory}


def losses(root: Path, inventory: Mapping[str, Stream]) -> Iterator[tuple[Path, str]]:
    """Each stream that has fewer files than were written, and a description of that."""
    for pattern, paths in files_of(root, inventory).items():
        if len(paths) < (written := inventory[pattern].files):
            text = f"has {len(paths)} of the {written} files that were written"
            yield root / pattern, text if paths else "was written, and is gone"


def changes(root: Path, inventory: Mapping[str, Stream]) -> Iterator[tuple[Path, str]]:
    """Each stream with more files or other bytes than were written. Reads every file once."""
    for pattern, paths in files_of(root, inventory).items():
        written = inventory[pattern]
        if len(paths) > written.files:
            yield root / pattern, f"has {len(paths)} files, where {written.files} were written"
        elif len(paths) < written.files or written.crc32_sum is None:
            continue
        elif _crc32_sum(pattern, paths) != written.crc32_sum:
            yield root / pattern, "has changed since it was written, by damage or by an edit"


def _crc32_sum(pattern: str, paths: list[Path]) -> int:
    return sum(map(checksum, progress(paths, f"verifying {pattern}", len(paths), "files"))) % 2**32
