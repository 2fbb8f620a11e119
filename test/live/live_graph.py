"""A user's node on the graph, with the middleware's default settings."""

import threading
import time

from drives import PATIENCE_S, small

import kitti_carla_ros.nodes  # noqa: F401  (puts the ROS packages on the path)

# isort: split
import rclpy
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import Trigger

from kitti_carla_ros.ros.runtime import message_class

FRAMES = 30
RIG_DRIVE = small(frames=FRAMES, cameras={"depth": True, "semantic": True})


class Graph:
    def __enter__(self):
        self._context = rclpy.Context()
        rclpy.init(context=self._context)
        self.node = rclpy.create_node("user", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        self.node.destroy_node()
        self._context.shutdown()

    def _spin(self):
        while not self._closing.is_set():
            self._executor.spin_once(timeout_sec=0.05)

    def collect(self, msgtype, topic, qos=100):
        """A list that fills as messages arrive. `msgtype` is as in "std_msgs/String"."""
        received = []
        self.node.create_subscription(type_named(msgtype), topic, received.append, qos)
        return received

    def call(self, service, kind=Trigger, **request):
        client = self.node.create_client(kind, service)
        assert client.wait_for_service(PATIENCE_S)
        future = client.call_async(kind.Request(**request))
        eventually(future.done)
        return future.result()


def type_named(msgtype):
    return message_class(msgtype.replace("/", "/msg/"))


def eventually(condition, timeout_s=PATIENCE_S):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stamp_ms(message):
    return round(message.header.stamp.sec * 1000 + message.header.stamp.nanosec / 1e6)


def latest(diagnostics, name):
    """The values of one node's newest report."""
    reports = [s for array in diagnostics for s in array.status if s.name.endswith(name)]
    return {item.key: item.value for item in reports[-1].values} if reports else {}
