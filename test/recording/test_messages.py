"""Our packed messages against two readers that we did not write."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

import kitti_carla_ros.nodes  # noqa: F401  It builds tf2_msgs.
from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.messages import encode_fix
from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.ros.runtime import message_class

STAMP_NS = 12_345_000_000
MOTION = Motion((1, 2, 3), (0.5, -0.5, 0.5, 0.5), (4, 5, 6), (7, 8, 9))


@pytest.fixture(params=["rosbags", "rclpy"])
def read(request):
    from rclpy.serialization import deserialize_message

    if request.param == "rosbags":
        return get_typestore(Stores.ROS2_JAZZY).deserialize_cdr
    return lambda data, msgtype: deserialize_message(data, message_class(msgtype))


def xyz(vector, names="xyz"):
    return tuple(getattr(vector, name) for name in names)


def stamped(header):
    return header.stamp.sec * 10**9 + header.stamp.nanosec, header.frame_id


def some_points(count):
    points = np.zeros(count, SLICE_POINT)
    for number, name in enumerate(SLICE_POINT.names):
        points[name] = np.arange(count) + number
    return points


def test_odometry_tf_and_clock(read):
    data = cdr.encode_odometry(STAMP_NS, MOTION)
    odometry = read(data, "nav_msgs/msg/Odometry")
    pose, twist = odometry.pose.pose, odometry.twist.twist
    assert (*stamped(odometry.header), odometry.child_frame_id) == (STAMP_NS, "odom", "base_link")
    assert (
        xyz(pose.position),
        xyz(pose.orientation, "xyzw"),
        xyz(twist.linear),
        xyz(twist.angular),
    ) == MOTION
    assert cdr.decode_odometry(data) == (STAMP_NS, sum(MOTION, ()))
    (tf,) = read(cdr.encode_tf(STAMP_NS, sum(MOTION[:2], ())), "tf2_msgs/msg/TFMessage").transforms
    assert (*stamped(tf.header), tf.child_frame_id) == (STAMP_NS, "odom", "base_link")
    assert (xyz(tf.transform.translation), xyz(tf.transform.rotation, "xyzw")) == MOTION[:2]
    clock = read(cdr.encode_clock(STAMP_NS), "rosgraph_msgs/msg/Clock").clock
    assert (clock.sec, clock.nanosec) == (12, 345_000_000)


def test_imu(read):
    values = np.array([[1.0, 2, 3], [4, 5, 6]])
    for frame in ("a", "abcd", "imu_link"):  # each is padded differently
        data = cdr.encode_imu(STAMP_NS, frame, MOTION.quat_xyzw, values, (4, 9))
        imu = read(data, "sensor_msgs/msg/Imu")
        assert cdr.decode_imu(data) == (STAMP_NS, (1, 2, 3), (4, 5, 6))
    assert stamped(imu.header) == (STAMP_NS, "imu_link")
    assert xyz(imu.orientation, "xyzw") == MOTION.quat_xyzw
    assert xyz(imu.angular_velocity) + xyz(imu.linear_acceleration) == (1, 2, 3, 4, 5, 6)
    np.testing.assert_array_equal(imu.angular_velocity_covariance, 4 * np.eye(3).ravel())
    np.testing.assert_array_equal(imu.linear_acceleration_covariance, 9 * np.eye(3).ravel())


def test_an_imu_without_orientation_does_not_look_level(read):
    imu = read(cdr.encode_imu(STAMP_NS, "a", None, np.ones((2, 3)), (0, 0)), "sensor_msgs/msg/Imu")
    assert xyz(imu.orientation, "xyzw") == (0, 0, 0, 0) and imu.orientation_covariance[0] == -1


def test_a_fix_is_read_whatever_its_frame_s_length():
    for length in range(1, 10):
        data = encode_fix(STAMP_NS, "x" * length, np.array([49.0, 8.4, 3]), np.array([1.0, 2, 4]))
        assert cdr.decode_fix(data) == (STAMP_NS, (49, 8.4, 3), (1, 2, 4))


@pytest.mark.parametrize("count", [0, 5])
def test_slice(read, count):
    points = some_points(count)
    data = cdr.encode_cloud(STAMP_NS, "velodyne", points)
    cloud = read(data, "sensor_msgs/msg/PointCloud2")
    assert stamped(cloud.header) == (STAMP_NS, "velodyne")
    assert (cloud.height, cloud.width) == (1, count)
    assert (cloud.point_step, cloud.row_step) == (28, 28 * count)
    assert cloud.is_dense and not cloud.is_bigendian and bytes(cloud.data) == points.tobytes()
    assert [(f.name, f.offset, f.datatype) for f in cloud.fields][-5:] == [
        ("cos_incidence", 16, 7), ("instance", 20, 4), ("ring", 22, 2), ("class", 23, 2),
        ("time", 24, 7),
    ]  # fmt: skip
    np.testing.assert_array_equal(cdr.decode_slice(data)[1], points)


@pytest.mark.parametrize(
    ("encoding", "dtype", "shape"),
    [
        ("rgb8", "u1", (3, 5, 3)),
        ("mono8", "u1", (3, 5)),
        ("mono16", "u2", (3, 5)),
        ("32FC1", "f4", (3, 5)),
    ],
)
@pytest.mark.parametrize("frame", ["camera_left_optical", "camera_right_optical"])
def test_image(read, encoding, dtype, shape, frame):
    pixels = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    data = cdr.encode_image(STAMP_NS, frame, pixels)
    image = read(data, "sensor_msgs/msg/Image")
    assert stamped(image.header) == (STAMP_NS, frame)
    assert (image.encoding, image.height, image.width, image.step) == (
        encoding,
        3,
        5,
        pixels[0].nbytes,
    )
    assert not image.is_bigendian and bytes(image.data) == pixels.tobytes()
    np.testing.assert_array_equal(cdr.decode_image(data)[1], pixels)


def test_string(read):
    data = cdr.encode_string("Straße")
    assert read(data, "std_msgs/msg/String").data == cdr.decode_string(data) == "Straße"


def test_tf_message_has_upstreams_type_hash():
    built = Path(sys.prefix, "share/tf2_msgs/msg/TFMessage.json")
    if not built.exists():
        pytest.skip("tf2_msgs is the real one")
    hashes = {
        h["type_name"]: h["hash_string"] for h in json.loads(built.read_text())["type_hashes"]
    }
    name = "tf2_msgs/msg/TFMessage"
    assert hashes[name] == get_typestore(Stores.ROS2_JAZZY).hash_rihs01(name)
