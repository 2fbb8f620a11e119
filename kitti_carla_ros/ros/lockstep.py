"""Lock-step: the drive waits for an estimator to answer each sweep with a pose."""

import logging
from collections.abc import Callable, Iterable

from nav_msgs.msg import Odometry
from rclpy.exceptions import InvalidTopicNameException
from rclpy.expand_topic_name import expand_topic_name
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.validate_full_topic_name import validate_full_topic_name

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.recording import topics
from kitti_carla_ros.ros.clouds import raw_sweep_bytes
from kitti_carla_ros.ros.runtime import Runtime, stamp_ns_of
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.clock import awake_s

log = logging.getLogger(__name__)

# An estimator with an IMU needs readings from after a sweep's end before it can answer.
LEAD_SWEEPS = 2
# Best effort is the one policy that every publisher serves.
ESTIMATE_QOS = QoSProfile(depth=2000, reliability=ReliabilityPolicy.BEST_EFFORT)
# Some estimators spend their first sweeps on initialising, and answer none of them.
_FIRST_ANSWER_S = 3.0
# Where sweeps are likely to be lost, a long silence means that they were.
_TIMEOUT_AT_RISK_S = 10.0
# That we have discovered the estimator does not mean that it has discovered all our nodes.
DISCOVERY_S = 1.0
_ROUNDING_NS = 1000  # of a stamp that has been through floating-point seconds

Condition = Callable[[], bool]


def topic_named(node: Node, name: str) -> str:
    """The full name of a topic that the user typed."""
    try:
        validate_full_topic_name(expand_topic_name(name, node.get_name(), node.get_namespace()))
    except (InvalidTopicNameException, ValueError) as error:
        raise KittiCarlaError(f"correct the estimator's topic. {error}") from None
    return str(node.resolve_topic_name(name))


def best_effort_subscribers(node: Node, lidars: Iterable[str]) -> list[str]:
    """The nodes that take sweeps without asking for lost packets to be resent."""
    return [
        subscription.node_name
        for lidar in lidars
        for topic in (topics.points_topic(lidar), topics.raw_points_topic(lidar))
        for subscription in node.get_subscriptions_info_by_topic(node.resolve_topic_name(topic))
        if subscription.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
    ]


class Lockstep:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        wait: Callable[[Condition], None],
        sweeps_begun: Callable[[], int],
    ) -> None:
        """`wait` keeps the node running until a condition holds, or it is interrupted."""
        self._runtime, self._settings = runtime, settings
        self._wait, self._sweeps_begun = wait, sweeps_begun
        self._topic = topic_named(runtime.node, settings.live.lockstep_topic)
        self._answered = 0
        self._latest_ns: int | None = None
        self._unanswered_s = 0.0
        self._told_of_skips = False
        # The accumulator's buffers are the ones that count, and it sizes them as this node does.
        self._risk = runtime.buffers.risk(raw_sweep_bytes(settings.rig))
        self._lidars = list(settings.rig.lidars)
        runtime.subscribe(Odometry, self._topic, self._on_estimate, ESTIMATE_QOS)

    def meet(self, consumers_ready: Condition) -> None:
        """Waits until the estimator and our own nodes have found each other."""
        node = self._runtime.node
        if not node.count_publishers(self._topic):
            log.info("Lock-step: waiting for a node that publishes %s.", self._topic)
            self._wait(lambda: node.count_publishers(self._topic) > 0)
        self._wait(consumers_ready)
        settled_at = awake_s() + DISCOVERY_S
        self._wait(lambda: awake_s() > settled_at)

    def wait_for(self, sweeps: int) -> None:
        """Waits until that many sweeps are answered, or the estimator seems to be initialising."""
        at_risk, timeout_s = self._at_risk(), self._settings.simulation.timeout_s
        if at_risk:
            timeout_s = min(timeout_s, _TIMEOUT_AT_RISK_S)
        patience_s = timeout_s if self._answered else min(timeout_s, _FIRST_ANSWER_S)
        deadline = awake_s() + patience_s
        self._wait(lambda: self._answered >= sweeps or awake_s() > deadline)
        if self._answered >= sweeps or self._runtime.interrupted:
            return
        self._unanswered_s += patience_s
        if self._unanswered_s < timeout_s:
            return
        silence = f"nothing has come on {self._topic} for {timeout_s:g} s"
        if at_risk:
            raise self._lost(silence)
        raise KittiCarlaError(
            f"{silence}. Look at the estimator, or raise simulation.timeout_s if it is merely "
            "slow. If it runs on another machine, `kitti-carla doctor` there tests its buffers."
        )

    def _at_risk(self) -> bool:
        return bool(self._risk and best_effort_subscribers(self._runtime.node, self._lidars))

    def _lost(self, symptom: str) -> KittiCarlaError:
        return KittiCarlaError(
            f"{symptom}: sweeps are being lost on their way to its best-effort subscription. "
            f"{self._risk}"
        )

    def _on_estimate(self, estimate: Odometry) -> None:
        settings, stamp_ns = self._settings, stamp_ns_of(estimate.header)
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
        if self._at_risk():
            raise self._lost(symptom)
        if not self._told_of_skips:
            self._told_of_skips = True
            log.warning(
                "%s. The estimator skips sweeps, or they do not reach it: if it runs on another "
                "machine, `kitti-carla doctor` there tests its buffers.",
                symptom,
            )
