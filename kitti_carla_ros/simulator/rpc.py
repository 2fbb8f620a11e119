"""Calls a CARLA server or a Traffic Manager directly, for what the Python client does not offer."""

import socket
from typing import Any

import msgpack


class Rpc:
    """A msgpack-RPC connection. Every failure is an OSError."""

    def __init__(self, host: str, port: int, timeout_s: float | None) -> None:
        self.socket = socket.create_connection((host, port), timeout_s)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = msgpack.Unpacker()

    def call(self, *calls: tuple[Any, ...]) -> Any:
        """Sends calls, each a name and its arguments, in one packet. Returns the last result."""
        self.send(*calls)
        return [self.result() for _ in calls][-1]

    def send(self, *calls: tuple[Any, ...]) -> None:
        """As `call`, but each result is left for `result` to fetch."""
        requests = ([0, n, name, arguments] for n, (name, *arguments) in enumerate(calls))
        self.socket.sendall(b"".join(map(msgpack.packb, requests)))

    def close(self) -> None:
        self.socket.close()

    def result(self) -> Any:
        try:
            while (reply := next(self._replies, None)) is None:
                if not (data := self.socket.recv(1 << 16)):
                    raise ConnectionError("it hung up")
                self._replies.feed(data)
            _, _, error, result = reply
        except (ValueError, TypeError, msgpack.UnpackException):
            raise ConnectionError("it does not speak CARLA's protocol") from None
        if error is not None:
            raise ConnectionError(f"it answered: {error}")
        return result
