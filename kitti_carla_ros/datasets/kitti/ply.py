"""Binary PLY files with one element, whose header can be written before the points exist."""

from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.scans import MAX_SCAN_BYTES, POINT_BYTES

# The original generator spells types as NumPy does; every viewer knows these older names.
_TYPES = {"float": "<f4", "double": "<f8", "uint": "<u4", "int": "<i4", "ushort": "<u2"}
_TYPES |= {"short": "<i2", "uchar": "u1", "char": "i1"}
_NAMES = {np.dtype(code): name for name, code in _TYPES.items()}
_START = "ply\nformat binary_little_endian 1.0\n"
_END = "end_header\n"
_MAX_HEADER_BYTES = 4096


def ply_header(vertex: np.dtype[Any], count: int, sized_names: bool = False) -> bytes:
    lines = [
        f"property {vertex[name].name if sized_names else _NAMES[vertex[name]]} {name}\n"
        for name in vertex.names or ()
    ]
    return f"{_START}element vertex {count}\n{''.join(lines)}{_END}".encode()


def read_ply(path: Path, most: int = -1) -> Array:
    """Reads all vertices, or the first `most`, of a file whose size agrees with its header."""
    with path.open("rb") as file:
        header, end, _ = file.read(_MAX_HEADER_BYTES).partition(_END.encode())
    try:
        lines = [line.split() for line in header.decode("ascii").splitlines()]
        (count,) = (int(words[2]) for words in lines if words[:1] == ["element"])
        fields = [words[1:] for words in lines if words[:1] == ["property"]]
        vertex = np.dtype([(name, _TYPES.get(kind, kind)) for kind, name in fields])
    except (ValueError, TypeError, IndexError):
        end = b""
    if not end or not header.startswith(_START.encode()):
        raise KittiCarlaError(f"{path} is not a binary little-endian PLY file of points.")
    if count * POINT_BYTES > MAX_SCAN_BYTES:
        raise KittiCarlaError(
            f"{path} has {count} points, and the limit for a scan is ten million."
        )
    offset = len(header) + len(end)
    if path.stat().st_size != offset + count * vertex.itemsize:
        raise KittiCarlaError(
            f"{path} does not hold the {count} points that its header announces: it is cut short. "
            "Copy or convert it again."
        )
    return np.fromfile(path, vertex, count=min(most, count), offset=offset)
