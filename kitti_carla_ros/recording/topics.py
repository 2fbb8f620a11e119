"""The topics of a recording. Names without a leading slash are relative to the namespace."""

from kitti_carla_ros.bags.naming import TopicSpec
from kitti_carla_ros.recording.assembly import WINDOW_SWEEPS
from kitti_carla_ros.settings.drive import Settings

RECORDING = "recording"
FRAMES = "ground_truth/frames"
ODOMETRY = "ground_truth/odometry"
SLICES = "velodyne/slices"
POINTS, RAW_POINTS = "velodyne/points", "velodyne/points_raw"  # live only
IMU = "imu"
GNSS = "gnss"


RECORDING_SPEC = TopicSpec("std_msgs/msg/String", 2)


def image_topic(stream: str) -> str:
    side, _, kind = stream.partition("_")
    return f"camera/{side}/{kind or 'image_raw'}"


def info_topic(side: str) -> str:
    return f"camera/{side}/camera_info"


def data_topics(settings: Settings) -> dict[str, TopicSpec]:
    """What the bridge publishes for the recorder, in the order in which that reads it."""
    sweeps = WINDOW_SWEEPS + 1
    slices = sweeps * settings.timing.slices_per_sweep
    cameras = settings.cameras
    return {
        ODOMETRY: TopicSpec("nav_msgs/msg/Odometry", slices),
        SLICES: TopicSpec("sensor_msgs/msg/PointCloud2", slices),
        FRAMES: TopicSpec("std_msgs/msg/String", sweeps),
        **{image_topic(s): TopicSpec("sensor_msgs/msg/Image", sweeps) for s in cameras.streams},
        **{info_topic(s): TopicSpec("sensor_msgs/msg/CameraInfo", sweeps) for s in cameras.sides},
        IMU: TopicSpec("sensor_msgs/msg/Imu", slices),
        GNSS: TopicSpec("sensor_msgs/msg/NavSatFix", sweeps),
    }
