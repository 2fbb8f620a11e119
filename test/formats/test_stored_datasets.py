"""Datasets of earlier formats pass when they are sound, fail when not, and can be restored.

dataset_2.tar.xz is bag_1 as the last release of format 2 converted it, hard links included.
"""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from drives import kitti_digests, manifest_of
from small_datasets import IMU, TABLES, convert, empty, flip, found, halve

from kitti_carla_ros import open_dataset
from kitti_carla_ros.datasets.files import files_in

SCAN = "odometry/sequences/00/velodyne/000001.bin"


@pytest.fixture
def old(tmp_path):
    (out := tmp_path / "old data").mkdir()
    subprocess.run(
        ["tar", "-xf", Path(__file__).with_name("dataset_2.tar.xz")], cwd=out, check=True
    )
    assert manifest_of(out)["format_version"] == 2
    return out


def store(out, manifest):
    (out / "manifest.json").write_text(json.dumps(manifest))


def test_format_2_passes_also_with_a_layout_added(old):
    assert not found(old)
    convert(old, "tracking")
    assert manifest_of(old)["format_version"] == 3 and not found(old)
    flip(old / "odometry/sequences/00/labels/000001.label")
    assert "has changed since it was written" in found(old, check="manifest")[0]


def test_its_hard_links_get_a_warning_whose_cure_works(old):
    (warning,) = found(old, "warning", "manifest")
    assert "layouts share 10 files by hard links" in warning
    assert found(old / "object", "warning", "manifest") and not found(old / "rosbag", "warning")
    subprocess.run(shlex.split(re.search("`(.*)`", warning)[1]), cwd=old.parent, check=True)
    new = old.with_name("NEW")
    assert not found(new, "warning", "manifest") and kitti_digests(new) == kitti_digests(old)
    assert {path.stat().st_nlink for path in files_in(new)} == {1}


@pytest.mark.parametrize("damage", [halve, empty])
@pytest.mark.parametrize(
    "name",
    ["rosbag/drive.mcap", "rosbag/metadata.yaml", f"{TABLES}/sample_data.json", f"{IMU}/data.csv"],
)
def test_damage_to_a_file_without_a_checksum_is_found_and_mended(old, name, damage):
    damage(old / name)
    (fault,) = found(old)
    layout = name.split("/")[0]
    assert Path(name).name in fault and f"--layouts {layout}`" in fault
    assert ("Move what is named here away" in fault) == (layout != "rosbag")
    (old / ("rosbag" if layout == "rosbag" else name)).rename(old.with_name("damaged"))
    convert(old, layout)
    assert not found(old)
    assert "crc32_sum" in manifest_of(old)["layouts"][layout]["streams"][name]


def test_a_campaign_of_format_2_has_its_bags_in_numbered_folders(old):
    manifest = manifest_of(old)
    drives = [{"sequence": number, "frames_written": 2} for number in (0, 1)]
    layouts = {"rosbag": manifest["layouts"]["rosbag"]}
    store(old, manifest | {"campaign": {}, "drives": drives, "layouts": layouts})
    bag = (old / "rosbag").rename(old.with_name("bag"))
    for name in ("00", "01"):
        shutil.copytree(bag, old / "rosbag" / name)
    assert not found(old)
    shutil.rmtree(old / "rosbag/01")
    assert ["rosbag/01/" in fault and "convert" not in fault for fault in found(old)] == [True] * 2


def test_format_1_gets_a_lost_scan_back_and_vouches_for_no_other(old):
    manifest, scan = manifest_of(old), (old / SCAN).read_bytes()
    del manifest["input_messages"]
    for layout in manifest["layouts"].values():
        del layout["streams"]
    store(old, manifest | {"format_version": 1})
    assert not found(old)
    (old / SCAN).unlink()
    convert(old, "odometry")
    assert (old / SCAN).read_bytes() == scan and not found(old)
    streams = manifest_of(old)["layouts"]["odometry"]["streams"]
    assert streams["odometry/sequences/00/velodyne/*.bin"] == {"files": 2}


@pytest.mark.parametrize("lost", ["nuscenes", "nuscenes/samples/CAM_LEFT", "object"])
def test_a_restored_layout_keeps_its_cameras_names(old, lost):
    shutil.rmtree(old / lost)
    convert(old, lost.split("/")[0])
    assert not found(old) and not (old / "nuscenes/samples/CAM_FRONT").exists()


def test_format_2_opens_and_is_restored_in_every_layout(old):
    before, layouts = kitti_digests(old), ",".join(manifest_of(old)["layouts"])
    dataset = open_dataset(old)
    assert len(dataset) == 2 and dataset[1].sweeps["velodyne"].times is not None
    for layout in manifest_of(old)["layouts"].keys() - {"rosbag"}:
        next(path for path in files_in(old / layout) if path.suffix in (".bin", ".ply")).unlink()
    convert(old, layouts)
    assert kitti_digests(old).keys() >= before.keys() and not found(old)
