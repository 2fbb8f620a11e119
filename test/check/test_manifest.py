"""The manifest has a status for each layout, and lists files as the layouts write them."""

import json
import shutil

import pytest
from drives import manifest_of
from small_datasets import convert, flip, found

from kitti_carla_ros import KittiCarlaError, open_dataset
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.manifest import load_manifest, read_manifest


@pytest.fixture
def failed(tmp_path, monkeypatch):
    """A finished odometry layout, beside a raw one for which the disk had no room."""

    def full(_):
        raise OSError("No space left on device")

    out = convert(tmp_path, "odometry")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(layout_named("raw"), "finish", full)
        convert(out, "raw")
    return out


def statuses(out):
    return {name: entry["status"] for name, entry in manifest_of(out)["layouts"].items()}


def test_a_failed_layout_spoils_no_other(failed, caplog):
    assert statuses(failed) == {"odometry": "finished", "raw": "unfinished"}
    (fault,) = found(failed, check="manifest")
    assert fault.startswith(f"{failed / 'raw'}: is unfinished") and "--layouts raw`" in fault
    assert not found(failed / "odometry")
    assert open_dataset(failed)[0].sweeps["velodyne"].times is None and not caplog.text
    open_dataset(failed, layout="raw")
    assert "raw is unfinished" in caplog.text
    flip(failed / "odometry/sequences/00/velodyne/000001.bin")
    assert len(found(failed, check="manifest")) == 2


def test_a_failed_layout_is_resumed(failed):
    convert(failed, "raw")
    assert set(statuses(failed).values()) == {manifest_of(failed)["status"]} == {"finished"}
    assert not found(failed) and not list(failed.rglob("*.partial"))


@pytest.mark.parametrize("layouts, options", [("odometry", {}), ("raw", {"sequence": 3})])
def test_a_failed_layout_that_is_deleted_is_forgotten(failed, layouts, options):
    shutil.rmtree(failed / "raw")
    assert not found(failed) and "failed and was deleted" in found(failed, "warning")[0]
    convert(failed, layouts, **options)
    assert statuses(failed).keys() == {"odometry", layouts}
    assert manifest_of(failed)["status"] == "finished" and not found(failed, check="manifest")


def test_digits_in_a_name_do_not_decide_what_a_file_is(tmp_path):
    layouts = manifest_of(convert(tmp_path, "tracking,nuscenes", sequence=2024))["layouts"]
    streams = layouts["tracking"]["streams"] | layouts["nuscenes"]["streams"]
    assert streams["nuscenes/samples/LIDAR_TOP/*.bin"]["files"] == 2
    assert streams["tracking/training/label_02/2024.txt"] == {"files": 1}
    assert "nuscenes/maps/seq2024.png" in streams
    (tmp_path / "nuscenes/samples/LIDAR_TOP/._left_by_a_file_manager.bin").touch()
    assert not found(tmp_path)


def test_format_2_is_migrated_once_at_load(tmp_path):
    streams = {
        f"nuscenes/samples/CAM_2244/seq00__CAM_*__{stamp}.jpg": {"files": 1, "crc32_sum": crc}
        for stamp, crc in ((1050000, 2**32 - 1), (1150000, 8))
    }
    stored = {"kitti_carla_version": "0", "format_version": 2, "status": "finished", "source": ""}
    stored |= {"layouts": {"nuscenes": {"finished": True, "streams": streams}}, "slices": 7}
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    merged = {"nuscenes/samples/CAM_2244/*.jpg": {"files": 2, "crc32_sum": 7}}
    layouts = {"nuscenes": {"status": "finished", "streams": merged}}
    assert read_manifest(tmp_path) == stored | {"layouts": layouts}


@pytest.mark.parametrize(
    "change", [{"layouts": []}, {"layouts": {"raw": 3}}, {"status": "done"}, {"gaps": [{}]}]
)
def test_a_manifest_of_the_wrong_form_is_refused(tmp_path, change):
    stored = {"kitti_carla_version": "0", "format_version": 2, "status": "finished", "source": ""}
    (tmp_path / "manifest.json").write_text(json.dumps(stored | {"layouts": {}} | change))
    with pytest.raises(KittiCarlaError, match="restore it"):
        load_manifest(tmp_path)
