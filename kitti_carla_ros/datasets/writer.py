"""Writes samples into layouts, in parallel and in bounded memory."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Gap, Readings, Sample
from kitti_carla_ros.datasets.files import Batch, Files, write_batch
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.inventory import Inventory, Stream, pattern_of
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.system.page_cache import release

WORKERS = min(4, os.cpu_count() or 1)
_CACHED_FRAMES = 2 * WORKERS  # an older frame's files are written, and most likely on the disk


def _write(batch: Batch, on_disk: list[Path]) -> dict[Path, int]:
    checksums = write_batch(batch)
    for path in (*checksums, *on_disk):
        release(path)
    return checksums


class DatasetWriter:
    def __init__(self, root: Path, rig: Rig, export: Export) -> None:
        self.frames_written = 0
        self.gaps: list[Gap] = []
        self.inventory: Inventory = {}
        self._rig, self._kitti_boxes = rig, export.boxes == "kitti"
        self._files = Files(root)
        self._layouts = [layout_named(name)(self._files, rig, export) for name in export.layouts]
        self._pool = ThreadPoolExecutor(WORKERS)
        self._pending: deque[Future[dict[Path, int]]] = deque()
        self._cached: deque[list[Path]] = deque()

    def add(self, item: Sample | Gap) -> None:
        """Blocks while the workers are behind, which is what slows a recording."""
        if isinstance(item, Gap):
            self.gaps.append(item)
            return
        frame = Frame(self.frames_written, item, self._rig, self._kitti_boxes)
        for layout in self._layouts:
            layout.add(frame)
        batch = self._files.take_batch()
        self._cached.append([path for paths in batch.values() for path in paths])
        on_disk = self._cached.popleft() if len(self._cached) > _CACHED_FRAMES else []
        self._pending.append(self._pool.submit(_write, batch, on_disk))
        self.frames_written += 1
        while self._pending and (len(self._pending) > WORKERS or self._pending[0].done()):
            self._count(self._pending.popleft().result())

    def finish(self, readings: Readings | None = None) -> list[str]:
        """Writes the files that make the dataset readable. Returns the layouts' remarks."""
        while self._pending:
            self._count(self._pending.popleft().result())
        self._pool.shutdown()
        if not self.frames_written:
            return []
        for layout in self._layouts:
            layout.add_readings(readings or Readings())
        remarks = [remark for layout in self._layouts for remark in layout.finish()]
        self._count(write_batch(self._files.take_batch()))
        self._count(self._files.commit())
        return remarks

    def _count(self, checksums: dict[Path, int]) -> None:
        for path, crc in checksums.items():
            pattern = pattern_of(path.relative_to(self._files.root))
            stream = self.inventory.get(pattern, Stream())
            self.inventory[pattern] = stream.plus(Stream(files=1, crc32_sum=crc))
