"""When the next slice may go out: the window, lock-step, pause and the real-time factor."""

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.topics import COMMANDS
from kitti_carla_ros.pipeline.backpressure import Producer
from kitti_carla_ros.pipeline.bus import Bus
from kitti_carla_ros.pipeline.lockstep import LEAD_SWEEPS, Commands, Condition, Lockstep
from kitti_carla_ros.recorded.assembly import WINDOW_SWEEPS
from kitti_carla_ros.recorded.records import StartRecord
from kitti_carla_ros.settings.drive import Settings

_MAX_CATCH_UP_S = 0.1
_SHORTEST_SLEEP_S = 0.001
# A sweep on a slow server lasts longer than a service's caller likes to wait.
_POLL_PERIOD_S = 0.2


class Pacer:
    def __init__(self, bus: Bus, producer: Producer, settings: Settings, timing: Timing) -> None:
        self._bus, self._producer, self._timing = bus, producer, timing
        self.sweeps = 0  # published to their last slice
        self.begun = 0
        self.pause_at: int | None = None  # after how many sweeps to rest
        topic, obeys = settings.live.lockstep_topic, settings.control == "topic"
        on_commands = bool(topic) and bus.resolve(topic) == bus.resolve(COMMANDS)
        if on_commands and not obeys:
            raise KittiCarlaError(f"lock-step on {topic} needs a drive with control set to topic.")
        # Nobody can steer a drive that runs as fast as it can.
        self.real_time_factor = settings.live.real_time_factor or float(obeys and not topic)
        self._due_at = self._polled_at = bus.now_s()
        self._commands = Commands(bus, self._wait, bool(topic)) if obeys else None
        self._lockstep: Lockstep | None = None
        if topic and not on_commands:
            self._lockstep = Lockstep(bus, settings, self._wait, lambda: self.begun)

    @property
    def paused(self) -> bool:
        return self.pause_at is not None and self.sweeps >= self.pause_at

    def allow_for(self, start: StartRecord) -> None:
        if self._lockstep:
            self._lockstep.allow_for(start.degradation, start.rig)

    def before_sweep(self) -> tuple[float, float] | None:
        """Waits until the next sweep may begin, or the node is interrupted.

        Returns the speed and yaw rate that a controller asks for, if it does.
        """
        self._bus.poll()
        if self._lockstep and not self.begun:
            self._lockstep.meet(lambda: self._producer.acknowledged() != -1)
        # Consumers count -1 until they have subscribed, so nothing is sent before that.
        needed = max(0, self.sweeps + 1 - WINDOW_SWEEPS)
        self._wait(lambda: (done := self._producer.acknowledged()) is None or done >= needed)
        if self._lockstep:
            self._lockstep.wait_for(self.sweeps + 1 - LEAD_SWEEPS)
        self._wait(lambda: not self.paused)
        self.begun = self.sweeps + 1
        if self._commands and not self._bus.interrupted:
            return self._commands.before_sweep(self.sweeps)
        return None

    def before_slice(self) -> None:
        """Waits as long as the real-time factor asks."""
        bus, factor, now = self._bus, self.real_time_factor, self._bus.now_s()
        if now - self._polled_at > _POLL_PERIOD_S:
            self._polled_at = now
            bus.poll()
        if not factor:
            return
        self._due_at = (
            max(self._due_at, now - _MAX_CATCH_UP_S) + self._timing.slice_ns / 1e9 / factor
        )
        while (early_s := self._due_at - bus.now_s()) > _SHORTEST_SLEEP_S and not bus.interrupted:
            bus.step(_SHORTEST_SLEEP_S, longest_s=early_s)
            if self.real_time_factor != factor:
                self._due_at = bus.now_s()

    def wait_for_last_answer(self) -> None:
        """Waits for the poses of all sweeps but the last, whose IMU readings an old bag lacks."""
        if self._lockstep:
            self._lockstep.wait_for(self.sweeps - 1)

    def _wait(self, ready: Condition) -> None:
        while not ready() and not self._bus.interrupted:
            self._bus.step()
            self._producer.acknowledged()
