import dataclasses
from functools import partial

import cv2
import numpy as np
import pykitti
import pytest
from layout_scenes import (
    CALIBRATION,
    WALL_X_M,
    foreign,
    sample,
    scan,
    thing,
    true_lidar_poses,
    turning,
    write,
)
from plyfile import PlyData

from kitti_carla_ros.core.classes import PointClass

DRIVE = "raw/1970_01_01/1970_01_01_drive_0000_sync"
SEQUENCE = "odometry/sequences/00"
TOWN = "kitti_carla/Town01"


def open_raw(folder):
    return pykitti.raw(str(folder / "raw"), "1970_01_01", "0000")


def png(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def test_point_labels_tell_moving_from_standing_and_ridden_from_parked(tmp_path):
    expected = {
        thing(1): 10,
        thing(2, velocity_map=(0, 3, 0)): 252,
        thing(3, "bicycle"): 31,
        thing(4, "bicycle", velocity_map=(3, 0, 0)): 253,
        thing(5, "bicycle", scenery=True): 11,
        thing(6, "motorcycle", velocity_map=(3, 0, 0)): 255,
        thing(7, "pedestrian", velocity_map=(1, 0, 0)): 254,
        thing(65535, "truck", velocity_map=(0.1, 0, 0)): 18,
    }
    write(tmp_path, [sample(0, list(expected)), sample(1, [thing(2)])], "odometry")
    first, second = (
        np.fromfile(tmp_path / SEQUENCE / f"labels/00000{i}.label", "<u4") for i in "01"
    )
    assert set(first) == {40, 50} | {one.instance << 16 | n for one, n in expected.items()}
    assert set(second) == {40, 50, 2 << 16 | 10}
    assert np.allclose(scan(tmp_path / SEQUENCE / "velodyne/000000.bin")[first == 40, 2], -1.8)


def test_skewed_scans_and_their_times_give_back_the_plain_ones(tmp_path):
    write(tmp_path, [sample(0, motion=partial(turning, turn=1e-6))], "odometry", skewed_scans=True)
    skewed = scan(tmp_path / SEQUENCE / "velodyne_skewed/000000.bin")
    skewed[:, 0] += 10 * np.fromfile(tmp_path / SEQUENCE / "velodyne_times/000000.bin", "<f4")
    assert np.allclose(skewed, scan(tmp_path / SEQUENCE / "velodyne/000000.bin"), atol=1e-4)


def test_oxts_gives_back_the_poses_kilometres_from_the_start(tmp_path):
    motion = partial(turning, speed=30, turn=0.01, tilt=(0.04, -0.07))
    samples = [sample(i, motion=motion) for i in (0, 1, 1500, 4000)]
    write(tmp_path, samples, "raw")
    raw = open_raw(tmp_path)
    poses = np.array([o.T_w_imu for o in raw.oxts]) @ np.linalg.inv(raw.calib.T_velo_imu)
    assert np.abs(np.linalg.inv(poses[0]) @ poses - true_lidar_poses(samples)).max() < 1e-5


@pytest.mark.parametrize("make", [sample, foreign])
def test_oxts_reports_a_left_turn_with_or_without_recorded_velocities(tmp_path, make):
    remarks = write(tmp_path, [make(30)], "raw")
    record = open_raw(tmp_path).oxts[0].packet
    yaw = 0.2 * 3.05
    expected = {"yaw": yaw, "vn": 10 * np.sin(yaw), "ve": 10 * np.cos(yaw), "vf": 10, "vl": 0}
    expected |= {"ax": 0, "ay": 2, "az": 9.81, "al": 2, "au": 9.81, "wz": 0.2, "wu": 0.2, "wx": 0}
    assert {key: getattr(record, key) for key in expected} == pytest.approx(expected, abs=2e-3)
    assert ("differenced" in remarks) == (make is foreign)


def test_raw_stamps_and_times_give_back_each_points_instant(tmp_path):
    source = sample(3)
    write(tmp_path, [source], "raw")
    folder = tmp_path / DRIVE / "velodyne_points"
    stamps = [(folder / f"timestamps{part}.txt").read_text() for part in ("_start", "", "_end")]
    assert stamps == [f"1970-01-01 00:00:01.{ms}000000\n" for ms in (300, 350, 400)]
    points = scan(folder / "data/0000000000.bin")
    order, true_order = np.argsort(points[:, 3]), np.argsort(source.sweeps["velodyne"].intensity)
    true_s = source.sweeps["velodyne"].seconds_after(0)[true_order]
    exact_s = 1.35 + np.fromfile(folder / "times/0000000000.bin", "<f4")
    assert np.abs(exact_s[order] - true_s).max() < 1e-6


def test_lidar_depth_maps_hold_the_wall_in_both_cameras(tmp_path):
    write(tmp_path, [sample(0, motion=partial(turning, turn=1e-6))], "raw")
    left, right = (
        png(tmp_path / DRIVE / f"proj_depth/velodyne_raw/image_0{n}/0000000000.png") for n in "23"
    )
    assert left.dtype == np.uint16
    wall_m = WALL_X_M - 0.5 - 0.3
    assert set(np.unique(left[:100])) == {0, round(wall_m * 256)}
    shift = np.nonzero(left[:100])[1].mean() - np.nonzero(right[:100])[1].mean()
    assert shift == pytest.approx(CALIBRATION.P_left[0, 0] * 0.5 / wall_m, abs=0.5)


def test_recorded_depth_and_segmentation_reach_every_layout(tmp_path):
    depth = np.full((200, 320), 12.345, np.float32)
    depth[0] = 1000
    extras = {
        "left_depth": depth,
        "left_semantic": np.full((200, 320), PointClass.TRUCK, np.uint8),
        "right_instance": np.full((200, 320), 40000, np.uint16),
    }
    plain = sample(0)
    write(tmp_path, [dataclasses.replace(plain, images=plain.images | extras)], "all")
    first = tmp_path / SEQUENCE / "depth_2/000000.png"
    assert png(first)[:2, 0].tolist() == [0, 3160]
    for twin in (
        tmp_path / "object/training/depth_2/000000.png",
        tmp_path / "tracking/training/depth_02/0000/000000.png",
        tmp_path / DRIVE / "proj_depth/groundtruth/image_02/0000000000.png",
    ):
        assert twin.read_bytes() == first.read_bytes()
    assert (png(tmp_path / SEQUENCE / "semantic_2/000000.png") == 15).all()
    assert (png(tmp_path / DRIVE / "instance/image_03/0000000000.png") == 40000).all()
    blue, green, red = png(tmp_path / TOWN / "images_depth/0000_20.png")[1, 0].astype(int)
    assert (red + green * 256 + blue * 65536) / (2**24 - 1) == pytest.approx(0.012345, abs=1e-7)
    assert png(tmp_path / TOWN / "images_ss/0000_10.png")[0, 0].tolist() == [142, 0, 0]


def test_ply_frames_placed_by_their_timestamps_make_a_flat_wall(tmp_path):
    write(tmp_path, [sample(i, [thing(9, "truck")]) for i in range(3)], "kitti_carla")
    poses = np.loadtxt(tmp_path / TOWN / "full_poses_lidar.txt")
    assert np.allclose(poses[:, 12], np.arange(300) / 1000)
    assert np.allclose(np.loadtxt(tmp_path / TOWN / "poses_gt.txt"), poses[::100, :12])
    assert np.allclose(
        PlyData.read(tmp_path / TOWN / "poses_lidar.ply")["vertex"]["x"], poses[:, 3]
    )
    assert np.allclose(np.loadtxt(tmp_path / TOWN / "full_ts_camera.txt")[2], (2, 0.25))

    points = PlyData.read(tmp_path / TOWN / "frames/frame_0002.ply")["vertex"].data
    fields = ("x", "y", "z", "cos_angle_lidar_surface", "timestamp", "instance", "semantic")
    assert points.dtype.names == fields
    assert set(points[["instance", "semantic"]].tolist()) == {(0, 7), (0, 1), (9, 10)}
    wall = points[points["semantic"] == 1]
    row = poses[np.rint(wall["timestamp"] * 1000).astype(int)].T
    x_first = row[0] * wall["x"] + row[1] * wall["y"] + row[2] * wall["z"] + row[3]
    assert np.abs(x_first - WALL_X_M).max() < 1e-4


def test_lidar_to_camera_files_are_the_papers(tmp_path):
    write(tmp_path, [sample(0)], "kitti_carla")
    for number, left_m in ((0, 0), (1, 0.5)):
        T = np.loadtxt(tmp_path / TOWN / f"lidar_to_cam{number}.txt").reshape(3, 4)
        assert np.allclose(T, np.column_stack([np.eye(3), (-0.3, left_m, 0.1)]))


def test_a_dropped_frame_is_remarked_for_ct_icp(tmp_path):
    assert "CT-ICP assumes" not in write(tmp_path / "a", [sample(0), sample(1)], "kitti_carla")
    assert "CT-ICP assumes" in write(tmp_path / "b", [sample(0), sample(2)], "kitti_carla")


def test_a_lidar_alone_still_gives_readable_layouts(tmp_path):
    remarks = write(
        tmp_path, [foreign(i, poses=False) for i in range(2)], "odometry,raw,kitti_carla"
    )
    assert "no poses" in remarks
    assert "no labels folder" in remarks
    assert len(open_raw(tmp_path)) == 2
    assert pykitti.odometry(str(tmp_path / "odometry"), "00").get_velo(1).shape == (2000, 4)
    assert [path.name for path in sorted((tmp_path / TOWN).iterdir())] == ["calib.txt", "frames"]
