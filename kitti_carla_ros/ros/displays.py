"""Topics for viewers, built only while someone subscribes."""

import importlib
import math
from collections.abc import Iterable
from importlib.util import find_spec
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from nav_msgs.msg import Path
from rclpy.node import Node
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.objects import BOX_EDGES, UNIT_CORNERS, TrueObject
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.ros.overlay import true_colour_rgb
from kitti_carla_ros.ros.pictures import Overlay, Segmentation
from kitti_carla_ros.ros.runtime import header_at
from kitti_carla_ros.settings.rig import RigSettings

_MAX_PATH_POSES = 2000
_SHOWN_WITHIN_M = 100.0
_EDGE_ENDS = UNIT_CORNERS[[corner for edge in BOX_EDGES for corner in edge]]


def diagnostics(stamp_ns: int, name: str, fault: str, values: dict[str, object]) -> DiagnosticArray:
    status = DiagnosticStatus(
        level=DiagnosticStatus.WARN if fault else DiagnosticStatus.OK,
        name=f"kitti_carla: {name}",
        message=fault or "OK",
        hardware_id="kitti_carla",
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )
    return DiagnosticArray(header=header_at(stamp_ns, ""), status=[status])


def pose_message(position: tuple[float, ...], quat_xyzw: tuple[float, ...]) -> Pose:
    (x, y, z), (qx, qy, qz, qw) = map(float, position), map(float, quat_xyzw)
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


class Box(NamedTuple):
    kind: str
    score: float
    instance: str  # empty where it is unknown
    pose: Pose
    size_lwh: tuple[float, float, float]


class PathDisplay:
    """Publishes a path, and thins it as it grows, so that an endless drive has a bounded cost."""

    def __init__(self, node: Node, topic: str) -> None:
        self._publisher = node.create_publisher(Path, topic, 1)
        self._poses: list[PoseStamped] = []
        self._count, self._stride = 0, 1

    def add(self, stamp_ns: int, T_map_body: Array) -> None:
        header = header_at(stamp_ns, "map")
        pose = pose_message(tuple(T_map_body[:3, 3]), tuple(quat_xyzw_of(T_map_body)))
        latest = PoseStamped(header=header, pose=pose)
        if self._publisher.get_subscription_count():
            self._publisher.publish(Path(header=header, poses=[*self._poses, latest]))
        if self._count % self._stride == 0:
            self._poses.append(latest)
        self._count += 1
        if len(self._poses) > _MAX_PATH_POSES:
            self._poses, self._stride = self._poses[::2], self._stride * 2


class BoxPublisher:
    """Publishes boxes as vision_msgs/Detection3DArray, where that package is installed."""

    def __init__(self, node: Node, topic: str) -> None:
        self._publisher = None
        if find_spec("vision_msgs"):
            self._types = importlib.import_module("vision_msgs.msg")
            self._publisher = node.create_publisher(self._types.Detection3DArray, topic, 5)

    def publish(self, header: Header, boxes: Iterable[Box]) -> None:
        if not (self._publisher and self._publisher.get_subscription_count()):
            return
        message = self._types.Detection3DArray(header=header)
        for kind, score, instance, pose, (length, width, height) in boxes:
            result = self._types.ObjectHypothesisWithPose()
            result.hypothesis.class_id, result.hypothesis.score = kind, float(score)
            box = self._types.Detection3D(header=header, results=[result], id=instance)
            result.pose.pose = box.bbox.center = pose
            box.bbox.size = Vector3(x=float(length), y=float(width), z=float(height))
            message.detections.append(box)
        self._publisher.publish(message)


class Displays:
    def __init__(self, node: Node) -> None:
        self._markers = node.create_publisher(MarkerArray, "objects/markers", 1)
        self._boxes = BoxPublisher(node, "ground_truth/objects")
        self._path = PathDisplay(node, "ground_truth/path")
        self._node = node
        self._pictures: list[Overlay | Segmentation] = []

    def show_cameras(self, rig: RigSettings) -> None:
        kinds = Overlay, Segmentation
        self._pictures = [kind(self._node, rig, name) for name in rig.cameras for kind in kinds]

    def draws_sweeps(self) -> bool:
        return any(isinstance(p, Overlay) and p.watched() for p in self._pictures)

    def publish(self, sample: Sample) -> None:
        assert sample.trajectory is not None
        T_map_base = sample.trajectory.at(sample.stamp_ns)[0]
        self._path.add(sample.stamp_ns, T_map_base)
        for picture in self._pictures:
            picture.add(sample)
        boxes = (
            Box(o.kind, 1.0, str(o.instance), pose_message(o.centre_map, o.quat_xyzw), o.size_lwh)
            for o in sample.objects or ()
        )
        self._boxes.publish(header_at(sample.stamp_ns, "map"), boxes)
        if self._markers.get_subscription_count():
            ego_map = T_map_base[:3, 3].tolist()
            near = [
                o
                for o in sample.objects or ()
                if math.dist(o.centre_map, ego_map) < _SHOWN_WITHIN_M
            ]
            clear = Marker(header=header_at(sample.stamp_ns, "map"), action=Marker.DELETEALL)
            self._markers.publish(
                MarkerArray(markers=[clear, *(_box(o, sample.stamp_ns) for o in near)])
            )


def _box(item: TrueObject, stamp_ns: int) -> Marker:
    red, green, blue = (value / 255 for value in true_colour_rgb(item.kind))
    return Marker(
        header=header_at(stamp_ns, "map"),
        ns=item.kind,
        id=item.instance,
        type=Marker.LINE_LIST,
        pose=pose_message(item.centre_map, item.quat_xyzw),
        scale=Vector3(x=0.05),
        color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
        points=[Point(x=x, y=y, z=z) for x, y, z in (_EDGE_ENDS * item.size_lwh).tolist()],
    )
