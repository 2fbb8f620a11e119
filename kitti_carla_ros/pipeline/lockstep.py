"""Lock-step: the drive waits for an estimator's pose, or a controller's command, for each sweep."""

import logging
from collections import deque
from collections.abc import Callable

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.topics import COMMANDS
from kitti_carla_ros.pipeline.bus import Bus, Qos
from kitti_carla_ros.settings.degradation import CLEAN, MAY_LAG, Degradation
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.rig import RigSettings

log = logging.getLogger(__name__)

# An estimator with an IMU needs readings from after a sweep's end before it can answer.
LEAD_SWEEPS = 2
# Best effort is the one policy that every publisher serves.
ESTIMATE_QOS = Qos(2000, reliable=False)
# Some estimators spend their first sweeps on initialising, and answer none of them.
_FIRST_ANSWER_S = 3.0
# Where sweeps are likely to be lost, a long silence means that they were.
_TIMEOUT_AT_RISK_S = 10.0
# That we have discovered the estimator does not mean that it has discovered all our nodes.
_DISCOVERY_S = 1.0
_ROUNDING_NS = 1000  # of a stamp that has been through floating-point seconds
_COMMANDS_DEPTH, _COMMANDS_BEHIND, _COMMAND_PATIENCE_S = 10_000, 20, 10.0

Condition = Callable[[], bool]
Wait = Callable[[Condition], None]  # keeps the node running until that holds, or it is interrupted


def _meet(bus: Bus, wait: Wait, topic: str, ready: Condition = lambda: True) -> None:
    """Waits until the topic's publisher and our own nodes have found each other."""
    if not bus.publishers(topic):
        log.info("Lock-step: waiting for a node that publishes %s.", bus.resolve(topic))
    wait(lambda: bool(bus.publishers(topic)) and ready())
    settled_at = bus.now_s() + _DISCOVERY_S
    wait(lambda: bus.now_s() > settled_at)


class Lockstep:
    """Counts the sweeps that an estimator has answered with a pose."""

    def __init__(
        self, bus: Bus, settings: Settings, wait: Wait, sweeps_begun: Callable[[], int]
    ) -> None:
        self._bus, self._settings, self._rig = bus, settings, settings.rig
        self._wait, self._sweeps_begun = wait, sweeps_begun
        self._topic = bus.resolve(topic := settings.live.lockstep_topic)
        self._answered = 0
        self._latest_ns: int | None = None
        self._unanswered_s = self._longest_wait_s = 0.0
        self._degradation, self._slack_sweeps = CLEAN, 0
        self._silent_at: int | None = None  # `_answered`, when an outage silenced the estimator
        self._told_of_skips = False
        bus.listen(topic, "nav_msgs/msg/Odometry", ESTIMATE_QOS, self._on_estimate)

    def allow_for(self, degradation: Degradation, rig: RigSettings) -> None:
        """An estimator may be unable to answer in an outage, or before a late sensor catches up."""
        awaited = (name for name, sensor in rig.enabled.items() if sensor.type not in MAY_LAG)
        offsets_ns = [0, *(degradation.of(name).offset_ns for name in awaited)]
        self._slack_sweeps = round((max(offsets_ns) - min(offsets_ns)) / self._settings.sweep_ns)
        self._degradation = degradation

    def meet(self, consumers_ready: Condition) -> None:
        _meet(self._bus, self._wait, self._settings.live.lockstep_topic, consumers_ready)

    def wait_for(self, sweeps: int) -> None:
        """Waits until that many sweeps are answered, or the estimator seems to be initialising."""
        sweeps -= self._slack_sweeps
        if self._near_outage(sweeps - 1, sweeps):
            self._wait_in_outage(sweeps)
            return
        risk, timeout_s = self._bus.loss_risk(self._rig), self._settings.simulation.timeout_s
        if risk:
            timeout_s = min(timeout_s, _TIMEOUT_AT_RISK_S)
        running = self._answered > (self._silent_at or 0)
        patience_s = timeout_s if running else min(timeout_s, _FIRST_ANSWER_S)
        if self._answers(sweeps, patience_s) or self._bus.interrupted:
            return
        self._unanswered_s += patience_s
        if self._unanswered_s < timeout_s:
            return
        silence = f"nothing has come on {self._topic} for {timeout_s:g} s"
        if risk:
            raise KittiCarlaError(f"{silence}: sweeps are being lost. {risk}")
        raise KittiCarlaError(
            f"{silence}. Look at the estimator, or raise simulation.timeout_s if it is merely "
            "slow. If it runs on another machine, `kitti-carla doctor` there tests its buffers."
        )

    def _wait_in_outage(self, sweeps: int) -> None:
        """Keeps step with an estimator that does without the sensor, and else waits only once."""
        patience_s = max(_FIRST_ANSWER_S, 3 * self._longest_wait_s)
        if self._answered != self._silent_at and not self._answers(sweeps, patience_s):
            self._silent_at, self._unanswered_s = self._answered, 0.0

    def _answers(self, sweeps: int, patience_s: float) -> bool:
        began_s = self._bus.now_s()
        self._wait(lambda: self._answered >= sweeps or self._bus.now_s() > began_s + patience_s)
        if self._answered >= sweeps:
            self._longest_wait_s = max(self._longest_wait_s, self._bus.now_s() - began_s)
        return self._answered >= sweeps

    def _near_outage(self, first: int, stop: int) -> bool:
        """Whether an outage touches these sweeps, or the ones that their answers wait for."""
        sweep_ns, margin = self._settings.sweep_ns, 1 + self._slack_sweeps
        span_ns = START_NS + (first - margin) * sweep_ns, START_NS + (stop + margin) * sweep_ns
        return any(faults.is_out(*span_ns) for faults in self._degradation.sensors.values())

    def _on_estimate(self, data: bytes) -> None:
        settings, stamp_ns = self._settings, cdr.stamp_of(data)
        # An estimator may stamp a sweep's pose with its start, its middle or its last point.
        sweep = (stamp_ns - START_NS + _ROUNDING_NS) // settings.sweep_ns
        if sweep > self._sweeps_begun():
            raise KittiCarlaError(
                f"a pose on {self._topic} is stamped {stamp_ns / 1e9:.3f} s, which the drive "
                "has not reached. An estimator must copy the stamps of its input, or set "
                "use_sim_time; restart one that has seen an earlier drive."
            )
        skips = self._latest_ns is not None and stamp_ns - self._latest_ns > 1.5 * settings.sweep_ns
        if skips and not self._near_outage(self._answered, sweep):
            self._on_skip(f"{self._topic} has no pose for sweep {self._answered}")
        self._latest_ns = max(stamp_ns, self._latest_ns or 0)
        self._answered = max(self._answered, sweep + 1)

    def _on_skip(self, symptom: str) -> None:
        if risk := self._bus.loss_risk(self._rig):
            raise KittiCarlaError(f"{symptom}: sweeps are being lost. {risk}")
        if not self._told_of_skips:
            self._told_of_skips = True
            log.warning(
                "%s. The estimator skips sweeps, or they do not reach it: if it runs on another "
                "machine, `kitti-carla doctor` there tests its buffers.",
                symptom,
            )


