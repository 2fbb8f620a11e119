"""The euroc layout from other people's bags, with a LiDAR and without one."""

import json

import numpy as np
import pytest
import yaml
from foreign_bags import Recording
from foreign_room import (
    EPOCH_NS,
    SIZE_WH,
    T_BASE_LEFT,
    T_LEFT_RIGHT,
    TURN_RATE,
    K,
    T_room_base,
    add_camera,
    add_photographs,
    add_sweep,
    mounted,
    photograph,
    picture,
    rigid,
)
from PIL import Image
from scipy.spatial.transform import Rotation

from kitti_carla_ros.check.euroc import check_euroc
from kitti_carla_ros.check.log import Log
from kitti_carla_ros.convert import convert_bag
from kitti_carla_ros.core.errors import KittiCarlaError

inv = np.linalg.inv
MS = 1_000_000
T_BASE_IMU = rigid((0.3, -0.2, 0.9), (180, 0, 90))
T_BASE_CAMERAS = {"left": T_BASE_LEFT, "right": T_BASE_LEFT @ T_LEFT_RIGHT}
SHOTS_MS = range(-20, 630, 33)


def add_visual_inertial(bag, in_tf=True, shots_ms=SHOTS_MS):
    for side, T_base_camera in T_BASE_CAMERAS.items():
        if in_tf:
            add_camera(bag, [], side=side, T_base_camera=T_base_camera)
        for ms in shots_ms:
            pixels = picture(ms + 20)[..., int(side == "right")]
            bag.image(f"/{side}/image_raw", EPOCH_NS + ms * MS, pixels, "mono8", f"{side}_optical")
    if in_tf:
        bag.static("base_link", "imu", T_BASE_IMU)
    for ms in range(-30, 640, 5):
        bag.imu(EPOCH_NS + ms * MS, (0, 0, ms / 1000), (0, 0, -9.8))
    return bag


def converted(bag, folder, layouts="euroc", **flags):
    manifest = convert_bag(
        bag.write_mcap(folder / "in.mcap"), folder / "out", layouts=layouts, **flags
    )
    return manifest, folder / "out/euroc/00/mav0"


def stamps_ms(sensor):
    stamps_ns = np.loadtxt(sensor / "data.csv", np.int64, delimiter=",", usecols=0)
    return ((stamps_ns - EPOCH_NS) / MS).tolist()


def assert_whole(body, shift_ms=0):
    for number, T_base_camera in enumerate(T_BASE_CAMERAS.values()):
        camera = body / f"cam{number}"
        assert stamps_ms(camera) == [ms + shift_ms for ms in SHOTS_MS]
        for ms, file in zip(SHOTS_MS, sorted(camera.glob("data/*")), strict=True):
            np.testing.assert_array_equal(Image.open(file), picture(ms + 20)[..., number])
        own = yaml.safe_load((camera / "sensor.yaml").read_text())
        T_imu_camera = np.reshape(own["T_BS"]["data"], (4, 4))
        np.testing.assert_allclose(T_imu_camera, inv(T_BASE_IMU) @ T_base_camera, atol=1e-9)
        assert own["intrinsics"] == [60, 60, 47.5, 31.5]
    assert stamps_ms(body / "imu0") == list(range(-30, 640, 5))


def assert_true_poses(body):
    rows = np.loadtxt(body / "state_groundtruth_estimate0/data.csv", delimiter=",")
    elapsed_ms = np.array(stamps_ms(body / "state_groundtruth_estimate0"))
    assert elapsed_ms[0] <= SHOTS_MS[0] and elapsed_ms[-1] >= SHOTS_MS[-1]
    assert np.diff(elapsed_ms).min() > 0 and np.diff(elapsed_ms).max() <= 10
    T_room_imu, later = (T_room_base(elapsed_ms * MS + ns) @ T_BASE_IMU for ns in (0, 1000))
    np.testing.assert_allclose(rows[:, 1:4], T_room_imu[:, :3, 3], atol=2e-4)
    R = Rotation.from_quat(rows[:, (5, 6, 7, 4)]).as_matrix()
    np.testing.assert_allclose(R, T_room_imu[:, :3, :3], atol=1e-6)
    np.testing.assert_allclose(rows[:, 8:11], (later - T_room_imu)[:, :3, 3] * 1e6, atol=0.1)


def test_every_image_gets_there_also_where_a_sweep_is_lost(tmp_path):
    bag = add_visual_inertial(mounted(6))
    for index in (0, 1, 2, 4, 5):
        add_sweep(bag, index)
    manifest, body = converted(bag, tmp_path, "euroc,odometry,nuscenes", trust_calibration=True)
    assert manifest["frames_written"] == 5 and set(manifest["images_unused"].values()) == {0}
    assert_whole(body)
    assert_true_poses(body)
    assert len(list((tmp_path / "out/odometry/sequences/00/image_2").iterdir())) == 5


