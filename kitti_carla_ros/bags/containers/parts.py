"""Finding the files of a bag, and opening each by its content."""

import re
import tempfile
from pathlib import Path

import zstandard
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kitti_carla_ros.bags.containers import mcap_file, ros1_file, sqlite_file
from kitti_carla_ros.bags.containers.records import Container
from kitti_carla_ros.core.errors import KittiCarlaError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
METADATA = "metadata.yaml"
_PART = re.compile(r"[^.].*\.(mcap|db3|bag)(\.zstd|\.active)?")


def find_parts(path: Path) -> tuple[list[Path], list[str]]:
    """The files in recording order, and warnings."""
    if not path.exists():
        raise KittiCarlaError(f"{path} does not exist; name a bag file or a bag's folder.")
    if path.is_file() and path.name != METADATA:
        return [path], []
    folder = path if path.is_dir() else path.parent
    found = {p.name: m[1] for p in folder.iterdir() if (m := _PART.fullmatch(p.name))}
    # Playing a compressed bag leaves an unpacked copy, perhaps half-written, beside each file.
    names = sorted((name for name in found if f"{name}.zstd" not in found), key=_numbered)
    if not names:
        hint = f"; did you mean {folder / 'bag'}?" if (folder / "bag").is_dir() else "."
        raise KittiCarlaError(f"{folder} holds no .mcap, .db3 or .bag file{hint}")
    listed, warnings = _listed(folder / METADATA)
    if listed:
        present = {name.removesuffix(".zstd"): name for name in names}
        warnings += [
            f"{name!r} is in {METADATA} but not in the folder, so its messages are missing"
            for name in listed
            if name not in present
        ]
        # A recorder that was killed may have begun files that it never listed.
        series = {_series(name) for name in listed}
        names = [name for name in names if _series(name) in series] or names
    elif len({_series(name) for name in names}) > 1:
        raise KittiCarlaError(
            f"{folder} holds several bags ({', '.join(names[:8])}); name one of them."
        )
    return [folder / name for name in names], warnings


def open_part(path: Path) -> Container:
    with path.open("rb") as file:
        head = file.read(16)
    if head.startswith(sqlite_file.MAGIC):
        return sqlite_file.SqliteFile(path)
    if head.startswith(ros1_file.MAGIC):
        return ros1_file.Ros1File(path)
    if mcap_file.MAGIC.startswith(head[: len(mcap_file.MAGIC)]):
        return mcap_file.McapFile(path)
    raise KittiCarlaError(f"{path} is not a bag; name a .mcap, .db3 or .bag file, or its folder.")


def unpack(path: Path, scratch: Path) -> Path:
    """SQLite needs a real file, so a compressed one is unpacked first, as rosbag2 does."""
    target = scratch / path.stem
    try:
        with path.open("rb") as source, target.open("wb") as sink:
            zstandard.ZstdDecompressor().copy_stream(source, sink)
    except zstandard.ZstdError as error:
        raise KittiCarlaError(f"{path} is damaged: {error}. Copy it again.") from None
    except OSError as error:
        raise KittiCarlaError(
            f"cannot unpack {path} into {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to "
            "a folder with room for the whole bag."
        ) from None
    return target


def _listed(metadata: Path) -> tuple[list[str], list[str]]:
    """The file names that rosbag2 lists. They are only compared, never opened."""
    if not metadata.is_file():
        return [], []
    try:
        content = YAML(typ="safe", pure=True).load(metadata.read_bytes())
        paths = content["rosbag2_bagfile_information"]["relative_file_paths"]
        return [Path(path).name.removesuffix(".zstd") for path in paths], []
    except (YAMLError, KeyError, TypeError):
        return [], [f"{METADATA} is unreadable; the files beside it were read without it"]


def _numbered(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _series(name: str) -> str:
    """What the files of one split bag share. ROS 1 puts each file's own time in its name."""
    plain = name.removesuffix(".zstd").removesuffix(".active")
    return re.sub(r"(\d{4}(-\d\d){5})?_\d+(?=\.\w+$)", "_", plain)
