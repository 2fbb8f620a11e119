"""Tests whether this machine can carry and store a rig's data."""

import json
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kitti_carla_ros.doctor.findings import Diagnosis
from kitti_carla_ros.pipeline.disk import bytes_a_frame, frames_that_fit
from kitti_carla_ros.ros.clouds import raw_sweep_bytes
from kitti_carla_ros.ros.delivery import Buffers, needed_bytes, shared_memory_cure, socket_cure
from kitti_carla_ros.ros.fastdds_profile import SHARED_MEMORY
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.child import start_child

_UNREACHABLE = (
    "With Zenoh, start `ros2 run rmw_zenoh_cpp rmw_zenohd`. With a discovery server, start that. "
    "Otherwise look for a firewall, and turn multicast on: sudo ip link set lo multicast on"
)


def check_disk(folder: Path, settings: Settings) -> Diagnosis:
    frames = max(0, frames_that_fit(folder, settings))
    text = f"{folder.absolute()} has room for {frames:,} frames of "
    text += f"up to {bytes_a_frame(settings) / 1e6:.1f} MB"
    if frames >= settings.frames_expected():
        return Diagnosis("ok", "Disk", text)
    cure = "Free some space, or give --out a folder on another disk."
    return Diagnosis(
        "PROBLEM", "Disk", f"{text}, and a drive has {settings.frames_expected():,}.", cure
    )


def check_middleware(settings: Settings) -> Iterator[Diagnosis]:
    images = (3 * camera.width * camera.height for camera in settings.rig.cameras.values())
    size = raw_sweep_bytes(settings.rig) or max(images)
    report, messages = _round_trip(size)
    if report is None:
        cure = "Unset RMW_IMPLEMENTATION, or install the middleware that it names."
        yield Diagnosis("PROBLEM", "Middleware", f"A node does not start. {messages}", cure)
        return
    buffers = Buffers(**report["buffers"])
    if "XMLPARSER" in messages:
        cure = "Correct your Fast DDS profile; until then all of it is ignored."
        yield Diagnosis("PROBLEM", "Middleware", messages, cure)
    else:
        yield Diagnosis("ok", "Middleware", buffers.middleware)
    risk = buffers.risk(size)
    yield _shared_memory(buffers, risk)
    yield _socket_buffers(buffers, size, risk)
    for name, trip in report["trips"].items():
        text = f"{trip['answered']} of {trip['sent']} {name} messages of {size / 1e6:.1f} MB"
        if trip["answered"] == trip["sent"]:
            yield Diagnosis("ok", "Round trip", f"{text}, in {trip['median_ms']:.0f} ms each")
        elif not trip["found"]:
            yield Diagnosis("PROBLEM", "Round trip", "Two nodes do not meet.", _UNREACHABLE)
            return
        else:
            cure = "See the cure above." if risk else "Try again when the machine is less busy."
            yield Diagnosis("PROBLEM", "Round trip", f"{text} arrived.", cure)


def _shared_memory(buffers: Buffers, risk: str) -> Diagnosis:
    if not buffers.segment_bytes:
        return Diagnosis("note", "Shared memory", "The middleware uses none.")
    if risk:
        return Diagnosis("PROBLEM", "Shared memory", "Estimators will lose sweeps.", risk)
    free = shutil.disk_usage(SHARED_MEMORY).free
    text = f"segments of {buffers.segment_bytes / 1e6:.0f} MB; {free / 1e6:,.0f} MB free"
    if cure := shared_memory_cure():
        return Diagnosis("note", "Shared memory", f"{text}. That serves one drive at a time.", cure)
    return Diagnosis("ok", "Shared memory", text)


def _socket_buffers(buffers: Buffers, size: int, risk: str) -> Diagnosis:
    if risk and not buffers.segment_bytes:
        return Diagnosis("PROBLEM", "Socket buffers", "Estimators will lose sweeps.", risk)
    text = f"{buffers.socket_bytes / 1e6:.1f} MB"
    if buffers.socket_bytes >= needed_bytes(size):
        return Diagnosis("ok", "Socket buffers", text)
    text += ": too small only if this machine receives sweeps from another."
    return Diagnosis("note", "Socket buffers", text, socket_cure(needed_bytes(size)))


def _round_trip(size: int) -> tuple[dict[str, Any] | None, str]:
    """The sender's report if it gave one, and what else it printed."""
    command = [sys.executable, "-m", "kitti_carla_ros.nodes.round_trip"]
    words = [str(size), "--ros-args", "-r", f"__ns:=/kitti_carla_doctor_{uuid.uuid4().hex}"]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with start_child([*command, "answer", *words], signal.SIGTERM, **quiet) as answerer:
        try:
            sender = subprocess.run([*command, "send", *words], capture_output=True, text=True)
        finally:
            answerer.terminate()
    # The middleware prints to both streams.
    lines = (sender.stdout + sender.stderr).splitlines()
    reports = [json.loads(line) for line in lines if line.startswith('{"buffers"')]
    errors = [line for line in lines if "error" in line.lower()]
    return (reports[0] if reports else None), " ".join(errors[:1] or lines[-1:])
