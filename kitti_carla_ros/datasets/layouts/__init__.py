"""One module a layout, named as its folder is. Each has a class `Writer`."""

import importlib
from typing import Protocol

from kitti_carla_ros.core.sample import Calibration
from kitti_carla_ros.datasets.files import Files
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.options import Export


class Layout(Protocol):
    def add(self, frame: Frame) -> None:
        """Called in order, from index 0, also when a conversion resumes.

        Raises `KittiCarlaError` at the first frame if the samples lack what the layout needs.
        """

    def finish(self) -> list[str]:
        """Called after at least one frame. Returns what the user should know of the result."""


def open_layout(name: str, files: Files, calibration: Calibration, export: Export) -> Layout:
    module = importlib.import_module(f"{__name__}.{name}")
    writer: Layout = module.Writer(files, calibration, export)
    return writer
