"""Some libraries are optional, so a missing one gets a plain message."""

import importlib.util

from kitti_carla_ros.core.errors import KittiCarlaError


def require(extra: str, *modules: str) -> None:
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise KittiCarlaError(
            f"this needs {' and '.join(missing)}. In kitti_carla's source folder, run: "
            f'pip install ".[{extra}]"'
        )
