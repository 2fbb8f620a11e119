"""Internal. KITTI's files and layouts, their checks and their metrics."""
