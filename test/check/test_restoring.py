"""`convert` restores what `check` says it does, and no layout's edit reaches another."""

import os
import re
import shlex
import shutil

import pytest
from drives import kitti_digests, manifest_of, small
from small_datasets import BAG, IMU, TABLES, convert, empty, flip, found, halve

from kitti_carla_ros import KittiCarlaError, convert_bag
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.datasets.files import copy_whole, files_in
from kitti_carla_ros.datasets.manifest import write_manifest
from kitti_carla_ros.pipeline.disk import bytes_a_frame
from kitti_carla_ros.settings.drive import Settings

SCAN, TWIN = "odometry/sequences/00/velodyne/000001.bin", "object/training/velodyne/000001.bin"
FILES = [
    SCAN,
    "rosbag/drive.mcap",
    "rosbag/metadata.yaml",
    f"{TABLES}/sample.json",
    f"{IMU}/data.csv",
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("sound"))


@pytest.fixture
def out(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "my data")


def run_advice(out):
    """Runs the command that the manifest's first fault gives."""
    command = re.search(r"`kitti-carla (convert .*?)`", found(out, check="manifest")[0])[1]
    assert main([str(BAG) if word == "BAG" else word for word in shlex.split(command)]) == 0


def test_no_two_layouts_share_a_file(sound):
    assert (sound / SCAN).read_bytes() == (sound / TWIN).read_bytes()
    assert {path.stat().st_nlink for path in files_in(sound)} == {1}


def test_a_copy_needs_no_help_from_the_file_system(sound, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr(os, "copy_file_range", refuse)
    copy_whole(sound / SCAN, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (sound / SCAN).read_bytes()


def test_an_edit_reaches_neither_a_restored_file_nor_a_later_layout(sound, tmp_path):
    out = convert(tmp_path, "odometry,object")
    flip(out / SCAN)
    edited = (out / SCAN).read_bytes()
    (out / TWIN).unlink()
    (out / "odometry/sequences/00/times.txt").unlink()
    convert(out, "odometry,object,tracking")
    assert (out / SCAN).read_bytes() == edited
    for name in (TWIN, "tracking/training/velodyne/0000/000001.bin"):
        assert (out / name).read_bytes() == (sound / SCAN).read_bytes()
    (fault,) = found(out)
    assert "odometry/sequences/00/velodyne/*.bin: has changed" in fault


@pytest.mark.parametrize("damage", [empty, os.unlink])
@pytest.mark.parametrize("name", FILES)
def test_a_lost_or_emptied_file_is_restored(sound, out, name, damage):
    damage(out / name)
    run_advice(out)
    assert kitti_digests(out) == kitti_digests(sound) and manifest_of(out) == manifest_of(sound)


@pytest.mark.parametrize("name", FILES)
def test_a_changed_file_is_kept_until_it_is_moved_away(sound, out, name, caplog):
    halve(out / name)
    before = kitti_digests(out)
    run_advice(out)
    assert kitti_digests(out) == before and "is kept. To restore it, move it away" in caplog.text
    (out / name).rename(out / "mine")
    run_advice(out)
    assert kitti_digests(out) == kitti_digests(sound) and not found(out)


def test_an_emptied_label_file_is_an_edit_only_in_a_finished_layout(out):
    path = out / "object/training/planes/000000.txt"
    empty(path)
    (out / TWIN).unlink()
    convert(out, "object")
    assert not path.read_bytes() and (out / TWIN).exists()
    manifest = manifest_of(out) | {"status": "unfinished"}
    del manifest["layouts"]["object"]["streams"]
    manifest["layouts"]["object"]["status"] = "unfinished"
    write_manifest(out, manifest)
    run_advice(out)
    assert path.read_bytes() and not found(out)


def test_a_stream_that_is_all_written_anew_gets_a_new_checksum(out):
    """As after an upgrade that encodes it differently."""
    manifest = manifest_of(out)
    manifest["layouts"]["rosbag"]["streams"]["rosbag/drive.mcap"]["crc32_sum"] ^= 1
    write_manifest(out, manifest)
    shutil.rmtree(out / "rosbag")
    run_advice(out)
    assert not found(out)


def test_half_a_bag_is_not_restored_beside_a_half_that_differs(out):
    flip(out / "rosbag/drive.mcap")
    (out / "rosbag/metadata.yaml").unlink()
    with pytest.raises(KittiCarlaError, match=r"Move drive\.mcap away"):
        convert(out, "rosbag")
    assert os.listdir(out / "rosbag") == ["drive.mcap"]
    assert manifest_of(out)["status"] == "finished"


@pytest.mark.parametrize(
    "layout", ["odometry", "object", "tracking", "raw", "kitti_carla", "nuscenes", "rosbag"]
)
def test_the_disk_estimate_covers_each_layouts_own_files(recording, tmp_path, layout):
    manifest = convert_bag(recording / "bag", tmp_path, layouts=layout, end=0.3)
    settings = Settings.model_validate(manifest_of(recording)["settings"])
    both, bag = (
        bytes_a_frame(settings.model_copy(update={"layouts": own})) for own in ((layout,), ())
    )
    size = sum(path.stat().st_size for path in files_in(tmp_path / layout))
    assert size / manifest["frames_written"] < both - bag


def test_the_disk_estimate_counts_a_scan_for_each_layout():
    def estimate(layouts):
        return bytes_a_frame(Settings.model_validate(small(layouts=layouts)))

    assert estimate("odometry,object") - estimate("odometry") > 16 * 16_000 + 0.6 * 2 * 160 * 96 * 3
