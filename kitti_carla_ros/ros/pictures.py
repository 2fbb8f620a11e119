"""Images for viewers. Their sources are subscribed to only while they are watched."""

import math
from collections import deque
from functools import cached_property

from geometry_msgs.msg import Pose
from rclpy.node import Node
from sensor_msgs.msg import Image
from visualization_msgs.msg import Marker, MarkerArray

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.classes import COLOURS_RGB
from kitti_carla_ros.core.geometry import Array, pose_matrix, transform_points
from kitti_carla_ros.core.objects import UNIT_CORNERS
from kitti_carla_ros.core.rectification import Rectifier, undistorted
from kitti_carla_ros.core.sample import Sample, stream_name
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.ros.on_demand import OnDemandSubscription
from kitti_carla_ros.ros.overlay import PREDICTED_RGB, Box, overlay
from kitti_carla_ros.ros.runtime import stamp_ns_of, transient_local_qos
from kitti_carla_ros.settings.rig import RigSettings

_IMAGE_DEPTH = 5
# How many sweeps the detector may lag before the overlay goes out without its boxes.
_HELD_SWEEPS = 10


def xyz_quat_of(pose: Pose) -> tuple[float, ...]:
    at, quat = pose.position, pose.orientation
    return at.x, at.y, at.z, quat.x, quat.y, quat.z, quat.w


class Overlay:
    """A camera's undistorted image with the sweeps, the true boxes and the detector's."""

    def __init__(self, node: Node, rig: RigSettings, camera: str) -> None:
        self._node, self._rig, self._camera = node, rig, camera
        self._publisher = node.create_publisher(Image, f"camera/{camera}/overlay", 1)
        self._samples: deque[Sample] = deque(maxlen=_HELD_SWEEPS)
        self._sweep_ns = round(1e9 / rig.frames_hz)
        a_sweep = math.ceil((rig.cameras[camera].rate_hz or rig.frames_hz) / rig.frames_hz)
        self._images: dict[int, tuple[int, Array]] = {}  # by sweep, the one nearest its middle
        self._predictions: deque[tuple[int, list[Box]]] = deque(maxlen=_HELD_SWEEPS)
        image_topic = topics.image_topic(camera)
        self._taps = [
            (
                OnDemandSubscription(node, Image, image_topic, self._on_image, raw=True),
                transient_local_qos(_IMAGE_DEPTH * a_sweep),
            ),
            (
                OnDemandSubscription(
                    node, MarkerArray, topics.DETECTIONS, self._on_detections, raw=False
                ),
                _HELD_SWEEPS,
            ),
        ]

    def watched(self) -> bool:
        return bool(self._publisher.get_subscription_count())

    def add(self, sample: Sample) -> None:
        if not self.watched():
            for tap, _ in self._taps:
                tap.close()
            self._samples.clear()
            self._images.clear()
            return
        self._samples.append(sample)
        for tap, qos in self._taps:
            tap.open(qos)
            tap.drain()
        self._draw()

    @cached_property
    def _rectifier(self) -> Rectifier:
        view = self._rig.geometry.cameras[self._camera]
        return Rectifier(view, undistorted(view))

    def _on_image(self, data: bytes) -> None:
        stamp_ns = cdr.stamp_of(data)
        sweep = self._sweep_of(stamp_ns)
        middle_ns = START_NS + sweep * self._sweep_ns + self._sweep_ns // 2
        kept = self._images.get(sweep)
        if kept is None or abs(stamp_ns - middle_ns) < abs(kept[0] - middle_ns):
            self._images[sweep] = cdr.decode_image(data)
        if len(self._images) > _HELD_SWEEPS + _IMAGE_DEPTH:
            del self._images[min(self._images)]
        self._draw()

    def _sweep_of(self, stamp_ns: int) -> int:
        return (stamp_ns - START_NS) // self._sweep_ns

    def _on_detections(self, message: MarkerArray) -> None:
        if message.markers:
            boxes = [_box_of(marker) for marker in message.markers if marker.type == Marker.CUBE]
            self._predictions.append((stamp_ns_of(message.markers[-1].header), boxes))
            self._draw()

    def _draw(self) -> None:
        """Draws the newest frame that has all its parts, and drops older ones.

        A frame during which a slow camera took no image is never drawn.
        """
        predictions = dict(self._predictions)
        ready = [own for own in self._samples if self._sweep_of(own.stamp_ns) in self._images]
        if self._node.count_publishers(self._node.resolve_topic_name(topics.DETECTIONS)):
            overdue = ready[:1] if len(self._samples) == _HELD_SWEEPS else []
            ready = [sample for sample in ready if sample.stamp_ns in predictions] or overdue
        if not ready:
            return
        sample, stamp_ns = ready[-1], ready[-1].stamp_ns
        while self._samples and self._samples[0].stamp_ns <= stamp_ns:
            self._samples.popleft()
        boxes, rig, rectifier = predictions.get(stamp_ns, []), self._rig, self._rectifier
        measured = self._camera == rig.kitti.left
        image_ns, image = self._images[self._sweep_of(stamp_ns)]
        picture = overlay(
            rectifier(image), sample, rig.geometry, rectifier.target, boxes, measured, image_ns
        )
        self._publisher.publish(
            cdr.encode_image(
                image_ns, topics.optical_frame(rig.cameras[self._camera].frame), picture
            )
        )


def _box_of(marker: Marker) -> Box:
    pose, size = xyz_quat_of(marker.pose), (marker.scale.x, marker.scale.y, marker.scale.z)
    corners_lidar = transform_points(pose_matrix(pose[:3], pose[3:]), UNIT_CORNERS * size)
    return Box(corners_lidar, PREDICTED_RGB, f"{marker.ns} {marker.text}")


class Segmentation:
    """The semantic image in Cityscapes' colours. As class numbers, viewers show it black."""

    def __init__(self, node: Node, rig: RigSettings, camera: str) -> None:
        self._frame = topics.optical_frame(rig.cameras[camera].frame)
        self._publisher = node.create_publisher(Image, f"camera/{camera}/semantic_colour", 1)
        self._tap = OnDemandSubscription(
            node, Image, topics.image_topic(stream_name(camera, "semantic")), self._paint, raw=True
        )

    def add(self, _: Sample) -> None:
        if self._publisher.get_subscription_count():
            self._tap.open(1)
            self._tap.drain()
        else:
            self._tap.close()

    def _paint(self, data: bytes) -> None:
        stamp_ns, classes = cdr.decode_image(data)
        self._publisher.publish(
            cdr.encode_image(stamp_ns, self._frame, COLOURS_RGB.take(classes, 0))
        )
