"""Stop signals, and the file in which a launcher tells its nodes why it stops them."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

INTERRUPTED = 130  # the exit status
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Names a file in which a launcher says what failed, before it stops the other nodes.
FAILURE_FILE = "KITTI_CARLA_FAILURE_FILE"


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Sets a handler for the block, except on a signal that is ignored, as under `nohup`."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def launcher_failure() -> str:
    """Why the launcher stopped the run. Empty where it was the user who did."""
    path = Path(os.environ.get(FAILURE_FILE, ""))
    return path.read_text() if path.is_file() else ""
