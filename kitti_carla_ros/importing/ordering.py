"""Messages in the order of their stamps, in bounded memory."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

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


def usual_step_ns(stamps_ns: Array) -> int | None:
    """The median step, which lost and doubled messages leave alone. None for a single stamp."""
    steps = np.diff(np.unique(stamps_ns))
    return int(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else None
