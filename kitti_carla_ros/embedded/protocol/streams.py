"""CARLA's one-way data streams: length-prefixed messages to whoever has connected."""

import contextlib
import logging
import socket
import struct
import threading
from collections import deque

HEADER = struct.Struct("<IQQd")  # Length, sensor type, frame, seconds. The pose follows.
_MAX_BACKLOG_BYTES = 1 << 30

Bytes = bytes | memoryview


class Subscriber:
    """One client of a stream.

    Writes at once where the socket has room, so that a stalled client stalls nobody else.
    """

    def __init__(self, connection: socket.socket, lose_first: bool) -> None:
        self._connection, self._lose_next = connection, lose_first
        self._backlog: deque[memoryview] = deque()
        self._backlog_bytes = 0
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._drain, daemon=True).start()

    def send(self, parts: list[Bytes]) -> None:
        with self._changed:
            if self._lose_next or self._closed:
                self._lose_next = False
                return
            if self._backlog_bytes > _MAX_BACKLOG_BYTES:
                logging.getLogger(__name__).warning("dropped a client that is 1 GiB behind")
                self.close()
                return
            sent = 0
            if not self._backlog:
                with contextlib.suppress(OSError):  # Full, or broken, which the writer will find.
                    sent = self._connection.sendmsg(parts, [], socket.MSG_DONTWAIT)
            for part in parts:
                if sent < len(part):
                    self._backlog.append(memoryview(part)[sent:])
                    self._backlog_bytes += len(part) - sent
                    self._changed.notify()
                sent = max(0, sent - len(part))

    def close(self) -> None:
        with self._changed, contextlib.suppress(OSError):
            self._closed = True
            self._changed.notify()
            self._connection.shutdown(socket.SHUT_RDWR)

    def _drain(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._backlog or self._closed)
                    if self._closed:
                        return
                self._connection.sendall(self._backlog[0])
                with self._changed:
                    self._backlog_bytes -= len(self._backlog.popleft())
        self.close()


class Stream:
    def __init__(self, number: int, port: int) -> None:
        self.number = number
        self.token = struct.pack("<IHBB16x", number, port, 1, 0)
        # Replaced, never changed in place, since the render thread reads it.
        self.subscribers: tuple[Subscriber, ...] = ()

    def send(self, kind: int, frame: int, seconds: float, pose: bytes, *payload: Bytes) -> None:
        size = HEADER.size - 4 + len(pose) + sum(map(len, payload))
        parts = [HEADER.pack(size, kind, frame, seconds) + pose, *payload]
        for subscriber in self.subscribers:
            subscriber.send(parts)


class Streams:
    """All streams, by number. Number 1 carries the world state."""

    def __init__(self, port: int) -> None:
        self._port, self._last = port, 0
        self.open: dict[int, Stream] = {}
        self.state = self.create()

    def create(self) -> Stream:
        self._last += 1
        stream = self.open[self._last] = Stream(self._last, self._port)
        return stream

    def remove(self, stream: Stream) -> None:
        """Ends a stream, but leaves its sockets open, or the client would reconnect for ever."""
        stream.subscribers = ()
        del self.open[stream.number]
