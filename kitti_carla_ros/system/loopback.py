"""Limits to loopback a TCP port that a library in this process opens on every interface."""

import os
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_LOOPBACK = b"lo"
_POLL_S = 0.0002


def free_port() -> int:
    """A TCP port that is free on every interface. The probe never listens."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


@contextmanager
def loopback_only(port: int, on_failure: Callable[[str], None]) -> Iterator[None]:
    """Ties to loopback the socket that the block opens on `port`, or tells `on_failure` why not.

    A thread watches for the socket, since the block may run on for seconds after opening it.
    """
    over = threading.Event()

    def watch() -> None:
        with suppress(OSError):  # The last pass meets the same error, and reports it.
            while not _tie_to_loopback(port) and not over.wait(_POLL_S):
                pass

    watcher = threading.Thread(target=watch, name="loopback_only")
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
    try:
        # This pass also cuts off whoever connected before the watcher came.
        if not _tie_to_loopback(port):
            on_failure("this process has no socket on that port")
    except OSError as error:
        on_failure(f"SO_BINDTODEVICE failed: {error.strerror}")


def _tie_to_loopback(port: int) -> bool:
    """Ties the listening and the accepted sockets of `port`. Returns whether there are any."""
    found = False
    for own in _tcp_sockets():
        if own.getsockname()[1] == port:
            found = True
            # Without privileges, Linux allows it once a socket.
            if not own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK)
    return found


def _tcp_sockets() -> Iterator[socket.socket]:
    """Yields a duplicate of each, since its owner may close it and reuse the number."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            # Sockets alone: closing a file's duplicate would drop this process's locks on it.
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                continue
            duplicate = os.dup(descriptor)
        except OSError:  # closed since the listing
            continue
        try:
            own = socket.socket(fileno=duplicate)
        except OSError:
            os.close(duplicate)
            continue
        with own:
            if own.family in (socket.AF_INET, socket.AF_INET6) and own.type == socket.SOCK_STREAM:
                yield own
