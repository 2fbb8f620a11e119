"""What every node shares: start-up, parameters, signals, polling, and a truthful exit status."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

import rclpy
from builtin_interfaces.msg import Time
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.expand_topic_name import expand_topic_name
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.validate_full_topic_name import validate_full_topic_name
from std_msgs.msg import Header

from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.pipeline.bus import LONGEST_NAP_S, NAP_S, Qos
from kitti_carla_ros.ros.clouds import raw_sweep_bytes
from kitti_carla_ros.ros.delivery import Buffers
from kitti_carla_ros.ros.fastdds_profile import tuned_profile
from kitti_carla_ros.settings.arguments import FIELDS, Options, help_of, is_setting, options_of
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.stopping import STOP_SIGNALS
from kitti_carla_ros.system.tuning import never_collected, reuse_freed_memory

log = logging.getLogger(__name__)

_SERVICE_PERIOD_S = 0.05
_BATCH = 50  # messages from one topic before the others get their turn


def message_class(msgtype: str) -> type:
    package, _, name = msgtype.split("/")
    found: type = getattr(importlib.import_module(f"{package}.msg"), name)
    return found


def profile_of(qos: Qos) -> QoSProfile:
    return QoSProfile(
        depth=qos.depth,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if qos.kept else DurabilityPolicy.VOLATILE,
        reliability=ReliabilityPolicy.RELIABLE if qos.reliable else ReliabilityPolicy.BEST_EFFORT,
    )


def transient_local_qos(depth: int) -> QoSProfile:
    """Reliable, with a history that a subscriber gets however late discovery finds it."""
    return profile_of(Qos(depth, kept=True))


def header_at(stamp_ns: int, frame_id: str) -> Header:
    seconds, nanoseconds = divmod(int(stamp_ns), 1_000_000_000)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def stamp_ns_of(header: Header) -> int:
    return int(header.stamp.sec * 1_000_000_000 + header.stamp.nanosec)


class Runtime:
    """A node as the pipeline's `Bus`.

    It is polled, since an executor's wake-up costs more than a 1000 Hz message itself.
    """

    interrupted = False  # the class's is set by a signal, which may come before there is a node

    def __init__(self, node: Node) -> None:
        self.node = node
        self.buffers = Buffers.of_this_process(rclpy.get_rmw_implementation_identifier())
        self._subscriptions: list[Any] = []
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._served_at = self._busy_at = 0.0
        # Launchers give every node all arguments, as text. Each declares its own, with their types.
        self.given: dict[str, Any] = {}
        for name, parameter in node.get_parameters_by_prefix("").items():
            if name in FIELDS or is_setting(name):
                node.undeclare_parameter(name)
                value = parameter.value
                value = value.strip() if isinstance(value, str) else value  # launch adds a space
                self.given |= {} if value in (None, "") else {name: value}

    def options(self, *names: str) -> Options:
        """Validates the arguments, and declares those that this node uses."""
        options = options_of(self.given)
        for name in names:
            self.declare(name, getattr(options, name))
        return options

    def declare(self, name: str, value: Any, *, settable: bool = False) -> None:
        described = name in FIELDS and FIELDS[name].description
        text = help_of(name) if described else "see config/default.yaml"
        # Dynamic, since `ros2 param set` sends 2 as an integer.
        descriptor = ParameterDescriptor(
            description=text, read_only=not settable, dynamic_typing=settable
        )
        self.node.declare_parameter(name, value, descriptor, ignore_override=True)

    def publisher(self, topic: str, msgtype: str, qos: Qos) -> Any:
        return self.node.create_publisher(message_class(msgtype), topic, profile_of(qos))

    def flush(self, publisher: Any, timeout_s: float) -> None:
        publisher.wait_for_all_acked(Duration(seconds=timeout_s))

    def listen(self, topic: str, msgtype: str, qos: Qos, callback: Callable[[bytes], None]) -> None:
        self.subscribe(message_class(msgtype), topic, callback, profile_of(qos), raw=True)

    def subscribe(
        self,
        msgtype: type,
        topic: str,
        callback: Callable[[Any], None],
        qos: QoSProfile | int,
        *,
        raw: bool = False,
    ) -> None:
        self._subscriptions.append(
            self.node.create_subscription(msgtype, topic, callback, qos, raw=raw)
        )

    def poll(self) -> bool:
        busy = False
        for subscription in self._subscriptions:
            take, msgtype, raw = (
                subscription.handle.take_message,
                subscription.msg_type,
                subscription.raw,
            )
            for _ in range(_BATCH):
                if (taken := take(msgtype, raw)) is None:
                    break
                subscription.callback(taken[0])
                busy = True
        # Services and timers.
        if time.monotonic() - self._served_at > _SERVICE_PERIOD_S:
            self._served_at = time.monotonic()
            self._executor.spin_once(timeout_sec=0)
        return busy

    def step(self, nap_s: float = NAP_S, longest_s: float = LONGEST_NAP_S) -> bool:
        busy = self.poll()
        if busy:
            self._busy_at = time.monotonic()
        else:
            time.sleep(
                min(nap_s + (time.monotonic() - self._busy_at) / 8, longest_s, LONGEST_NAP_S)
            )
        return busy

    def now_s(self) -> float:
        return awake_s()

    def resolve(self, topic: str) -> str:
        node = self.node
        try:
            validate_full_topic_name(
                expand_topic_name(topic, node.get_name(), node.get_namespace())
            )
        except (InvalidTopicNameException, ValueError) as error:
            raise KittiCarlaError(f"correct the estimator's topic. {error}") from None
        return str(node.resolve_topic_name(topic))

    def publishers(self, topic: str) -> list[str]:
        found = self.node.get_publishers_info_by_topic(self.resolve(topic))
        return [publisher.node_name for publisher in found]

    def loss_risk(self, rig: RigSettings) -> str:
        # The accumulator's buffers are the ones that count, and it sizes them as the bridge does.
        if not (risk := self.buffers.risk(raw_sweep_bytes(rig))):
            return ""
        for lidar in rig.lidars:
            for topic in (topics.points_topic(lidar), topics.raw_points_topic(lidar)):
                for end in self.node.get_subscriptions_info_by_topic(self.resolve(topic)):
                    if end.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                        return (
                            f"{end.node_name} subscribes best-effort, and may lose sweeps. {risk}"
                        )
        return ""

    def close(self) -> None:
        self.node.destroy_node()
        rclpy.shutdown()


class _ToRos(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties a severity to the line that logs it.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def run_node(
    name: str, work: Callable[[Runtime], int], *, sends_sweeps: bool = False, batch: bool = True
) -> NoReturn:
    """Runs `work` in a node of that name, and exits with its status.

    A node that sends sweeps or images gets a large shared-memory segment. `batch` is for all but
    one that a person interacts with.
    """
    reuse_freed_memory()
    # The same share of the CPU, but a thread that a message wakes no longer interrupts its sender.
    with contextlib.suppress(OSError):  # some sandboxes forbid it
        os.sched_setscheduler(0, os.SCHED_BATCH if batch else os.SCHED_OTHER, os.sched_param(0))
    # rclpy's own handlers would close the publishers before the node has said goodbye.
    for number in STOP_SIGNALS:
        # Launchers stop nodes with the other two, so only a hang-up may stay ignored.
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, lambda *_: setattr(Runtime, "interrupted", True))
    with never_collected(), tuned_profile(sends_sweeps=sends_sweeps):
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        runtime = Runtime(
            Node(
                name,
                namespace=topics.NAMESPACE,
                automatically_declare_parameters_from_overrides=True,
            )
        )
    logger = logging.getLogger("kitti_carla_ros")
    logger.addHandler(_ToRos(runtime.node))
    logger.setLevel(logging.INFO)
    try:
        status = work(runtime)
    except (KittiCarlaError, OSError) as error:
        log.error("error: %s", error)
        status = 1
    except Exception:
        log.exception("error: this is a fault in kitti_carla; please report it.")
        status = 1
    runtime.close()
    sys.stdout.flush()
    # The CARLA client's threads can abort an interpreter that is shutting down.
    os._exit(status)
