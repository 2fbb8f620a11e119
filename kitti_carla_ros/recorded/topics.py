"""The topics of a recording, and how many messages each must hold."""

from kitti_carla_ros.bags.naming import TF, TF_STATIC, TopicSpec
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.topics import FRAMES, GNSS, ODOMETRY
from kitti_carla_ros.recorded.assembly import WINDOW_SWEEPS
from kitti_carla_ros.sensors.base import Topic
from kitti_carla_ros.sensors.gnss import GNSS_TOPIC
from kitti_carla_ros.settings.rig import RigSettings

STRING = "std_msgs/msg/String"
RECORDING_SPEC = TopicSpec(STRING, 2)
TF_SPECS = {
    TF: TopicSpec("tf2_msgs/msg/TFMessage", 100),  # as tf2's own broadcaster
    TF_STATIC: TopicSpec("tf2_msgs/msg/TFMessage", 1),
}


def rig_topics(rig: RigSettings) -> dict[str, Topic]:
    """What the bridge publishes for the recorder, in the order in which that reads it."""
    topics = {ODOMETRY: Topic("nav_msgs/msg/Odometry", True), FRAMES: Topic(STRING, False)}
    for name, sensor in rig.enabled.items():
        topics |= sensor.topics(name)
    return topics | {GNSS: GNSS_TOPIC}


def data_topics(rig: RigSettings, timing: Timing) -> dict[str, TopicSpec]:
    """Those topics, each deep enough for all that the bridge can be ahead."""
    sweeps = WINDOW_SWEEPS + 1
    return {
        name: TopicSpec(
            topic.msgtype, sweeps * (timing.slices_per_sweep if topic.every_slice else 1)
        )
        for name, topic in rig_topics(rig).items()
    }
