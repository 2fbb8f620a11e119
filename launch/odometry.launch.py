"""KISS-ICP or your own odometry, scored as it runs. `--show-args` lists the arguments."""

from kitti_carla_ros.portable.live_plans import ODOMETRY
from kitti_carla_ros.portable.ros_launch import launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(ODOMETRY)
