"""Files of each released format must go on opening, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pymap3d
import pytest
from rosbags.highlevel import AnyReader

from kitti_carla_ros import KittiCarlaError, convert_bag
from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.detection.runtime import Detector
from kitti_carla_ros.sensors.lidar_returns import SENSOR_MODEL
from kitti_carla_ros.settings.drive import load_settings

HERE = Path(__file__).parent


def test_settings_bag_and_manifest_of_format_1(tmp_path):
    assert load_settings(HERE / "settings_1.yaml").timing.ticks_per_sweep == 5
    shutil.copy(HERE / "manifest_1.json", tmp_path / "manifest.json")
    manifest = convert_bag(HERE / "bag_1", tmp_path, layouts="object,raw")
    assert (manifest["frames_written"], manifest["slices"], manifest["gaps"]) == (2, 10, [])
    assert set(manifest["layouts"]) == {"odometry", "object", "raw"}
    scan = np.fromfile(tmp_path / "object/training/velodyne/000001.bin", "<f4")
    np.testing.assert_allclose(scan, np.fromfile(HERE / "scan_1.bin", "<f4"), atol=1e-5)


@pytest.mark.parametrize("version", [2, 3, 4, 5, 6, 7, 8])
def test_a_bag_of_a_later_format(tmp_path, version):
    manifest = convert_bag(HERE / f"bag_{version}", tmp_path, layouts="object")
    assert (manifest["frames_written"], manifest["slices"], manifest["gaps"]) == (2, 200, [])
    scan = scan_in(tmp_path / "object/training/velodyne/000001.bin")
    # The hits are the bag's. Intensities are the sensor model's, which may improve.
    np.testing.assert_allclose(scan[:, :3], scan_in(HERE / f"scan_{version}.bin")[:, :3], atol=1e-5)
    assert manifest["sensor_model"] == SENSOR_MODEL
    # Earlier bags do not tell, which is not "there were none".
    assert manifest.get("collisions") == ([] if version >= 5 else None)
    assert (tmp_path / "traffic_lights.csv").exists() == (version >= 5)
    assert manifest["settings"]["simulation"]["spare_server"] == (version >= 7)
    # Its labels stay as they were, so that it can restore or add to its dataset.
    assert manifest["layouts"]["object"]["options"]["least_points"] == (10 if version >= 8 else 1)


def test_format_6_keeps_each_sensor_at_its_own_rate(tmp_path):
    convert_bag(HERE / "bag_6", tmp_path, layouts="rosbag")
    with AnyReader([tmp_path / "rosbag"]) as bag:
        counts = {topic: info.msgcount for topic, info in bag.topics.items()}
    topics = "camera/front/image_raw", "xsens", "radar/points", "wheels/odometry", "antenna"
    assert [counts[f"/kitti/{topic}"] for topic in topics] == [5, 17, 2, 10, 4]
    # As anyone's bag, its radar is no LiDAR, and its wheels are not the truth.
    again = convert_bag(tmp_path / "rosbag", tmp_path / "again", merge_lidars=True)
    assert again["frames_written"] == 2 and again["poses"]
    scan = scan_in(tmp_path / "again/odometry/sequences/00/velodyne/000001.bin")
    assert len(scan) == len(scan_in(HERE / "scan_6.bin"))


def scan_in(path):
    return np.fromfile(path, "<f4").reshape(-1, 4)


def as_made_with_model(folder, version):
    manifest = json.loads((folder / "manifest.json").read_text()) | {"sensor_model": version}
    (folder / "manifest.json").write_text(json.dumps({k: v for k, v in manifest.items() if v}))


@pytest.mark.parametrize("version", [2, 3])
def test_a_dataset_of_the_first_sensor_model_keeps_it(tmp_path, version):
    convert_bag(HERE / f"bag_{version}", tmp_path, layouts="motion")
    as_made_with_model(tmp_path, None)
    assert convert_bag(HERE / f"bag_{version}", tmp_path, layouts="object")["sensor_model"] == 1
    scan = scan_in(tmp_path / "object/training/velodyne/000001.bin")
    np.testing.assert_allclose(scan, scan_in(HERE / f"scan_{version}.bin"), atol=1e-5)


def test_a_sensor_model_that_cannot_be_had_is_not_mixed_in(tmp_path):
    convert_bag(HERE / "bag_3", tmp_path, layouts="odometry")
    as_made_with_model(tmp_path, SENSOR_MODEL + 1)
    with pytest.raises(KittiCarlaError, match=r"never mixes.*new folder"):
        convert_bag(HERE / "bag_3", tmp_path, layouts="object")
    assert not (tmp_path / "object").exists()


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_fixes_of_every_format_come_out_on_wgs_84(tmp_path, version):
    convert_bag(HERE / f"bag_{version}", tmp_path, layouts="motion")
    fixes = np.loadtxt(tmp_path / "motion/00/gnss/data.csv", delimiter=",")
    truth = np.loadtxt(tmp_path / "motion/00/ground_truth.txt")
    assert len(fixes) == 2
    for stamp_ns, *geodetic in fixes[:, :4]:
        (position,) = truth[np.isclose(truth[:, 0], stamp_ns / 1e9, rtol=0, atol=1e-6), 1:4]
        assert np.linalg.norm(position) > 10, "the sphere would be centimetres off"
        assert pymap3d.geodetic2enu(*geodetic, 49, 8.4, 0) == pytest.approx(position, abs=1e-4)


def test_a_bag_of_format_3_keeps_its_rig(tmp_path):
    convert_bag(HERE / "bag_3", tmp_path, layouts="nuscenes")
    (table,) = tmp_path.glob("nuscenes/v1.0-trainval/calibrated_sensor.json")
    places_m = {tuple(np.round(row["translation"], 6)) for row in json.loads(table.read_text())}
    assert places_m == {(0, 0, 2.0), (2.6, 0, 1.1), (0.4, 0, 1.8)}


@pytest.mark.parametrize("suffix", [".onnx", ".pt"])
@pytest.mark.parametrize(("version", "dropout"), [(1, 0), (2, 0.4)])
def test_a_stored_detector_finds_the_same_boxes(version, dropout, suffix):
    pytest.importorskip("onnxruntime" if suffix == ".onnx" else "torch")
    path = (HERE / f"detector_{version}").with_suffix(suffix)
    if suffix == ".onnx":
        detect = Detector(path).detect
    else:
        from kitti_carla_ros.detection.checkpoint import detector_of, load_checkpoint

        detect = detector_of(checkpoint := load_checkpoint(path))
        training = checkpoint.settings.training
        assert (training.dropout, training.vehicle_copies, training.crowns) == (dropout, 0, 0)
    found = detect(scan_in(HERE / "scan_7.bin"), 0.001, exact=True)[:5]
    expected = np.loadtxt(HERE / f"detector_{version}_boxes.txt")
    np.testing.assert_allclose([(one.score, *one.box_lidar) for one in found], expected, atol=1e-3)


def test_a_later_dataset_format_asks_for_an_upgrade(tmp_path):
    manifest = json.loads((HERE / "manifest_1.json").read_text()) | {"format_version": 99}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(KittiCarlaError, match="upgrade kitti_carla"):
        convert_bag(HERE / "bag_1", tmp_path)


def test_a_dataset_of_format_1_that_lost_its_poses_fails_the_check(tmp_path):
    convert_bag(HERE / "bag_1", tmp_path)
    shutil.copy(HERE / "manifest_1.json", tmp_path / "manifest.json")
    convert_bag(HERE / "bag_1", tmp_path, layouts="raw")
    assert not check_folder(tmp_path).count("fault")
    for path in list(tmp_path.glob("odometry/**/poses.txt")) + list(tmp_path.glob("*/poses/*")):
        path.unlink()
    assert check_folder(tmp_path).count("fault") == 1
