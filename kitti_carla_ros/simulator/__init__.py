"""The CARLA client's side of a drive: the world, its traffic, the ego and its sensors.

What leaves this package is in ROS's axes.
"""

from kitti_carla_ros.system.extras import require_carla

require_carla()
