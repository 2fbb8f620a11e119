"""--layouts rosbag, read by outside programs and by `convert` again."""

import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np
import pykitti
import pymap3d
import pytest
from foreign_room import Converted
from rosbags.highlevel import AnyReader

from kitti_carla_ros.convert import convert_bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geodesy import mercator_m

SEQUENCE = "odometry/sequences/00"


@pytest.fixture(scope="module")
def bag(recording, tmp_path_factory):
    out = tmp_path_factory.mktemp("rosbag")
    convert_bag(recording / "bag", out, layouts="rosbag")
    return out / "rosbag"


def calibration(root):
    return np.loadtxt(root / SEQUENCE / "calib.txt", usecols=range(1, 13))


def assert_same_sequence(converted, root, points_within_m):
    assert converted.reasons == [] and len(converted.scans) == 20
    assert np.allclose(calibration(converted.root), calibration(root), rtol=0, atol=1e-9)
    for name in ("poses.txt", "times.txt"):
        ours, theirs = (np.loadtxt(r / SEQUENCE / name) for r in (converted.root, root))
        assert np.allclose(ours, theirs, rtol=0, atol=1e-6)
    for scan, path in zip(converted.scans, converted.files("velodyne"), strict=True):
        theirs = np.fromfile(root / SEQUENCE / "velodyne" / path.name, "<f4").reshape(-1, 4)
        assert np.abs(scan - theirs).max() <= points_within_m
    for path in (converted.files("image_2")[-1], converted.files("image_3")[-1]):
        theirs = root / SEQUENCE / path.parent.name / path.name
        assert np.array_equal(cv2.imread(str(path)), cv2.imread(str(theirs)))


def test_the_bag_holds_whole_sweeps_in_order_of_time(bag):
    with AnyReader([bag]) as reader:
        counts = {name: topic.msgcount for name, topic in reader.topics.items()}
        logs_ns = [log_ns for _, log_ns, _ in reader.messages()]
    assert counts["/kitti/velodyne/points_raw"] == counts["/kitti/camera/left/image_raw"] == 20
    assert counts["/kitti/ground_truth/odometry"] >= 2000 and counts["/kitti/imu"] > 100
    assert counts["/kitti/gnss"] == 20 and not counts.keys() & {"/tf", "/kitti/odometry"}
    assert logs_ns == sorted(logs_ns)
    assert {path.name for path in bag.iterdir()} == {"drive.mcap", "metadata.yaml"}


def messages_of(bag, topic):
    with AnyReader([bag]) as reader:
        found = reader.messages([c for c in reader.connections if c.topic == topic])
        return [reader.deserialize(data, connection.msgtype) for connection, _, data in found]


def test_the_bag_has_the_recorded_poses_fixes_and_orientations(bag, recording):
    def pairs(ours, recorded):
        own, theirs = messages_of(bag, ours), messages_of(recording / "bag", recorded)
        assert len(own) >= len(theirs) > 0
        return zip(own, theirs, strict=False)

    for own, true in pairs("/kitti/ground_truth/odometry", "/kitti/ground_truth/odometry"):
        assert astuple(own.header) == astuple(true.header)
        assert astuple(own.pose.pose.position) == astuple(true.pose.pose.position)
    for own, fix in pairs("/kitti/gnss", "/kitti/gnss"):
        assert (astuple(own.header.stamp), own.latitude) == (
            astuple(fix.header.stamp),
            fix.latitude,
        )
    for own, imu in pairs("/kitti/imu", "/kitti/imu"):
        assert astuple(own.orientation) == astuple(imu.orientation)


def test_the_bag_converts_to_what_the_recording_did(bag, recording, tmp_path):
    assert_same_sequence(Converted(bag, tmp_path), recording, 1e-4)


def test_odometry_to_bag_and_back(recording, tmp_path):
    convert_bag(recording / "odometry", tmp_path / "a", layouts="rosbag")
    assert_same_sequence(Converted(tmp_path / "a/rosbag", tmp_path), recording, 0)


