"""Everything that the bridge publishes of a drive."""

import importlib
import time
from collections.abc import Callable

import numpy as np
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, NavSatFix, NavSatStatus
from tf2_msgs.msg import TFMessage
from tf_transformations import quaternion_from_matrix

from kitti_carla_ros.bags import cdr, topics
from kitti_carla_ros.bags.standard_types import with_zero_padding
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL
from kitti_carla_ros.core.rig import Cameras
from kitti_carla_ros.core.settings import START_NS, Settings
from kitti_carla_ros.nodes.movable import MovablePublishers
from kitti_carla_ros.nodes.runtime import header_at, kept

_CLOCK = "/clock"
_TF_DEPTH = 100  # as tf2's own broadcaster
_LINGER_S = 2.0


def message_class(msgtype: str) -> type:
    package, _, name = msgtype.split("/")
    found: type = getattr(importlib.import_module(f"{package}.msg"), name)
    return found


def serialised(message: object) -> bytes:
    kind = type(message)
    msgtype = f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
    return with_zero_padding(serialize_message(message), msgtype)


def static_transforms(settings: Settings) -> TFMessage:
    links = [
        ("map", "odom", np.eye(4)),
        ("base_link", "imu_link", np.eye(4)),
        ("base_link", "velodyne", settings.calibration.T_base_lidar),
    ]
    for side in settings.cameras.sides:
        links.append(("base_link", f"camera_{side}", settings.cameras.T_base_camera(side)))
        links.append((f"camera_{side}", f"camera_{side}_optical", T_BODY_OPTICAL))
    message = TFMessage()
    for parent, child, T in links:
        x, y, z = T[:3, 3].tolist()
        qx, qy, qz, qw = map(float, quaternion_from_matrix(T))
        transform = Transform(
            translation=Vector3(x=x, y=y, z=z), rotation=Quaternion(x=qx, y=qy, z=qz, w=qw)
        )
        header = header_at(START_NS, parent)
        message.transforms.append(
            TransformStamped(header=header, child_frame_id=child, transform=transform)
        )
    return message


def camera_info(cameras: Cameras, side: str, stamp_ns: int) -> bytes:
    P = cameras.projection(side)
    info = CameraInfo(
        header=header_at(stamp_ns, f"camera_{side}_optical"),
        width=cameras.width,
        height=cameras.height,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=P[:, :3].ravel(),
        r=np.eye(3).ravel(),
        p=P.ravel(),
    )
    return serialised(info)


def gnss_fix(settings: Settings, stamp_ns: int, position: tuple[float, float, float]) -> bytes:
    fix = NavSatFix(
        header=header_at(stamp_ns, "imu_link"),
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX, service=NavSatStatus.SERVICE_GPS),
        position_covariance=np.eye(3).ravel() * settings.gnss.noise_m**2,
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN,
    )
    fix.latitude, fix.longitude, fix.altitude = position
    return serialised(fix)


class Outputs:
    """`publish[topic]` takes a serialised message."""

    def __init__(self, node: Node, settings: Settings) -> None:
        data = {
            topic: (message_class(msgtype), kept(depth))
            for topic, (msgtype, depth) in topics.data_topics(settings).items()
        }
        self._data_topics = list(data)
        # An acknowledged sweep proves that these have arrived, so a move loses nothing of them.
        heavy = topics.ODOMETRY, topics.SLICES, *map(topics.image_topic, settings.cameras.streams)
        movable: dict[str, tuple[type, QoSProfile | int]] = {t: data.pop(t) for t in heavy}
        movable[_CLOCK] = Clock, 1
        if settings.live.publish_tf:
            movable[topics.TF] = TFMessage, _TF_DEPTH
        self._movable = MovablePublishers(node, movable, others=data)
        self._fixed = {
            topic: node.create_publisher(msgtype, topic, qos)
            for topic, (msgtype, qos) in data.items()
        }
        self._bind()
        self._static = node.create_publisher(TFMessage, topics.TF_STATIC, kept(1))
        self._static.publish(serialised(static_transforms(settings)))

    def publish_time_and_pose(self, stamp_ns: int, xyz_quat: tuple[float, ...]) -> None:
        """For others to use. Our own nodes read neither."""
        self.publish[_CLOCK](cdr.encode_clock(stamp_ns))
        if publish_tf := self.publish.get(topics.TF):
            publish_tf(cdr.encode_tf(stamp_ns, xyz_quat))

    def after_sweep(self, consumers: int, drain: Callable[[], bool]) -> None:
        if self._movable.after_sweep(consumers, drain):
            self._bind()

    def close(self) -> None:
        """Waits first, since a subscriber's last messages may still have to be resent."""
        deadline = time.monotonic() + _LINGER_S
        for topic in self._data_topics:
            left = Duration(seconds=max(0.0, deadline - time.monotonic()))
            self._publishers[topic].wait_for_all_acked(left)
        self._movable.close()

    def _bind(self) -> None:
        self._publishers = self._fixed | self._movable.publishers
        self.publish = {topic: each.publish for topic, each in self._publishers.items()}
