"""What the stock data preparation of OpenPCDet and mmdetection3d, and Kalibr, need of our files."""

import json

import pytest
from drives import manifest_of
from small_datasets import IMU, TABLES, convert, found

from kitti_carla_ros.datasets.nuscenes.recipes import camera_remarks, class_remarks
from kitti_carla_ros.system.yaml_models import read_yaml


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("recipes"), "object,raw,nuscenes,rosbag")


def test_the_test_split_has_a_whole_frame(out):
    assert (out / "object/ImageSets/test.txt").read_text() == "000000\n" and not found(out)
    for name in ("velodyne/000000.bin", "calib/000000.txt", "image_2/000000.png"):
        copies = (out / "object" / part / name for part in ("training", "testing"))
        assert len({path.read_bytes() for path in copies}) == 1


def test_the_left_camera_is_the_front_one_and_a_remark_names_the_rest(out):
    sensors = json.loads((out / TABLES / "sensor.json").read_text())
    assert [row["channel"] for row in sensors] == ["LIDAR_TOP", "CAM_FRONT", "CAM_RIGHT"]
    remarks = " ".join(manifest_of(out)["remarks"])
    assert "no CAM_FRONT_LEFT," in remarks and "stops mmdetection3d's" in remarks


def test_the_remarks_follow_the_rig_and_the_classes():
    six = [f"CAM_{way}{side}" for way in ("FRONT", "BACK") for side in ("", "_LEFT", "_RIGHT")]
    assert not camera_remarks(dict.fromkeys(six, (1600, 900)))
    assert "1600 x 900" in camera_remarks(dict.fromkeys(six, (160, 90)))[0]
    assert "stops OpenPCDet's" in camera_remarks({})[0]
    (remark,) = class_remarks({"vehicle.car", "vehicle.bus.rigid", "human.pedestrian.child"})
    assert "no truck, construction_vehicle, trailer, barrier, motorcycle, bicycle, traf" in remark


def test_the_devkit_opens_the_test_set(out):
    nuscenes = pytest.importorskip("nuscenes")
    from nuscenes.utils import splits

    nusc = nuscenes.NuScenes("v1.0-test", str(out / "nuscenes"), verbose=False)
    ((scene,), (sample,)) = nusc.scene, nusc.sample
    assert scene["name"] in splits.test and len(sample["data"]) == 3 and not sample["anns"]
    assert all((out / "nuscenes" / row["filename"]).is_file() for row in nusc.sample_data)


def test_kalibrs_file_names_the_topic_of_the_rosbag_layout(out):
    path = out / IMU / "imu.yaml"
    assert f"name: {read_yaml(path)['rostopic']}\n" in (out / "rosbag/metadata.yaml").read_text()
    assert "Kalibr needs a small positive value" in path.read_text()
