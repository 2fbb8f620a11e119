"""Every message that holds poses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kitti_carla_ros.bags.reading import TF_MESSAGE
from kitti_carla_ros.importing.headers import frame_name, stamp_ns_of

ODOMETRY = "nav_msgs/msg/Odometry"
POSE_TYPES = {
    TF_MESSAGE,
    ODOMETRY,
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
}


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
