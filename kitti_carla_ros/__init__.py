"""CARLA to KITTI through ROS 2. These names are the Python interface; subpackages are internal."""

import importlib
from typing import TYPE_CHECKING, Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.version import VERSION

if TYPE_CHECKING:
    from kitti_carla_ros.convert import convert_bag
    from kitti_carla_ros.recorded.dataset import open_dataset

__all__ = ["KittiCarlaError", "__version__", "convert_bag", "open_dataset"]
__version__ = VERSION
# Imported on demand, or every node and command would load their libraries.
_MODULES = {"convert_bag": ".convert", "open_dataset": ".recorded.dataset"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
