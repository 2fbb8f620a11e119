"""The sockets: msgpack-RPC on one loopback port, and the data streams on another."""

import contextlib
import logging
import selectors
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import msgpack

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.faults import Faults
from kitti_carla_ros.embedded.protocol.calls import WITHHELD, Calls
from kitti_carla_ros.embedded.protocol.streams import Stream, Streams, Subscriber
from kitti_carla_ros.embedded.world.simulation import World
from kitti_carla_ros.embedded.world.town import Town

HOST = "127.0.0.1"
_SEND_TIMEOUT_S = 30.0
# CARLA's client renews its stream after a load, and can crash if a frame arrives just then.
SILENCE_AFTER_LOAD_S = 1.0
_log = logging.getLogger(__name__)


class Server:
    """Serves every call on one thread, in order of arrival, so the world needs no locks."""

    def __init__(self, port: int, town: Town, faults: Faults, canned: bool) -> None:
        self._selector = selectors.DefaultSelector()
        try:
            self._calls_socket = socket.create_server((HOST, port))
        except OSError as error:
            raise KittiCarlaError(
                f"cannot listen on port {port} ({error.strerror}); choose another, or 0 for any"
            ) from error
        # Clients learn this port from their tokens, so any will do.
        self._streams_socket = socket.create_server((HOST, 0))
        self.port: int = self._calls_socket.getsockname()[1]
        self._world = World(town, Streams(self._streams_socket.getsockname()[1]), faults, canned)
        # Every client copies the files into one cache, unguarded. Drives, whose own servers take
        # any port, need none of them, and would read each other's halves when they start together.
        self._calls = Calls(self._world, serves_files=port != 0)
        self._packer = msgpack.Packer()
        self._watch(self._calls_socket, self._accept_caller)
        self._watch(self._streams_socket, self._accept_subscriber)

    def serve(self) -> NoReturn:
        world, due = self._world, 0.0
        while True:
            # Calls are taken as they arrive, ahead of any ticks that are waiting.
            timeout: float | None = max(0.0, due - time.monotonic())
            if world.synchronous:
                timeout = 0.0 if world.ticks_requested else None
            episode = world.episode
            for key, _ in self._selector.select(timeout):
                key.data()
            if world.episode != episode:
                due = time.monotonic() + SILENCE_AFTER_LOAD_S
            if world.synchronous and world.ticks_requested:
                world.ticks_requested -= 1
                world.tick()
            elif not world.synchronous and time.monotonic() >= due:
                due = time.monotonic() + min(world.step_s, 0.1)
                world.tick()

    def _watch(self, connection: socket.socket, handler: Callable[[], None]) -> None:
        self._selector.register(connection, selectors.EVENT_READ, handler)

    def _accept(self, listener: socket.socket) -> socket.socket:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()

    def _accept_caller(self) -> None:
        connection = self._accept(self._calls_socket)
        connection.settimeout(_SEND_TIMEOUT_S)
        self._watch(connection, partial(self._read_calls, connection, msgpack.Unpacker()))

    def _read_calls(self, connection: socket.socket, unpacker: Any) -> None:
        try:
            data = connection.recv(1 << 16)
            unpacker.feed(data)
            for _, number, name, ((no_wait,), *arguments) in unpacker:
                error, result = self._answer(name, arguments)
                # Even a `no_wait` call is answered, since the client keeps a slot for it.
                if result is not WITHHELD:
                    reply = [1, number, error, None if no_wait else result]
                    connection.sendall(self._packer.pack(reply))
        except (OSError, ValueError, TypeError, msgpack.UnpackException):
            data = b""  # Gone, or not a CARLA client.
        if not data:
            self._drop(connection)

    def _answer(self, name: str, arguments: list[Any]) -> tuple[str | None, Any]:
        try:
            result = self._calls.answer(name, arguments)
        except Exception as error:  # One bad call must not end the other clients' world.
            _log.exception("the embedded server failed in %s", name)
            return repr(error), None
        if result is None:
            _log.warning("the embedded server does not implement %s", name)
            return f"{name} is not implemented", None
        return None, result

    def _accept_subscriber(self) -> None:
        connection = self._accept(self._streams_socket)
        self._watch(connection, partial(self._subscribe, connection, bytearray()))

    def _subscribe(self, connection: socket.socket, greeting: bytearray) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = connection.recv(4 - len(greeting))
        greeting += data
        if data and len(greeting) < 4:
            return
        streams = self._world.streams
        stream = streams.open.get(int.from_bytes(greeting, "little"))
        if not data or stream is None:
            self._drop(connection)
            return
        lose_first = self._world.faults.lost_first_frame and stream is not streams.state
        subscriber = Subscriber(connection, lose_first)
        stream.subscribers += (subscriber,)
        # A subscriber writes nothing more, so its socket is next readable when it hangs up.
        leave = partial(self._unsubscribe, connection, stream, subscriber)
        self._selector.modify(connection, selectors.EVENT_READ, leave)

    def _unsubscribe(self, connection: socket.socket, stream: Stream, leaver: Subscriber) -> None:
        stream.subscribers = tuple(other for other in stream.subscribers if other is not leaver)
        leaver.close()
        self._drop(connection)
