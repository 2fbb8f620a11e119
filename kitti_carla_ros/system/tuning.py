"""Spares a process work that Python and the C library would do by default."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_YOUNG_OBJECTS = 20_000  # between searches; a sweep makes thousands, and next to no cycles


def reuse_freed_memory() -> None:
    """Otherwise each image is mapped and unmapped, and its page faults cost more than its copy."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@contextmanager
def never_collected() -> Iterator[None]:
    """For imports and set-up, whose objects the garbage collector would search again and again.

    Each such search stops all threads for some 50 ms.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.enable()
