"""One module for each kind of sensor: its settings, its model, its topics and their codec."""

from kitti_carla_ros.sensors.base import Sensor
from kitti_carla_ros.sensors.camera import CameraSettings
from kitti_carla_ros.sensors.gnss import GnssSettings
from kitti_carla_ros.sensors.imu import ImuSettings
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.sensors.radar import RadarSettings
from kitti_carla_ros.sensors.wheel_odometry import WheelOdometrySettings

# By the `type` that a rig gives a sensor.
KINDS: dict[str, type[Sensor]] = {
    "lidar": LidarSettings,
    "camera": CameraSettings,
    "imu": ImuSettings,
    "gnss": GnssSettings,
    "wheel_odometry": WheelOdometrySettings,
    "radar": RadarSettings,
}
