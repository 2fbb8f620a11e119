"""Keeps bulk output out of the page cache.

A recording writes over 100 MB a second that nobody reads soon. Left in the cache it evicts what
others need, and in a virtual machine each fresh page costs several times more than a reused one.
"""

import contextlib
import os
import sys
from pathlib import Path


def release(path: Path) -> None:
    """Starts writing the file to disk, and frees the pages that are already there."""
    if sys.platform != "linux":  # `convert` needs no ROS, and so no Linux
        return
    # Only advice: users move files away while a long drive goes on.
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
