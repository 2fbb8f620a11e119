"""Checks that an optional library is installed, and says how to install it if not."""

import importlib.metadata
import importlib.util
import platform
import re
import shlex
import sys

from kitti_carla_ros.core.errors import KittiCarlaError


def require(extra: str, *modules: str) -> None:
    """Raises unless the modules, which that extra installs, can be imported."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise KittiCarlaError(f"this needs {' and '.join(missing)}. Run: {_install_command(extra)}")


def require_alone(module: str, package: str) -> None:
    """As `require`, for a package in no extra, whose own pins conflict with ours."""
    if importlib.util.find_spec(module) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", "--no-deps", package])
        raise KittiCarlaError(f"this needs {module}. Run: {command}")


def require_carla() -> None:
    """Raises unless the CARLA client can be imported. It exists only for some Pythons."""
    if importlib.util.find_spec("carla") is not None:
        return
    system = f"{platform.system()} on {platform.machine()}"
    if system == "Linux on x86_64" and sys.version_info < (3, 13):
        command = shlex.join([sys.executable, "-m", "pip", "install", "carla==0.9.16", "embreex"])
        raise KittiCarlaError(f"this needs the CARLA client. Run: {command}")
    raise KittiCarlaError(
        "this needs the CARLA client, which runs on Python 3.10 to 3.12 under Linux on x86_64, and "
        f"this is Python {platform.python_version()} under {system}. Install kitti_carla with such "
        "a Python, as in: python3.12 -m venv .venv && .venv/bin/pip install '.[ros]'"
    )


def _install_command(extra: str) -> str:
    """The pip command for the extra's packages.

    `pip install .[extra]` would put a second kitti_carla beside colcon's.
    """
    lines = importlib.metadata.requires("kitti_carla") or ()
    packages = [line.split(";")[0] for line in lines if re.search(f"extra == .{extra}.$", line)]
    if "numpy" in sys.modules and sys.modules["numpy"].__version__.startswith("1."):
        packages.append("numpy<2")  # ROS is compiled for it, and pip would feel free to upgrade
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
