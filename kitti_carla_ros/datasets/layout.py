"""The base class of every layout's writer."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import IMAGE_KINDS, Readings, stream_name
from kitti_carla_ros.datasets.files import Files, files_in, place
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.options import Export


class DrivePart(NamedTuple):
    """One drive's share of a campaign's layout."""

    folder: Path
    split: str  # train or val
    entry: dict[str, Any]  # the drive's entry in the manifest, which a merge may add to


class Layout(abc.ABC):
    """Writes one layout into the folder of its name."""

    needs_left_camera: ClassVar[bool] = False
    needs_poses: ClassVar[bool] = False
    holds_any_rig: ClassVar[bool] = False  # and not just one LiDAR and a stereo pair
    # For the estimate of disk space: the most bytes written for a point, and for a raw image byte.
    # As PNG, CARLA's pictures stay below 0.6.
    bytes_a_point: ClassVar[int] = 0
    bytes_an_image_byte: ClassVar[float] = 0.0

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        self._files, self._rig, self._export = files, rig, export
        self._calibration = rig.kitti.calibration

    @abc.abstractmethod
    def add(self, frame: Frame) -> None:
        """Writes a frame. Frames come in order from index 0, also when a conversion resumes.

        Raises `KittiCarlaError` at the first frame if the samples lack what the layout needs.
        """

    def add_readings(self, readings: Readings) -> None:  # noqa: B027
        """Writes the IMUs and GNSS, after the last frame. Most layouts have no place for them."""

    @abc.abstractmethod
    def finish(self) -> list[str]:
        """Writes what is left, and returns what the user should know of the result."""

    @classmethod
    def holds(cls, rig: Rig) -> set[str]:
        """The LiDARs and image streams that it writes if a drive has them."""
        if cls.holds_any_rig:
            return {*rig.lidars, *rig.cameras}
        shown = rig.kitti.cameras.values()
        return {rig.kitti.lidar, *(stream_name(c, k) for c in shown for k in ("", *IMAGE_KINDS))}

    @classmethod
    def merge(cls, folder: Path, parts: Sequence[DrivePart]) -> dict[str, Any]:
        """Joins a campaign's drives in `folder`, and returns keys for the manifest.

        It may be interrupted and repeated. This one suits files that are named by sequence.
        """
        for part in parts:
            for path in files_in(part.folder):
                place(path, folder / path.relative_to(part.folder))
        return {}
