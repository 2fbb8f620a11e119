"""Bad input gets one line that names the cause, and never a traceback."""

import json
import os
import shutil
from pathlib import Path

import pytest

from kitti_carla_ros import convert_bag
from kitti_carla_ros.cli.main import main

BAG = Path(__file__).parents[1] / "formats/bag_2"
SEQUENCE = "odometry/sequences/00"


@pytest.fixture
def dataset(tmp_path):
    convert_bag(BAG, tmp_path / "data")
    return tmp_path / "data"


def refusal(capsys, *words):
    assert main([str(word) for word in words]) == 1
    return "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "words, cause",
    [
        (["record", "--namespace", "my-robot", "--out", "x"], "my-robot"),
        (["odometry", "--lockstep", "ture"], "ture"),
    ],
)
def test_a_bad_flag(words, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in refusal(capsys, *words, "--carla", "embedded") and not os.listdir()


@pytest.mark.parametrize("file, command", [("velodyne/000001.bin", "map"), ("calib.txt", "check")])
def test_a_huge_file_is_refused_unread(dataset, capsys, file, command):
    os.truncate(dataset / SEQUENCE / file, 2**31)
    assert "limit" in refusal(capsys, command, dataset)


@pytest.mark.parametrize(
    "change", [{"layouts": ["odometry"]}, {"frames_written": "2"}, {"gaps": [1]}]
)
def test_an_edited_manifest(dataset, capsys, change):
    path = dataset / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert next(iter(change)) in refusal(capsys, "check", dataset)
    assert next(iter(change)) in refusal(capsys, "convert", BAG, "--out", dataset)


def test_a_calibration_of_zeros(dataset, capsys):
    calib, poses = dataset / SEQUENCE / "calib.txt", dataset / "odometry/poses/00.txt"
    calib.write_text(calib.read_text().partition("Tr:")[0] + "Tr:" + " 0" * 12 + "\n")
    assert "Tr" in refusal(capsys, "map", dataset)
    assert "Tr" in refusal(capsys, "evaluate", "odometry", poses, poses, "--calib", calib)


def test_a_folder_whose_name_is_not_utf_8(dataset, tmp_path, capfd):
    folder = shutil.copytree(dataset / SEQUENCE, tmp_path / "other" / os.fsdecode(b"caf\xe9"))
    assert main(["check", str(folder.parent)]) == 0
    assert "caf" in (folder.parent / "report.html").read_text()


def test_a_fresh_disk_is_an_empty_folder(tmp_path):
    (tmp_path / "lost+found").mkdir()
    assert convert_bag(BAG, tmp_path)["frames_written"] == 2
