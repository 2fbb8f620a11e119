"""Runs a generator on a thread of its own, ahead of whoever takes its items."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import TypeVar

T = TypeVar("T")
_BATCHES = 5  # in the lead; waking the other thread for each item would cost more than the item


def ahead(items: Iterable[T], lead: int) -> Generator[T, None, None]:
    """Yields the items in order, and then raises what they raised.

    At most `lead` are made before they are asked for. Closing it waits for the one being made.
    """
    size, closed = max(1, lead // _BATCHES), threading.Event()
    made: queue.SimpleQueue[list[T] | BaseException] = queue.SimpleQueue()
    room = threading.Semaphore(lead // size - 1)

    def make() -> None:
        batch: list[T] = []
        ending: BaseException = StopIteration()
        try:
            for item in items:
                batch.append(item)
                if len(batch) == size:
                    made.put(batch)
                    batch = []
                    room.acquire()
                if closed.is_set():
                    break
        except BaseException as error:
            ending = error
        made.put(batch)
        made.put(ending)

    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    try:
        while isinstance(taken := made.get(), list):
            yield from taken
            room.release()
        if not isinstance(taken, StopIteration):
            raise taken
    finally:
        closed.set()
        room.release()
        thread.join()
