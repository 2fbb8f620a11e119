"""Serves the namespace's topics to Foxglove. Each is subscribed to only while a panel shows it."""

import logging
import queue
import socket
import time
from pathlib import Path
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import TF, TF_STATIC
from kitti_carla_ros.bags.standard_types import definition_of, is_standard
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.pipeline.backpressure import expected_rig
from kitti_carla_ros.ros.foxglove_layout import foxglove_layout
from kitti_carla_ros.ros.on_demand import OnDemandSubscription
from kitti_carla_ros.ros.runtime import Runtime, message_class, run_node
from kitti_carla_ros.system.extras import require

log = logging.getLogger("kitti_carla_ros.nodes.foxglove")

_GLOBAL_TOPICS = (TF, TF_STATIC, "/diagnostics")
_SMALL_AND_FREQUENT = (TF, TF_STATIC, topics.slices_topic(""), topics.odometry_topic(""))
_DISCOVERY_PERIOD_S, _CLOCK_PERIOD_S = 0.5, 0.02
# Messages kept for a slow client, which then loses the oldest. The SDK's 1024 could be gigabytes.
_BACKLOG = 256


class Relay:
    """Relays topics to Foxglove as serialised bytes; the client decodes them."""

    def __init__(self, runtime: Runtime) -> None:
        import foxglove

        self._sdk, self._runtime = foxglove, runtime
        self._channels: dict[str, tuple[Any, OnDemandSubscription]] = {}
        self._open: set[str] = set()
        self._joined: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._now_ns = 0
        clock_qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        runtime.subscribe(Clock, "/clock", self._on_clock, clock_qos, raw=True)

    def serve(self, host: str, port: int, layout: Path) -> None:
        server = self._start(host, port)
        log.info("Open ws://%s:%d in Foxglove, with the layout %s", host, server.port, layout)
        discovered_at = timed_at = 0.0
        while not self._runtime.interrupted:
            now = time.monotonic()
            if now - discovered_at > _DISCOVERY_PERIOD_S or not self._joined.empty():
                discovered_at = now
                self._advertise()
                self._follow_clients()
            if self._now_ns and now - timed_at > _CLOCK_PERIOD_S:
                timed_at = now
                server.broadcast_time(self._now_ns)
            self._runtime.poll()
            if not sum(self._channels[topic][1].drain() for topic in self._open):
                time.sleep(_CLOCK_PERIOD_S / 2)
        server.stop()

    def _start(self, host: str, port: int) -> Any:
        joined = self._joined

        class Listener(self._sdk.websocket.ServerListener):  # type: ignore[misc, name-defined]
            def on_subscribe(self, _: Any, channel: Any) -> None:
                joined.put(channel.topic)

        try:
            return self._sdk.start_server(
                name="kitti_carla",
                host=socket.gethostbyname(host),
                port=port,
                capabilities=[self._sdk.Capability.Time],
                server_listener=Listener(),
                message_backlog_size=_BACKLOG,
            )
        except (RuntimeError, OSError) as error:
            raise KittiCarlaError(
                f"cannot serve Foxglove on {host}:{port} ({error}); name another foxglove_address."
            ) from None

    def _on_clock(self, data: bytes) -> None:
        self._now_ns = cdr.stamp_of(data)

    def _advertise(self) -> None:
        node = self._runtime.node
        prefix = node.get_namespace().rstrip("/") + "/"
        for topic, (msgtype, *_) in node.get_topic_names_and_types():
            ours = topic.startswith(prefix) and not topic.startswith(prefix + "internal/")
            wanted = (ours or topic in _GLOBAL_TOPICS) and is_standard(msgtype)
            if wanted and topic not in self._channels:
                self._add_channel(topic, msgtype)

    def _add_channel(self, topic: str, msgtype: str) -> None:
        try:
            found = message_class(msgtype)
        except (ImportError, AttributeError):  # another machine's package
            return
        definition = definition_of(msgtype)
        schema = self._sdk.Schema(name=msgtype, encoding="ros2msg", data=definition.encode())
        channel = self._sdk.Channel(topic, schema=schema, message_encoding="cdr")

        def forward(data: bytes) -> None:
            channel.log(data, log_time=self._now_ns)

        self._channels[topic] = (
            channel,
            OnDemandSubscription(self._runtime.node, found, topic, forward, raw=True),
        )

    def _follow_clients(self) -> None:
        node = self._runtime.node
        while not self._joined.empty():
            # Subscribing anew is what brings a second client the latched messages.
            self._close(self._joined.get())
        for topic, (channel, tap) in self._channels.items():
            if not channel.has_sinks():
                self._close(topic)
            elif topic not in self._open and node.count_publishers(topic):
                tap.open(_qos_for(node, topic))
                self._open.add(topic)

    def _close(self, topic: str) -> None:
        self._channels[topic][1].close()
        self._open.discard(topic)


def _qos_for(node: Node, topic: str) -> QoSProfile:
    """The strongest QoS that all publishers offer, since best effort loses large images."""
    publishers = node.get_publishers_info_by_topic(topic)
    offers = [publisher.qos_profile for publisher in publishers]
    inertial = any(publisher.topic_type == "sensor_msgs/msg/Imu" for publisher in publishers)
    frequent = inertial or topic.endswith(_SMALL_AND_FREQUENT)
    qos = QoSProfile(depth=_BACKLOG // 2 if frequent else 2)
    if any(offer.reliability != ReliabilityPolicy.RELIABLE for offer in offers):
        qos.reliability = ReliabilityPolicy.BEST_EFFORT
    if offers and all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers):
        qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
    return qos


def _work(runtime: Runtime) -> int:
    options = runtime.options("foxglove_address", "run")
    require("foxglove", "foxglove")
    layout = foxglove_layout(expected_rig(runtime, options.run))
    Relay(runtime).serve(*options.host_and_port, layout)
    return 0


if __name__ == "__main__":
    run_node("foxglove", _work)
