"""Child processes that cannot outlive their parent."""

import ctypes
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1


def start_child(
    command: Sequence[str], when_orphaned: signal.Signals, **options: Any
) -> "subprocess.Popen[Any]":
    """In a session of its own, so that Ctrl-C reaches it only when the parent passes it on."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(when_orphaned)),
        **options,
    )
