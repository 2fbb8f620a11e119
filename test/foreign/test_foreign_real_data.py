import re

import cv2
import numpy as np
import pykitti
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import EPOCH_NS, Converted
from PIL import Image

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.convert import convert_bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.foreign.cameras.images import read_image
from kitti_carla_ros.foreign.messages import stamp_ns_of
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.source import open_foreign

REFUSED = {
    "cloud_32ring_cdr/dds_message.bin": "is not a bag",
    "images_ros1/raw.bag": "holds no point cloud",
    "images_ros1/compressed.bag": "holds no point cloud",
    "images_ros1/compressedDepth.bag": "holds no point cloud",
    "tf_odom/nav2_turtlebot.mcap": "holds no point cloud",
    "tf_odom/tf_example": "holds no point cloud",
    "tf_odom/tf_example.bag": "holds no point cloud",
}


@pytest.mark.parametrize("name", REFUSED)
def test_bags_without_a_cloud_are_refused_with_the_real_reason(name, data_dir, tmp_path):
    with pytest.raises(KittiCarlaError, match=REFUSED[name]):
        convert_bag(data_dir / "bags" / name, tmp_path / "out")


def test_a_bag_without_type_definitions_opens(data_dir):
    bag = open_bag(data_dir / "bags/packets_only/vlp16")
    assert len(list(bag.messages(["/velodyne_packets"]))) == 4


def test_the_ouster_bag_gives_sweeps_of_a_tenth_of_a_second(data_dir, tmp_path):
    path = data_dir / "bags/ouster_os1_mcap/test.mcap"
    samples = list(open_foreign(open_bag(path), ImportOptions()).frames)
    spans_s = [np.ptp(s.stamps_ns) / 1e9 for sample in samples for s in sample.sweeps.values()]
    assert spans_s == pytest.approx([0.1, 0.1], abs=0.001)
    result = Converted(path, tmp_path)
    assert "'t' in ns, relative to the stamp, spanning 99.9 ms" in result.plan
    assert result.times == pytest.approx([0, 0.1], abs=0.001)
    for scan in result.scans:
        assert len(scan) / (64 * 2048) == pytest.approx(0.35, abs=0.01)
        assert scan[:, :3].any(axis=1).all() and 0 <= scan[:, 3].min() < scan[:, 3].max() <= 1


def test_the_32_ring_cloud_has_absolute_times(data_dir, tmp_path):
    bag, data = Recording(), (data_dir / "bags/cloud_32ring_cdr/dds_message.bin").read_bytes()
    bag.messages.append(("/points", "sensor_msgs/msg/PointCloud2", 1, data))
    result = Converted(bag, tmp_path)
    assert len(result.scans[0]) == 64_000 - 4578
    span_ms = re.search(r"'timestamp' in s, absolute, spanning (\S+) ms", result.plan)[1]
    assert float(span_ms) == pytest.approx(50, abs=0.5)


def test_a_real_robots_tf_and_odometry_give_the_same_poses(data_dir, tmp_path):
    real, bag = open_bag(data_dir / "bags/tf_odom/nav2_turtlebot.mcap"), Recording()
    for topic, log_ns, data in real.messages(real.topics):
        bag.messages.append((topic, real.topics[topic].msgtype, log_ns, bytes(data)))
    odometry = [message for message in bag.messages if message[0] == "/odom"]
    for _, _, log_ns, data in odometry[500:2000:100]:
        stamp_ns = stamp_ns_of(real.decode("/odom", data)) + 5_000_000
        bag.cloud(stamp_ns, packed(xyz([1, 2, 3])), frame="rplidar_link", log_ns=log_ns)
    found = Converted(bag, tmp_path / "found")
    assert "poses: '/odom'" in found.plan
    assert "also usable, with --pose-topic: '/amcl_pose', '/tf'" in found.plan
    from_tf = Converted(bag, tmp_path / "tf", world_frame="odom")
    assert len(found.scans) == 15 and np.linalg.norm(found.T_first_lidar[-1][:3, 3]) > 1
    np.testing.assert_allclose(from_tf.T_first_lidar, found.T_first_lidar, atol=1e-3)


def test_real_compressed_images_decode(data_dir):
    messages = {}
    for name in ("raw", "compressed", "compressedDepth"):
        bag = open_bag(data_dir / f"bags/images_ros1/{name}.bag")
        messages |= {raw.topic: bag.decode(raw.topic, raw.data) for raw in bag.messages(bag.topics)}
    copies = [topic for topic in messages if "compressed" in topic]
    assert len(copies) == 5
    for topic in copies:
        image, original = (read_image(messages[t]) for t in (topic, topic.rpartition("/")[0]))
        if "/depth/" in topic:
            np.testing.assert_array_equal(image, original)
            continue
        # JPEG is lossy, so OpenCV's decoding is the reference, and the original gives the order.
        reference = cv2.imdecode(messages[topic].data, cv2.IMREAD_UNCHANGED).astype(int)
        np.testing.assert_allclose(
            image, reference[..., ::-1] if image.ndim == 3 else reference, atol=1
        )
        errors = [np.abs(x.astype(int) - original).mean() for x in (image, image[..., ::-1])]
        assert errors[0] < errors[1]


@pytest.mark.parametrize("style", ["own frames", "own frames and P", "camera 0 and P"])
def test_the_real_kitti_frame_comes_back(style, data_dir, tmp_path):
    drive = pykitti.raw(str(data_dir / "kitti_raw"), "2011_09_26", "0005")
    calib, scan, bag = drive.calib, drive.get_velo(0), Recording()
    bag.cloud(EPOCH_NS, packed(xyz(scan[:, :3]) | {"intensity": scan[:, 3]}), frame="velo")
    bag.static("cam0", "velo", calib.T_cam0_velo)
    for number, image in zip((2, 3), drive.get_rgb(0), strict=True):
        P = getattr(calib, f"P_rect_{number}0")
        frame, T_cam0_camera = f"cam{number}", np.eye(4)
        T_cam0_camera[:3, 3] = -np.linalg.solve(P[:, :3], P[:, 3])
        bag.static("cam0", frame, T_cam0_camera)
        stamped = "cam0" if style == "camera 0 and P" else frame
        given = None if style == "own frames" else P
        bag.info(f"/{frame}/camera_info", EPOCH_NS, image.size, P[:, :3], stamped, P=given)
        bag.image(f"/{frame}/image_raw", EPOCH_NS + 10_000_000, np.asarray(image), frame=stamped)
    result = Converted(bag, tmp_path)
    np.testing.assert_array_equal(result.scans[0], scan)
    ahead = scan[scan[:, 0] > np.abs(scan[:, 1]) + 1, :3]
    for number, image in zip((2, 3), drive.get_rgb(0), strict=True):
        np.testing.assert_array_equal(Image.open(result.files(f"image_{number}")[0]), image)
        T = getattr(calib, f"P_rect_{number}0") @ calib.T_cam0_velo
        true = np.c_[ahead, np.ones(len(ahead))] @ T.T
        assert np.abs(result.pixels_of(ahead, f"P{number}") - true[:, :2] / true[:, 2:]).max() < 0.1
