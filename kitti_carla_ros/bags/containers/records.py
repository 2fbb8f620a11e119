"""The interface that each file format offers to `Bag`."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

MAX_RECORD_BYTES = 1 << 30
ALL_TIME = range(2**63 - 1)  # of log times, in nanoseconds


class Topic(NamedTuple):
    name: str
    msgtype: str  # as ROS 2 spells it: sensor_msgs/msg/Image
    count: int | None  # type: ignore[assignment]  # None where the file does not say
    serialization: str = "cdr"  # or "ros1"


class RawMessage(NamedTuple):
    topic: str
    log_ns: int
    data: bytes | memoryview


class Container(Protocol):
    topics: list[Topic]  # a name may repeat, once for each publisher
    warnings: list[str]
    start_ns: int | None  # the first log time; None in a file with no message

    def messages(self, topics: Collection[str], span_ns: range) -> Iterator[RawMessage]: ...
