"""The mask of roads and sidewalks that the devkit draws under a sample."""

import io
from collections.abc import Iterator

import numpy as np
import png

from kitti_carla_ros.core.geometry import Array

_CELL_M, _PIXELS_A_CELL = 0.5, 5  # the devkit expects 0.1 m a pixel
_TILE_CELLS = 256
_MARGIN_M = 100.0  # the devkit crops this far round the ego, and fails outside the mask


class MapMask:
    """Collects ground points in tiles, so that its memory follows the area that was driven."""

    def __init__(self) -> None:
        self._tiles: dict[tuple[int, int], Array] = {}

    def add(self, points_map: Array) -> None:
        tiles, cells = np.divmod(np.floor(points_map[:, :2] / _CELL_M).astype(int), _TILE_CELLS)
        keys = tiles[:, 0] << 32 | tiles[:, 1] & 0xFFFFFFFF
        for first in np.unique(keys, return_index=True)[1]:
            x, y = tiles[first].tolist()
            tile = self._tiles.setdefault((x, y), np.zeros((_TILE_CELLS,) * 2, bool))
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

    def png(self, positions_map: Array) -> bytes:
        """Written a row at a time: a few kilometres of road are a gigabyte of pixels."""
        low, high = self.bounds(positions_map)
        width, height = ((high - low) * _PIXELS_A_CELL).tolist()
        file = io.BytesIO()
        png.Writer(width, height, greyscale=True).write_packed(file, self._rows(low, high))
        return file.getvalue()

    def _rows(self, low: Array, high: Array) -> Iterator[bytes]:
        first, last = low[0] // _TILE_CELLS, high[0] // _TILE_CELLS
        empty = np.zeros((_TILE_CELLS,) * 2, bool)
        for y in reversed(range(low[1], high[1])):
            tiles = (self._tiles.get((x, y // _TILE_CELLS), empty) for x in range(first, last + 1))
            cells = np.concatenate([tile[:, y % _TILE_CELLS] for tile in tiles])
            cells = cells[low[0] - first * _TILE_CELLS :][: high[0] - low[0]]
            row = np.repeat(cells * np.uint8(255), _PIXELS_A_CELL).tobytes()
            yield from [row] * _PIXELS_A_CELL
