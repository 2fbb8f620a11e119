"""The images test a camera's focal length, lens model, mount and timing."""

import re

import cv2
import foreign_room
import numpy as np
import pykitti
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import (
    BARREL,
    EPOCH_NS,
    LARGE_K,
    LARGE_WH,
    SWEEP_NS,
    T_BASE_LEFT,
    T_BASE_LIDAR,
    Converted,
    T_room_base,
    add_photographs,
    dense_drive,
    photograph,
    pose_times,
    rigid,
)
from PIL import Image

from kitti_carla_ros import KittiCarlaError

inv = np.linalg.inv
SWEEPS = 6


def filmed(shoot=photograph, true=T_BASE_LEFT, stated=T_BASE_LEFT, late_s=0.0, zoom=1.0, **info):
    bag = dense_drive(SWEEPS)
    bag.static("base_link", "left_optical", stated)
    bag.info("/left/camera_info", EPOCH_NS, LARGE_WH, LARGE_K @ np.diag([zoom, zoom, 1]), **info)
    for stamp_ns in np.arange(SWEEPS) * SWEEP_NS + 50_000_000:
        pixels = shoot(foreign_room.T_room_base(stamp_ns - round(late_s * 1e9)) @ true)
        bag.image("/left/image_raw", EPOCH_NS + stamp_ns, pixels, "mono8")
    return bag


def refusal(bag, folder, pattern, **options):
    """The number that the pattern finds in the error."""
    with pytest.raises(KittiCarlaError, match="the images contradict") as error:
        Converted(bag, folder, **options)
    assert not (folder / "out").exists()
    return float(re.search(pattern, str(error.value))[1])


@pytest.mark.parametrize("zoom", [0.8, 11])
def test_a_wrong_focal_length_is_measured(zoom, tmp_path):
    found = refusal(filmed(zoom=zoom), tmp_path, r"focal length is about (\d+)")
    assert found == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize("rpy_deg, way", [((0, -20, 0), "left"), ((8, 0, 0), "up")])
def test_a_turned_mount_is_measured(rpy_deg, way, tmp_path):
    bag = filmed(true=T_BASE_LEFT @ rigid(rpy_deg=rpy_deg))
    found = refusal(bag, tmp_path, rf"turned about .*\((\d+) {way}\)")
    assert found == pytest.approx(np.abs(rpy_deg).max(), abs=1)


def test_a_late_camera_is_told_the_offset_that_cures_it(tmp_path, monkeypatch):
    def speeding_up(elapsed_ns):
        return T_room_base(elapsed_ns + np.square(elapsed_ns / 1e9) * 2e8)

    monkeypatch.setattr(foreign_room, "T_room_base", speeding_up)
    bag = filmed(late_s=0.2)
    offset_s = refusal(bag, tmp_path, r"--time-offset /left/image_raw=(-[\d.]+\d)")
    assert offset_s == pytest.approx(-0.2, abs=0.02)
    assert "predicts" in Converted(bag, tmp_path, time_offset=[f"/left/image_raw={offset_s}"]).plan


def test_distortion_that_camera_info_lacks_stops_unless_it_is_trusted(tmp_path):
    bag = filmed(lambda T: photograph(T, BARREL))
    with pytest.raises(KittiCarlaError, match=r"still have barrel.*--trust-calibration"):
        Converted(bag, tmp_path)
    assert len(Converted(bag, tmp_path, trust_calibration=True).scans) == SWEEPS


def test_a_fisheye_that_is_called_plumb_bob_is_rectified_as_a_fisheye(tmp_path, monkeypatch):
    D, true = np.array([-0.004, 0.041, -0.039, 0.007]), T_room_base(50_000_000) @ T_BASE_LEFT
    with monkeypatch.context() as patch:
        patch.setattr(cv2, "undistortPoints", cv2.fisheye.undistortPoints)
        bag = filmed(lambda T: photograph(T, D), D=[*D, 0])
    image = np.asarray(Image.open(Converted(bag, tmp_path).files("image_2")[0]), int)
    assert np.median(np.abs(image - photograph(true))) < 3


def test_a_body_frame_is_turned_into_an_optical_one(tmp_path):
    bag = filmed(stated=T_BASE_LEFT @ inv(rigid(rpy_deg=(-90, 0, -90))))
    result = Converted(bag, tmp_path)
    np.testing.assert_allclose(result.Tr, inv(T_BASE_LEFT) @ T_BASE_LIDAR, atol=1e-9)
    assert "warning" not in result.plan


def test_a_wrong_baseline_is_measured_at_one_instant(tmp_path):
    bag = add_photographs(dense_drive(1), sweeps=1)
    add_photographs(bag, "right", sweeps=1)
    bag.static("base_link", "right_optical", T_BASE_LEFT @ rigid((0.25, 0, 0)))
    found = refusal(bag, tmp_path, r"baseline is about ([\d.]+) times")
    assert found == pytest.approx(2, rel=0.05)


def test_a_camera_is_not_blamed_for_odometry_that_turns_too_fast(tmp_path):
    bag = filmed()
    bag.messages = [message for message in bag.messages if message[0] != "/odom"]
    for elapsed_ns in pose_times(SWEEPS):
        bag.odometry(EPOCH_NS + elapsed_ns, T_room_base(elapsed_ns * 1.08))
    assert len(Converted(bag, tmp_path, pose_topic="/odom").scans) == SWEEPS


def test_a_real_pair_passes_as_calibrated_and_not_otherwise(data_dir, tmp_path):
    drive = pykitti.raw(str(data_dir / "kitti_raw"), "2011_09_26", "0005")

    def bag_with(zoom=1.0, yaw_deg=0.0):
        bag, K = Recording(), drive.calib.K_cam2 @ np.diag([zoom, zoom, 1])
        bag.cloud(EPOCH_NS, packed(xyz(drive.get_velo(0)[:, :3])))
        for name, image in zip(("cam2", "cam3"), drive.get_rgb(0), strict=True):
            T_lidar_camera = inv(getattr(drive.calib, f"T_{name}_velo"))
            bag.static("lidar", name, rigid(rpy_deg=(0, 0, yaw_deg)) @ T_lidar_camera)
            bag.info(f"/{name}/camera_info", EPOCH_NS, image.size, K, name)
            bag.image(f"/{name}/image_raw", EPOCH_NS, np.asarray(image), frame=name)
        return bag

    focal_px = refusal(bag_with(zoom=1.3), tmp_path, r"focal length is about (\d+)")
    assert focal_px == pytest.approx(721.5, rel=0.04)
    assert refusal(bag_with(yaw_deg=10), tmp_path, r"(\d+) right") == pytest.approx(10, abs=2)
    assert "the calibration predicts" in Converted(bag_with(), tmp_path).plan
