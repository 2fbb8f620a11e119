"""KISS-ICP from PyPI as a node. Each pose is stamped with the instant that it means."""

from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointCloud2

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import quat_xyzw_of
from kitti_carla_ros.estimators.kiss_odometry import KissOdometry
from kitti_carla_ros.pipeline.backpressure import expected_rig
from kitti_carla_ros.ros.displays import pose_message
from kitti_carla_ros.ros.runtime import Runtime, header_at, run_node, stamp_ns_of
from kitti_carla_ros.system.extras import require

_DEPTH = 5


def _work(runtime: Runtime) -> int:
    options = runtime.options("deskew", "run")
    require("odometry", "kiss_icp")
    odometry, node = KissOdometry(options.deskew), runtime.node
    topic_of = topics.points_topic if options.deskew == "exact" else topics.raw_points_topic
    if not (lidar := expected_rig(runtime, options.run).kitti.lidar):
        raise KittiCarlaError(
            "KISS-ICP needs a LiDAR, and the rig has none. Add one, or start your own estimator "
            "and name its topic as `estimate`."
        )
    topic = topic_of(lidar)
    clouds: list[PointCloud2] = []
    runtime.subscribe(PointCloud2, topic, clouds.append, _DEPTH)
    # Lock-step starts the drive once it sees our publisher, so that comes last.
    while not runtime.publishers(topic) and not runtime.interrupted:
        runtime.step()
    publisher = node.create_publisher(Odometry, topics.KISS_ODOMETRY, 100)
    while not runtime.interrupted:
        if not clouds:
            runtime.step()
            continue
        cloud = clouds.pop(0)
        stamp_ns, T_origin_lidar = odometry.register(
            stamp_ns_of(cloud.header), cdr.points_of(cloud)
        )
        estimate = Odometry(
            header=header_at(stamp_ns, "odom_lidar"), child_frame_id=cloud.header.frame_id
        )
        estimate.pose.pose = pose_message(
            tuple(T_origin_lidar[:3, 3]), tuple(quat_xyzw_of(T_origin_lidar))
        )
        publisher.publish(estimate)
    return 0


if __name__ == "__main__":
    run_node("kiss_icp", _work)
