"""Runs the product as its users do, and watches the time and memory of its processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.manifest import NAME, read_manifest
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.system.child import start_child

KITTI_CARLA = [sys.executable, "-m", "kitti_carla_ros"]  # the working folder's, if that has one
_POLL_S = 0.005
_SAMPLE_S = 0.25


@dataclass
class Usage:
    """Of each process, by its name. Resident memory includes the shared memory of DDS."""

    seconds: float = 0.0
    whole_seconds: float = 0.0  # with start-up, warm-up and exit
    peak_mb: dict[str, float] = field(default_factory=dict)
    cpu_s: dict[str, float] = field(default_factory=dict)  # within `seconds`, to the last sample
    resident_mb: list[dict[str, float]] = field(default_factory=list)  # at even intervals


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A folder for data that is thrown away. Also keeps ROS on this machine, and out of home."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench_", dir=parent.absolute()) as folder:
        os.environ.update(
            ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_LOG_DIR=folder, XDG_STATE_HOME=folder
        )
        yield Path(folder)


def checked_out(commit: str, folder: Path) -> Path:
    """Copies a commit of this repository into a new folder."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", "--end-of-options", commit]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        raise KittiCarlaError(f"git finds no commit {commit!r}; `git log --oneline` lists them.")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def record(
    out: Path, changes: Mapping[str, Any], tree: Path | None = None
) -> tuple[Usage, dict[str, Any]]:
    """Timed from the first tick, just before which the bag appears, to the final manifest.

    `changes` are to the default settings. `tree` is another commit's, which then does the work.
    """
    config = out.with_suffix(".yaml")
    config.write_text(json.dumps(changes))
    command = [*KITTI_CARLA, "record", "--out", str(out), "--config", str(config)]
    usage, began = _watch(command, "launcher", (out / "bag").exists, tree)
    usage.seconds = (out / NAME).stat().st_mtime - began
    manifest = read_manifest(out) or {}
    if manifest["gaps"] or manifest["frames_written"] != load_settings(changes).frames:
        raise KittiCarlaError(f"the recording lost data, so it does not count: {manifest['gaps']}")
    return usage, manifest


def timed(command: Sequence[str | Path], name: str, tree: Path | None = None) -> Usage:
    """From the start of the process to its exit."""
    usage, _ = _watch([str(word) for word in command], name, lambda: True, tree)
    usage.seconds = usage.whole_seconds
    return usage


def script(name: str, *arguments: str | Path) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments)]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")
    print(f"\nWritten to {path}")


def _watch(
    command: list[str], name: str, has_begun: Callable[[], bool], tree: Path | None
) -> tuple[Usage, float]:
    usage, launched = Usage(), time.time()
    with (
        tempfile.TemporaryFile("w+") as log,
        start_child(
            command, signal.SIGTERM, stdout=log, stderr=subprocess.STDOUT, cwd=tree
        ) as process,
    ):
        try:
            while process.poll() is None and not has_begun():
                time.sleep(_POLL_S)
            began = time.time()
            _sample_until_exit(process, name, usage)
        finally:
            process.terminate()
        if process.returncode:
            log.seek(0)
            raise KittiCarlaError(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
    usage.whole_seconds = time.time() - launched
    return usage, began


def _sample_until_exit(process: "subprocess.Popen[Any]", name: str, usage: Usage) -> None:
    family: dict[str, psutil.Process] = {}
    with suppress(psutil.NoSuchProcess):
        family[name] = psutil.Process(process.pid)
        for child in family[name].children(recursive=True):
            module, *arguments = child.cmdline()[2:]
            family["server" if arguments[:1] == ["sim"] else module.rpartition(".")[2]] = child
    cpu_before_s: dict[str, float] = {}
    while process.poll() is None:
        resident_mb = {}
        for member_name, member in family.items():
            # A process that is exiting has a status, but no memory in it.
            with suppress(psutil.NoSuchProcess, OSError, KeyError):
                status = _memory_mb(member.pid)
                usage.peak_mb[member_name] = status["VmHWM"]
                resident_mb[member_name] = status["VmRSS"]
                cpu_s = sum(member.cpu_times()[:2])
                usage.cpu_s[member_name] = cpu_s - cpu_before_s.setdefault(member_name, cpu_s)
        if len(resident_mb) == len(family):
            usage.resident_mb.append(resident_mb)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SAMPLE_S)


def _memory_mb(pid: int) -> dict[str, float]:
    """The kernel keeps the high-water mark, so no peak between two samples is missed."""
    rows = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {row[0][:-1]: int(row[1]) * 1024 / 1e6 for row in rows if row[0].startswith("Vm")}
