"""Refusals, Ctrl-C, kills, a slow recorder and a full disk."""

import os
import signal
import subprocess
import sys
import time

import pykitti
import pytest
from drives import kitti_digests, manifest_of, scans_in, small, start_recording
from in_process import record_here

from kitti_carla_ros import KittiCarlaError, convert_bag
from kitti_carla_ros.datasets.conversion import claim

ENDLESS = small(frames=5000)
ISOLATED = "KITTI_CARLA_TEST_ISOLATED" in os.environ


@pytest.fixture(scope="module")
def reference(tmp_path_factory, carla_address):
    out = tmp_path_factory.mktemp("reference") / "out"
    return record_here(out, small(frames=40, carla=carla_address))


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """The folder and the output of a drive that Ctrl-C ended."""
    out = tmp_path_factory.mktemp("interrupted") / "my: drive #1"
    with start_recording(out, ENDLESS | {"carla": "auto" if ISOLATED else "embedded"}) as run:
        run.until(lambda: len(scans_in(out)) >= 5)
        run.ctrl_c()
        assert run.wait() == 130 and not run.strays()
    return out, run.output


def assert_whole(out, reference, at_least):
    """A valid dataset, whose frames are those of the undisturbed drive."""
    kitti, manifest = pykitti.odometry(str(out / "odometry"), "00"), manifest_of(out)
    counts = {
        len(part)
        for part in (kitti, kitti.poses, kitti.velo_files, kitti.cam2_files, kitti.cam3_files)
    }
    assert counts == {manifest["frames_written"]} and manifest["frames_written"] >= at_least
    assert manifest["status"] == "finished" and not list(out.rglob("*.partial"))
    theirs = kitti_digests(reference)
    for name, digest in kitti_digests(out).items():
        assert name.endswith(".txt") or theirs.get(name, digest) == digest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--carla", "127.0.0.1:1"], "no CARLA server answers at 127.0.0.1:1. Start it"),
        (["--frames", "0"], "frames: Input should be greater than or equal to 1"),
        (["--spawn-point", "99999"], "there is no spawn point 99999"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(tmp_path, flags, message):
    with start_recording(tmp_path / "out", small(), *flags) as run:
        assert run.wait() == 1
    assert message in run.output and "Traceback" not in run.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"town": "Town01"}, "CARLA's own maps need a real server"),
        ({"town": "nowhere.xodr"}, "cannot read the town nowhere.xodr"),
        ({"weather": "clearnon"}, "Did you mean ClearNoon?"),
    ],
)
def test_so_does_each_other_refusal_before_the_server_is_asked(tmp_path, changes, message):
    with pytest.raises(KittiCarlaError) as refusal:
        record_here(tmp_path / "out", small(**changes))
    assert message in str(refusal.value) and not (tmp_path / "out").exists()


@pytest.mark.skipif(not ISOLATED, reason="port 2000 may be a user's")
def test_auto_falls_back_aloud_but_never_for_a_carla_map(tmp_path, interrupted):
    with pytest.raises(KittiCarlaError, match="the map 'town01' needs one"):
        record_here(tmp_path / "a", small(carla="auto", town="town01"))
    out, output = interrupted
    assert output.count("EMBEDDED SIMULATOR") == 2
    assert "EMBEDDED SIMULATOR" in manifest_of(out)["warnings"][-1]


def test_the_bag_is_dropped_only_once_the_layouts_are_whole(tmp_path, reference, carla_address):
    """test_real_server_faults.py has the drive that fails, and so keeps it."""
    out = record_here(tmp_path / "out", small(frames=40, carla=carla_address, bag={"keep": False}))
    kitti = {name: digest for name, digest in kitti_digests(out).items() if "motion/" not in name}
    assert not (out / "bag").exists() and kitti == kitti_digests(reference)
    with start_recording(tmp_path / "nothing", small(layouts="none"), "--drop-bag") as run:
        assert run.wait() == 1 and "nothing would be left" in run.output


