"""What is said of a drive's split before it starts."""

import json

import numpy as np
import pytest

from kitti_carla_ros import convert_bag
from kitti_carla_ros.datasets.nuscenes import tables
from kitti_carla_ros.datasets.nuscenes.scene_names import official_names
from kitti_carla_ros.pipeline.notices import drive_notices
from kitti_carla_ros.settings.drive import Settings


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"frames": 20}, "val will be empty, since train should lie 30 m away"),
        ({"frames": 500, "ego": {"speed_kmh": 0}}, "covers 0 m at most"),
        ({"frames": 10, "object_stride": 5, "layouts": "nuscenes"}, "0 of 2 sample"),
        ({"frames": 1, "val_share": 0.9}, "train will be empty"),
        ({"frames": 500}, "val is the last 20 % of the samples, and none within 30 m"),
    ],
)
def test_a_split_that_cannot_be_as_asked_is_announced(changes, said):
    (notice,) = drive_notices(Settings(**{"layouts": "object"} | changes))
    assert said in notice


@pytest.mark.parametrize(
    "changes", [{"layouts": "object", "val_share": 0}, {"layouts": "odometry"}]
)
def test_a_split_that_will_be_as_asked_needs_no_word(changes):
    assert drive_notices(Settings(**changes)) == []


def test_a_lone_scene_has_an_official_name_whatever_its_sequence(recording, tmp_path):
    convert_bag(recording / "bag", tmp_path, layouts="nuscenes", sequence=9999, every=4)
    train, val = json.loads((tmp_path / "nuscenes/v1.0-trainval/scene.json").read_text())
    assert train["name"] in official_names("train") and val["name"] in official_names("val")


def test_nuscenes_key_frames_near_the_val_scene_become_sweeps():
    """Fifty frames 4 m apart, and a box in every key frame."""
    rows, boxes = np.zeros(50, tables.DATA), np.zeros(25, tables.BOX)
    rows["frame"] = rows["stamp_us"] = np.arange(50)
    rows["sample"][::2], rows["sample"][1::2] = np.arange(25), tables.SWEEP
    rows["position_map"][:, 0], boxes["sample"] = 4 * np.arange(50), np.arange(25)
    data = [(tables.Channel("LIDAR_TOP", np.eye(4)), rows)]
    drive = tables.DriveTables(0, data, boxes, 0.2, np.zeros(3))
    made = {name: list(table) for name, table in drive.tables(True).items()}
    keys = [*range(0, 34, 2), *range(40, 50, 2)]
    assert [row["timestamp"] for row in made["sample"]] == keys and drive.left_out == 3
    assert [row["timestamp"] for row in made["sample_data"] if row["is_key_frame"]] == keys
    assert [row["nbr_annotations"] for row in made["instance"]] == [17, 5]
    assert [row["timestamp"] for row in made["sample"] if not row["next"]] == [32, 48]
    assert [row["timestamp"] for row in made["sample_data"] if not row["next"]] == [32, 49]
    samples = {row["token"] for row in made["sample"]}
    assert {r["sample_token"] for r in made["sample_data"] + made["sample_annotation"]} == samples
