"""The merge alone, of drives that are converted from a stored bag."""

import os
import shutil

import pytest
from drives import manifest_of, small
from small_datasets import EVERY_LAYOUT, TABLES, convert, flip, found

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.campaign.merge import merge
from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.staging import STAGING, done_folder
from kitti_carla_ros.datasets.files import files_in
from kitti_carla_ros.datasets.manifest import write_manifest
from kitti_carla_ros.settings.drive import Settings


def stage(root, *layouts):
    """One drive for each list of layouts. Their settings ask for odometry alone."""
    drives = [
        DriveSpec(Settings.model_validate(small(sequence=number)), "train", "same")
        for number in range(len(layouts))
    ]
    for number, drive in enumerate(drives):
        convert(done_folder(root, drive), layouts[number], sequence=number)
    return drives


def finish(root, drives):
    merge(root, drives)  # as if interrupted at its end
    head = {"status": "finished", "source": "", "campaign": {}}
    write_manifest(root, head | merge(root, drives))
    shutil.rmtree(root / STAGING)
    return manifest_of(root)


def test_moved_and_rewritten_files_have_their_checksums(tmp_path):
    finish(tmp_path, stage(tmp_path, EVERY_LAYOUT, EVERY_LAYOUT))
    for part in ("", "rosbag/01", "odometry/sequences/01"):
        assert not found(tmp_path / part)
    assert (tmp_path / "object/ImageSets/test.txt").read_text() == "000000\n000002\n"
    assert (tmp_path / "nuscenes/v1.0-test/scene.json").read_text().count("scene-") == 1
    for name in ("rosbag/00/metadata.yaml", "rosbag/01/drive.mcap", f"{TABLES}/ego_pose.json"):
        flip(tmp_path / name)
        (fault,) = found(tmp_path / name.split("/")[0], check="manifest")
        assert f"{name}: has changed" in fault and "generate the campaign" in fault
        flip(tmp_path / name)


def test_the_drives_manifests_give_the_layouts_and_the_sensor_model(tmp_path):
    drives = stage(tmp_path, "odometry", "odometry,rosbag")
    first = done_folder(tmp_path, drives[0])
    write_manifest(first, manifest_of(first) | {"sensor_model": 7})
    manifest = finish(tmp_path, drives)
    assert list(manifest["layouts"]) == ["odometry", "rosbag"] and manifest["sensor_model"] == 7
    assert os.listdir(tmp_path / "rosbag") == ["01"] and not found(tmp_path)


def test_damage_to_a_waiting_drive_is_not_given_a_new_checksum(tmp_path):
    drives = stage(tmp_path, "nuscenes", "nuscenes")
    flip(done_folder(tmp_path, drives[1]) / TABLES / "ego_pose.json")
    with pytest.raises(KittiCarlaError, match=r"ego_pose\.json has changed.*; delete"):
        merge(tmp_path, drives)
    assert os.listdir(tmp_path) == [STAGING]


def test_links_between_the_layouts_of_an_earlier_releases_drive_end_with_the_merge(tmp_path):
    drives = stage(tmp_path, "odometry,object")
    source = done_folder(tmp_path, drives[0])
    (twin := source / "object/training/velodyne/000000.bin").unlink()
    os.link(source / "odometry/sequences/00/velodyne/000000.bin", twin)
    finish(tmp_path, drives)
    assert {path.stat().st_nlink for path in files_in(tmp_path)} == {1}
