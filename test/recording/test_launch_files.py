"""What `ros2 launch` needs of us, as far as it can be tested without it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from drives import Run, manifest_of, scans_in, small, write_settings
from ruamel.yaml import YAML

from kitti_carla_ros.ros import launcher
from kitti_carla_ros.settings.arguments import ARGUMENTS, Options, launch_table

ROOT = Path(__file__).parents[2]
# What the virtual environment's owner has in a shell where it is not active.
NOT_ACTIVE = {"PATH": "/usr/bin:/bin"}
EXECUTABLES = Path(sys.prefix, "lib/kitti_carla")


def started_by_hand(folder, name, *arguments):
    command = [EXECUTABLES / name, "--ros-args"]
    return Run(folder / f"{name}.log", *arguments, command=command, env=NOT_ACTIVE)


@pytest.mark.parametrize("file", sorted(ROOT.glob("launch/*.py")), ids=lambda file: file.name)
def test_launch_files_import_only_the_standard_library_and_ros(file):
    imported = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert packages <= {"kitti_carla_launch", "launch", "launch_ros"}


def test_the_launch_arguments_are_those_of_the_settings_model():
    cure = "python -m kitti_carla_ros.settings.arguments > launch/arguments.json"
    assert (ROOT / "launch/arguments.json").read_text() == launch_table() + "\n", cure


@pytest.mark.parametrize("run", ARGUMENTS)
def test_a_launch_file_and_its_command_start_the_same_nodes(run):
    tree = ast.parse((ROOT / f"launch/{run}.launch.py").read_text())
    calls = [call for call in ast.walk(tree) if isinstance(call, ast.Call)]
    listed = {call.args[0].value for call in calls if getattr(call.func, "id", "") == "node"}
    bags = ("", "drive") if "bag" in ARGUMENTS[run] else ("",)
    started = {node.name for bag in bags for node in launcher.nodes_of(run, Options(bag=bag))}
    assert listed == started
    for name in listed:
        assert f"-m kitti_carla_ros.nodes.{name} " in (EXECUTABLES / name).read_text()


def test_a_viewer_that_hangs_on_closing_is_killed_and_fails_nothing(caplog, tmp_path, monkeypatch):
    monkeypatch.setitem(launcher._GRACE_S, "viewer", 0.1)
    hanging = subprocess.Popen(
        ["sh", "-c", "trap '' TERM; echo; exec sleep 1000"], stdout=subprocess.PIPE
    )
    hanging.stdout.readline()
    supervisor = launcher._Supervisor(tmp_path / "failure")
    supervisor.running = {
        subprocess.Popen(["true"]): launcher.NodeSpec("bridge"),
        hanging: launcher.NodeSpec("rviz", "viewer"),
    }
    assert supervisor.wait() == 0 and not caplog.text


def test_nodes_started_by_hand_take_the_rig_from_a_parameter_file(tmp_path):
    settings = small(frames=2, layouts=["odometry", "raw"], out=str(tmp_path / "out"))
    file = tmp_path / "parameters.yaml"
    YAML().dump({"/**": {"ros__parameters": settings | {"consumers": "recorder"}}}, file)
    bridge, recorder = (
        started_by_hand(tmp_path, name, "--params-file", file) for name in ("bridge", "recorder")
    )
    with bridge, recorder:
        assert (bridge.wait(), recorder.wait()) == (0, 0), bridge.output + recorder.output
    assert manifest_of(tmp_path / "out")["settings"]["sensors"]["velodyne"]["channels"] == 16
    assert (tmp_path / "out/raw").is_dir()


def test_only_the_bridge_needs_the_settings_and_a_parameter_overrides_their_file(tmp_path):
    config = write_settings(tmp_path / "settings.yaml", small(frames=50))
    typed = f"config:={config}", "frames:=2", "lidar.channels:=8", "consumers:=recorder"
    typed += 'rviz:="false "', 'ego.obey_lights:="false "'  # as the launch files write them
    bridge = started_by_hand(tmp_path, "bridge", *(w for p in typed for w in ("-p", p)))
    recorder = started_by_hand(tmp_path, "recorder", "-p", f"out:={tmp_path / 'out'}")
    with bridge, recorder:
        assert (bridge.wait(), recorder.wait()) == (0, 0), bridge.output + recorder.output
    assert len(scans_in(tmp_path / "out")) == 2
    assert manifest_of(tmp_path / "out")["settings"]["sensors"]["velodyne"]["channels"] == 8
