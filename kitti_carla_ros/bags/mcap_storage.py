"""The MCAP storage of rosbags, which here writes checksums, and with fewer copies.

The original copies each message four times, which was a third of the recorder's work.
"""

import os
import struct
import zlib
from collections import defaultdict
from io import BytesIO
from itertools import chain
from pathlib import Path

from rosbags.interfaces import Connection
from rosbags.rosbag2 import CompressionMode
from rosbags.rosbag2.storage_mcap import McapWriter
from zstandard import ZstdCompressionParameters, ZstdCompressor

_MESSAGE, _CHUNK, _MESSAGE_INDEX = 5, 6, 7
_MESSAGE_HEAD = struct.Struct("<BQHIQQ")
_RECORD_HEAD = struct.Struct("<BQ")
_FOOTER_END = struct.Struct("<QQI8s")  # summary start, its offsets' start, its CRC, magic
_NO_START = 2**63 - 1
_CHUNK_BYTES = 2**20
_MOST_THREADS = 4


class McapStorage(McapWriter):
    def __init__(self, path: Path, compression: CompressionMode) -> None:
        super().__init__(path, compression)
        if self.compression:
            # Level 2 is 7 % larger than zstd's default on our data, and a quarter quicker.
            threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)) // 2)
            parameters = ZstdCompressionParameters.from_level(
                2,
                threads=threads if threads > 1 else 0,
                job_size=_CHUNK_BYTES if threads > 1 else 0,
            )
            self.compressor = ZstdCompressor(compression_params=parameters).compress
        self._begin_chunk()

    def write(self, connection: Connection, timestamp: int, data: bytes | memoryview) -> None:
        """Keeps `data` itself until the chunk is closed."""
        self._take_definitions()
        size = _MESSAGE_HEAD.size + len(data)
        head = _MESSAGE_HEAD.pack(
            _MESSAGE, size - _RECORD_HEAD.size, connection.id, 0, timestamp, timestamp
        )
        self._parts += head, data
        self._places[connection.id] += timestamp, self._size
        self._size += size
        if self._size > _CHUNK_BYTES:
            self.close_chunk()

    def close_chunk(self) -> None:
        self._take_definitions()
        if not self._size:
            return
        stamps = list(chain.from_iterable(places[::2] for places in self._places.values()))
        first, last = min(stamps, default=_NO_START), max(stamps, default=0)
        self.message_start_time = min(first, self.message_start_time)
        self.message_end_time = max(last, self.message_end_time)
        # An image is always the last part, since it fills the chunk.
        body = [b"".join(self._parts[:-1]), self._parts[-1]]
        crc = zlib.crc32(body[1], zlib.crc32(body[0]))
        if self.compression:
            body = [self.compressor(b"".join(body))]
        stored = sum(map(len, body))
        method = struct.pack("<I", len(self.compression)) + self.compression.encode()
        head = struct.pack("<QQQI", first, last, self._size, crc)
        head += method + struct.pack("<Q", stored)
        start = self.bio.tell()
        self.bio.writelines([_RECORD_HEAD.pack(_CHUNK, len(head) + stored), head, *body])
        end = self.bio.tell()
        indexes = self._write_indexes()
        summary = BytesIO()
        summary.write(struct.pack("<QQQQI", first, last, start, end - start, len(indexes)))
        summary.write(indexes + struct.pack("<Q", self.bio.tell() - end))
        summary.write(method + struct.pack("<QQ", stored, self._size))
        self.chunks.append(summary)
        self._begin_chunk()

    def close(self, version: int, metadata: str) -> None:
        self.close_chunk()
        super().close(version, metadata)
        with self.path.open("r+b") as file:
            crc_at = file.seek(-_FOOTER_END.size, os.SEEK_END) + 16
            summary_at = file.seek(_FOOTER_END.unpack(file.read())[0])
            crc = zlib.crc32(file.read(crc_at - summary_at))
            file.write(struct.pack("<I", crc))

    def _take_definitions(self) -> None:
        """Schemas and channels, which the base class has put aside."""
        if size := self.chunk.bio.tell():
            self._parts.append(self.chunk.bio.getvalue())
            self._size += size
            self.chunk.bio = BytesIO()

    def _begin_chunk(self) -> None:
        self._parts: list[bytes | memoryview] = []
        self._size: int = 0
        # By channel: each message's stamp and offset, in turn.
        self._places: dict[int, list[int]] = defaultdict(list)

    def _write_indexes(self) -> bytes:
        """Returns where each channel's is."""
        where = b""
        for channel, places in self._places.items():
            self.channel_stats[channel] += len(places) // 2
            where += struct.pack("<HQ", channel, self.bio.tell())
            index = struct.pack(f"<HI{len(places)}Q", channel, 8 * len(places), *places)
            self.bio.write(_RECORD_HEAD.pack(_MESSAGE_INDEX, len(index)) + index)
        return where
