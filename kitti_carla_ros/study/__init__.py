"""Odometry studies without ROS: estimators on stored drives, by condition, in one table."""
