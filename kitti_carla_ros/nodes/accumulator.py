"""The accumulator: slices become sweeps, as a driver gives them and de-skewed."""

import logging

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.duration import Duration
from sensor_msgs.msg import PointCloud2, PointField
from sensor_msgs_py.point_cloud2 import create_cloud

from kitti_carla_ros.bags import topics
from kitti_carla_ros.bags.cdr import POINT_FIELD_TYPES, encode_slice
from kitti_carla_ros.bags.streams import Streams
from kitti_carla_ros.core.clouds import deskewed_points, raw_points, warm_up
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.core.settings import Settings
from kitti_carla_ros.nodes.displays import Displays
from kitti_carla_ros.nodes.handshake import Consumer
from kitti_carla_ros.nodes.outputs import message_class
from kitti_carla_ros.nodes.pacing import diagnostics
from kitti_carla_ros.nodes.runtime import Runtime, header_at, kept, run_node

log = logging.getLogger("kitti_carla_ros.nodes.accumulator")

_DEPTH = 5
# Slices cost less in batches, so the node looks often only for a sweep's last ones.
_LONG_NAP_S, _SHORT_NAP_S, _NEARLY = 0.008, 0.0003, 0.8
_REPORT_EVERY_SWEEPS = 10


def cloud_of(points: Array, stamp_ns: int) -> PointCloud2:
    fields = [
        PointField(
            name=name, offset=field[1], datatype=POINT_FIELD_TYPES[field[0].str[1:]], count=1
        )
        for name, field in (points.dtype.fields or {}).items()
    ]
    cloud = create_cloud(header_at(stamp_ns, "velodyne"), fields, points)
    cloud.is_dense = True  # LIO-SAM shuts down otherwise
    return cloud


class Accumulator:
    def __init__(self, runtime: Runtime) -> None:
        node = runtime.node
        self._runtime = runtime
        # At once, so that subscribers have found them by the first sweep.
        self._points = node.create_publisher(PointCloud2, "velodyne/points", _DEPTH)
        self._raw = node.create_publisher(PointCloud2, "velodyne/points_raw", _DEPTH)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._displays = Displays(node)
        self._whole = self._lost = 0

    def follow(self, consumer: Consumer, settings: Settings) -> None:
        streams = Streams(settings, with_images=False)
        specs = topics.data_topics(settings)
        for topic, read in streams.readers.items():
            msgtype, depth = specs[topic]
            self._runtime.subscribe(message_class(msgtype), topic, read, kept(depth), raw=True)
        T_base_lidar, assembler = settings.calibration.T_base_lidar, streams.assembler
        nap_s = _LONG_NAP_S
        while consumer.listen(assembler.sweeps_done, nap_s):
            for frame in assembler.ready():
                self._publish(frame, T_base_lidar)
            awaited = assembler.progress > _NEARLY and self._has_subscribers()
            nap_s = _SHORT_NAP_S if awaited else _LONG_NAP_S
        for frame in assembler.finish(consumer.end.sweeps if consumer.end else 0):
            self._publish(frame, T_base_lidar)
        for publisher in (self._points, self._raw):
            publisher.wait_for_all_acked(Duration(seconds=1))

    def _has_subscribers(self) -> bool:
        return bool(self._points.get_subscription_count() or self._raw.get_subscription_count())

    def _publish(self, frame: Sample | Gap, T_base_lidar: Array) -> None:
        if isinstance(frame, Gap):
            self._lost += 1
            log.warning("No sweep at %.3f s: %s.", frame.stamp_ns / 1e9, frame.reason)
        else:
            self._whole += 1
            if self._points.get_subscription_count():
                points = deskewed_points(frame, T_base_lidar)
                self._points.publish(encode_slice(frame.stamp_ns, points))  # the same fields
            if self._raw.get_subscription_count():
                self._raw.publish(cloud_of(raw_points(frame.sweep), frame.sweep.stamps_ns[0]))
            self._displays.publish(frame)
        if (self._whole + self._lost) % _REPORT_EVERY_SWEEPS == 1:
            values: dict[str, object] = {"whole_sweeps": self._whole, "lost_sweeps": self._lost}
            fault = "sweeps were lost" if self._lost else ""
            self._diagnostics.publish(diagnostics(frame.stamp_ns, "accumulator", fault, values))


def _work(runtime: Runtime) -> int:
    accumulator = Accumulator(runtime)
    consumer = Consumer(runtime, "accumulator", runtime.parameter("run"))
    warm_up()
    if (start := consumer.wait_for_start()) is None:
        return 0
    try:
        accumulator.follow(consumer, start.settings)
    finally:
        consumer.leave()
    return 0 if consumer.end or runtime.interrupted else 1


def main() -> None:
    run_node("accumulator", _work)


if __name__ == "__main__":
    main()
