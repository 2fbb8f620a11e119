"""Every layout is verified, by its checksums and by its structure, wherever it lies."""

import json
import shutil
from pathlib import Path

import pytest
from drives import manifest_of
from small_datasets import IMU, TABLES, convert, empty, flip, found, halve

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.datasets.files import files_in
from kitti_carla_ros.datasets.inventory import checksum
from kitti_carla_ros.datasets.manifest import write_manifest

SCAN = "odometry/sequences/00/velodyne/000001.bin"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("sound"))


@pytest.fixture
def out(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "out")


@pytest.fixture
def alone(sound, tmp_path):
    """The layouts without their manifest."""
    return shutil.copytree(sound, tmp_path / "out", ignore=shutil.ignore_patterns("manifest.json"))


def rewrite(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("layout", ["nuscenes", "rosbag", "raw"])
def test_a_sound_layout_passes_under_any_name(sound, tmp_path, layout):
    folder = shutil.copytree(sound / layout, tmp_path / "renamed")
    assert found(folder, "passed") and not found(folder) and not found(folder, "warning")


def test_one_changed_bit_in_any_file_but_kittis_text_is_found(out):
    paths = [*files_in(out / "nuscenes"), *files_in(out / "rosbag"), *files_in(out / IMU)]
    for path in paths:
        flip(path)
        faults = found(out / path.relative_to(out).parts[0], check="manifest")
        assert len(faults) == 1 and faults[0].startswith(str(path.parent)), path
        flip(path)
    assert len(paths) > 25 and not found(out)


@pytest.mark.parametrize("damage", [halve, empty, Path.unlink])
def test_any_cut_or_lost_file_is_found_without_a_manifest(alone, damage):
    paths = [*files_in(alone / "nuscenes"), *files_in(alone / "rosbag"), *files_in(alone / IMU)]
    for path in paths:
        data = path.read_bytes()
        # Nothing else names these, and sound folders may lack them.
        if not data or (damage is Path.unlink and path.name in ("splits.json", "imu.yaml")):
            continue
        damage(path)
        faults = found(alone / path.relative_to(alone).parts[0])
        assert any(path.name.split(".")[0] in fault for fault in faults), (path, faults)
        path.write_bytes(data)


@pytest.mark.parametrize(
    "table, change, words",
    [
        ("sample_data", lambda rows: [], "sample_data.json: holds no rows"),
        ("sample_data", lambda rows: rows[:-1], "sample_data.json: lacks 1 row that next"),
        ("ego_pose", lambda rows: rows[1:], "ego_pose.json: lacks 1 row that ego_pose_token"),
        ("sample", lambda rows: rows + rows[:1], "two rows the same token"),
        ("sample", lambda rows: [row | {"scene_token": ""} for row in rows], "scene.json: lacks"),
        ("sample", lambda rows: [1], "lost or wrong field"),
        ("map", lambda rows: [rows[0] | {"log_tokens": []}], "nothing for 1 row of log.json"),
        ("lidarseg", lambda rows: rows[:1], "lidarseg.json: has no row for"),
        ("splits", lambda splits: {"val": ["scene-9"]}, "names scene-9, which is not in"),
    ],
)
def test_tables_that_parse_must_also_agree(alone, table, change, words):
    rewrite(alone / TABLES / f"{table}.json", change)
    assert words in "\n".join(found(alone / "nuscenes"))


def test_a_bag_must_hold_what_its_metadata_states(alone):
    path = alone / "rosbag/metadata.yaml"
    path.write_text(path.read_text().replace("- message_count: 2\n", "- message_count: 3\n", 1))
    (fault,) = found(alone / "rosbag")
    assert "states 3 messages" in fault and "holds 2" in fault


def test_a_changed_message_is_found_without_a_manifest(alone):
    flip(alone / "rosbag/drive.mcap")
    assert "drive.mcap is damaged" in found(alone / "rosbag")[0]


def test_readings_that_end_early_are_pointed_out(alone):
    path = alone / IMU / "data.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))
    (warning,) = found(alone / "raw", "warning")
    assert "before the last frame" in warning


def test_each_manifest_at_any_depth_is_held_against_its_own_sequences(sound, tmp_path):
    deep = shutil.copytree(sound, tmp_path / "calib/a/b/c/d/e/lap")
    short = convert(tmp_path / "short", "odometry", every=2)
    inner = convert(short / "odometry/sequences/00/again", "odometry")
    assert [manifest_of(root)["frames_written"] for root in (short, inner)] == [1, 2]
    (tmp_path / "calib/a/loop").symlink_to(tmp_path)
    (tmp_path / "calib/manifest.json").write_text("// another program's")
    assert sum(log.name.endswith("manifest.json") for log in check_folder(tmp_path).logs) == 3
    assert not found(tmp_path)
    for root in (deep, inner):
        flip(root / SCAN)
    assert [
        text.split("/odometry/sequences/00/velodyne/*.bin: ")[0] for text in found(tmp_path)
    ] == [
        str(deep),
        str(inner),
    ]


def test_a_neighbour_does_not_stand_in_for_a_lost_layout(sound, out):
    shutil.copytree(sound / "tracking", out / "exported")
    shutil.rmtree(out / "tracking")
    assert any(
        "lists the tracking layout, which is not there" in text for text in found(out.parent)
    )


def test_an_emptied_manifest_below_the_folder_is_a_fault(out):
    empty(out / "manifest.json")
    for folder in (out.parent, out, out / "rosbag"):
        (fault,) = found(folder)
        assert "manifest.json is damaged" in fault


def test_a_layout_without_a_checker_passes_or_fails_by_its_manifest(tmp_path):
    (path := tmp_path / "notes/00/a/b/truth.txt").parent.mkdir(parents=True)
    path.write_text("1 2 3\n")
    streams = {"notes/00/a/b/truth.txt": {"files": 1, "crc32_sum": checksum(path)}}
    layouts = {"notes": {"status": "finished", "streams": streams}}
    write_manifest(tmp_path, {"status": "finished", "source": "", "layouts": layouts})
    folders = (tmp_path, tmp_path / "notes", path.parent)
    assert [len(found(folder)) for folder in folders] == [0, 0, 0]
    flip(path)
    assert [len(found(folder)) for folder in folders] == [1, 1, 1]


def test_only_kittis_text_has_no_checksum(sound):
    for name, layout in manifest_of(sound)["layouts"].items():
        for pattern, stream in layout["streams"].items():
            text = pattern.endswith((".txt", ".training")) and name not in ("nuscenes", "rosbag")
            assert ("crc32_sum" not in stream) == text, pattern


def test_a_recordings_own_bag_is_no_layout():
    with pytest.raises(KittiCarlaError, match="For a bag, run"):
        check_folder(Path(__file__).parents[1] / "formats/bag_1")


@pytest.mark.parametrize(
    "rows, words",
    [
        ("1000000000,49.0,nan\n1200000000,49.1,8.4\n", ""),
        ("1000000000,49.0,8.4\n1200000000,49.1,8.", "line 3 is not a stamp, 2 numbers"),
        ("1200000000,49.0,8.4\n1200000000,49.1,8.4\n", "line 3 does not rise"),
        ("", "holds no reading"),
    ],
)
def test_a_table_of_fixes_has_the_columns_that_it_names(alone, rows, words):
    (path := (alone / IMU).parents[1] / "gnss/data.csv").parent.mkdir(exist_ok=True)
    path.write_text(f"#timestamp [ns],latitude,longitude\n{rows}")
    assert [words in fault for fault in found(alone / "raw")] == [True] * bool(words)
