"""Child processes that cannot outlive their parent."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1


def start_child(
    command: Sequence[str],
    when_orphaned: signal.Signals,
    *,
    ignoring: Sequence[signal.Signals] = (),
    **options: Any,
) -> "subprocess.Popen[Any]":
    """Starts a process that gets `when_orphaned` if this one dies.

    It runs in a process group of its own, so that Ctrl-C reaches it only if the parent passes it
    on.
    """
    prctl = ctypes.CDLL(None).prctl

    def detach() -> None:
        # Not a new session: Linux shares the CPU between sessions, whatever their `nice`.
        os.setpgrp()
        prctl(_PR_SET_PDEATHSIG, int(when_orphaned))
        for number in ignoring:
            signal.signal(number, signal.SIG_IGN)

    return subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=detach, **options)
