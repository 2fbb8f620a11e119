"""One module a layout, named as its folder is. To add one, add a module with a class `Writer`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kitti_carla_ros.datasets.layout import Layout

# What `all` stands for. Their order is part of a campaign's identity.
KITTI_LAYOUTS = ("odometry", "object", "tracking", "raw", "kitti_carla")
LAYOUTS = tuple(dict.fromkeys([*KITTI_LAYOUTS, *(m.name for m in pkgutil.iter_modules(__path__))]))


def layout_named(name: str) -> "type[Layout]":
    writer: type[Layout] = importlib.import_module(f"{__name__}.{name}").Writer
    return writer
