"""What every container hands to `Bag`."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

MAX_RECORD_BYTES = 1 << 30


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

    def messages(self, topics: Collection[str]) -> Iterator[RawMessage]: ...
