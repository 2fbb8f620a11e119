"""Runs a plan's nodes as processes, for machines without `ros2 launch`."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

from kitti_carla_ros.core.child import start_child
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.portable.plan import INTERRUPTED, NodeSpec, Plan, Values, is_on, overall_status
from kitti_carla_ros.portable.ros import require_ros
from kitti_carla_ros.portable.share import rviz_arguments

log = logging.getLogger(__name__)

# Long enough to close a bag and restore a slow server.
GRACE_S = 120.0


def node_command(node: NodeSpec, namespace: str) -> list[str]:
    command = [sys.executable, "-m", f"kitti_carla_ros.nodes.{node.name}", "--ros-args"]
    command += ["-r", f"__ns:=/{namespace.strip('/')}"]
    for name, value in node.parameters.items():
        # ROS reads a value as YAML; quoted, it stays the text that the user typed.
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return command


def run_plan(plan: Plan, values: Values) -> int:
    """Returns the exit status of the whole."""
    require_ros()
    commands = [(node, node_command(node, values["namespace"])) for node in plan.nodes(values)]
    if is_on(values["rviz"]):
        if shutil.which("rviz2") is None:
            raise KittiCarlaError(
                "rviz2 is not on the PATH; source a ROS that has it, or use Foxglove."
            )
        rviz = ["rviz2", *rviz_arguments(plan.rviz_file, values["namespace"])]
        commands.append((NodeSpec("rviz2", role="viewer"), rviz))
    environment = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{name}] {message}"} | dict(os.environ)
    signals: list[int] = []
    previous = {
        number: signal.signal(number, lambda received, _: signals.append(received))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        running = [(node, start_child(c, signal.SIGTERM, env=environment)) for node, c in commands]
        return _supervise(running, signals)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _supervise(running: "list[tuple[NodeSpec, subprocess.Popen[Any]]]", signals: list[int]) -> int:
    statuses: list[int] = []
    deadline: float | None = None
    while running:
        time.sleep(0.05)
        for node, process in [pair for pair in running if pair[1].poll() is not None]:
            running.remove((node, process))
            status = process.returncode
            if deadline is not None and status == -signal.SIGTERM:
                status = INTERRUPTED if node.role == "main" else 0  # it was still starting
            if status < 0:
                log.error("The %s was killed by %s.", node.name, signal.Signals(-status).name)
            if node.role != "viewer":
                statuses.append(status)
        over = not any(node.role == "main" for node, _ in running)
        if deadline is None and (signals or any(statuses) or over):
            deadline = time.monotonic() + GRACE_S
            for _, process in running:
                # Not SIGINT, at which a node that is still importing would print a traceback.
                process.terminate()
        if deadline is not None and time.monotonic() > deadline:
            for _, process in running:
                process.kill()
    return overall_status(statuses)
