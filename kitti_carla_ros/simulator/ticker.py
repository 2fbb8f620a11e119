"""Ticks the world, and detects a server or a Traffic Manager that hangs."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.attached.manager import STEP_NS, WAKE
from kitti_carla_ros.simulator.rpc import Rpc
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.spectator import Spectator
from kitti_carla_ros.simulator.world import ONE_TICKER
from kitti_carla_ros.system.clock import awake_s

log = logging.getLogger(__name__)

_POLL_S = 0.2
# After this long without an answer, look whether the server is still there.
_SUSPICIOUS_S = 1.0
# A step takes milliseconds. Waking one that is merely slow would add a step.
_ASLEEP_S = 5.0
_LAST_FRAME_S = _WAKE_TIMEOUT_S = 2.0
Inbox = queue.SimpleQueue[Any]


class Stopped(Exception):
    """The drive was asked to stop while it waited for the server."""


def wake_traffic_manager(port: int) -> None:
    """Makes this process's Traffic Manager take one step, and leaves it synchronous.

    The 0.9.16 client signals each step without holding the lock, so now and then the signal is lost
    and `world.tick()` waits for ever. Leaving synchronous mode signals again. The Python call for
    that needs a lock that the stuck tick holds, but the Traffic Manager's own RPC port does not.
    """
    with closing(Rpc("127.0.0.1", port, _WAKE_TIMEOUT_S)) as manager:
        manager.call(*WAKE)


class Ticker:
    """Ticks the world under a watchdog.

    `on_hang` is called on another thread while this one is stuck in the client; it must exit.
    """

    def __init__(
        self, session: Session, stopping: Callable[[], bool], on_hang: Callable[[str], None]
    ) -> None:
        self._session = session
        self._stopping = stopping
        self._on_hang = on_hang
        simulation = session.settings.simulation
        self._timeout_s = simulation.timeout_s
        self._always_tick = simulation.tick_every_step
        self._period = max(1, round(STEP_NS / session.settings.timing.tick_ns))
        self._blocked_since: float | None = None
        self._closed, self._interrupted = threading.Event(), False
        self._snapshots = Inbox()
        threading.Thread(target=self._watch, daemon=True).start()
        session.on_tick(self._snapshots.put)
        self.frame: int = self._tick()  # the last one asked for
        self._spectator: Spectator | None = None
        drawn = simulation.draw_spectator and session.rig.cameras
        # Another client's user may be watching that view.
        if drawn and simulation.spare_server and not session.guest:
            with self.watched():
                self._spectator = Spectator(
                    session.address, session.settings.timing.ticks_per_sweep
                )

    def request_tick(self, commands: Sequence[object] = (), tick: int | None = None) -> None:
        """Applies `commands` and asks for the next frame. The one before must have arrived.

        Only one request is ever in flight: builds after 0.9.16 merge those that wait, and commands
        do not queue with them. `tick` counts a drive's ticks, and is None during the warm-up.
        """
        self.frame += 1
        if guest := self._session.guest:
            with self.watched():
                guest.request(self.frame, commands)
            return
        if self._spectator and self._spectator.is_due(self.frame):
            with self.watched():
                self._spectator.before(self.frame)
        client = self._session.client
        # It steps in mid-period, so that its blocking never delays the end of a sweep.
        with_traffic_manager = tick is not None and tick % self._period == self._period // 2
        if not (with_traffic_manager or self._always_tick):
            client.apply_batch(commands, True)  # returns before the frame is ready
            return
        if commands:
            with self.watched():
                client.apply_batch_sync(commands, False)  # or the tick could overtake them
        if (frame := self._tick()) != self.frame:
            raise KittiCarlaError(
                f"the world is at frame {frame} where {self.frame} was due: another client is "
                f"ticking this server. {ONE_TICKER}"
            )

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Puts a call that waits for the server under the watchdog."""
        self._blocked_since = awake_s()
        try:
            yield
        except ConnectionError as error:
            self._require_server()
            raise RuntimeError(str(error)) from error  # as the CARLA client would
        finally:
            self._blocked_since = None

    def advance(self, ticks: int) -> None:
        for _ in range(ticks):
            self.request_tick()
            self.snapshot(self.frame)

    def snapshot(self, frame: int) -> carla.WorldSnapshot:
        """Waits for a frame's world state. Call it once a frame, in order."""
        snapshot = self.message_of(frame, self._snapshots, "world state")
        if guest := self._session.guest:
            with self.watched():
                guest.see(snapshot)
        return snapshot

    def message_of(self, frame: int, inbox: Inbox, what: str) -> Any:
        if (message := self.message_within(frame, inbox, self._timeout_s)) is None:
            raise KittiCarlaError(
                f"the server sent no {what} for frame {frame}. Make sure that no other "
                "client uses it, and raise simulation.timeout_s if it is merely slow."
            )
        return message

    def message_within(self, frame: int, inbox: Inbox, timeout_s: float) -> Any:
        """Waits for a frame's message. None if it does not come."""
        while (message := self.receive(inbox, timeout_s)) is not None:
            if (its_frame := message.frame) >= frame:
                return message if its_frame == frame else None
        return None

    def receive(self, inbox: Inbox, timeout_s: float) -> Any:
        """Waits for the inbox's next message. None after the timeout."""
        waited_s = 0.0
        while waited_s < timeout_s:
            if self._interrupted or self._stopping():
                raise Stopped
            try:
                return inbox.get(timeout=_POLL_S)
            except queue.Empty:
                waited_s += _POLL_S
            if round(waited_s / _POLL_S) % round(_SUSPICIOUS_S / _POLL_S) == 0:
                self._require_server()
        return None

    def interrupt(self) -> None:
        """Makes any thread that waits for a message raise `Stopped`."""
        self._interrupted = True

    def close(self) -> None:
        """Waits for the frame in flight: a leftover request would tick the next client's world."""
        self._closed.set()
        deadline = awake_s() + _LAST_FRAME_S
        while self._session.world.get_snapshot().frame < self.frame and awake_s() < deadline:
            time.sleep(0.005)
        if self._spectator:
            self._spectator.close()

    def _require_server(self) -> None:
        if not self._session.address.answers():
            raise KittiCarlaError(
                f"the CARLA server at {self._session.address} has vanished. Its own log says "
                "why; start it again, and record into a new folder."
            )

    def _tick(self) -> int:
        with self.watched():
            guest = self._session.guest
            return guest.clock.tick() if guest else int(self._session.world.tick())

    def _wake(self) -> None:
        log.warning(
            "CARLA's Traffic Manager has stalled, and is being woken. The data stays true, but "
            "another run with this seed may drive differently from here."
        )
        try:
            wake_traffic_manager(self._session.traffic_manager_port)
        except OSError as error:
            log.warning("Could not wake it: %s", error)

    def _watch(self) -> None:
        woken_for = None
        while not self._closed.wait(_SUSPICIOUS_S):
            since = self._blocked_since
            blocked_s = 0.0 if since is None else awake_s() - since
            try:
                if blocked_s > _SUSPICIOUS_S:
                    self._require_server()
            except KittiCarlaError as error:
                self._on_hang(str(error))
            # With the frame here, it is not the server that the tick waits for.
            asleep = blocked_s > _ASLEEP_S and self._session.traffic_manager is not None
            if asleep and since != woken_for and not self._snapshots.empty():
                woken_for = since
                self._wake()
            elif blocked_s > self._timeout_s or (
                blocked_s > 3 * _SUSPICIOUS_S and self._stopping()
            ):
                self._on_hang(
                    f"world.tick() has hung for {blocked_s:.0f} s, most likely in a known deadlock "
                    "of CARLA's Traffic Manager. Record again; raise simulation.timeout_s if the "
                    "server is merely slow."
                )
