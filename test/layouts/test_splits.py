"""What is said of a drive's split before it starts."""

import json

import pytest

from kitti_carla_ros import convert_bag
from kitti_carla_ros.datasets.nuscenes.scene_names import official_names
from kitti_carla_ros.recording.notices import drive_notices
from kitti_carla_ros.settings.drive import Settings


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"frames": 20}, "val will be empty, since train must lie 30 m away"),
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
    "changes", [{"layouts": "object", "val_share": 0}, {"layouts": "nuscenes"}]
)
def test_a_split_that_will_be_as_asked_needs_no_word(changes):
    assert drive_notices(Settings(**changes)) == []


def test_a_lone_scene_has_an_official_name_whatever_its_sequence(recording, tmp_path):
    convert_bag(recording / "bag", tmp_path, layouts="nuscenes", sequence=9999, every=4)
    train, val = json.loads((tmp_path / "nuscenes/v1.0-trainval/scene.json").read_text())
    assert train["name"] in official_names("train") and val["name"] in official_names("val")
