"""Images and LiDAR rays."""
