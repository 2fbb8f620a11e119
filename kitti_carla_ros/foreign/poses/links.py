"""Reads pose messages into links between frames, and joins the fixed links into a tree."""

import math
import struct
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kitti_carla_ros.bags.reading import TF_MESSAGE
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix
from kitti_carla_ros.foreign.clocks import Timeline
from kitti_carla_ros.foreign.messages import frame_name, stamp_ns_of
from kitti_carla_ros.foreign.topics import listed

ODOMETRY = "nav_msgs/msg/Odometry"
POSE_TYPES = {
    TF_MESSAGE,
    ODOMETRY,
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
}
_SAMPLE = struct.Struct("<qq7d")
_SAMPLES = np.dtype([("log_ns", "<i8"), ("stamp_ns", "<i8"), ("xyz_xyzw", "<f8", 7)])
_WORLD_NAMES = ("map", "odom", "world", "earth", "camera_init", "odom_lidar", "odom_combined")


class StampedPose(NamedTuple):
    parent: str
    child: str  # empty where the message does not say whose pose it is
    stamp_ns: int
    xyz_xyzw: tuple[float, ...]


def read_poses(message: Any) -> Iterator[StampedPose]:
    for item in getattr(message, "transforms", [message]):
        if hasattr(item, "transform"):
            p, q = item.transform.translation, item.transform.rotation
        else:
            pose = getattr(item.pose, "pose", item.pose)
            p, q = pose.position, pose.orientation
        yield StampedPose(
            frame_name(item.header.frame_id),
            frame_name(getattr(item, "child_frame_id", "")),
            stamp_ns_of(item),
            (p.x, p.y, p.z, q.x, q.y, q.z, q.w),
        )


def is_world(frame: str) -> bool:
    return frame.rsplit("/", 1)[-1] in _WORLD_NAMES


class Link:
    """One frame's poses in another, on one topic. They are spooled to disk until needed."""

    def __init__(self, topic: str, msgtype: str, parent: str, child: str) -> None:
        self.topic, self.msgtype, self.parent, self.child = topic, msgtype, parent, child
        self.static = topic.endswith("tf_static")
        self.changes = False
        self.count = 0
        self._first: tuple[float, ...] = ()
        self._last: tuple[float, ...] = ()
        self._spool = tempfile.SpooledTemporaryFile(1 << 18)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def add(self, log_ns: int, stamp_ns: int, xyz_xyzw: tuple[float, ...]) -> None:
        self._first, self._last = self._first or xyz_xyzw, xyz_xyzw
        self.changes = self.changes or math.dist(self._first, xyz_xyzw) > 1e-6
        self.count += 1
        self._spool.write(_SAMPLE.pack(log_ns, stamp_ns, *xyz_xyzw))

    def timeline(self) -> Timeline:
        stored = self._stored()
        return Timeline(stored["log_ns"], stored["stamp_ns"])

    def samples(self, offset_ns: int) -> tuple[Array, Array]:
        """Rising stamps (N,) with the offset added, and positions with quaternions (N, 7)."""
        stored = self._stored()[~self.timeline().outliers()]
        stamps_ns, first = np.unique(stored["stamp_ns"], return_index=True)
        return stamps_ns + offset_ns, stored["xyz_xyzw"][first]

    def _stored(self) -> Array:
        self._spool.seek(0)
        return np.frombuffer(self._spool.read(), _SAMPLES)

    @property
    def rigid(self) -> bool:
        """Whether it is a mount. ROS 1 repeats those on /tf; a parked robot's odometry is none."""
        odometry = is_world(self.parent) and not is_world(self.child)
        return self.static or not (self.changes or odometry)

    @property
    def T_parent_child(self) -> Array:
        """The last value, as tf2 keeps it."""
        return pose_matrix(self._last[:3], self._last[3:])


class FrameTree:
    """The fixed mounts, from --rig and TF, and TF's moving links."""

    def __init__(
        self, links: Iterable[Link], mounts: Iterable[tuple[str, str, Array]], lidar_frame: str
    ) -> None:
        tf = sorted((k for k in links if k.msgtype == TF_MESSAGE), key=lambda k: -k.count)
        self.lidar_frame = lidar_frame
        self.moving = [link for link in tf if not link.rigid]
        # Where links disagree, the earlier one stands.
        self._rigid = [
            *mounts,
            *((k.parent, k.child, k.T_parent_child) for k in tf if k.static),
            *((k.parent, k.child, k.T_parent_child) for k in tf if k.rigid and not k.static),
        ]
        self.T_lidar = self.fixed_to(lidar_frame)  # `T_lidar[frame]` is T_lidar_frame
        self.warnings = [
            f"the static transform from {k.parent!r} to {k.child!r} changes; its last value is used"
            for k in tf
            if k.static and k.changes
        ]

    def fix(self, frame: str, T_lidar_frame: Array) -> None:
        self._rigid.append((self.lidar_frame, frame, T_lidar_frame))
        self.T_lidar = self.fixed_to(self.lidar_frame)

    def fixed_to(self, origin: str) -> dict[str, Array]:
        """`T_origin_frame` of every frame that is rigidly joined to `origin`."""
        T_origin = {origin: np.eye(4)}
        while link := next(
            (k for k in self._rigid if (k[0] in T_origin) != (k[1] in T_origin)), ()
        ):
            parent, child, T_parent_child = link
            if parent in T_origin:
                T_origin[child] = T_origin[parent] @ T_parent_child
            else:
                T_origin[parent] = T_origin[child] @ invert(T_parent_child)
        return T_origin

    def body_frame(self) -> str:
        """base_link, or else the topmost frame that carries the LiDAR."""
        children = {child for _, child, _ in self._rigid}
        named = [frame for frame in self.T_lidar if frame.rsplit("/", 1)[-1] == "base_link"]
        tops = [frame for frame in self.T_lidar if frame not in children]
        return (*named, *tops, self.lidar_frame)[0]

    def missing_link(self, frame: str) -> str:
        joined = list(self.fixed_to(frame))[1:7]
        return f"no fixed transform links {self.lidar_frame!r} to {frame!r}" + (
            f" (which is joined to {listed(joined)})" if joined else ""
        )