class Commands:
    """Hands out a command before each sweep: the latest one, or in lock-step the next in turn.

    In lock-step the controller answers each sweep once, and its answer to sweep k takes effect in
    sweep k + 2, however long it took.
    """

    def __init__(self, bus: Bus, wait: Wait, lockstep: bool) -> None:
        self._bus, self._wait, self._lockstep = bus, wait, lockstep
        self._topic = bus.resolve(COMMANDS)
        self._inbox: deque[bytes] = deque(maxlen=_COMMANDS_DEPTH)
        self._silent = self._told_of_queue = False
        # Best effort is the one policy that every publisher serves, but lock-step must lose none.
        qos = Qos(_COMMANDS_DEPTH, reliable=lockstep)
        bus.listen(COMMANDS, "geometry_msgs/msg/Twist", qos, lambda data: self._inbox.append(data))
        log.info("The ego obeys geometry_msgs/Twist on %s, and brakes without it.", self._topic)

    def before_sweep(self, sweep: int) -> tuple[float, float] | None:
        """The speed and the yaw rate, or None for silence."""
        if not self._lockstep:
            twist = self._inbox[-1] if self._inbox else None
            self._inbox.clear()
        else:
            if sweep == 0:
                _meet(self._bus, self._wait, COMMANDS)
            twist = self._next() if sweep >= LEAD_SWEEPS else None
        if twist is None:
            return None
        speed_mps, *_, yaw_rate_radps = cdr.decode_twist(twist)
        return speed_mps, yaw_rate_radps

    def _next(self) -> bytes | None:
        deadline = self._bus.now_s() + (0 if self._silent else _COMMAND_PATIENCE_S)
        self._wait(lambda: bool(self._inbox) or self._bus.now_s() >= deadline)
        if not self._inbox and not self._silent:
            log.warning(
                "Nothing has come on %s for %g s, so the ego brakes and the drive goes on. It "
                "may not repeat from here.",
                *(self._topic, _COMMAND_PATIENCE_S),
            )
        if len(self._inbox) > _COMMANDS_BEHIND and not self._told_of_queue:
            self._told_of_queue = True
            log.warning("Commands are queueing up: in lock-step each sweep takes exactly one.")
        self._silent = not self._inbox
        return self._inbox.popleft() if self._inbox else None
