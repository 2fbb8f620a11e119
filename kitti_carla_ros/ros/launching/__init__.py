"""What each launch file starts, and a launcher for machines without `ros2 launch`."""
