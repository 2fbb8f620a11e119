"""The ROS 2 nodes. Each connects topics and parameters to code that needs no ROS."""

import os

from kitti_carla_ros.ros.wheels.setup import require_ros

# Before NumPy loads: our matrices are tiny, and idle BLAS threads spin on the simulator's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Here, so that every node can import ROS packages by their real names.
require_ros()
