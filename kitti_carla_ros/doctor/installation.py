"""Tests Python and ROS. It imports neither ROS nor our dependencies, which may be broken."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.doctor.findings import Diagnosis
from kitti_carla_ros.system.extras import require_carla

_PACKAGES = "numpy, numba, scipy, cv2, pydantic, rosbags, shapely"
_REINSTALL = "In kitti_carla's folder, with your ROS sourced: rm -r .venv && make install"


def check_python() -> Diagnosis:
    where = f"{platform.python_version()} at {sys.executable}"
    if error := _error_of(sys.executable, "-c", f"import {_PACKAGES}"):
        return Diagnosis("PROBLEM", "Python", f"{where} cannot load a package. {error}", _REINSTALL)
    return Diagnosis("ok", "Python", f"{where}, with all the packages")


def check_client() -> Diagnosis:
    try:
        require_carla()
    except KittiCarlaError as error:
        text = "It is missing, so nothing can be recorded. Converting and checking work."
        return Diagnosis("PROBLEM", "CARLA client", text, f"To drive, {error}")
    if failure := _error_of(sys.executable, "-c", "import carla, embreex"):
        return Diagnosis("PROBLEM", "CARLA client", f"It does not load. {failure}", _REINSTALL)
    return Diagnosis("ok", "CARLA client", "It loads.")


def check_ros() -> Diagnosis:
    distro = os.environ.get("ROS_DISTRO")
    if error := _error_of(sys.executable, "-c", "import kitti_carla_ros.nodes.accumulator"):
        cure = _REINSTALL if distro else "Source your ROS: source /opt/ros/jazzy/setup.bash"
        return Diagnosis("PROBLEM", "ROS", f"The nodes do not load. {error}", cure)
    return Diagnosis("ok", "ROS", distro or "the unofficial Jazzy wheels from PyPI")


def check_tools() -> Iterator[Diagnosis]:
    if not shutil.which("ros2"):
        yield Diagnosis("note", "ros2 launch", "There is no `ros2`; use `kitti-carla record`.")
    elif error := _error_of("ros2", "launch", "kitti_carla", "record.launch.py", "--show-args"):
        cure = "In kitti_carla's folder: make install && source .venv/setup.bash"
        yield Diagnosis("PROBLEM", "ros2 launch", error, cure)
    else:
        yield Diagnosis("ok", "ros2 launch", "loads record.launch.py")
    if path := shutil.which("rviz2"):
        yield Diagnosis("ok", "RViz", path)
    else:
        cure = "Use --foxglove, or: sudo apt install ros-$ROS_DISTRO-rviz2"
        yield Diagnosis("note", "RViz", "rviz2 is not on the PATH.", cure)


def _error_of(*command: str) -> str:
    """The last line that a failing command printed; empty if it succeeds."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode == 0:
        return ""
    return result.stdout.strip().rpartition("\n")[2] or f"It ended with {result.returncode}."
