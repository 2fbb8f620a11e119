"""Good data passes, and the command keeps its word about the page and the exit code."""

import json
import re
import shutil

import check_damage as d
import pytest
from PIL import Image

from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.cli.main import main

SMALL = ("depth*", "semantic*", "instance*", "image_3", "poses*", "labels")


def by_level(folder, level):
    return {f.check for log in check_folder(folder).logs for f in log.findings if f.level == level}


def test_a_recording_passes_every_check_and_gets_its_page(recording, tmp_path, capsys):
    page = tmp_path / "page.html"
    assert main(["check", str(recording), "--report", str(page)]) == 0
    *_, verdict, last = output = capsys.readouterr().out.splitlines()
    assert verdict.startswith("PASSED: 0 faults")
    warnings = [line for line in output if line.startswith("  warning")]
    assert all("so no detector learns it" in line for line in warnings)  # a short drive's lack
    assert not [line for line in output if "not checked" in line]
    assert last == str(page)
    html = page.read_text()
    assert [link[:10] for link in re.findall(r'(?:src|href)="([^"]*)', html)] == ["data:image"] * 10
    for words in ("scans against poses", "left against right", "LiDAR against depth", "Moderate"):
        assert words in html


@pytest.mark.parametrize("frames", [1, 2])
def test_a_very_short_lidar_only_sequence_passes(recording, tmp_path, frames):
    source = recording / "odometry/sequences/00"
    later = [f"{n:06d}.*" for n in range(frames, 20)]
    folder = d.linked_copy(source, tmp_path / "00", ["*_2", "*_3", *later])
    for name in ("times.txt", "poses.txt"):
        d.lines(name, lambda lines: lines[:frames])(folder)
    assert main(["check", str(folder)]) == 0
    assert (folder / "report.html").exists()


def test_an_unfinished_dataset_fails_and_so_does_each_part_of_it(recording, tmp_path):
    d.linked_copy(recording / "odometry", tmp_path / "odometry", SMALL)
    manifest = json.loads((recording / "manifest.json").read_text()) | {"status": "unfinished"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert by_level(tmp_path, "fault") == {"manifest"}
    assert by_level(tmp_path / "odometry/sequences/00", "fault") == {"manifest"}


def test_a_layout_that_the_manifest_lists_must_be_there(recording, tmp_path, capsys):
    shutil.copy(recording / "manifest.json", tmp_path)
    assert main(["check", str(tmp_path)]) == 1
    assert "lists the tracking layout, which is not there" in capsys.readouterr().out


def test_names_stay_text_on_the_page(tmp_path):
    (tmp_path / "<b>/label_2").mkdir(parents=True)
    (tmp_path / "<b>/label_2/000000.txt").write_text("<script>" + " 0 0" + " 1" * 12)
    assert main(["check", str(tmp_path / "<b>")]) == 1
    html = (tmp_path / "<b>/report.html").read_text()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<b>" not in html


def test_only_an_earlier_report_is_replaced(tmp_path, capsys):
    (tmp_path / "velodyne").mkdir()
    for _ in range(2):
        main(["check", str(tmp_path)])
        assert capsys.readouterr().out.endswith("report.html\n")
    (tmp_path / "report.html").write_text("my own notes")
    assert main(["check", str(tmp_path)]) == 1
    assert (tmp_path / "report.html").read_text() == "my own notes"


def test_a_folder_without_kitti_data_does_not_pass(tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == 1
    assert "holds no KITTI data" in capsys.readouterr().err


def test_real_object_frames_pass(data_dir, tmp_path):
    # Only three of the frames are complete.
    incomplete = ["00000[3-9].txt", "000076.txt", "000[12]??.txt"]
    folder = d.linked_copy(data_dir / "kitti_object", tmp_path / "object", incomplete)
    assert main(["check", str(folder)]) == 0
    assert by_level(folder, "passed") >= {"calibration", "2D against 3D boxes", "points in boxes"}
    assert by_level(data_dir / "kitti_object", "fault") == {"files"}


def test_the_real_raw_frame_passes_and_fails_when_mirrored(data_dir, tmp_path):
    folder = d.linked_copy(data_dir / "kitti_raw", tmp_path / "raw")
    d.lines("**/timestamps*.txt", lambda lines: lines[:1])(folder)
    assert main(["check", str(folder)]) == 0
    assert by_level(folder, "passed") >= {"calibration", "times", "scans", "left against right"}
    d.scans(lambda scan: scan * (1, -1, 1, 1), "**/*.bin")(folder)
    assert by_level(folder, "fault") == {"left against right"}


def test_real_tracking_labels_are_well_formed(data_dir):
    assert "labels" in by_level(data_dir / "kitti_tracking", "passed")
    assert "labels" not in by_level(data_dir / "kitti_tracking", "fault")


def test_another_exporters_habits_are_warnings_and_hide_no_check(data_dir, tmp_path):
    real, folder = data_dir / "kitti_object/training", tmp_path / "training"
    for part in ("calib", "label_2", "velodyne", "image_2"):
        (folder / part).mkdir(parents=True)
    for name in ("00000", "00001", "00002"):
        calib = (real / f"calib/0{name}.txt").read_text()
        (folder / f"calib/{name}.txt").write_text(re.sub(r"(P[013]:).*", r"\1" + " 0" * 12, calib))
        labels = (real / f"label_2/0{name}.txt").read_text()
        (folder / f"label_2/{name}.txt").write_text(labels.replace("\n", " 1\n"))
        shutil.copy(real / f"velodyne/0{name}.bin", folder / f"velodyne/{name}.bin")
        Image.open(real / f"image_2/0{name}.png").save(folder / f"image_2/{name}.jpg")
    assert not by_level(folder, "fault")
    assert by_level(folder, "warning") == {"files", "calibration", "labels"}
    assert by_level(folder, "passed") >= {"2D against 3D boxes", "points in boxes"}
