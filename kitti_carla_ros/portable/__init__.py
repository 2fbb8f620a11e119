"""Internal. What the ROS wheels lack, and a launcher for machines without ros2 launch."""
