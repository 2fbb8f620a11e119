"""What the ROS wheels lack."""
