"""A lock that keeps two processes from writing one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kitti_carla_ros.core.errors import KittiCarlaError

LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise KittiCarlaError(
            f"another kitti_carla process is writing {folder}; wait for it, or name another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
