"""Lock-step: the drive waits for an estimator's pose, or a controller's command, for each sweep."""

import logging
from collections import deque
from collections.abc import Callable

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.topics import COMMANDS
from kitti_carla_ros.pipeline.bus import Bus, Qos
from kitti_carla_ros.settings.drive import Settings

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
        self._unanswered_s = 0.0
        self._told_of_skips = False
        bus.listen(topic, "nav_msgs/msg/Odometry", ESTIMATE_QOS, self._on_estimate)

    def meet(self, consumers_ready: Condition) -> None:
        _meet(self._bus, self._wait, self._settings.live.lockstep_topic, consumers_ready)

    def wait_for(self, sweeps: int) -> None:
        """Waits until that many sweeps are answered, or the estimator seems to be initialising."""
        risk, timeout_s = self._bus.loss_risk(self._rig), self._settings.simulation.timeout_s
        if risk:
            timeout_s = min(timeout_s, _TIMEOUT_AT_RISK_S)
        patience_s = timeout_s if self._answered else min(timeout_s, _FIRST_ANSWER_S)
        deadline = self._bus.now_s() + patience_s
        self._wait(lambda: self._answered >= sweeps or self._bus.now_s() > deadline)
        if self._answered >= sweeps or self._bus.interrupted:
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
        if self._latest_ns is not None and stamp_ns - self._latest_ns > 1.5 * settings.sweep_ns:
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
