"""Internal. Reading and writing bag files of any kind, without ROS."""
