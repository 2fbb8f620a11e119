"""The topics of a recording. Names without a leading slash are relative to the namespace."""

from kitti_carla_ros.bags.naming import TopicSpec
from kitti_carla_ros.core.sample import split_stream
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.recording.assembly import WINDOW_SWEEPS
from kitti_carla_ros.settings.rig import RigSettings

RECORDING = "recording"
FRAMES = "ground_truth/frames"
ODOMETRY = "ground_truth/odometry"
GNSS = "gnss"
RECORDING_SPEC = TopicSpec("std_msgs/msg/String", 2)


def slices_topic(lidar: str) -> str:
    return f"{lidar}/slices"


def points_topic(lidar: str) -> str:
    """The de-skewed sweeps. They are live only, as are the raw ones."""
    return f"{lidar}/points"


def raw_points_topic(lidar: str) -> str:
    return f"{lidar}/points_raw"


def image_topic(stream: str) -> str:
    camera, kind = split_stream(stream)
    return f"camera/{camera}/{kind or 'image_raw'}"


def info_topic(camera: str) -> str:
    return f"camera/{camera}/camera_info"


def bias_topic(imu: str) -> str:
    """A noisy IMU's true bias. Its readings' topic is its bare name."""
    return f"ground_truth/{imu}/bias"


def imu_topics(rig: RigSettings) -> list[str]:
    return [*rig.imus, *(bias_topic(name) for name, imu in rig.imus.items() if imu.model.noisy)]


def data_topics(rig: RigSettings, timing: Timing) -> dict[str, TopicSpec]:
    """What the bridge publishes for the recorder, in the order in which that reads it."""
    sweeps = WINDOW_SWEEPS + 1
    slices = sweeps * timing.slices_per_sweep
    return {
        ODOMETRY: TopicSpec("nav_msgs/msg/Odometry", slices),
        **{slices_topic(n): TopicSpec("sensor_msgs/msg/PointCloud2", slices) for n in rig.lidars},
        FRAMES: TopicSpec("std_msgs/msg/String", sweeps),
        **{image_topic(s): TopicSpec("sensor_msgs/msg/Image", sweeps) for s in rig.streams},
        **{info_topic(n): TopicSpec("sensor_msgs/msg/CameraInfo", sweeps) for n in rig.cameras},
        **dict.fromkeys(imu_topics(rig), TopicSpec("sensor_msgs/msg/Imu", slices)),
        GNSS: TopicSpec("sensor_msgs/msg/NavSatFix", sweeps),
    }
