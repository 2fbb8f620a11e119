"""MCAP files of any profile, whole or cut off at any byte.

The records are walked here because the `mcap` package's readers lose every message of a cut-off
chunk, copy each message several times, and keep an index that grows with the file.
"""

import io
import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from isal.isal_zlib import crc32
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Schema, Statistics

from kitti_carla_ros.bags.containers.records import ALL_TIME, MAX_RECORD_BYTES, RawMessage, Topic
from kitti_carla_ros.core.errors import KittiCarlaError

MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<H4xQ8x")  # channel, log time
_CHUNK = struct.Struct("<16xQII")  # plain size, CRC, length of the compression's name
_FOOTER = struct.Struct("<BQQ8xI8s")  # opcode, length, summary start, summary CRC, magic
_UNKNOWN_LENGTH = 2**64 - 1  # what streaming writers put in a chunk that is still open
_PRIVATE_OPCODES = 0x80
_BLOCK = 1 << 20
_FAULTS = (McapError, struct.error, ValueError, RuntimeError, zstandard.ZstdError)
_LISTED = (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.STATISTICS)


class McapFile:
    def __init__(self, path: Path) -> None:
        self.warnings: list[str] = []
        self.start_ns: int | None = None
        self._path = path
        self._end = path.stat().st_size  # of the data; fixed now, in case the file still grows
        self._closed = False
        self._schemas: dict[int, str] = {}
        self._channels: dict[int, Channel] = {}
        self._counts: dict[int, int] | None = None
        with path.open("rb", buffering=0) as file:
            try:
                self._read_summary(file.fileno())
                if not self._channels or not self._schemas:
                    self._scan(file.fileno())
            except _FAULTS as error:
                raise self._damaged(error) from None
        self.topics = [
            Topic(
                channel.topic,
                self._schemas.get(channel.schema_id, ""),
                None if self._counts is None else self._counts.get(key, 0),
                channel.message_encoding,
            )
            for key, channel in self._channels.items()
        ]

    def messages(self, topics: Collection[str], span_ns: range) -> Iterator[RawMessage]:
        names = {key: c.topic for key, c in self._channels.items() if c.topic in topics}
        found = 0
        with self._path.open("rb", buffering=0) as file:
            try:
                for opcode, body in self._records(file.fileno(), names.keys(), span_ns):
                    if opcode == Opcode.MESSAGE:
                        channel, log_ns = _MESSAGE.unpack_from(body)
                        if channel in names and (log_ns in span_ns or span_ns == ALL_TIME):
                            found += 1
                            yield RawMessage(names[channel], log_ns, body[_MESSAGE.size :])
            except _FAULTS as error:
                raise self._damaged(error) from None
        counts = self._counts if span_ns == ALL_TIME else None
        if counts and found != (listed := sum(counts.get(key, 0) for key in names)):
            raise self._damaged(f"it lists {listed} messages where {found} can be read")

    def _read_summary(self, fd: int) -> None:
        footer_at = self._end - _FOOTER.size
        if footer_at < len(MAGIC):
            return
        opcode, length, start, crc, magic = _FOOTER.unpack(os.pread(fd, _FOOTER.size, footer_at))
        self._closed = (opcode, length, magic) == (Opcode.FOOTER, 20, MAGIC)
        if not self._closed:
            return
        if start > footer_at:
            raise ValueError("its footer points outside the file")
        self._end = start or footer_at
        if crc and crc != _crc(fd, self._end, footer_at + _FOOTER.size - 4 - len(MAGIC)):
            raise ValueError("its summary fails its checksum")
        for opcode, at, length in self._walk(fd, self._end, footer_at):
            if opcode in _LISTED:
                self._register(opcode, os.pread(fd, min(length, footer_at - at), at))

    def _scan(self, fd: int) -> None:
        counts: Counter[int] = Counter()
        for opcode, body in self._records(fd, None, ALL_TIME):
            if opcode == Opcode.MESSAGE:
                channel, log_ns = _MESSAGE.unpack_from(body)
                counts[channel] += 1
                self.start_ns = log_ns if self.start_ns is None else min(self.start_ns, log_ns)
            elif opcode in _LISTED:
                self._register(opcode, bytes(body))
        if counts.keys() - self._channels.keys():
            raise ValueError("it holds messages of no known topic")
        self._counts = counts
        if not self._closed:
            self.warnings.append(
                f"{self._path.name} was never closed or is cut off; "
                f"its {counts.total()} whole messages were recovered"
            )

    def _register(self, opcode: int, body: bytes) -> None:
        stream = ReadDataStream(io.BytesIO(body))
        if opcode == Opcode.SCHEMA:
            schema = Schema.read(stream)
            self._schemas[schema.id] = schema.name
        elif opcode == Opcode.CHANNEL:
            channel = Channel.read(stream)
            self._channels[channel.id] = channel
        else:
            statistics = Statistics.read(stream)
            self._counts = statistics.channel_message_counts or None
            self.start_ns = statistics.message_start_time if statistics.message_count else None

    def _walk(self, fd: int, at: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each record's opcode, and its body's place and stated length."""
        while at + _RECORD.size <= end:
            opcode, length = _RECORD.unpack(os.pread(fd, _RECORD.size, at))
            # After a power cut, a file may end in blocks that were never filled.
            if opcode == 0 and not self._closed and not any(map(any, _blocks(fd, at, end))):
                return
            at += _RECORD.size
            if opcode == 0 or (self._closed and at + length > end):
                raise ValueError(f"no record begins at byte {at - _RECORD.size}")
            yield opcode, at, length
            at += length

    def _records(
        self, fd: int, wanted: Collection[int] | None, span_ns: range
    ) -> Iterator[tuple[int, memoryview]]:
        """The whole records of the data section, out of their chunks."""
        for opcode, at, length in self._walk(fd, len(MAGIC), self._end):
            whole = at + length <= self._end
            if opcode == Opcode.DATA_END:
                if length != 4:
                    raise ValueError(f"no record begins at byte {at - _RECORD.size}")
                return
            if opcode == Opcode.CHUNK:
                if whole and span_ns != ALL_TIME and _outside(fd, at, span_ns):
                    continue
                if wanted is None or self._may_hold(fd, at + length, wanted):
                    yield from _unchunked(self._read(fd, at, length), length, at)
            elif whole and (opcode == Opcode.MESSAGE or opcode in _LISTED):
                yield opcode, self._read(fd, at, length)
            elif wanted is None and not _plausible(fd, opcode, at, length):
                raise ValueError(f"no record begins at byte {at - _RECORD.size}")

    def _may_hold(self, fd: int, at: int, wanted: Collection[int]) -> bool:
        """Whether the chunk before `at` may hold a wanted channel, by its message indexes."""
        if not self._counts:  # nothing would show that a damaged index had hidden a message
            return True
        indexed = False
        for opcode, body_at, _ in self._walk(fd, at, self._end):
            if opcode != Opcode.MESSAGE_INDEX:
                return not indexed
            if int.from_bytes(os.pread(fd, 2, body_at), "little") in wanted:
                return True
            indexed = True
        return True

    def _read(self, fd: int, at: int, length: int) -> memoryview:
        size = min(length, self._end - at)
        _require_within_limit(size, at)
        return memoryview(os.pread(fd, size, at))

    def _damaged(self, cause: object) -> KittiCarlaError:
        return KittiCarlaError(
            f"{self._path} is damaged: {cause or 'a record is too short'}. Copy it again, or "
            "save what is left with `mcap recover`."
        )


def _outside(fd: int, chunk_at: int, span_ns: range) -> bool:
    first_ns, last_ns = struct.unpack("<QQ", os.pread(fd, 16, chunk_at))
    return bool(last_ns < span_ns.start or first_ns >= span_ns.stop)


def _plausible(fd: int, opcode: int, at: int, length: int) -> bool:
    """Whether a record that is skipped or cut off is one at all, and not damage."""
    if length > MAX_RECORD_BYTES or Opcode.DATA_END < opcode < _PRIVATE_OPCODES:
        return False
    # Where the counted parts of a header and of a message index begin, and how many they are.
    known: dict[int, tuple[int, int]] = {Opcode.HEADER: (0, 2), Opcode.MESSAGE_INDEX: (2, 1)}
    size, parts = known.get(opcode, (length, 0))
    for _ in range(parts):
        if len(stated := os.pread(fd, 4, at + size)) < 4:
            return True
        size += 4 + int.from_bytes(stated, "little")
    return size == length


def _unchunked(chunk: memoryview, length: int, at: int) -> Iterator[tuple[int, memoryview]]:
    whole = len(chunk) == length
    if not whole and len(chunk) < _CHUNK.size:
        return
    size, crc, name_length = _CHUNK.unpack_from(chunk)
    start = _CHUNK.size + name_length + 8
    if not whole and name_length < 16 and len(chunk) < start:
        return
    if length != _UNKNOWN_LENGTH:
        if start + struct.unpack_from("<Q", chunk, start - 8)[0] != length:
            raise ValueError(f"the chunk at byte {at} contradicts its own length")
        _require_within_limit(size, at)
    name = bytes(chunk[_CHUNK.size : start - 8])
    records = _decompressed(name, chunk[start:], min(size, MAX_RECORD_BYTES))
    if whole and (len(records) != size or (crc and crc32(records) != crc)):
        raise ValueError(f"the chunk at byte {at} fails its checksum")
    done = 0
    while done + _RECORD.size <= len(records):
        opcode, record_length = _RECORD.unpack_from(records, done)
        end = done + _RECORD.size + record_length
        if end > len(records) or opcode == 0:
            break
        yield opcode, records[done + _RECORD.size : end]
        done = end
    if whole and done != len(records):
        raise ValueError(f"the chunk at byte {at} holds a broken record")


def _decompressed(compression: bytes, data: memoryview, size: int) -> memoryview:
    """Up to `size` bytes: of a cut-off stream, as many as it still yields."""
    if compression == b"":
        return data
    if compression == b"lz4":
        return memoryview(lz4.frame.LZ4FrameDecompressor().decompress(data, size))
    if compression == b"zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        return memoryview(reader.read(size))
    raise KittiCarlaError(
        f"an MCAP chunk's compression is {compression[:16]!r}, and only zstd and lz4 are read; "
        "write the bag with one of those."
    )


def _require_within_limit(size: int, at: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"the record at byte {at} claims {size} bytes, over the limit of 1 GiB")


def _blocks(fd: int, start: int, end: int) -> Iterator[bytes]:
    return (os.pread(fd, min(_BLOCK, end - at), at) for at in range(start, end, _BLOCK))


def _crc(fd: int, start: int, end: int) -> int:
    crc = 0
    for block in _blocks(fd, start, end):
        crc = crc32(block, crc)
    return crc
