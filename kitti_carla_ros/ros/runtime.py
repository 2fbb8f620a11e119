"""What every node shares: start-up, parameters, signals, polling, and a truthful exit status."""

import contextlib
import ctypes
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
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Header

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.ros.delivery import Buffers
from kitti_carla_ros.ros.fastdds_profile import tuned_profile
from kitti_carla_ros.ros.launching.specs import (
    BAG_SETTINGS,
    CONFIG,
    DRIVE_SETTINGS,
    EXPORT_SETTINGS,
    HANDED_SETTINGS,
    LIVE_SETTINGS,
    settings_of,
)
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.stopping import STOP_SIGNALS
from kitti_carla_ros.system.yaml_models import merged

log = logging.getLogger(__name__)

NAP_S, _LONGEST_NAP_S = 0.002, 0.02
_SERVICE_PERIOD_S = 0.05
_BATCH = 50  # messages from one topic before the others get their turn
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def transient_local_qos(depth: int) -> QoSProfile:
    """Reliable, with a history that a subscriber gets however late discovery finds it."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def header_at(stamp_ns: int, frame_id: str) -> Header:
    seconds, nanoseconds = divmod(int(stamp_ns), 1_000_000_000)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def stamp_ns_of(header: Header) -> int:
    return int(header.stamp.sec * 1_000_000_000 + header.stamp.nanosec)


class Runtime:
    """A node that is polled. An executor's wake-up costs more than a 1000 Hz message itself."""

    interrupted = False  # the process, by SIGINT or SIGTERM; the node decides how to end

    def __init__(self, node: Node) -> None:
        self.node = node
        self.buffers = Buffers.of_this_process(rclpy.get_rmw_implementation_identifier())
        self._subscriptions: list[Any] = []
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._served_at = self._busy_at = 0.0

    def parameter(self, name: str, default: str = "") -> str:
        """A parameter as text, whatever type ROS made of what the user typed."""
        if not self.node.has_parameter(name):
            self.node.declare_parameter(name, default, ParameterDescriptor(read_only=True))
        value = self.node.get_parameter(name).value
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    def lidars(self) -> list[str]:
        """The rig's LiDARs as the launcher names them, with KITTI's first."""
        return self.parameter("lidars", "velodyne").split(",")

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
        """Runs the callbacks of what has arrived. Returns whether anything had."""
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

    def step(self, nap_s: float = NAP_S) -> bool:
        """`poll`, and a nap if there was nothing to do, which grows with the silence."""
        busy = self.poll()
        if busy:
            self._busy_at = time.monotonic()
        else:
            time.sleep(min(nap_s + (time.monotonic() - self._busy_at) / 8, _LONGEST_NAP_S))
        return busy


def drive_settings(runtime: Runtime) -> Settings:
    """Those that a launcher has validated, or else those in the node's own parameters."""
    if handed := runtime.parameter(HANDED_SETTINGS):
        return Settings.model_validate_json(handed)
    arguments = (*DRIVE_SETTINGS, *EXPORT_SETTINGS, *BAG_SETTINGS, *CONFIG, *LIVE_SETTINGS)
    others: dict[str, Any] = {}
    for name, parameter in runtime.node.get_parameters_by_prefix("").items():
        is_setting = "." in name or (name in Settings.model_fields and name != "bag")
        if is_setting and name not in arguments and not name.startswith("qos_overrides."):
            change = parameter.value
            for key in reversed(name.split(".")):
                change = {key: change}
            others = merged(others, change)
    return settings_of({name: runtime.parameter(name) for name in arguments}, others)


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


def run_node(name: str, work: Callable[[Runtime], int], *, sends_sweeps: bool = False) -> NoReturn:
    """Runs `work` in a node of that name, and exits with its status.

    A node that sends sweeps or images gets a large shared-memory segment.
    """
    # Otherwise each image is mapped and unmapped, and its page faults cost more than its copy.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    # The same share of the CPU, but a thread that a message wakes no longer interrupts its sender.
    with contextlib.suppress(OSError):  # some sandboxes forbid it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # rclpy's own handlers would close the publishers before the node has said goodbye.
    for number in STOP_SIGNALS:
        # Launchers stop nodes with the other two, so only a hang-up may stay ignored.
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, lambda *_: setattr(Runtime, "interrupted", True))
    with tuned_profile(sends_sweeps=sends_sweeps):
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        runtime = Runtime(
            Node(name, namespace="/kitti", automatically_declare_parameters_from_overrides=True)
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
    runtime.node.destroy_node()
    rclpy.shutdown()
    sys.stdout.flush()
    # The CARLA client's threads can abort an interpreter that is shutting down.
    os._exit(status)
