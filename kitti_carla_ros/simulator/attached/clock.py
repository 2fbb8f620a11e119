"""Ticks a world in which another client's script waits for ticks, and now and then adds one.

Every frame's data is queued, whoever asked for the frame. So a tick that the drive did not ask for
loses nothing: the world is ahead, and the drive asks for no more until it has caught up.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.attached.manager import STEP_NS, TheirManager
from kitti_carla_ros.simulator.world import ONE_TICKER

# CARLA's scripts give up after 10 s without a tick, and destroy their actors.
_BEAT_S = 2.0  # the longest silence is twice this
_MOST_AHEAD_NS = 1_000_000_000  # as the data queues up, and our driver does not steer
# Scripts tick a few times for each batch of actors that they spawn.
_MOST_STRAY_TICKS, _FORGIVEN_A_TICK = 100, 0.01


class SharedClock:
    def __init__(
        self, client: carla.Client, world: carla.World, manager: TheirManager, tick_ns: int
    ) -> None:
        self._client, self._world, self._manager, self._tick_ns = client, world, manager, tick_ns
        self._episode = world.id
        self._asked = self.frame  # the last frame that anyone is known to have asked for
        self._manager_period = -1
        self._beats, self._stray_ticks = 0, 0.0
        self.lock = threading.RLock()  # held while the manager is in use
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    @property
    def frame(self) -> int:
        return int(self._world.get_snapshot().frame)

    def request(self, frame: int, commands: Sequence[object]) -> None:
        """Applies `commands`, and asks for `frame` unless someone has."""
        with self.lock:
            self._beats = 0
            self._request(frame, commands)
        if self._stray_ticks > _MOST_STRAY_TICKS:
            raise KittiCarlaError(f"another client keeps ticking this server. {ONE_TICKER}")

    def tick(self) -> int:
        """Makes a frame and waits for it, before the drive begins. Returns its number."""
        with self.lock:
            self._step_manager(self.frame + 1)
            self._beats, self._asked = 0, int(self._world.tick())
            self.require_our_step(self._world.get_snapshot())
            return self._asked

    def require_our_step(self, snapshot: carla.WorldSnapshot) -> None:
        if snapshot.id != self._episode:
            raise KittiCarlaError(
                "another client has loaded a new world. Load it before the recording starts; run "
                "ScenarioRunner first, or without --reloadWorld."
            )
        if not self.has_our_step(step_s := snapshot.timestamp.delta_seconds):
            raise KittiCarlaError(
                f"another client has set the world's step to {step_s:.3g} s. {ONE_TICKER}"
            )

    def has_our_step(self, step_s: float) -> bool:
        return abs(step_s * 1e9 / self._tick_ns - 1) < 1e-3

    def close(self) -> None:
        self._closed.set()
        self._heart.join(_BEAT_S)

    def _request(self, frame: int, commands: Sequence[object]) -> None:
        if frame > self._asked:
            self._step_manager(frame)
        if (stray := self.frame - self._asked) > 0:
            self._asked += stray
            self._stray_ticks += stray
            self._manager.disturbed = True
        if (due := frame > self._asked) or commands:
            self._client.apply_batch(commands, due)
        if due:
            self._asked = frame
            self._stray_ticks = max(0.0, self._stray_ticks - _FORGIVEN_A_TICK)

    def _step_manager(self, frame: int) -> None:
        if (period := frame * self._tick_ns // STEP_NS) != self._manager_period:
            self._manager_period = period
            self._manager.step()

    def _beat(self) -> None:
        """Adds a tick now and then while the drive pauses."""
        frame = self.frame
        while not self._closed.wait(_BEAT_S):
            # The drive meets any failure itself, when it goes on.
            with self.lock, suppress(RuntimeError, KittiCarlaError):
                silent = frame == (frame := self.frame) and frame >= self._asked
                if silent and self._beats * self._tick_ns < _MOST_AHEAD_NS:
                    self._beats += 1
                    self._request(frame + 1, ())