def test_without_a_lidar_poses_are_the_truth_only_if_they_are_named(tmp_path):
    bag = add_visual_inertial(mounted(6))
    manifest, body = converted(bag, tmp_path, pose_topic="/odom")
    assert not manifest["gaps"]
    assert_whole(body)
    assert_true_poses(body)
    add_sweep(bag, 0)
    (tmp_path := tmp_path / "unnamed").mkdir()
    _, body = converted(bag, tmp_path, "euroc,rosbag", lidar_topic="none")
    assert_whole(body)
    assert not list(body.glob("state*"))


def test_a_bag_like_eurocs_needs_only_kalibrs_chain(tmp_path):
    chain = {
        f"cam{number}": {
            "T_cam_imu": (inv(T_base_camera) @ T_BASE_IMU).tolist(),
            "camera_model": "pinhole",
            "intrinsics": [K[0, 0], K[1, 1], K[0, 2], K[1, 2]],
            "distortion_model": "radtan",
            "distortion_coeffs": [-0.28, 0.07, 2e-4, 0],
            "resolution": SIZE_WH,
            "rostopic": f"/{side}/image_raw",
            "timeshift_cam_imu": 0.004,
        }
        for number, (side, T_base_camera) in enumerate(T_BASE_CAMERAS.items())
    }
    (file := tmp_path / "chain.yaml").write_text(json.dumps(chain))
    bag = add_visual_inertial(Recording(ros1=True), in_tf=False)
    with pytest.raises(KittiCarlaError, match=r"no usable camera.*--rig"):
        converted(bag, tmp_path)
    _, body = converted(bag, tmp_path, rig=file)
    assert_whole(body, shift_ms=4)
    written = yaml.safe_load((body.parent / "camchain-imucam.yaml").read_text())["cam1"]
    assert written["distortion_coeffs"] == [-0.28, 0.07, 2e-4, 0]
    assert written["timeshift_cam_imu"] == 0


def test_check_finds_a_mount_that_the_images_and_the_gyroscope_refute(tmp_path):
    bag = add_photographs(Recording(), sweeps=0)
    for ms in range(0, 800, 50):
        pixels = photograph(T_room_base(ms * MS) @ T_BASE_LEFT)
        bag.image("/left/image_raw", EPOCH_NS + ms * MS, pixels, "mono8")
    for ms in range(0, 800, 10):
        bag.imu(EPOCH_NS + ms * MS, (0, 0, -TURN_RATE), (0, 0, -9.8))
    for name, T_base_imu, level in (
        ("true", T_BASE_IMU, "passed"),
        ("upright", rigid(), "warning"),
    ):
        bag.static("base_link", "imu", T_base_imu)
        (folder := tmp_path / name).mkdir()
        check_euroc(converted(bag, folder)[1].parent, log := Log(""), "")
        assert [f.level for f in log.findings if f.check == "IMU against images"] == [level]


def test_a_part_and_a_long_pause(tmp_path):
    bag = add_visual_inertial(Recording(), shots_ms=[*range(0, 300, 50), 5000, 5050])
    for ms in range(640, 5100, 50):
        bag.imu(EPOCH_NS + ms * MS, (0, 0, 0), (0, 0, -9.8))
    manifest, body = converted(bag, tmp_path)
    assert manifest["frames_written"] == 4 and stamps_ms(body / "cam0")[-3:] == [250, 5000, 5050]
    assert "euroc: the stamps of cam0 have 1 hole(s)." in manifest["remarks"]
    (tmp_path := tmp_path / "part").mkdir()
    bag.messages = [(*m[:2], max(m[2], EPOCH_NS - 30 * MS), m[3]) for m in bag.messages]  # of TF
    _, body = converted(bag, tmp_path, start=0.1, end=1)
    assert stamps_ms(body / "cam0") == [100, 150, 200, 250]


def test_images_that_are_left_out_are_counted(tmp_path, caplog):
    bag = add_visual_inertial(Recording())
    bag.image("/left/image_raw", EPOCH_NS + 13 * MS, picture(33)[..., 0], "mono8")
    bag.image("/left/image_raw", EPOCH_NS + 300 * MS, picture()[:9])
    manifest, body = converted(bag, tmp_path)
    assert_whole(body)
    assert manifest["images_unused"] == {"/left/image_raw": 2, "/right/image_raw": 0}
    assert "2 image(s) of '/left/image_raw' are left out" in caplog.text


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"layouts": "euroc,odometry"}, "most layouts need one"),
        ({"layouts": "odometry"}, "alone fill --layouts euroc"),
        ({"poses": "estimate"}, "drop --poses estimate"),
        ({"imu_topic": "none"}, "neither a point cloud nor an IMU"),
        ({"left_topic": "none"}, "the cameras are needed"),
    ],
)
def test_what_needs_a_lidar_is_refused(tmp_path, flags, reason):
    with pytest.raises(KittiCarlaError, match=reason):
        converted(add_visual_inertial(Recording()), tmp_path, **flags)
    assert not (tmp_path / "out").exists()


def test_a_lidars_bag_without_an_imu_is_refused(tmp_path):
    add_sweep(bag := add_camera(mounted()), 0)
    with pytest.raises(KittiCarlaError, match="an IMU"):
        converted(bag, tmp_path)
