"""Messages in the order of their stamps, in bounded memory."""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

import numpy as np

from kitti_carla_ros.core.geometry import Array


class Stamped(Protocol):
    @property
    def stamp_ns(self) -> int: ...


S = TypeVar("S", bound=Stamped)


def by_stamp(items: Iterable[S], depth: int) -> Iterator[S]:
    """Sorts whatever is stored at most `depth` places late; the rest comes out as it is met."""
    waiting: list[tuple[int, int, S]] = []
    for index, item in enumerate(items):
        heapq.heappush(waiting, (item.stamp_ns, index, item))
        if len(waiting) > depth:
            yield heapq.heappop(waiting)[2]
    while waiting:
        yield heapq.heappop(waiting)[2]


class Nearest(Generic[S]):
    """Finds the item nearest to a stamp, in a stream that is in order of time."""

    def __init__(self, items: Iterator[S]) -> None:
        self._items = items
        self._before: S | None = None
        self._after: S | None = None

    def take(self, stamp_ns: int, within_ns: int) -> S | None:
        """The nearest item, once only. Successive calls ask for later stamps."""
        self._after = self._after or next(self._items, None)
        while self._after and self._after.stamp_ns <= stamp_ns:
            if not self._before or self._before.stamp_ns < self._after.stamp_ns:
                self._before = self._after
            self._after = next(self._items, None)
        near = [item for item in (self._before, self._after) if item]
        item = min(near, key=lambda item: abs(item.stamp_ns - stamp_ns), default=None)
        if item is None or abs(item.stamp_ns - stamp_ns) > within_ns:
            return None
        self._before = None
        if item is self._after:
            self._after = None
        return item


class Consecutive(Generic[S]):
    """Cuts a stream that is in order of time into spans. Doubled and late items are dropped."""

    def __init__(self, items: Iterator[S]) -> None:
        self._items = items
        self._next: S | None = None
        self._given_ns: float = -math.inf

    @property
    def next_ns(self) -> int | None:
        """The stamp of the next item, or None at the end."""
        if self._next is None:
            self._next = next((i for i in self._items if i.stamp_ns > self._given_ns), None)
        return self._next.stamp_ns if self._next else None

    def take(self, start_ns: int, end_ns: int) -> list[S]:
        """Those from the start to the end, inclusive. Earlier ones are passed over."""
        taken = []
        while (stamp_ns := self.next_ns) is not None and stamp_ns <= end_ns:
            taken += [self._next] if self._next and stamp_ns >= start_ns else []
            self._next, self._given_ns = None, stamp_ns
        return taken


def usual_step_ns(stamps_ns: Array) -> int | None:
    """The median step, which lost and doubled messages leave alone. None for a single stamp."""
    steps = np.diff(np.unique(stamps_ns))
    return int(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else None
