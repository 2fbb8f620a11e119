"""The signals that ask a command to stop, and why its nodes were asked."""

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
    """Leaves alone a signal that our caller has set to be ignored, as `nohup` does."""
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