def test_a_used_folder_is_left_alone(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.tex").write_text("mine")
    with start_recording(tmp_path / "out", small()) as run:
        assert run.wait() == 1 and "is not empty" in run.output
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["thesis.tex"]


def test_ctrl_c_leaves_a_valid_shorter_dataset(interrupted, reference):
    out, _ = interrupted
    assert_whole(out, reference, 5)
    assert (manifest_of(out)["outcome"], manifest_of(out)["gaps"]) == ("interrupted", [])


def test_other_recordings_never_mix_in_and_a_slow_recorder_loses_nothing(
    tmp_path, reference, carla_address
):
    out, env = tmp_path / "out", {"ROS_DOMAIN_ID": "9"}
    settings = small(frames=40, carla=carla_address, bag={"compress": True})
    # Slowed, so that the drive cannot be over before the test has caught the recorder.
    with start_recording(out, settings, "--real-time-factor", 0.3) as run:
        run.until(lambda: scans_in(out))
        run.process.send_signal(signal.SIGTSTP)
        with start_recording(tmp_path / "same", small(seed=9)) as refused:
            assert refused.wait() == 1 and "ROS_DOMAIN_ID" in refused.output
        with start_recording(tmp_path / "other", small(seed=9), env=env) as other:
            seen = len(scans_in(out))
            run.process.send_signal(signal.SIGCONT)
            run.until(lambda: len(scans_in(out)) > seen)
            recorder = run.member("nodes.recorder")
            recorder.suspend()
            time.sleep(4)
            recorder.resume()
            assert other.wait() == 0, other.output
        assert run.wait() == 0
    assert not (tmp_path / "same").exists()
    assert "ticks/s" in run.output and " left" in run.output and "viewpoint" in run.output
    assert kitti_digests(out) == kitti_digests(reference)
    convert_bag(out / "bag", tmp_path / "unpacked")
    assert kitti_digests(tmp_path / "unpacked") == kitti_digests(reference)
    assert (out / "bag/bag.mcap").stat().st_size < 0.8 * (reference / "bag/bag.mcap").stat().st_size


@pytest.mark.parametrize("victim", ["bridge", "accumulator", "recorder", "launcher", "all"])
def test_after_a_kill_all_stop_and_the_bag_converts(tmp_path, reference, victim):
    out = tmp_path / "out"
    with start_recording(out, ENDLESS) as run:
        run.until(lambda: len(scans_in(out)) >= 5)
        named = {"launcher": [run.process], "all": [*run.family(), run.process]}
        for process in named.get(victim) or [run.member(f"nodes.{victim}")]:
            process.kill()
        assert run.wait() not in (0, 130) and not run.strays()
    seen = len(scans_in(out))
    if victim in ("recorder", "all"):
        assert manifest_of(out)["status"] == "unfinished"
        assert os.listdir(out / "bag") == ["bag_0.mcap"]  # the name that `ros2 bag reindex` wants
        assert not (out / "odometry/sequences/00/calib.txt").exists()
    convert_bag(out / "bag", out)
    assert_whole(out, reference, seen)
    assert manifest_of(out)["outcome"] != "complete"


def test_an_interrupted_conversion_resumes_and_layouts_can_be_added(recording, tmp_path):
    out = tmp_path / "out"
    # It kills itself, since a test that watched it might come too late.
    program = """
import os, sys, time
from pathlib import Path
from kitti_carla_ros import convert_bag
from kitti_carla_ros.datasets.conversion import Conversion
add, added = Conversion.add, []
def add_or_die(self, frame):
    if len(added) == 4:
        while len(list(Path(sys.argv[2]).glob("odometry/*/*/velodyne/*.bin"))) < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
    added.append(add(self, frame))
Conversion.add = add_or_die
convert_bag(*sys.argv[1:], layouts="odometry,raw")
"""
    assert subprocess.run([sys.executable, "-c", program, recording / "bag", out]).returncode == -9
    assert (
        manifest_of(out)["status"] == "unfinished" and not (out / "odometry/poses/00.txt").exists()
    )
    kept_ns = scans_in(out)[0].stat().st_mtime_ns
    convert_bag(recording / "bag", out, layouts="odometry,raw")
    assert scans_in(out)[0].stat().st_mtime_ns == kept_ns
    convert_bag(recording / "bag", out, layouts="all")
    assert kitti_digests(out) == kitti_digests(recording)


def test_a_folder_takes_one_bag_and_one_writer(recording, reference, tmp_path):
    with pytest.raises(KittiCarlaError, match="another bag"):
        convert_bag(recording / "bag", reference)
    with pytest.raises(KittiCarlaError, match="nothing is overwritten"):
        convert_bag(reference / "bag", reference, sequence=3)
    with claim(tmp_path), pytest.raises(KittiCarlaError, match="another kitti_carla process"):
        convert_bag(reference / "bag", tmp_path)


def test_convert_needs_no_ros_carla_or_torch(reference, tmp_path):
    program = (
        "import sys; from kitti_carla_ros.cli.main import main; assert main() == 0\n"
        "assert not {'rclpy', 'std_msgs', 'carla', 'torch'} & set(sys.modules)"
    )
    arguments = ["convert", reference / "bag", "--out", tmp_path]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert kitti_digests(tmp_path) == kitti_digests(reference)


def test_the_recorder_node_converts_an_existing_bag(reference, tmp_path):
    command = [sys.executable, "-m", "kitti_carla_ros.nodes.recorder", "--ros-args"]
    subprocess.run(
        [*command, "-p", f"bag:={reference / 'bag'}", "-p", f"out:={tmp_path}"], check=True
    )
    assert kitti_digests(tmp_path) == kitti_digests(reference)


@pytest.fixture
def small_disk(tmp_path):
    if not ISOLATED:
        pytest.skip("needs a mount namespace")
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def record_onto(disk, tmp_path, settings):
    return start_recording(tmp_path / "run", settings, "--out", disk / "out")


def test_recording_stops_before_the_disk_fills(small_disk, tmp_path, reference, carla_address):
    with pytest.raises(KittiCarlaError, match="has no room"):
        record_here(small_disk / "out", ENDLESS)
    settings = ENDLESS | {"carla": carla_address, "bag": {"keep_free_gb": 0.01}}
    with record_onto(small_disk, tmp_path, settings) as run:
        assert run.wait() == 1
    assert "The disk may hold only" in run.output and "nearly full" in run.output
    assert_whole(small_disk / "out", reference, 10)
    assert os.statvfs(small_disk).f_bavail * os.statvfs(small_disk).f_frsize > 10e6


def test_a_disk_that_something_else_fills_loses_no_frame(small_disk, tmp_path, reference):
    out = small_disk / "out"
    with record_onto(small_disk, tmp_path, ENDLESS | {"bag": {"keep_free_gb": 0}}) as run:
        run.until(lambda: len(scans_in(out)) >= 3)
        run.member("nodes.recorder").suspend()
        with pytest.raises(OSError), (small_disk / "other").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        run.member("nodes.recorder").resume()
        assert run.wait() == 1 and not run.strays()
    assert "the disk is full" in run.output and "Traceback" not in run.output
    seen = len(scans_in(out))
    convert_bag(out / "bag", tmp_path / "rescued")
    assert_whole(tmp_path / "rescued", reference, seen)