def test_raw_to_bag_and_back(recording, tmp_path):
    convert_bag(recording / "raw", tmp_path / "a", layouts="rosbag")
    convert_bag(tmp_path / "a/rosbag", tmp_path / "b", layouts="raw")
    ours, theirs = (next(root.glob("raw/*/*_sync")) for root in (tmp_path / "b", recording))
    for name in ("velodyne_points/data/0000000019.bin", "imu/imu/data.csv", "gnss/data.csv"):
        assert (ours / name).read_bytes() == (theirs / name).read_bytes()
    # A recording's OXTS lies on KITTI's sphere, and that of another bag on its fixes.
    own, nominal = (np.loadtxt(drive / "oxts/data/0000000019.txt")[:6] for drive in (ours, theirs))
    place = pymap3d.geodetic2enu(*own[:3], 49, 8.4, 0)
    assert np.allclose(place, mercator_m(nominal[:3], np.array([49, 8.4, 0]))[0], atol=2e-3)
    assert np.allclose(np.exp(1j * own[3:]), np.exp(1j * nominal[3:]), rtol=0, atol=1e-3)


def test_real_kitti_to_bag_and_back(data_dir, tmp_path):
    convert_bag(data_dir / "kitti_raw", tmp_path / "a", layouts="rosbag")
    convert_bag(tmp_path / "a/rosbag", tmp_path / "b", layouts="raw")
    theirs = pykitti.raw(str(data_dir / "kitti_raw"), "2011_09_26", "0005")
    ours = pykitti.raw(str(tmp_path / "b/raw"), "2011_09_26", "0000")
    # KITTI rounds to millimetres, which puts a few neighbours out of their ring's order.
    scans = ours.get_velo(0), theirs.get_velo(0)
    assert np.array_equal(*(scan[np.lexsort(scan.T)] for scan in scans))
    assert (scans[0] != scans[1]).any(axis=1).mean() < 1e-3
    assert np.array_equal(ours.get_cam3(0), theirs.get_cam3(0))
    for P in ("P_rect_20", "P_rect_30"):
        matrices = [getattr(d.calib, P) @ d.calib.T_cam0_velo for d in (ours, theirs)]
        assert np.allclose(*matrices, rtol=0, atol=1e-3)
    assert np.allclose(ours.calib.T_velo_imu, theirs.calib.T_velo_imu, rtol=0, atol=1e-6)
    packets = np.array([d.oxts[0].packet for d in (ours, theirs)])
    assert np.allclose(*packets[:, np.r_[11:14, 17:20]], rtol=0, atol=1e-8)
    # KITTI's pose counts as the scan's. Ours is the left image's, which is taken 10.47 ms later.
    moved_m = pymap3d.geodetic2enu(*packets[0, :3], *packets[1, :3])
    assert np.allclose(moved_m, 0.01047 * packets[1, [7, 6, 10]], rtol=0, atol=2e-4)
    turned_rad = packets[0, 3:6] - packets[1, 3:6]
    assert np.allclose(turned_rad, 0.01047 * packets[1, 17:20], rtol=0, atol=5e-5)


@pytest.mark.parametrize("command", ["kiss_icp_pipeline", "rko_lio"])
def test_outside_estimators_need_no_setting(command, bag, tmp_path):
    subprocess.run([Path(sys.executable).with_name(command), bag], cwd=tmp_path, check=True)
    written = [path for path in tmp_path.glob("**/*tum*.txt") if "latest" not in path.parts]
    assert len(np.loadtxt(written[0])) >= 19


def test_a_kitti_folder_takes_no_sensor_flags(recording, tmp_path):
    with pytest.raises(KittiCarlaError, match="drop --lidar-topic"):
        convert_bag(recording / "odometry", tmp_path, lidar_topic="/points")
