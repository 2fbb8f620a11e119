"""A recording with other nodes on the graph, all with the middleware's default settings."""

import numpy as np
import pytest
from drives import kitti_digests, record, scans_in, start_recording

import kitti_carla_ros.nodes  # noqa: F401  (puts the ROS packages on the path)
from kitti_carla_ros.bags.cdr import points_of

DRIVE = {
    "carla": "embedded",
    "frames": 10,
    "vehicles": 5,
    "pedestrians": 5,
    "cameras": {"enabled": False},
}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The folder and the sweeps of a drive during which a stranger published false poses on /tf."""
    import rclpy
    from geometry_msgs.msg import TransformStamped
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.qos import qos_profile_sensor_data
    from rosgraph_msgs.msg import Clock
    from sensor_msgs.msg import PointCloud2
    from tf2_msgs.msg import TFMessage

    context = rclpy.Context()
    rclpy.init(context=context)
    node = rclpy.create_node("stranger", context=context)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    sweeps = {"points": [], "points_raw": []}
    for name, received in sweeps.items():
        node.create_subscription(
            PointCloud2, f"/kitti/velodyne/{name}", received.append, qos_profile_sensor_data
        )
    publisher, lies = node.create_publisher(TFMessage, "/tf", 100), []

    def lie(clock):
        pose = TransformStamped(child_frame_id="base_link")
        pose.header.stamp, pose.header.frame_id, pose.transform.translation.x = (
            clock.clock,
            "odom",
            999.0,
        )
        publisher.publish(TFMessage(transforms=[pose]))
        lies.append(pose)

    node.create_subscription(Clock, "/clock", lie, 1)
    out = tmp_path_factory.mktemp("watched") / "out"
    with start_recording(out, DRIVE | {"skewed_scans": True}) as run:
        while run.process.poll() is None:
            executor.spin_once(timeout_sec=0.05)
        assert run.wait() == 0 and len(lies) > 20, run.output
    node.destroy_node()
    context.shutdown()
    return out, sweeps


def stamp_ms(cloud):
    return cloud.header.stamp.sec * 1000 + cloud.header.stamp.nanosec / 1e6


def rows(*columns):
    table = np.column_stack(columns)
    return table[np.lexsort(table.T)]


def test_a_foreign_publisher_on_tf_changes_no_output(watched, tmp_path):
    alone = record(tmp_path / "out", DRIVE | {"skewed_scans": True})
    assert kitti_digests(watched[0]) == kitti_digests(alone)


def test_a_best_effort_subscriber_gets_the_scans_own_points(watched):
    out, sweeps = watched
    assert [stamp_ms(cloud) for cloud in sweeps["points"]] == list(range(1050, 2000, 100))
    for cloud, path in zip(sweeps["points"], scans_in(out), strict=True):
        points = points_of(cloud)
        assert "time" not in points.dtype.names and cloud.header.frame_id == "velodyne"
        published = rows(*(points[name] for name in ("x", "y", "z", "intensity")))
        np.testing.assert_array_equal(published, rows(np.fromfile(path, "<f4").reshape(-1, 4)))


def test_the_raw_sweep_is_as_a_driver_gives_it(watched):
    clouds = watched[1]["points_raw"]
    assert [stamp_ms(cloud) for cloud in clouds] == list(range(1000, 2000, 100))
    points = points_of(clouds[-1])
    assert clouds[-1].is_dense and points.dtype.names == (
        "x",
        "y",
        "z",
        "intensity",
        "ring",
        "time",
    )
    assert (np.diff(points["time"]) >= 0).all()
    np.testing.assert_allclose(np.unique(points["time"]), np.arange(2000) / 20_000, atol=1e-7)
    # Rays start up to half a tick's travel from where the point's own time puts the LiDAR.
    ring = np.radians(-24.8 + points["ring"] * 26.8 / 63)
    off_cone_m = points["z"] * np.cos(ring) - np.hypot(points["x"], points["y"]) * np.sin(ring)
    assert np.abs(off_cone_m).max() < 0.003
