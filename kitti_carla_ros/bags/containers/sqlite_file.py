"""rosbag2's SQLite files, of any version."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from kitti_carla_ros.bags.containers.records import ALL_TIME, RawMessage, Topic
from kitti_carla_ros.core.errors import KittiCarlaError

MAGIC = b"SQLite format 3\0"


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        # A killed recorder leaves its last messages in a log, which `immutable` would ignore.
        log = path.with_name(path.name + "-wal")
        logged = log.exists() and log.stat().st_size > 0
        self._uri = path.resolve().as_uri() + ("?mode=ro" if logged else "?immutable=1")
        self.warnings = [f"{path.name} was never closed; {log.name} was read too"] if logged else []
        counts = dict(self._rows("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
        rows = self._rows("SELECT id, name, type, serialization_format FROM topics")
        self._topics = {
            key: Topic(str(name), str(msgtype), counts.get(key, 0), str(serialization))
            for key, name, msgtype, serialization in rows
        }
        self.topics = list(self._topics.values())
        self.start_ns: int | None = next(self._rows("SELECT min(timestamp) FROM messages"))[0]

    def messages(self, topics: Collection[str], span_ns: range) -> Iterator[RawMessage]:
        keys = [key for key, topic in self._topics.items() if topic.name in topics]
        ends = () if span_ns == ALL_TIME else (span_ns.start, span_ns.stop - 1)
        within = "AND timestamp BETWEEN ? AND ?" if ends else ""
        query = (
            "SELECT topic_id, timestamp, data FROM messages "
            f"WHERE topic_id IN ({','.join('?' * len(keys))}) {within} ORDER BY id"
        )
        for key, log_ns, data in self._rows(query, [*keys, *ends]):
            yield RawMessage(self._topics[key].name, log_ns, data)

    def _rows(self, query: str, values: Sequence[int] = ()) -> Iterator[Any]:
        try:
            with closing(sqlite3.connect(self._uri, uri=True, check_same_thread=False)) as database:
                yield from database.execute(query, values)
        except sqlite3.Error as error:
            if any(words in str(error) for words in ("locked", "unable to open", "readonly")):
                raise KittiCarlaError(
                    f"{self._path} cannot be opened: {error}. Stop its recorder, or copy its "
                    "folder to a place that you can write to."
                ) from None
            raise KittiCarlaError(
                f"{self._path} is damaged or is no bag: {error}. Copy it again, or save what is "
                "left with sqlite3's `.recover`."
            ) from None
