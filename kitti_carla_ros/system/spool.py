"""Rows that wait on disk, so that a long drive needs no more memory than a short one."""

import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kitti_carla_ros.core.geometry import Array


class Spool:
    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.TemporaryFile(prefix="kitti_carla_")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, *fields: Any) -> None:
        self._file.write(np.array(fields, self._dtype).tobytes())

    def rows(self) -> Array:
        """All rows so far, mapped from the disk."""
        self._file.flush()
        if not (size := self._file.tell()):
            return np.empty(0, self._dtype)
        return np.asarray(
            np.memmap(self._file, self._dtype, "r", shape=size // self._dtype.itemsize)
        )
