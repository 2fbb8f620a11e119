"""CARLA to KITTI through ROS 2."""

__version__ = "0.1.0"
