"""Internal. From a bag to a KITTI dataset, with no ROS."""
