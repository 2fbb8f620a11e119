"""The topic on which a controller or a keyboard drives the ego."""

import logging
from collections import deque
from collections.abc import Callable

from geometry_msgs.msg import Twist
from rclpy.qos import QoSProfile, ReliabilityPolicy

from kitti_carla_ros.ros.lockstep import DISCOVERY_S, LEAD_SWEEPS, Condition
from kitti_carla_ros.ros.runtime import Runtime
from kitti_carla_ros.system.clock import awake_s

log = logging.getLogger(__name__)

COMMANDS = "cmd_vel"
_DEPTH = 10_000
_PATIENCE_S = 10.0
_BEHIND = 20


class Commands:
    """Hands out a command before each sweep: the latest one, or in lock-step the next in turn.

    In lock-step the controller answers each sweep once, and its answer to sweep k takes effect in
    sweep k + 2, however long it took.
    """

    def __init__(self, runtime: Runtime, wait: Callable[[Condition], None], lockstep: bool) -> None:
        self._node, self._wait, self._lockstep = runtime.node, wait, lockstep
        self._topic = self._node.resolve_topic_name(COMMANDS)
        self._inbox: deque[Twist] = deque(maxlen=_DEPTH)
        self._silent = self._told_of_queue = False
        # Best effort is the one policy that every publisher serves, but lock-step must lose none.
        policy = ReliabilityPolicy.RELIABLE if lockstep else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=_DEPTH, reliability=policy)
        runtime.subscribe(Twist, COMMANDS, lambda twist: self._inbox.append(twist), qos)
        log.info("The ego obeys geometry_msgs/Twist on %s, and brakes without it.", self._topic)

    def before_sweep(self, sweep: int) -> tuple[float, float] | None:
        """The speed and the yaw rate, or None for silence."""
        if not self._lockstep:
            twist = self._inbox[-1] if self._inbox else None
            self._inbox.clear()
        else:
            if sweep == 0:
                self._meet()
            twist = self._next() if sweep >= LEAD_SWEEPS else None
        return twist and (twist.linear.x, twist.angular.z)

    def _meet(self) -> None:
        if not self._node.count_publishers(self._topic):
            log.info("Lock-step: waiting for a node that publishes %s.", self._topic)
        self._wait(lambda: self._node.count_publishers(self._topic) > 0)
        settled_at = awake_s() + DISCOVERY_S
        self._wait(lambda: awake_s() > settled_at)

    def _next(self) -> Twist | None:
        deadline = awake_s() + (0 if self._silent else _PATIENCE_S)
        self._wait(lambda: bool(self._inbox) or awake_s() >= deadline)
        if not self._inbox and not self._silent:
            log.warning(
                "Nothing has come on %s for %g s, so the ego brakes and the drive goes on. It "
                "may not repeat from here.",
                *(self._topic, _PATIENCE_S),
            )
        if len(self._inbox) > _BEHIND and not self._told_of_queue:
            self._told_of_queue = True
            log.warning("Commands are queueing up: in lock-step each sweep takes exactly one.")
        self._silent = not self._inbox
        return self._inbox.popleft() if self._inbox else None
