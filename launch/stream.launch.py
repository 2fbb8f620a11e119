"""Bridge and accumulator, until stopped. `--show-args` lists the arguments."""

from kitti_carla_ros.portable.live_plans import STREAM
from kitti_carla_ros.portable.ros_launch import launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(STREAM)
