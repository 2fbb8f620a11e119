"""Under the real `ros2 launch`, where there is one and this package is built."""

import shutil
import subprocess

import pytest
from drives import Run, manifest_of, scans_in, small, write_settings

from kitti_carla_ros.settings.arguments import ARGUMENTS

if not shutil.which("ros2") or subprocess.run(["ros2", "pkg", "prefix", "kitti_carla"]).returncode:
    pytest.skip("needs ros2 and a sourced kitti_carla", allow_module_level=True)

LAUNCH = ["ros2", "launch", "kitti_carla", "record.launch.py"]


def launch(out, *arguments):
    config = write_settings(out.with_suffix(".yaml"), small())
    return Run(
        out.with_suffix(".log"), f"out:={out}", f"config:={config}", *arguments, command=LAUNCH
    )


def test_every_argument_is_declared():
    shown = subprocess.run([*LAUNCH, "--show-args"], capture_output=True, text=True).stdout
    assert all(f"'{name}':" in shown for name in ARGUMENTS["record"])


def test_it_records_in_another_namespace(tmp_path):
    out = tmp_path / "my: drive"
    with launch(out, "frames:=3", "sequence:=08", "namespace:=/car/one") as run:
        assert run.wait() == 0, run.output
    assert len(scans_in(out)) == 3 and (out / "odometry/poses/08.txt").exists()


def test_a_parameter_file_a_remapped_topic_and_the_pace(tmp_path):
    file, out = tmp_path / "parameters.yaml", tmp_path / "out"
    file.write_text("/**:\n  ros__parameters:\n    seed: 7\n    ego: {speed_kmh: 20.0}\n")

    def ros2(*words):
        return subprocess.run(
            ["ros2", *words, "--no-daemon"], capture_output=True, text=True
        ).stdout

    remap = "remap:=imu:=/imu/data", "remap:=gnss:=/fix"
    with launch(out, "frames:=5000", f"params_file:={file}", *remap) as run:
        run.until(lambda: scans_in(out))
        run.until(lambda: "/imu/data" in ros2("node", "info", "/kitti/bridge"), 120)
        assert "/kitti/imu" not in ros2("node", "info", "/kitti/bridge")
        run.until(
            lambda: "Integer value is: 7" in ros2("param", "get", "/kitti/bridge", "seed"), 120
        )
        pace = "/kitti/bridge", "live.real_time_factor"
        run.until(lambda: "successful" in ros2("param", "set", *pace, "0.5"), 120)
        run.ctrl_c()
        run.wait()
    manifest = manifest_of(out)
    assert manifest["settings"]["ego"]["speed_kmh"] == 20 and not manifest["gaps"]


def test_ctrl_c(tmp_path):
    out = tmp_path / "out"
    with launch(out, "frames:=5000") as run:
        run.until(lambda: len(scans_in(out)) >= 3)
        run.ctrl_c()
        run.wait()
        assert not run.strays()
    assert (manifest_of(out)["status"], manifest_of(out)["outcome"]) == ("finished", "interrupted")


@pytest.mark.parametrize("node", ["bridge", "recorder"])
def test_a_killed_node_fails_the_launch(tmp_path, node):
    out = tmp_path / "out"
    with launch(out, "frames:=5000") as run:
        run.until(lambda: scans_in(out))
        run.member(f"nodes.{node}").kill()
        assert run.wait() == 1 and not run.strays(), run.output


@pytest.mark.parametrize(
    ("argument", "message"),
    [("carla:=127.0.0.1:1", "no CARLA server"), ("frames:=x", "bad settings")],
)
def test_a_refusal_fails_the_launch(tmp_path, argument, message):
    with launch(tmp_path / "out", argument) as run:
        assert run.wait() == 1 and message in run.output
