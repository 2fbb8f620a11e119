"""The detector: 3D boxes for each de-skewed sweep."""

import logging
import math
import os
import time
from collections import deque

import numpy as np
from geometry_msgs.msg import Vector3
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.encoding import Detection
from kitti_carla_ros.detection.results import DISPLAY_SCORE
from kitti_carla_ros.detection.runtime import SHIPPED_NOTICE, Detector
from kitti_carla_ros.detection.settings import model_file
from kitti_carla_ros.pipeline.backpressure import expected_rig
from kitti_carla_ros.ros.displays import Box, BoxPublisher, pose_message
from kitti_carla_ros.ros.runtime import Runtime, run_node

log = logging.getLogger("kitti_carla_ros.nodes.detector")

_FIELDS = ("x", "y", "z", "intensity")
# Cool colours, since the true boxes are green, red and yellow.
_COLOURS = {"Car": (0.2, 0.5, 1.0), "Pedestrian": (1.0, 0.3, 1.0), "Cyclist": (0.1, 1.0, 1.0)}


def points_of(cloud: PointCloud2) -> Array:
    if missing := set(_FIELDS) - {field.name for field in cloud.fields}:
        raise KittiCarlaError(
            f"the cloud has no field {' or '.join(sorted(missing))}; "
            f"give the detector a topic with {', '.join(_FIELDS)}."
        )
    points = cdr.points_of(cloud)
    return np.column_stack([points[name] for name in _FIELDS])


def box_of(detection: Detection) -> Box:
    x, y, z, length, width, height, yaw = detection.box_lidar.tolist()
    pose = pose_message((x, y, z), (0, 0, math.sin(yaw / 2), math.cos(yaw / 2)))
    return Box(detection.type, detection.score, "", pose, (length, width, height))


def markers_of(boxes: list[Box], header: Header) -> MarkerArray:
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for number, box in enumerate(boxes):
        (red, green, blue), (length, width, height) = _COLOURS[box.kind], box.size_lwh
        marker = Marker(
            header=header,
            ns=box.kind,
            id=number,
            type=Marker.CUBE,
            pose=box.pose,
            scale=Vector3(x=length, y=width, z=height),
            color=ColorRGBA(r=red, g=green, b=blue, a=0.5),
            text=f"{box.score:.2f}",
        )
        markers.append(marker)
    return MarkerArray(markers=markers)


def _work(runtime: Runtime) -> int:
    options = runtime.options("model", "provider", "run")
    markers = runtime.node.create_publisher(MarkerArray, topics.DETECTIONS, 5)
    objects = BoxPublisher(runtime.node, "detections/objects")
    # Half the cores stay with the simulator, but one thread alone is too slow on older processors.
    cores = len(os.sched_getaffinity(0))
    threads = max(min(2, cores), cores // 2)
    detector = Detector(model_file(options.model or "shipped", ".onnx"), options.provider, threads)
    if not options.model:
        log.info(SHIPPED_NOTICE)
    # Only the newest sweep: a slow model skips some, and never falls behind or stalls the drive.
    newest: deque[PointCloud2] = deque(maxlen=1)
    if not (rig := expected_rig(runtime, options.run)).lidars:
        raise KittiCarlaError(
            "the detector reads a LiDAR's sweeps, and this rig has none; add one to sensors, or "
            "run without the detector."
        )
    topic = topics.points_topic(rig.kitti.lidar)
    runtime.subscribe(PointCloud2, topic, lambda cloud: newest.append(cloud), 1)
    sweeps, spent_s = 0, 0.0
    while not runtime.interrupted:
        runtime.step()
        if newest:
            cloud, start = newest.pop(), time.perf_counter()
            boxes = list(map(box_of, detector.detect(points_of(cloud), DISPLAY_SCORE)))
            markers.publish(markers_of(boxes, cloud.header))
            objects.publish(cloud.header, boxes)
            sweeps, spent_s = sweeps + 1, spent_s + time.perf_counter() - start
    if sweeps:
        log.info(
            "The detector answered %d sweeps, in %.1f ms each.", sweeps, 1e3 * spent_s / sweeps
        )
    return 0


if __name__ == "__main__":
    run_node("detector", _work)
