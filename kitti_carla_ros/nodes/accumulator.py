"""The accumulator: slices become sweeps, as a driver gives them and de-skewed."""

import logging
from collections.abc import Iterable

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.duration import Duration
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

from kitti_carla_ros.bags.cdr import encode_cloud
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.core.sweep import Sweep, raw_points
from kitti_carla_ros.pipeline.backpressure import Consumer, expected_rig
from kitti_carla_ros.pipeline.bus import LONGEST_NAP_S, Qos
from kitti_carla_ros.recorded.degraded_frames import FrameFaults
from kitti_carla_ros.recorded.records import StartRecord
from kitti_carla_ros.recorded.streams import Streams
from kitti_carla_ros.recorded.topics import data_topics
from kitti_carla_ros.ros.clouds import (
    coloured_points,
    deskewed_points,
    warm_up,
)
from kitti_carla_ros.ros.displays import Displays, diagnostics
from kitti_carla_ros.ros.runtime import Runtime, run_node
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.share import share_file

log = logging.getLogger("kitti_carla_ros.nodes.accumulator")

_DEPTH = 5
# Slices cost less in batches, so the node looks often only for a sweep's last ones.
_LONG_NAP_S, _SHORT_NAP_S, _NEARLY = 0.008, 0.0003, 0.8
_REPORT_EVERY_SWEEPS = 10
# `ros2 bag play` waits for nobody, so hold more than the bridge's window; but less than the
# assembler's horizon, beyond which one topic that is ahead gives up on the others.
_DEPTH_FACTOR = 3


class LidarPublishers:
    """One LiDAR's sweeps. Each form is built only while someone subscribes to it."""

    def __init__(self, node: Node, lidar: str) -> None:
        self._points = node.create_publisher(PointCloud2, topics.points_topic(lidar), _DEPTH)
        self._raw = node.create_publisher(PointCloud2, topics.raw_points_topic(lidar), _DEPTH)
        self._coloured = node.create_publisher(PointCloud2, f"{lidar}/points_colour", 1)

    def awaited(self) -> bool:
        return bool(self._points.get_subscription_count() or self._raw.get_subscription_count())

    def watched(self) -> bool:
        return self.awaited() or bool(self._coloured.get_subscription_count())

    def publish(self, sample: Sample, sweep: Sweep, frame_id: str, T_base_lidar: Array) -> None:
        if self._points.get_subscription_count():
            points = deskewed_points(sample, sweep, T_base_lidar)
            self._points.publish(encode_cloud(sample.stamp_ns, frame_id, points))
        if self._raw.get_subscription_count():
            self._raw.publish(encode_cloud(int(sweep.stamps_ns[0]), frame_id, raw_points(sweep)))
        if self._coloured.get_subscription_count():
            points = coloured_points(deskewed_points(sample, sweep, T_base_lidar))
            self._coloured.publish(encode_cloud(sample.stamp_ns, frame_id, points))

    def flush(self) -> None:
        for publisher in (self._points, self._raw):
            publisher.wait_for_all_acked(Duration(seconds=1))


class Accumulator:
    def __init__(self, runtime: Runtime, lidars: Iterable[str]) -> None:
        node = runtime.node
        self._runtime = runtime
        # At once, so that subscribers have found them by the first sweep.
        self._lidars = {name: LidarPublishers(node, name) for name in lidars}
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._displays = Displays(node)
        self._whole = self._lost = 0
        self._told_of_risk = False

    def follow(self, consumer: Consumer, start: StartRecord) -> None:
        rig, streams = start.rig, Streams(start, with_images=False)
        faults = FrameFaults(start.as_recorded, start.degradation)
        for name in rig.lidars.keys() - self._lidars.keys():
            self._lidars[name] = LidarPublishers(self._runtime.node, name)
        self._displays.show_cameras(rig)
        specs = data_topics(rig, start.timing)
        for topic, read in streams.readers.items():
            msgtype, depth = specs[topic]
            self._runtime.listen(topic, msgtype, Qos(_DEPTH_FACTOR * depth, kept=True), read)
        assembler = streams.assembler
        nap_s = _LONG_NAP_S
        while consumer.listen(assembler.sweeps_done, nap_s):
            for frame in faults.remaining(assembler.ready()):
                self._publish(frame, rig, faults)
            nap_s = LONGEST_NAP_S
            if any(publishers.awaited() for publishers in self._lidars.values()):
                nap_s = _SHORT_NAP_S if assembler.progress > _NEARLY else _LONG_NAP_S
        for frame in faults.last(assembler.finish(consumer.end.sweeps if consumer.end else 0)):
            self._publish(frame, rig, faults)
        for publishers in self._lidars.values():
            publishers.flush()
        if self._lost and not self._runtime.interrupted:
            raise KittiCarlaError(
                f"{self._lost} of {self._whole + self._lost} sweeps were lost. `kitti-carla replay "
                "BAG` loses none. For `ros2 bag play`, lower its --rate, and add: --delay 3 "
                f"--qos-profile-overrides-path {share_file('config/bag_play_qos.yaml')}"
            )

    def _publish(self, frame: Sample | Gap, rig: RigSettings, faults: FrameFaults) -> None:
        if not self._told_of_risk and (risk := self._runtime.loss_risk(rig)):
            self._told_of_risk = True
            log.warning(risk)
        if isinstance(frame, Gap):
            self._lost += 1
            log.warning("No sweep at %.3f s: %s.", frame.stamp_ns / 1e9, frame.reason)
        else:
            self._whole += 1
            if self._displays.draws_sweeps() or any(p.watched() for p in self._lidars.values()):
                frame = faults.measure(frame)
                for name, sweep in frame.sweeps.items():
                    mount = rig.lidars[name].frame, rig.geometry.lidars[name]
                    self._lidars[name].publish(frame, sweep, *mount)
            self._displays.publish(frame)
        if (self._whole + self._lost) % _REPORT_EVERY_SWEEPS == 1:
            values: dict[str, object] = {"whole_sweeps": self._whole, "lost_sweeps": self._lost}
            fault = "sweeps were lost" if self._lost else ""
            self._diagnostics.publish(diagnostics(frame.stamp_ns, "accumulator", fault, values))


def _work(runtime: Runtime) -> int:
    run = runtime.options("run").run
    warm_up()
    accumulator = Accumulator(runtime, expected_rig(runtime, run).lidars)
    consumer = Consumer(runtime, "accumulator", run)
    if (start := consumer.wait_for_start()) is None:
        return 0
    try:
        accumulator.follow(consumer, start)
    finally:
        consumer.leave()
    if not (consumer.end or runtime.interrupted):
        raise KittiCarlaError(
            "the drive broke off: its bridge or player stopped early, or its bag was cut off."
        )
    return 0


if __name__ == "__main__":
    run_node("accumulator", _work, sends_sweeps=True)
