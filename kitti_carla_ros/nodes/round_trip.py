"""The doctor's two nodes: `send BYTES` stands in for the accumulator, `answer` for an estimator."""

import dataclasses
import json
import signal
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import rclpy
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.ros.runtime import (
    Runtime,
    header_at,
    run_node,
    stamp_ns_of,
    transient_local_qos,
)

_POLICIES = {"reliable": ReliabilityPolicy.RELIABLE, "best_effort": ReliabilityPolicy.BEST_EFFORT}
_MESSAGES = 20
_DISCOVERY_S, _SETTLE_S, _LAST_ANSWER_S = 20.0, 1.0, 5.0
_PAIR_PERIOD_S = 0.2


def _send(runtime: Runtime, size: int) -> int:
    payload = np.zeros((1, size), np.uint8)
    trips = {}
    for name in _POLICIES:
        trips[name.replace("_", "-")] = trip = _trip(runtime, name, payload)
        if not trip["found"]:
            break
    print(json.dumps({"buffers": dataclasses.asdict(runtime.buffers), "trips": trips}))
    return 0


def _trip(runtime: Runtime, topic: str, payload: Array) -> dict[str, float]:
    def wait(done: Callable[[], bool], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not done() and time.monotonic() < deadline and not runtime.interrupted:
            runtime.step(0.0005)
        return done()

    took_ns: list[int] = []
    runtime.subscribe(
        Header,
        f"{topic}/answer",
        lambda answer: took_ns.append(time.monotonic_ns() - stamp_ns_of(answer)),
        transient_local_qos(_MESSAGES),
    )
    publisher = runtime.node.create_publisher(Image, topic, _MESSAGES)
    found = wait(lambda: publisher.get_subscription_count() > 0, _DISCOVERY_S)
    if found:
        wait(lambda: False, _SETTLE_S)  # for the other side to find us too
        for number in range(_MESSAGES):
            publisher.publish(cdr.encode_image(time.monotonic_ns(), "", payload))
            if number % 2:  # in pairs, as lock-step sends them
                wait(lambda: False, _PAIR_PERIOD_S)
        wait(lambda: len(took_ns) == _MESSAGES, _LAST_ANSWER_S)
    median_ms = statistics.median(took_ns or [0]) / 1e6
    return {"found": found, "sent": _MESSAGES, "answered": len(took_ns), "median_ms": median_ms}


def _answer() -> None:
    """Answers each message. It avoids `run_node`, since an estimator does not get our profile."""
    stopped: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stopped.append(number))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("answer")
    for topic, policy in _POLICIES.items():
        answer = node.create_publisher(
            Header, f"{topic}/answer", transient_local_qos(_MESSAGES)
        ).publish
        node.create_subscription(
            Image,
            topic,
            lambda data, answer=answer: answer(header_at(cdr.stamp_of(data), "")),
            QoSProfile(depth=_MESSAGES, reliability=policy),
            raw=True,
        )
    while not stopped:
        rclpy.spin_once(node, timeout_sec=0.1)
    node.destroy_node()
    rclpy.shutdown()


if __name__ == "__main__":
    if sys.argv[1] == "answer":
        _answer()
    else:
        run_node("send", lambda runtime: _send(runtime, int(sys.argv[2])), sends_sweeps=True)
