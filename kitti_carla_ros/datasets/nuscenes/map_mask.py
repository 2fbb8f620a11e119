"""The mask of roads and sidewalks that the devkit draws under a sample."""

import functools
import io
import struct
import zlib
from collections.abc import Callable, Iterator

import numpy as np
import png

from kitti_carla_ros.core.geometry import Array

_CELL_M, _PIXELS_A_CELL = 0.5, 5  # the devkit expects 0.1 m a pixel
_TILE_CELLS = 256
_MARGIN_M = 100.0  # the devkit crops this far round the ego, and fails outside the mask
_MOST_PIXELS = 10**10  # 10 km by 10 km, which is 10 GB in the devkit
_ADLER = 65521
_Run = tuple[bytes, int, int]  # compressed pixels, with their Adler-32 and their count


class MapMask:
    """Collects ground points in tiles, so that its memory follows the area that was driven."""

    def __init__(self) -> None:
        self._tiles: dict[int, dict[int, Array]] = {}  # by y, then x

    def add(self, points_map: Array) -> None:
        tiles, cells = np.divmod(np.floor(points_map[:, :2] / _CELL_M).astype(int), _TILE_CELLS)
        keys = tiles[:, 0] << 32 | tiles[:, 1] & 0xFFFFFFFF
        for first in np.unique(keys, return_index=True)[1]:
            x, y = tiles[first].tolist()
            tile = self._tiles.setdefault(y, {}).setdefault(x, np.zeros((_TILE_CELLS,) * 2, bool))
            tile[tuple(cells[keys == keys[first]].T)] = True

    @staticmethod
    def bounds(positions_map: Array) -> tuple[Array, Array]:
        """The first cell (x, y) of a mask that holds these places, and the one past its last."""
        low = np.floor((positions_map[:, :2].min(axis=0) - _MARGIN_M) / _CELL_M)
        high = np.ceil((positions_map[:, :2].max(axis=0) + _MARGIN_M) / _CELL_M)
        return low.astype(int), high.astype(int)

    def origin_map(self, positions_map: Array) -> Array:
        """The mask's lower left corner, which is the origin of nuScenes' global frame."""
        return np.append(self.bounds(positions_map)[0] * _CELL_M, 0)

    def fits(self, positions_map: Array) -> bool:
        """Whether the devkit could load the mask, which it does whole."""
        low, high = self.bounds(positions_map)
        return bool(np.prod((high - low) * float(_PIXELS_A_CELL)) <= _MOST_PIXELS)

    def png(self, positions_map: Array) -> bytes:
        """The mask; or one blank cell, if that does not fit.

        A few kilometres of road are a gigabyte of pixels, nearly all blank. So each run of blank
        tiles is compressed once, and the work follows the way driven and not its bounding box.
        """
        low, high = self.bounds(positions_map)
        high = high if self.fits(positions_map) else low + 1
        width, height = ((high - low) * _PIXELS_A_CELL).tolist()
        blank = functools.cache(lambda count: _deflated(bytes(count)))
        stream, a, b = [b"\x78\x9c"], 1, 0
        for y in reversed(range(low[1], high[1])):
            row = list(self._row(y, int(low[0]), int(high[0]), blank))
            for data, adler, length in row * _PIXELS_A_CELL:
                stream.append(data)
                # The Adler-32 of two texts joined, from that of each.
                a, b = (
                    (a + (adler & 0xFFFF) - 1) % _ADLER,
                    (b + (adler >> 16) + length * (a - 1)) % _ADLER,
                )
        stream.append(b"\x03\x00" + struct.pack(">HH", b, a))  # an empty last block
        header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
        chunks = [(b"IHDR", header), (b"IDAT", b"".join(stream)), (b"IEND", b"")]
        png.write_chunks(file := io.BytesIO(), chunks)
        return file.getvalue()

    def _row(self, y: int, start: int, end: int, blank: Callable[[int], _Run]) -> Iterator[_Run]:
        """One row of pixels of the cells from `start` to `end`, after PNG's filter byte of 0."""
        zeros, done = 1, start
        for x, tile in sorted(self._tiles.get(y // _TILE_CELLS, {}).items()):
            left, right = max(x * _TILE_CELLS, start), min((x + 1) * _TILE_CELLS, end)
            if left < right:
                cells = tile[np.arange(left, right) % _TILE_CELLS, y % _TILE_CELLS]
                yield blank(zeros + (left - done) * _PIXELS_A_CELL)
                yield _deflated(np.repeat(cells * np.uint8(255), _PIXELS_A_CELL).tobytes())
                zeros, done = 0, right
        yield blank(zeros + (end - done) * _PIXELS_A_CELL)


def _deflated(data: bytes) -> _Run:
    """Compresses bytes so that they may stand anywhere in a deflate stream."""
    packer = zlib.compressobj(wbits=-15)
    return packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH), zlib.adler32(data), len(data)
