"""Reading any bag with no ROS: ROS 1, rosbag2 in SQLite or MCAP, split, compressed or cut off."""

import copy
import functools
import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import zstandard
from rosbags.serde import SerdeError

from kitti_carla_ros.bags.containers.parts import ZSTD_MAGIC, find_parts, open_part, unpack
from kitti_carla_ros.bags.containers.records import ALL_TIME, MAX_RECORD_BYTES, RawMessage, Topic
from kitti_carla_ros.bags.standard_types import TF_MESSAGE, typestore
from kitti_carla_ros.core.errors import KittiCarlaError

__all__ = ["TF_MESSAGE", "Bag", "RawMessage", "Topic", "open_bag"]

_SAMPLED_BYTES = 1 << 20
_MARGIN_NS = 2_000_000_000  # holds the poses and images of a part's first and last sweep
_MOST_LATCHED = 10  # messages on a topic that was published once, such as a calibration


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files, self.warnings = find_parts(path)
        self._parts = [open_part(self._plain(file)) for file in self.files]
        self._span_ns = ALL_TIME
        self.whole: Bag | None = None  # of which this is a part
        self.topics: dict[str, Topic] = {}
        for part in self._parts:
            self.warnings += part.warnings
            for topic in part.topics:
                self._list(_normalised(topic))

    @property
    def start_ns(self) -> int:
        """The first log time."""
        known = [part.start_ns for part in self._parts if part.start_ns is not None]
        return min(known) if known else next(self.messages(self.topics)).log_ns

    def around(self, span_ns: range) -> "Bag":
        """The bag, reduced to what was logged in or near that span, and to latched topics."""
        part = copy.copy(self)
        part.whole = self.whole or self  # which owns the unpacked files
        stop_ns = min(span_ns.stop + _MARGIN_NS, ALL_TIME.stop)
        part._span_ns = range(max(span_ns.start - _MARGIN_NS, 0), stop_ns)
        return part

    def messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """The topics' messages, in stored order.

        Each call reads by itself. Damage raises `KittiCarlaError`.
        """
        latched = frozenset(filter(self._latched, topics) if self._span_ns != ALL_TIME else ())
        yield from self._messages(latched, ALL_TIME)
        yield from self._messages(frozenset(topics) - latched, self._span_ns)

    def _latched(self, name: str) -> bool:
        count = self.topics[name].count if name in self.topics else None
        return name.endswith("tf_static") or (count is not None and count <= _MOST_LATCHED)

    def _messages(self, wanted: frozenset[str], span_ns: range) -> Iterator[RawMessage]:
        for part in self._parts:
            if any(topic.name in wanted for topic in part.topics):
                for message in part.messages(wanted, span_ns):
                    # rosbag2 can compress each message. No CDR message begins as zstd does.
                    packed = message.data[:4] == ZSTD_MAGIC
                    if packed and self.topics[message.topic].serialization == "cdr":
                        message = self._unpacked(message)
                    yield message

    def decode(self, topic: str, data: bytes | memoryview) -> Any:
        """A message of a standard type. Its arrays are read-only views of `data`."""
        _, msgtype, _, serialization = self.topics[topic]
        store = typestore(ros1=serialization == "ros1")
        if serialization not in ("cdr", "ros1") or msgtype not in store.types:
            raise KittiCarlaError(
                f"{topic!r} holds {msgtype!r} as {serialization!r}, and only standard ROS messages "
                "are read; choose another topic."
            )
        read = store.deserialize_ros1 if serialization == "ros1" else store.deserialize_cdr
        try:
            return read(memoryview(data), msgtype)
        except (SerdeError, IndexError) as error:
            raise KittiCarlaError(
                f"a message on {topic!r} is damaged, or no standard {msgtype} ({error})"
            ) from None

    def fingerprint(self) -> str:
        """A hash of each file's size and both its ends, which is quick and survives a move."""
        digest = hashlib.sha256()
        for path in self.files:
            size = path.stat().st_size
            with path.open("rb") as file:
                digest.update(str(size).encode() + file.read(_SAMPLED_BYTES))
                file.seek(max(0, size - _SAMPLED_BYTES))
                digest.update(file.read(_SAMPLED_BYTES))
        return digest.hexdigest()

    @functools.cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="kitti_carla_")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _plain(self, file: Path) -> Path:
        return unpack(file, self._scratch) if file.suffix == ".zstd" else file

    def _list(self, topic: Topic) -> None:
        known = self.topics.get(topic.name, topic._replace(count=0))
        if known.msgtype != topic.msgtype and topic.count != 0 and known.count != 0:
            self.warnings.append(
                f"{topic.name!r} holds both {known.msgtype!r} and {topic.msgtype!r}; "
                "it is read as the first"
            )
        count = None if known.count is None or topic.count is None else known.count + topic.count
        self.topics[topic.name] = (topic if known.count == 0 else known)._replace(count=count)

    def _unpacked(self, message: RawMessage) -> RawMessage:
        try:
            if zstandard.frame_content_size(message.data) > MAX_RECORD_BYTES:
                raise KittiCarlaError(
                    f"{self.path} has a message on {message.topic!r} that is over the limit of "
                    "1 GiB; filter that topic out."
                )
            return message._replace(data=zstandard.decompress(message.data, MAX_RECORD_BYTES))
        except zstandard.ZstdError as error:
            raise KittiCarlaError(
                f"{self.path} is damaged: a message on {message.topic!r} cannot be unpacked "
                f"({error}). Copy it again."
            ) from None


def open_bag(path: Path) -> Bag:
    """`path` is a bag's file, or the folder of its files."""
    return Bag(path.expanduser())


def _normalised(topic: Topic) -> Topic:
    """With its type as ROS 2 spells it. Scripts leave the serialization blank, and write CDR."""
    msgtype = topic.msgtype
    msgtype = msgtype.replace("/", "/msg/") if msgtype.count("/") == 1 else msgtype
    return topic._replace(
        msgtype=TF_MESSAGE if msgtype == "tf/msg/tfMessage" else msgtype,
        serialization=topic.serialization.strip().lower() or "cdr",
    )
