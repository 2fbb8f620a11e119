import importlib.util
import shutil
from pathlib import Path

import pytest
from box_scenes import IMAGE_WH, ROAD_Z_M, SIZES, write_dataset

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.detection.toolboxes import Measurements
from kitti_carla_ros.system.yaml_models import read_yaml

RANGE_M = [0, -40, -3.125, 70.4, 40, 0.875]


def export(tmp_path, toolbox, out):
    if not (tmp_path / "data").exists():
        write_dataset(tmp_path / "data", 2)
    return main(["export", str(tmp_path / "data"), "--format", toolbox, "--out", str(out)])


def test_openpcdet_gets_our_road_height_and_sizes(tmp_path, capsys):
    assert export(tmp_path, "openpcdet", tmp_path) == 0
    voxels = read_yaml(tmp_path / "pv_rcnn_kitti_carla.yaml")
    points = read_yaml(tmp_path / "pointrcnn_kitti_carla.yaml")
    for config in (voxels, points):
        assert config["DATA_CONFIG"]["POINT_CLOUD_RANGE"] == RANGE_M
        assert config["DATA_CONFIG"]["DATA_AUGMENTOR"] == {"DISABLE_AUG_LIST": ["gt_sampling"]}
    anchors = voxels["MODEL"]["DENSE_HEAD"]["ANCHOR_GENERATOR_CONFIG"]
    assert {one["class_name"]: tuple(one["anchor_sizes"][0]) for one in anchors} == SIZES
    assert [one["anchor_bottom_heights"] for one in anchors] == [[ROAD_Z_M]] * 3
    assert export(tmp_path, "openpcdet", tmp_path) == 1
    assert "exists" in capsys.readouterr().err


def test_pointrcnn_gets_targets_that_pytorch_accepts(tmp_path):
    assert export(tmp_path, "openpcdet", tmp_path) == 0
    head = read_yaml(tmp_path / "pointrcnn_kitti_carla.yaml")["MODEL"]["ROI_HEAD"]
    assert head["TARGET_CONFIG"]["CLS_SCORE_TYPE"] == "roi_iou"


def test_the_range_holds_forty_whole_layers_of_voxels_at_any_mounting_height():
    for height_cm in range(20, 500):
        _, _, low, _, _, high = Measurements(-height_cm / 100, {}, IMAGE_WH, True).range_m
        assert int((high - low) / 0.1) == 40
        assert low == pytest.approx(-height_cm / 100 - 1.3, abs=0.07)


def test_a_split_that_would_stop_mmdetection3d_is_named(tmp_path, capsys):
    write_dataset(tmp_path / "data", 2)
    (tmp_path / "data/ImageSets").mkdir(exist_ok=True)
    (tmp_path / "data/ImageSets/val.txt").write_text("")
    assert export(tmp_path, "mmdet3d", tmp_path) == 1
    assert "val.txt is empty" in capsys.readouterr().err


def test_mmdetection3d_reads_the_mvxnet_file(tmp_path):
    found = importlib.util.find_spec("mmdet3d")
    if found is None:
        pytest.skip("needs `pip install --no-deps mmdet3d==1.4.0`")
    mmengine = pytest.importorskip("mmengine.config")
    for folder in ("_base_", "mvxnet"):
        shutil.copytree(Path(found.origin).parent / ".mim/configs" / folder, tmp_path / folder)
    assert export(tmp_path, "mmdet3d", tmp_path / "mvxnet") == 0
    config = mmengine.Config.fromfile(tmp_path / "mvxnet/mvxnet_kitti_carla.py")
    test = config.test_dataloader.dataset.pipeline[2]
    assert (test.img_scale, test.transforms[-1].point_cloud_range) == (IMAGE_WH, RANGE_M)
    assert config.train_dataloader.dataset.dataset.pipeline[6].point_cloud_range == RANGE_M
    anchors = config.model.pts_bbox_head.anchor_generator
    assert list(map(tuple, anchors.sizes)) == [SIZES[name] for name in config.class_names]
