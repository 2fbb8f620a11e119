"""CARLA to KITTI through ROS 2. These names are the Python interface; subpackages are internal."""

from typing import TYPE_CHECKING, Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.version import VERSION

if TYPE_CHECKING:
    from kitti_carla_ros.convert import convert_bag

__all__ = ["KittiCarlaError", "__version__", "convert_bag"]
__version__ = VERSION


def __getattr__(name: str) -> Any:
    # On demand, or every node and command would load the converter's libraries.
    if name == "convert_bag":
        from kitti_carla_ros.convert import convert_bag

        return convert_bag
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
