"""Runs a plan's nodes as processes, for machines without `ros2 launch`."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from kitti_carla_ros.ros.launching.processes import Process, processes_of
from kitti_carla_ros.ros.launching.specs import INTERRUPTED, LaunchSpec, Values, overall_status
from kitti_carla_ros.ros.wheels.setup import require_ros
from kitti_carla_ros.system.child import start_child
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.stopping import FAILURE_FILE, STOP_SIGNALS, handling

log = logging.getLogger(__name__)

_KILLING_CTRL_C = 3


def command_of(process: Process) -> list[str]:
    if process.package != "kitti_carla":
        return [process.name, *process.arguments]
    module = f"kitti_carla_ros.nodes.{process.name}"
    namespace = f"__ns:=/{process.namespace.strip('/')}"
    return [sys.executable, "-m", module, *process.arguments, "-r", namespace]


def run_plan(plan: LaunchSpec, values: Values) -> int:
    """Returns the exit status of the whole."""
    require_ros()
    processes = processes_of(plan, values)
    with tempfile.NamedTemporaryFile("w", prefix="kitti_carla_") as failure:
        environment = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "[{name}] {message}"} | dict(os.environ)
        environment[FAILURE_FILE] = failure.name
        supervisor = _Supervisor(Path(failure.name))
        with (
            handling(STOP_SIGNALS, supervisor.request_stop),
            handling([signal.SIGTSTP], supervisor.suspend),
        ):
            for node in processes:
                child = start_child(command_of(node), signal.SIGTERM, env=environment)
                supervisor.running[child] = node
            return supervisor.wait()


class _Supervisor:
    """Passes the terminal's signals on, and ends the run with its main nodes."""

    def __init__(self, failure_file: Path) -> None:
        self.running: dict[subprocess.Popen[Any], Process] = {}
        self._failure_file = failure_file
        self._requested = False
        self._ctrl_cs = 0
        self._stopped_at: float | None = None
        self._statuses: list[int] = []

    def request_stop(self, number: int, _: object) -> None:
        self._requested = True
        self._ctrl_cs += number == signal.SIGINT
        if number == signal.SIGINT and self._ctrl_cs == _KILLING_CTRL_C - 1:
            names = " and the ".join(node.name for node in self.running.values())
            log.warning("Waiting for the %s to finish. One more Ctrl-C kills the run.", names)

    def suspend(self, *_: object) -> None:
        self._send(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        self._send(signal.SIGCONT)

    def wait(self) -> int:
        while self.running:
            time.sleep(0.05)
            for child in [child for child in self.running if child.poll() is not None]:
                self._note_exit(self.running.pop(child), child.returncode)
            over = not any(node.role == "main" for node in self.running.values())
            if self._stopped_at is None and (self._requested or any(self._statuses) or over):
                self._stopped_at = awake_s()
                # Not SIGINT, at which a node that is still importing would print a traceback.
                self._send(signal.SIGTERM)
                self._send(signal.SIGCONT)
            for child, node in self.running.items():
                late = self._stopped_at is not None and awake_s() > self._stopped_at + node.grace_s
                if late or self._ctrl_cs >= _KILLING_CTRL_C:
                    child.kill()
        return overall_status(self._statuses)

    def _note_exit(self, node: Process, status: int) -> None:
        stopping = self._requested or self._stopped_at is not None
        if stopping and (status == -signal.SIGTERM or node.role == "viewer"):
            status = INTERRUPTED if node.role == "main" else 0  # it had nothing to save yet
        fate = "failed; its own message says why"
        if status < 0:
            fate = f"was killed by {signal.Signals(-status).name}"
            log.error("The %s %s.", node.name, fate)
        if node.role != "viewer":
            self._statuses.append(status)
            if status not in (0, INTERRUPTED) and not stopping:
                self._failure_file.write_text(f"the {node.name} {fate}")

    def _send(self, number: signal.Signals) -> None:
        for child in self.running:
            child.send_signal(number)
