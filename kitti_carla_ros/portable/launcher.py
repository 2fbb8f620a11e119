"""Runs a plan's nodes as processes, for machines without `ros2 launch`."""

import logging
import os
import signal
import subprocess
import sys
import time
from typing import Any

from kitti_carla_ros.core.child import start_child
from kitti_carla_ros.portable.plan import INTERRUPTED, Plan, Values, overall_status
from kitti_carla_ros.portable.processes import Process, processes_of
from kitti_carla_ros.portable.ros import require_ros

log = logging.getLogger(__name__)


def command_of(process: Process) -> list[str]:
    if process.package != "kitti_carla":
        return [process.name, *process.arguments]
    module = f"kitti_carla_ros.nodes.{process.name}"
    namespace = f"__ns:=/{process.namespace.strip('/')}"
    return [sys.executable, "-m", module, *process.arguments, "-r", namespace]


def run_plan(plan: Plan, values: Values) -> int:
    """Returns the exit status of the whole."""
    require_ros()
    processes = processes_of(plan, values)
    environment = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{name}] {message}"} | dict(os.environ)
    signals: list[int] = []
    previous = {
        number: signal.signal(number, lambda received, _: signals.append(received))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        running = [
            (node, start_child(command_of(node), signal.SIGTERM, env=environment))
            for node in processes
        ]
        return _supervise(running, signals)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _supervise(running: "list[tuple[Process, subprocess.Popen[Any]]]", signals: list[int]) -> int:
    statuses: list[int] = []
    stopped_at: float | None = None
    while running:
        time.sleep(0.05)
        for node, process in [pair for pair in running if pair[1].poll() is not None]:
            running.remove((node, process))
            status = process.returncode
            if stopped_at is not None and (status == -signal.SIGTERM or node.role == "viewer"):
                status = INTERRUPTED if node.role == "main" else 0  # it had nothing to save yet
            if status < 0:
                log.error("The %s was killed by %s.", node.name, signal.Signals(-status).name)
            if node.role != "viewer":
                statuses.append(status)
        over = not any(node.role == "main" for node, _ in running)
        if stopped_at is None and (signals or any(statuses) or over):
            stopped_at = time.monotonic()
            for _, process in running:
                # Not SIGINT, at which a node that is still importing would print a traceback.
                process.terminate()
        for node, process in running:
            if stopped_at is not None and time.monotonic() > stopped_at + node.grace_s:
                process.kill()
    return overall_status(statuses)
