"""An ordinary subscriber to the de-skewed sweeps, which prints {sweep: delay in ms} as JSON.

python benchmarks/sweep_delay.py SETTINGS.yaml

A delay runs from the moment at which the bridge published a sweep's last slice, as DDS stamps it,
to the callback that holds the deserialised cloud.
"""

import json
import sys
import time
from typing import Any

from kitti_carla_ros.bags.cdr import stamp_of
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.ros.wheels.setup import require_ros
from kitti_carla_ros.settings.drive import Settings, load_settings


def delays_ms(settings: Settings) -> dict[int, float]:
    require_ros()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from sensor_msgs.msg import PointCloud2

    sent_ns: dict[int, int] = {}
    arrived_ns: dict[int, int] = {}

    def on_cloud(cloud: Any) -> None:
        stamp_ns = cloud.header.stamp.sec * 10**9 + cloud.header.stamp.nanosec
        arrived_ns[(stamp_ns - START_NS) // settings.sweep_ns] = time.time_ns()

    rclpy.init()
    listener = rclpy.create_node("listener", namespace="/kitti")
    listener.create_subscription(PointCloud2, "velodyne/points", on_cloud, 5)
    executor = SingleThreadedExecutor()
    executor.add_node(listener)
    # This node is never spun, so that a thousand slices a second do not hold up the callback.
    slices = rclpy.create_node("slice_clock", namespace="/kitti").create_subscription(
        PointCloud2, "velodyne/slices", print, 10 * settings.timing.slices_per_sweep, raw=True
    )
    while settings.frames - 1 not in sent_ns.keys() & arrived_ns.keys():
        executor.spin_once(timeout_sec=0.5)
        while taken := slices.handle.take_message(PointCloud2, True):
            sweeps, rest_ns = divmod(
                stamp_of(taken[0]) + settings.timing.slice_ns - START_NS, settings.sweep_ns
            )
            if rest_ns == 0:
                sent_ns[sweeps - 1] = taken[1]["source_timestamp"]
    return {n: (arrived - sent_ns[n]) / 1e6 for n, arrived in arrived_ns.items() if n in sent_ns}


if __name__ == "__main__":
    print(json.dumps(delays_ms(load_settings(sys.argv[1]))))
