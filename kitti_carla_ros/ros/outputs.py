"""Everything that the bridge publishes of a drive."""

import importlib
import logging
import time

import numpy as np
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from rclpy.duration import Duration
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, NavSatFix, NavSatStatus
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage
from tf_transformations import quaternion_from_matrix

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import TF, TF_STATIC
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.frames import optical_frame, static_links
from kitti_carla_ros.recording.records import StartRecord
from kitti_carla_ros.ros.fastdds_profile import users_history_limit
from kitti_carla_ros.ros.runtime import header_at, transient_local_qos
from kitti_carla_ros.settings.rig import RigSettings

log = logging.getLogger(__name__)

_CLOCK = "/clock"
_TF_DEPTH = 100  # as tf2's own broadcaster
_LINGER_S = 2.0


def message_class(msgtype: str) -> type:
    package, _, name = msgtype.split("/")
    found: type = getattr(importlib.import_module(f"{package}.msg"), name)
    return found


def static_transforms(rig: RigSettings) -> TFMessage:
    message = TFMessage()
    for parent, child, T in static_links(rig):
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


def camera_info(rig: RigSettings, name: str) -> CameraInfo:
    """A camera's CameraInfo, which is still to be stamped."""
    camera, (K, R, P) = rig.cameras[name], rig.geometry.camera_matrices(name)
    return CameraInfo(
        header=header_at(0, optical_frame(rig, name)),
        width=camera.width,
        height=camera.height,
        distortion_model=camera.distortion_model,
        d=camera.D.tolist(),
        k=K.ravel(),
        r=R.ravel(),
        p=P.ravel(),
    )


def gnss_fix(header: Header, position: tuple[float, float, float], noise_m: float) -> NavSatFix:
    fix = NavSatFix(
        header=header,
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX, service=NavSatStatus.SERVICE_GPS),
        position_covariance=np.eye(3).ravel() * noise_m**2,
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN,
    )
    fix.latitude, fix.longitude, fix.altitude = position
    return fix


class Outputs:
    """The drive's publishers. `publish[topic]` takes a message, or its serialised bytes."""

    def __init__(self, node: Node, start: StartRecord) -> None:
        specs = topics.data_topics(start.rig, start.timing)
        deepest = max(spec.depth for spec in specs.values())
        if (limit := users_history_limit()) and limit < deepest:
            log.warning(
                "Your Fast DDS profile keeps %d messages a topic, and a busy machine needs %d or "
                "frames are lost. Raise its max_samples_per_instance, or leave that out.",
                limit,
                deepest,
            )
        self._data = {
            topic: node.create_publisher(message_class(msgtype), topic, transient_local_qos(depth))
            for topic, (msgtype, depth) in specs.items()
        }
        publishers = self._data | {_CLOCK: node.create_publisher(Clock, _CLOCK, 1)}
        if start.settings.live.publish_tf:
            publishers[TF] = node.create_publisher(TFMessage, TF, _TF_DEPTH)
        self.publish = {topic: publisher.publish for topic, publisher in publishers.items()}
        self._static = node.create_publisher(TFMessage, TF_STATIC, transient_local_qos(1))
        self._static.publish(static_transforms(start.rig))

    def publish_time_and_pose(self, stamp_ns: int, xyz_quat: tuple[float, ...]) -> None:
        """Publishes /clock and /tf, which are for others: our own nodes read neither."""
        self.publish[_CLOCK](cdr.encode_clock(stamp_ns))
        if publish_tf := self.publish.get(TF):
            publish_tf(cdr.encode_tf(stamp_ns, xyz_quat))

    def close(self) -> None:
        """Waits first, since a subscriber's last messages may still have to be resent."""
        deadline = time.monotonic() + _LINGER_S
        for publisher in self._data.values():
            publisher.wait_for_all_acked(Duration(seconds=max(0.0, deadline - time.monotonic())))
