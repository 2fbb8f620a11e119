"""Some libraries are optional, so a missing one gets a plain message."""

import importlib.metadata
import importlib.util
import re
import shlex
import sys

from kitti_carla_ros.core.errors import KittiCarlaError


def require(extra: str, *modules: str) -> None:
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise KittiCarlaError(f"this needs {' and '.join(missing)}. Run: {install_command(extra)}")


def require_alone(module: str, package: str) -> None:
    """For a package whose own pins would downgrade or upgrade what we need."""
    if importlib.util.find_spec(module) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", "--no-deps", package])
        raise KittiCarlaError(f"this needs {module}. Run: {command}")


def install_command(extra: str) -> str:
    """Names the extra's packages: `pip install .[extra]` would put a copy of us beside colcon's."""
    lines = importlib.metadata.requires("kitti_carla") or ()
    packages = [line.split(";")[0] for line in lines if re.search(f"extra == .{extra}.$", line)]
    if "numpy" in sys.modules and sys.modules["numpy"].__version__.startswith("1."):
        packages.append("numpy<2")  # ROS is compiled for it, and pip would feel free to upgrade
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
