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

    needs_lidar: ClassVar[bool] = False
    needs_imu: ClassVar[bool] = False
    needs_camera: ClassVar[bool] = False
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

        Any sample may lack any sensor, as in an outage. Raises `KittiCarlaError` at the first
        frame if all samples lack what the layout needs.
        """

    def add_readings(self, readings: Readings) -> None:  # noqa: B027
        """Writes the IMUs, wheels and GNSS after the last frame, if the layout has a place."""

    @abc.abstractmethod
    def finish(self) -> list[str]:
        """Writes what is left, and returns what the user should know of the result."""

    @classmethod
    def lacks(cls, rig: Rig) -> str:
        """What the layout needs and the rig lacks, as in "a LiDAR and an IMU". Empty if nothing."""
        lacking = {
            "a LiDAR": cls.needs_lidar and not rig.lidars,
            "an IMU": cls.needs_imu and not rig.imus,
            "a camera": cls.needs_camera and not rig.cameras,
            "a left camera": cls.needs_left_camera and not rig.kitti.cameras,
        }
        return " and ".join(what for what, lacked in lacking.items() if lacked)

    @classmethod
    def holds(cls, rig: Rig) -> set[str]:
        """The LiDARs, radars and image streams of which it keeps every measurement."""
        if cls.holds_any_rig:
            return {*rig.lidars, *rig.cameras, *rig.radars}
        whole = [c for c in rig.kitti.cameras.values() if rig.rates_hz.get(c, 0) <= rig.frames_hz]
        streams = {stream_name(camera, kind) for camera in whole for kind in ("", *IMAGE_KINDS)}
        return streams | ({rig.kitti.lidar} & rig.lidars.keys())

    @classmethod
    def merge(cls, folder: Path, parts: Sequence[DrivePart]) -> dict[str, Any]:
        """Joins a campaign's drives in `folder`, and returns keys for the manifest.

        It may be interrupted and repeated. This one suits files that are named by sequence.
        """
        for part in parts:
            for path in files_in(part.folder):
                place(path, folder / path.relative_to(part.folder))
        return {}
