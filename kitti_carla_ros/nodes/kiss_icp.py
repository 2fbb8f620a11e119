"""KISS-ICP from PyPI as a node. Each pose is stamped with the instant that it means."""

from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointCloud2
from sensor_msgs_py.point_cloud2 import read_points

from kitti_carla_ros.core.geometry import quat_xyzw_of
from kitti_carla_ros.estimators.kiss_odometry import KissOdometry
from kitti_carla_ros.recording import topics
from kitti_carla_ros.ros.displays import pose_message
from kitti_carla_ros.ros.launching.live import KISS_TOPIC, deskew_mode
from kitti_carla_ros.ros.runtime import Runtime, header_at, run_node, stamp_ns_of
from kitti_carla_ros.system.extras import require

_DEPTH = 5


def _work(runtime: Runtime) -> int:
    deskew = deskew_mode(runtime.parameter("deskew"))
    require("odometry", "kiss_icp")
    odometry, node = KissOdometry(deskew), runtime.node
    topic_of = topics.points_topic if deskew == "exact" else topics.raw_points_topic
    topic = node.resolve_topic_name(topic_of(runtime.lidars()[0]))
    clouds: list[PointCloud2] = []
    runtime.subscribe(PointCloud2, topic, clouds.append, _DEPTH)
    # Lock-step starts the drive once it sees our publisher, so that comes last.
    while not node.count_publishers(topic) and not runtime.interrupted:
        runtime.step()
    publisher = node.create_publisher(Odometry, KISS_TOPIC, 100)
    while not runtime.interrupted:
        if not clouds:
            runtime.step()
            continue
        cloud = clouds.pop(0)
        stamp_ns, T_origin_lidar = odometry.register(stamp_ns_of(cloud.header), read_points(cloud))
        estimate = Odometry(
            header=header_at(stamp_ns, "odom_lidar"), child_frame_id=cloud.header.frame_id
        )
        estimate.pose.pose = pose_message(
            tuple(T_origin_lidar[:3, 3]), tuple(quat_xyzw_of(T_origin_lidar))
        )
        publisher.publish(estimate)
    return 0


def main() -> None:
    run_node("kiss_icp", _work)


if __name__ == "__main__":
    main()
