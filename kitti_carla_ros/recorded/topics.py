"""The topics of a recording, and how many messages each must hold."""

import math

from kitti_carla_ros.bags.naming import TF, TF_STATIC, TopicSpec
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.topics import FRAMES, ODOMETRY
from kitti_carla_ros.recorded.assembly import WINDOW_SWEEPS
from kitti_carla_ros.sensors.base import EVERY_SLICE, Topic
from kitti_carla_ros.settings.rig import RigSettings

STRING = "std_msgs/msg/String"
RECORDING_SPEC = TopicSpec(STRING, 2)
TF_SPECS = {
    TF: TopicSpec("tf2_msgs/msg/TFMessage", 100),  # as tf2's own broadcaster
    TF_STATIC: TopicSpec("tf2_msgs/msg/TFMessage", 1),
}


def rig_topics(rig: RigSettings) -> dict[str, Topic]:
    """What the bridge publishes for the recorder, in the order in which that reads it."""
    topics = {ODOMETRY: Topic("nav_msgs/msg/Odometry", EVERY_SLICE), FRAMES: Topic(STRING, None)}
    for name, sensor in rig.enabled.items():
        topics |= sensor.topics(name)
    return topics


def data_topics(rig: RigSettings, timing: Timing) -> dict[str, TopicSpec]:
    """Those topics, each deep enough for all that the bridge can be ahead."""
    return {
        name: TopicSpec(topic.msgtype, (WINDOW_SWEEPS + 1) * _most_a_sweep(topic, timing))
        for name, topic in rig_topics(rig).items()
    }


def _most_a_sweep(topic: Topic, timing: Timing) -> int:
    if topic.rate_hz is None:
        return 1
    if topic.rate_hz == EVERY_SLICE:
        return timing.slices_per_sweep
    # Readings are small, and tools that fetch them in bursts need the depth.
    least = timing.slices_per_sweep if topic.row else 0
    return max(least, math.ceil(topic.rate_hz * timing.sweep_ns / 1e9) + 1)
