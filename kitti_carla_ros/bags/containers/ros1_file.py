"""ROS 1 bags."""

import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from rosbags.rosbag1 import Reader, ReaderError

from kitti_carla_ros.bags.containers.records import RawMessage, Topic
from kitti_carla_ros.core.errors import KittiCarlaError

MAGIC = b"#ROSBAG V"
# rosbags lets its assertions' and the decompressors' errors through on a damaged file.
_FAULTS = (
    ReaderError,
    AssertionError,
    LookupError,
    OSError,
    RuntimeError,
    ValueError,
    struct.error,
)


class Ros1File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.warnings: list[str] = []
        with self._reader() as reader:
            self.topics = [
                Topic(c.topic, c.msgtype, c.msgcount, "ros1") for c in reader.connections
            ]
            self.start_ns: int | None = reader.start_time if reader.message_count else None

    def messages(self, topics: Collection[str], span_ns: range) -> Iterator[RawMessage]:
        with self._reader() as reader:
            wanted = [c for c in reader.connections if c.topic in topics]
            found = reader.messages(wanted, span_ns.start, span_ns.stop) if wanted else ()
            for connection, log_ns, data in found:
                yield RawMessage(connection.topic, log_ns, data)

    @contextmanager
    def _reader(self) -> Iterator[Reader]:
        try:
            with Reader(self._path) as reader:
                yield reader
        except _FAULTS as error:
            if "not supported" in str(error):  # encryption, or a format before 2.0
                raise KittiCarlaError(
                    f"{self._path} cannot be read: {error} Rewrite it with `rosbag decrypt` or "
                    "`rosbag fix`."
                ) from None
            raise KittiCarlaError(
                f"{self._path} is damaged or was never closed ({error}). Copy it again, or repair "
                "a copy with `rosbag reindex`."
            ) from None
