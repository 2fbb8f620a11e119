"""Internal. Thin ROS 2 nodes: convert, call, publish."""

from kitti_carla_ros.portable.ros import require_ros

# Here, so that every node can import ROS packages by their real names.
require_ros()
