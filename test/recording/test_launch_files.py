"""What `ros2 launch` needs of us, as far as it can be tested without it."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from drives import Run, manifest_of, scans_in, small, write_settings
from kitti_carla_ros.ros.launching.describe import PLANS
from kitti_carla_ros.ros.launching.launcher import _Supervisor
from kitti_carla_ros.ros.launching.processes import Process
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
# What the virtual environment's owner has in a shell where it is not active.
NOT_ACTIVE = {"PATH": "/usr/bin:/bin"}
EXECUTABLES = Path(sys.prefix, "lib/kitti_carla")


def describe(plan, **changes):
    def ask(*words):
        command = [
            EXECUTABLES / "_python",
            "-m",
            "kitti_carla_ros.ros.launching.describe",
            plan,
            *words,
        ]
        result = subprocess.run(command, capture_output=True, text=True, env=NOT_ACTIVE)
        return result.returncode, json.loads(result.stdout)

    defaults = {name: argument["default"] for name, argument in ask()[1].items()}
    return ask(json.dumps(defaults | changes))


@pytest.mark.parametrize("file", sorted(ROOT.glob("launch/*.py")), ids=lambda file: file.name)
def test_launch_files_import_only_the_standard_library_and_ros(file):
    imported = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert packages <= {"ament_index_python", "launch", "launch_ros"}


def test_every_plan_has_its_file_and_every_node_its_executable():
    for name in PLANS:
        assert f'("{name}")' in (ROOT / f"launch/{name}.launch.py").read_text()
    for script in ROOT.glob("scripts/[a-z]*"):
        assert f"-m kitti_carla_ros.nodes.{script.name} " in (EXECUTABLES / script.name).read_text()


def test_the_installed_executables_record_with_no_environment_active(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_settings(tmp_path / "settings.yaml", small(frames=2))
    status, processes = describe("record", out="08", config=str(config))
    assert status == 0
    runs = [
        Run(
            tmp_path / p["name"], *p["arguments"], command=[EXECUTABLES / p["name"]], env=NOT_ACTIVE
        )
        for p in processes
    ]
    with runs[0], runs[1], runs[2]:
        assert [run.wait() for run in runs] == [0, 0, 0], [run.output for run in runs]
    assert len(scans_in(tmp_path / "08")) == 2


def test_a_refusal_reaches_launch_as_its_message():
    status, message = describe("stream", frames="many")
    assert status == 1 and "frames" in message and "Traceback" not in message


def test_a_viewer_that_hangs_on_closing_is_killed_and_fails_nothing(caplog, tmp_path):
    hanging = subprocess.Popen(
        ["sh", "-c", "trap '' TERM; echo; exec sleep 1000"], stdout=subprocess.PIPE
    )
    hanging.stdout.readline()
    supervisor = _Supervisor(tmp_path / "failure")
    supervisor.running = {
        subprocess.Popen(["true"]): Process("kitti_carla", "bridge", "", [], "main", 1000),
        hanging: Process("rviz2", "rviz2", "", [], "viewer", 0.1),
    }
    assert supervisor.wait() == 0 and not caplog.text


def test_nodes_started_by_hand_take_the_rig_from_a_parameter_file(tmp_path):
    settings = small(frames=2, layouts=["odometry", "raw"], out=str(tmp_path / "out"))
    del settings["bag"]  # the recorder's parameter of that name is a bag to convert
    file = tmp_path / "parameters.yaml"
    YAML().dump({"/**": {"ros__parameters": settings | {"consumers": "recorder"}}}, file)
    bridge, recorder = (
        Run(tmp_path / name, "--ros-args", "--params-file", file, command=[EXECUTABLES / name])
        for name in ("bridge", "recorder")
    )
    with bridge, recorder:
        assert (bridge.wait(), recorder.wait()) == (0, 0), bridge.output + recorder.output
    assert manifest_of(tmp_path / "out")["settings"]["lidar"]["channels"] == 16
    assert (tmp_path / "out/raw").is_dir()
