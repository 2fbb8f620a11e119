"""`kitti-carla view`, read back by Rerun's own command."""

import subprocess
import sys

import pytest

from kitti_carla_ros.cli.main import main

pytest.importorskip("rerun")


def contents(folder, path):
    assert main(["view", str(folder), "--save", str(path), "--frames", "3"]) == 0
    command = [sys.executable, "-m", "rerun", "rrd", "print", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_recording_shows_classes_boxes_tracks_images_and_the_path(recording, tmp_path):
    text = contents(recording, tmp_path / "drive.rrd")
    for part in (
        "lidar/scan",
        "class_ids",
        "lidar/boxes",
        "world/tracks",
        "right/image",
        "world/path",
    ):
        assert part in text
    assert main(["view", str(recording), "--save", str(tmp_path / "drive.rrd")]) == 1


def test_real_frames_show_reflectance_and_boxes(data_dir, tmp_path):
    text = contents(data_dir / "kitti_object", tmp_path / "real.rrd")
    assert "lidar/boxes" in text and "Points3D:colors" in text and "world/path" not in text
