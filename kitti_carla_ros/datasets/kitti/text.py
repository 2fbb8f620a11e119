"""KITTI's text files. Its readers split on single spaces and fail on blank lines."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.system.limited import read_limited

MAX_TEXT_BYTES = 500_000_000
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{9}")


def numbers(values: ArrayLike, spec: str = ".12e") -> str:
    # Adding zero turns -0.0 into 0.0.
    return " ".join(format(value + 0.0, spec) for value in np.ravel(values).tolist())


def keyed_lines(rows: Mapping[str, ArrayLike]) -> str:
    return "".join(f"{key}: {numbers(values)}\n" for key, values in rows.items())


def pose_line(T: Array) -> str:
    return numbers(T[:3]) + "\n"


def seconds_text(stamp_ns: int) -> str:
    """A stamp in seconds, with all nine decimals."""
    return f"{stamp_ns // 10**9}.{stamp_ns % 10**9:09d}"


def stamps_ns_of(seconds: ArrayLike) -> Array:
    """Seconds as stamps, rounded to the microsecond, which is all that a float holds of a date."""
    return np.asarray(np.rint(np.multiply(seconds, 1e6)).astype(np.int64) * 1000)


def read_lines(path: Path) -> list[str]:
    try:
        return read_limited(path, MAX_TEXT_BYTES, "a text file").decode("utf-8-sig").splitlines()
    except FileNotFoundError:
        raise KittiCarlaError(f"{path}: is missing; copy or convert it again.") from None
    except UnicodeDecodeError:
        raise KittiCarlaError(
            f"{path} is not UTF-8 text; save it as that, or name another."
        ) from None
    except IsADirectoryError:
        raise KittiCarlaError(f"{path} is a folder; name a text file in its place.") from None


def transforms_of(rows: Array) -> Array:
    """(N, 4, 4) from rows of 12 values."""
    transforms = np.tile(np.eye(4), (len(rows), 1, 1))
    transforms[:, :3] = rows.reshape(-1, 3, 4)
    return transforms


def read_poses(path: Path) -> Array:
    """(N, 4, 4) from 12 values a line."""
    poses = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = np.array(line.split(), dtype=float).reshape(12)
        except ValueError:
            row = np.full(12, np.nan)
        if not np.isfinite(row).all():
            raise KittiCarlaError(
                f"{path}, line {number}: a KITTI pose is 12 finite numbers, found {line[:80]!r}"
            )
        poses.append(row)
    return transforms_of(np.array(poses))


def read_stamps_ns(path: Path) -> Array:
    """A timestamps.txt of the raw layout."""
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    try:
        if all(map(_STAMP.fullmatch, lines)):
            return np.array(lines, "datetime64[ns]").astype(np.int64)
    except ValueError:
        pass
    raise KittiCarlaError(
        f"{path}: every line must read YYYY-MM-DD HH:MM:SS with nine decimals; pykitti cuts off "
        "the last three whatever they are."
    )


def read_table(path: Path, columns: int) -> Array:
    """(N, columns) finite numbers. Blank lines and # comments are passed over."""
    lines = [line for line in read_lines(path) if line.strip() and not line.startswith("#")]
    try:
        table = np.loadtxt(lines, ndmin=2) if lines else np.empty((0, columns))
    except ValueError as error:
        raise KittiCarlaError(f"{path} is not a table of numbers: {error}") from None
    if table.shape[1] != columns or not np.isfinite(table).all():
        raise KittiCarlaError(f"{path} must have {columns} finite numbers on every line.")
    return table
