"""`kitti-carla view`, read back by Rerun. No test here needs a display."""

import ctypes.util
import io
import shutil
import socket
import subprocess
import sys
import tempfile

import pytest
from drives import COMMAND, Run
from PIL import Image

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.viewing import rerun_window

pytest.importorskip("rerun")


def contents(folder, path):
    assert main(["view", str(folder), "--save", str(path), "--frames", "3"]) == 0
    command = [sys.executable, "-m", "rerun", "rrd", "print", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def logged(path, entity, component):
    """A component's value at each frame that sets it."""
    from rerun.chunk import RrdReader

    chunks = (c for c in RrdReader(path).stream() if c.entity_path == f"/world/lidar/{entity}")
    rows = (row for chunk in chunks for row in chunk.to_record_batch().to_pylist())
    return {row["frame"]: row[component] for row in rows if row.get(component)}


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


def test_real_images_get_one_size_and_a_frame_shows_only_its_own(data_dir, tmp_path):
    """The first image is 1224 by 370, and the fourth frame has only labels."""
    path = tmp_path / "real.rrd"
    assert main(["view", str(data_dir / "kitti_object"), "--save", str(path), "--frames", "4"]) == 0
    jpegs = logged(path, "left/image", "EncodedImage:blob").values()
    assert [Image.open(io.BytesIO(bytes(jpeg))).size for (jpeg,) in jpegs] == [(1242, 375)] * 3
    for entity in ("scan", "left/image"):
        assert list(logged(path, entity, "Clear:is_recursive")) == [3]


@pytest.fixture
def desktop(monkeypatch, tmp_path):
    """A Wayland session with no compositor. Returns what puts a script in the viewer's place."""
    for name in ("HOME", "TMPDIR", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("DISPLAY", "CI", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "RERUN_CLI_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("WAYLAND_DISPLAY", "absent")

    def replace_viewer(script):
        path = tmp_path / "viewer"
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("RERUN_CLI_PATH", str(path))

    return replace_viewer


def test_the_viewer_gets_the_whole_drive_and_no_file_stays(recording, desktop, tmp_path):
    desktop('cp "${@: -1}" "$HOME/shown"')
    assert main(["view", str(recording), "--frames", "3"]) == 0
    assert sorted(logged(tmp_path / "shown", "scan", "Points3D:positions")) == [0, 1, 2]
    assert not list(tmp_path.glob("**/*.rrd*"))


def test_the_real_viewer_is_on_loopback_reports_nothing_and_fails_plainly(
    recording, desktop, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("RUST_LOG", "info,re_analytics=debug")
    assert main(["view", str(recording), "--frames", "1"]) == 1
    errors = capfd.readouterr().err
    assert "Analytics disabled" in errors and not list(tmp_path.glob("**/analytics*"))
    assert "only accepts connections from this machine" in errors
    assert "error: Rerun's viewer ended with status 1" in errors and "--save" in errors


def test_a_viewer_that_crashes_is_an_error(recording, desktop, capsys):
    desktop("kill -KILL $$")
    assert main(["view", str(recording), "--frames", "1"]) == 1
    assert "viewer ended with signal 9" in capsys.readouterr().err


def test_ctrl_c_closes_the_window_and_leaves_no_file(recording, desktop, tmp_path):
    desktop("echo window; exec sleep 900")
    with Run(tmp_path / "log", "view", recording, "--frames", 1) as run:
        run.until(lambda: "window" in run.output.splitlines())
        run.ctrl_c()
        assert run.wait() == 130 and not run.strays()
    assert not list(tmp_path.glob("**/*.rrd*"))


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_a_dead_display_is_an_error(recording, desktop, monkeypatch, capsys, listens):
    if not ctypes.util.find_library("xcb"):
        pytest.skip("X11's libraries are not installed")
    monkeypatch.delenv("WAYLAND_DISPLAY")
    monkeypatch.setattr(rerun_window, "_DISPLAY_TIMEOUT_S", 0.5)
    with socket.socket() as x_server:
        x_server.bind(("127.0.0.1", 0))
        if listens:
            x_server.listen()
        display = f"127.0.0.1:{x_server.getsockname()[1] - 6000}"
        monkeypatch.setenv("DISPLAY", display)
        assert main(["view", str(recording)]) == 1
    assert f"the display {display} does not answer" in capsys.readouterr().err


def test_a_full_disk_is_an_error_and_leaves_no_file(recording, tmp_path):
    limited = ["sh", "-c", 'ulimit -f 200; exec "$@"', "sh", *COMMAND]
    with Run(
        tmp_path / "log", "view", recording, "--save", tmp_path / "drive.rrd", command=limited
    ) as run:
        assert run.wait() == 1
    assert "error: cannot write" in run.output and "Traceback" not in run.output
    assert not list(tmp_path.glob("*.rrd*"))


def test_damaged_files_are_named_and_the_rest_is_shown(recording, tmp_path, caplog):
    folder = shutil.copytree(recording / "tracking", tmp_path / "tracking")
    for name in ("velodyne/0000/000001.bin", "image_02/0000/000002.png", "oxts/0000.txt"):
        (folder / "training" / name).write_text("x")
    assert (
        main(["view", str(folder), "--save", str(path := tmp_path / "a.rrd"), "--frames", "3"]) == 0
    )
    assert sorted(logged(path, "scan", "Points3D:positions")) == [0, 2]
    assert sorted(logged(path, "left/image", "EncodedImage:blob")) == [0, 1]
    assert all(name in caplog.text for name in ("000001.bin", "000002.png", "0000.txt"))
