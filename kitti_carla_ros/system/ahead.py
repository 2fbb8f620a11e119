"""Runs a generator on a thread of its own, ahead of whoever takes its items."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()


def ahead(items: Iterable[T], lead: int) -> Generator[T, None, None]:
    """Yields the items in order, and then raises what they raised.

    At most `lead` are made before they are asked for. Closing it waits for the one being made.
    """
    made: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room: queue.SimpleQueue[None] = queue.SimpleQueue()
    closed = threading.Event()

    def make() -> None:
        try:
            for item in items:
                made.put((item, None))
                room.get()
                if closed.is_set():
                    return
        except BaseException as error:
            made.put((_END, error))
        else:
            made.put((_END, None))

    for _ in range(lead - 1):
        room.put(None)
    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    try:
        while (taken := made.get())[0] is not _END:
            room.put(None)
            yield taken[0]
        if error := taken[1]:
            raise error
    finally:
        closed.set()
        room.put(None)
        thread.join()
