"""When the next slice may go out: the window, lock-step, pause and the real-time factor."""

import time
from collections import deque
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from std_srvs.srv import Trigger

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS, Timing
from kitti_carla_ros.recording.assembly import WINDOW_SWEEPS
from kitti_carla_ros.ros.backpressure import Producer
from kitti_carla_ros.ros.commands import COMMANDS
from kitti_carla_ros.ros.lockstep import LEAD_SWEEPS, Lockstep, topic_named
from kitti_carla_ros.ros.runtime import Runtime, header_at
from kitti_carla_ros.settings.drive import Settings

_MAX_CATCH_UP_S = 0.1
_SHORTEST_SLEEP_S, _LONGEST_SLEEP_S = 0.001, 0.1


def diagnostics(stamp_ns: int, name: str, fault: str, values: dict[str, object]) -> DiagnosticArray:
    status = DiagnosticStatus(
        level=DiagnosticStatus.WARN if fault else DiagnosticStatus.OK,
        name=f"kitti_carla: {name}",
        message=fault or "OK",
        hardware_id="kitti_carla",
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )
    return DiagnosticArray(header=header_at(stamp_ns, ""), status=[status])


class Pacer:
    def __init__(
        self, runtime: Runtime, producer: Producer, settings: Settings, timing: Timing
    ) -> None:
        self._runtime, self._producer, self._settings = runtime, producer, settings
        self._timing = timing
        self.sweeps = 0  # published to their last slice
        self.sweeps_lacking_images = 0
        self._pause_at: int | None = None
        self._begun = 0
        live, obeys = settings.live, settings.control == "topic"
        named = live.lockstep_topic and topic_named(runtime.node, live.lockstep_topic)
        on_commands = named == topic_named(runtime.node, COMMANDS)
        if on_commands and not obeys:
            raise KittiCarlaError(f"lock-step on {named} needs a drive with control set to topic.")
        # Nobody can steer a drive that runs as fast as it can.
        factor = live.real_time_factor or float(obeys and not named)
        self._slice_s = timing.slice_ns / 1e9 / factor if factor else 0.0
        self._due = time.monotonic()
        self._history = deque([(self._due, 0)], maxlen=3)
        node = runtime.node
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._serve("pause", lambda: self._begun)
        self._serve("resume", lambda: None)
        self._serve("step", lambda: max(self._pause_at or 0, self._begun) + 1)
        self._lockstep: Lockstep | None = None
        if settings.live.lockstep_topic and not on_commands:
            self._lockstep = Lockstep(runtime, settings, self.wait, lambda: self._begun)

    def before_sweep(self) -> bool:
        """Waits until the next sweep may begin. False if interrupted."""
        self._runtime.poll()
        self._report()
        if self._lockstep and not self._begun:
            self._lockstep.meet(lambda: self._producer.acknowledged() != -1)
        # Consumers count -1 until they have subscribed, so nothing is sent before that.
        needed = max(0, self.sweeps + 1 - WINDOW_SWEEPS)
        self.wait(lambda: self._dealt_with(needed))
        if self._lockstep:
            self._lockstep.wait_for(self.sweeps + 1 - LEAD_SWEEPS)
        self.wait(lambda: self._pause_at is None or self.sweeps < self._pause_at)
        self._begun = self.sweeps + 1
        return not self._runtime.interrupted

    def before_slice(self) -> None:
        if not self._slice_s:
            return
        self._due = max(self._due, time.monotonic() - _MAX_CATCH_UP_S) + self._slice_s
        while (early_s := self._due - time.monotonic()) > _SHORTEST_SLEEP_S:
            if self._runtime.interrupted:
                return
            time.sleep(min(early_s, _LONGEST_SLEEP_S))
            # In slow motion a sweep can last longer than a service's caller waits.
            self._runtime.poll()

    def wait_for_last_answer(self) -> None:
        """Waits for the poses of all sweeps but the last, whose IMU readings an old bag lacks."""
        if self._lockstep:
            self._lockstep.wait_for(self.sweeps - 1)

    def _dealt_with(self, sweeps: int) -> bool:
        return (done := self._producer.acknowledged()) is None or done >= sweeps

    def wait(self, ready: Callable[[], bool]) -> None:
        """Keeps the node running until the condition holds, or it is interrupted."""
        while not ready() and not self._runtime.interrupted:
            self._runtime.step()
            self._producer.acknowledged()
            self._report()

    def _serve(self, name: str, pause_at: Callable[[], int | None]) -> None:
        def answer(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            self._pause_at = pause_at()
            state = (
                "running" if self._pause_at is None else f"pausing after {self._pause_at} sweeps"
            )
            response.success, response.message = True, state
            return response

        self._runtime.node.create_service(Trigger, name, answer)

    def _report(self) -> None:
        now = time.monotonic()
        if now - self._history[-1][0] < 1:
            return
        self._history.append((now, self.sweeps))
        settings, (then, sweeps_then) = self._settings, self._history[0]
        rate_hz = (self.sweeps - sweeps_then) / (now - then)
        values: dict[str, object] = {
            "sweeps": self.sweeps,
            "sweeps_per_wall_second": f"{rate_hz:.2f}",
            "ticks_per_wall_second": f"{rate_hz * self._timing.ticks_per_sweep:.0f}",
            "real_time_factor": f"{rate_hz * settings.sweep_ns / 1e9:.3f}",
            "paused": self._pause_at is not None and self.sweeps >= self._pause_at,
            "sweeps_lacking_images": self.sweeps_lacking_images,
        }
        fault = "the server dropped images" if self.sweeps_lacking_images else ""
        stamp_ns = START_NS + self.sweeps * settings.sweep_ns
        self._diagnostics.publish(diagnostics(stamp_ns, "bridge", fault, values))
