"""Which files a layout was written with, so that a folder can be held against its manifest."""

import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, Field

# Text is only counted: people edit splits and labels, and `check` reads all of it anyway.
_CHECKSUMMED = (".bin", ".jpg", ".label", ".ply", ".png")
_FRAME_NUMBER = re.compile(r"\d{4,}")
_BLOCK_BYTES = 1 << 22


class Stream(BaseModel):
    """The files whose names differ only in the frame's number."""

    files: int = Field(default=0, ge=0)
    crc32_sum: int = 0  # modulo 2^32, so that it does not depend on their order or numbers

    def plus(self, other: "Stream") -> "Stream":
        crc32_sum = (self.crc32_sum + other.crc32_sum) % 2**32
        return Stream(files=self.files + other.files, crc32_sum=crc32_sum)


Inventory = dict[str, Stream]  # by a path below the dataset's folder, with * for the number


def pattern_of(path: Path) -> str:
    return path.with_name(_FRAME_NUMBER.sub("*", path.name, count=1)).as_posix()


def checksum(path: Path, data: bytes | None = None) -> int:
    """A file's CRC-32, taken from `data` where the caller still has the file's bytes."""
    if path.suffix not in _CHECKSUMMED:
        return 0
    if data is not None:
        return zlib.crc32(data)
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return crc


def files_of(root: Path, pattern: str) -> list[Path]:
    folder = (root / pattern).parent
    found = sorted(folder.iterdir()) if folder.is_dir() else []
    return [p for p in found if pattern_of(p.relative_to(root)) == pattern and p.is_file()]


def losses(root: Path, inventory: Mapping[str, Stream]) -> Iterator[tuple[Path, str]]:
    """Each stream that has another number of files than was written, and how it differs."""
    for pattern, stream in inventory.items():
        if (found := len(files_of(root, pattern))) != stream.files:
            text = f"has {found} of the {stream.files} files that were written"
            yield root / pattern, "was written, and is gone" if not found else text


def changes(root: Path, inventory: Mapping[str, Stream]) -> Iterator[Path]:
    """Each complete stream whose bytes differ from those written. Reads every file once."""
    known: dict[tuple[int, int], int] = {}  # by device and inode, since layouts share files
    for pattern, stream in inventory.items():
        if len(paths := files_of(root, pattern)) != stream.files:
            continue
        total = 0
        for path in paths:
            status = path.stat()
            if (key := (status.st_dev, status.st_ino)) not in known:
                known[key] = checksum(path)
            total += known[key]
        if total % 2**32 != stream.crc32_sum:
            yield root / pattern
