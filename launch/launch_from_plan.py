"""Builds a launch description from one of kitti_carla's plans. Internal.

`ros2 launch` runs on the system's Python, which lacks our dependencies. So this file uses only the
standard library and ROS, and asks the Python of the nodes what to start.
"""

import json
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.events.process import ProcessExited
from launch_ros.actions import Node

from launch import Action, LaunchContext, LaunchDescription

Process = dict[str, Any]  # see Process in kitti_carla_ros/ros/launching/processes.py
_INTERRUPTED = 130


def launch_description(plan: str) -> LaunchDescription:
    arguments = _ask(plan)
    declarations = [
        DeclareLaunchArgument(name, default_value=argument["default"], description=argument["help"])
        for name, argument in arguments.items()
    ]
    start = OpaqueFunction(function=_actions, args=[plan, arguments])
    return LaunchDescription([*declarations, start])


def _actions(context: LaunchContext, plan: str, arguments: dict[str, Any]) -> list[Action]:
    values = {name: context.launch_configurations[name] for name in arguments}
    for name in (name for name, argument in arguments.items() if argument["repeats"]):
        # launch keeps only the last. An including file may have set another value altogether.
        typed = [word.partition(":=")[2] for word in context.argv if word.startswith(f"{name}:=")]
        if typed[-1:] == [values[name]]:
            values[name] = "\n".join(typed)
    processes: list[Process] = _ask(plan, json.dumps(values))
    supervisor = _Supervisor(processes)
    return [
        Node(
            package=process["package"],
            executable=process["name"],
            namespace=process["namespace"] or None,
            arguments=process["arguments"],
            output="screen",
            additional_env={"KITTI_CARLA_FAILURE_FILE": supervisor.failure_file.name},
            # By default launch kills a node 10 s after Ctrl-C, in the middle of closing its files.
            sigterm_timeout=str(process["grace_s"]),
            on_exit=lambda event, context, p=process: supervisor.exited(p, event, context),
        )
        for process in processes
    ]


def _ask(*words: str) -> Any:
    python = Path(get_package_prefix("kitti_carla"), "lib/kitti_carla/_python")
    command = [str(python), "-m", "kitti_carla_ros.ros.launching.describe", *words]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode == 0:
        return json.loads(answer.stdout)
    if answer.stdout:  # a refusal of the arguments
        raise RuntimeError(json.loads(answer.stdout))
    raise RuntimeError(
        f"kitti_carla's Python does not start:\n{answer.stderr}\nRun `make install` in kitti_carla "
        "and source .venv/setup.bash. If colcon built it, activate its virtual environment."
    )


class _Supervisor:
    """Ends the run with its main nodes, and fails it if one failed.

    launch alone would leave the others running, and exit with 0 whatever its nodes did.
    """

    def __init__(self, processes: list[Process]) -> None:
        self._running = [process for process in processes if process["role"] != "viewer"]
        self._failed: list[str] = []
        # The nodes read there why they are being stopped. It goes when launch ends.
        self.failure_file = tempfile.NamedTemporaryFile("w", prefix="kitti_carla_")  # noqa: SIM115

    def exited(self, node: Process, event: ProcessExited, context: LaunchContext) -> list[Action]:
        if node not in self._running:
            return []
        self._running.remove(node)
        if event.returncode not in (0, _INTERRUPTED, -signal.SIGINT):
            self._failed.append(node["name"])
            if not context.is_shutdown:
                cause = f"the {node['name']} ended with status {event.returncode}"
                Path(self.failure_file.name).write_text(cause)
        if self._failed and not self._running:
            # The one way to give launch itself a status other than 0.
            raise RuntimeError(f"the {self._failed[0]} failed; its own message above says why")
        over = event.returncode or not any(other["role"] == "main" for other in self._running)
        if over and not context.is_shutdown:
            return [Shutdown(reason=f"the {node['name']} ended")]
        return []
