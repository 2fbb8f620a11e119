"""A reliable subscriber, as RViz is, that sends itself the named signal in mid-drive."""

import signal
import sys

from live_graph import Graph, eventually

with Graph() as graph:
    streams = [
        graph.collect("tf2_msgs/TFMessage", "/tf"),
        graph.collect("sensor_msgs/PointCloud2", "/kitti/velodyne/slices"),
        graph.collect("sensor_msgs/PointCloud2", "/kitti/velodyne/points"),
        graph.collect("sensor_msgs/Image", "/kitti/camera/left/image_raw"),
    ]
    eventually(lambda: all(streams))
    print("struck", flush=True)
    signal.raise_signal(signal.Signals[sys.argv[1]])
