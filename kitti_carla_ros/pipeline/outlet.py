"""Where a drive or a replay sends its messages."""

import itertools
import os
from collections.abc import Iterable
from typing import Protocol

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.messages import encode_links
from kitti_carla_ros.bags.naming import TF, TF_STATIC
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.topics import CLOCK, ODOMETRY
from kitti_carla_ros.pipeline.backpressure import Producer
from kitti_carla_ros.pipeline.bus import Bus, Publisher, Qos
from kitti_carla_ros.pipeline.pacing import Pacer
from kitti_carla_ros.recorded.records import EndRecord, StartRecord
from kitti_carla_ros.recorded.topics import TF_SPECS, data_topics
from kitti_carla_ros.sensors.base import Message

_LINGER_S = 2.0
_SLICES_A_LOOK = 10  # for subscribers; asking costs half as much as sending


class Outlet(Protocol):
    run: str  # tells this drive's messages from another's

    @property
    def interrupted(self) -> bool: ...

    def ready(self) -> bool:
        """Waits until whoever must get everything is there. False if interrupted."""

    def start(self, record: StartRecord) -> None: ...

    def before_sweep(self, sweeps: int) -> tuple[float, float] | None:
        """Waits until the sweep after so many may begin. Returns a controller's command for it."""

    def send(self, messages: Iterable[Message]) -> None:
        """Sends one slice's messages."""

    def end(self, record: EndRecord, *, at_once: bool = False) -> None:
        """`at_once` waits for nobody, and is safe from any thread."""


class Topics:
    """The outlet of a node: topics, at the pace of its consumers."""

    def __init__(self, bus: Bus, producer: Producer, pacer: Pacer) -> None:
        self._bus, self._producer, self._pacer, self.run = bus, producer, pacer, producer.run
        self._data: dict[str, Publisher] = {}
        self._tf: Publisher | None = None
        self._heard, self._slices = False, itertools.count()

    @property
    def interrupted(self) -> bool:
        return self._bus.interrupted

    def ready(self) -> bool:
        return self._producer.wait_for_consumers()

    def start(self, record: StartRecord) -> None:
        bus = self._bus
        require_no_other_clock(bus)
        for topic, (msgtype, depth) in data_topics(record.rig, record.timing).items():
            self._data[topic] = bus.publisher(topic, msgtype, Qos(depth, kept=True))
        self._clock = bus.publisher(CLOCK, "rosgraph_msgs/msg/Clock", Qos(1))
        msgtype, depth = TF_SPECS[TF]
        if record.settings.live.publish_tf:
            self._tf = bus.publisher(TF, msgtype, Qos(depth))
        static = bus.publisher(TF_STATIC, msgtype, Qos(1, kept=True))
        static.publish(encode_links(START_NS, record.rig.links))
        self._pacer.allow_for(record)
        self._producer.start(record)

    def before_sweep(self, sweeps: int) -> tuple[float, float] | None:
        self._pacer.sweeps, self._slices = sweeps, itertools.count()
        return self._pacer.before_sweep()

    def send(self, messages: Iterable[Message]) -> None:
        self._pacer.before_slice()
        for topic, data in messages:
            if topic == ODOMETRY:
                self._send_clock_and_tf(data)
            self._data[topic].publish(data)

    def _send_clock_and_tf(self, odometry: bytes) -> None:
        """Sends them once anyone has listened. Our own nodes read neither."""
        if not self._heard and next(self._slices) % _SLICES_A_LOOK == 0:
            publishers = filter(None, (self._clock, self._tf))
            self._heard = any(publisher.get_subscription_count() for publisher in publishers)
        if self._heard:
            stamp_ns, motion = cdr.decode_odometry(odometry)
            self._clock.publish(cdr.encode_clock(stamp_ns))
            if self._tf:
                self._tf.publish(cdr.encode_tf(stamp_ns, motion[:7]))

    def end(self, record: EndRecord, *, at_once: bool = False) -> None:
        self._pacer.sweeps = record.sweeps
        if record.outcome == "complete":
            self._pacer.wait_for_last_answer()
        (self._producer.end_at_once if at_once else self._producer.end)(record)
        # A subscriber's last messages may still have to be resent.
        deadline = self._bus.now_s() + _LINGER_S
        for publisher in self._data.values():
            self._bus.flush(publisher, max(0.0, deadline - self._bus.now_s()))


def require_no_other_clock(bus: Bus) -> None:
    """Refuses a domain in which /clock is taken, also by a bridge on another machine."""
    if bus.publishers(CLOCK):
        raise domain_taken()


def domain_taken() -> KittiCarlaError:
    return KittiCarlaError(
        f"another bridge or bag player is running in ROS domain {ros_domain()}, and their data "
        "would mix. Stop it, or give this run another ROS_DOMAIN_ID."
    )


def ros_domain() -> str:
    return os.environ.get("ROS_DOMAIN_ID") or "0"
