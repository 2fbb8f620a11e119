"""Internal. KITTI's metrics for odometry and detection."""
