"""The reader of the `motion` layout: the truth at its full rate, the IMUs and GNSS."""

from functools import cached_property
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.inertial_files import read_gnss, read_imus
from kitti_carla_ros.datasets.kitti.text import read_table, stamps_ns_of
from kitti_carla_ros.datasets.layouts.motion import FRAMES, MOUNTS, TRUTH
from kitti_carla_ros.datasets.readers.reader import Reader, StoredGnss, StoredImu
from kitti_carla_ros.system.yaml_models import read_yaml


def stored_imus(folder: Path) -> dict[str, StoredImu] | None:
    return {name: StoredImu(*imu) for name, imu in read_imus(folder / "imu").items()} or None


def stored_gnss(folder: Path) -> StoredGnss | None:
    return StoredGnss(*gnss) if (gnss := read_gnss(folder / "gnss")) else None


class MotionReader(Reader):
    layout = "motion"

    @cached_property
    def stamps_ns(self) -> Array:
        if not len(seconds := read_table(self.folder / FRAMES, 1)[:, 0]):
            raise self._damaged()
        return stamps_ns_of(seconds)

    @cached_property
    def mounts(self) -> tuple[str, dict[str, Array]]:
        """The frame of KITTI's LiDAR, and `T_base_frame` by every frame's name."""
        stored = read_yaml(self.folder / MOUNTS)
        lidar = stored.pop("lidar", None)
        try:
            frames = {k.removeprefix("T_base_"): np.reshape(T, (4, 4)) for k, T in stored.items()}
        except ValueError:
            raise self._damaged() from None
        if lidar not in list(frames):
            raise self._damaged()
        return lidar, frames

    @property
    def T_base_lidar(self) -> Array:
        lidar, frames = self.mounts
        return frames[lidar]

    @cached_property
    def ground_truth(self) -> Trajectory | None:
        """None where the layout holds estimated poses."""
        if not (self.folder / TRUTH).exists():
            return None
        rows = read_table(self.folder / TRUTH, 8)
        try:
            truth = Trajectory(stamps_ns_of(rows[:, 0]), pose_matrix(rows[:, 1:4], rows[:, 4:]))
            truth.at(self.stamps_ns)
        except (ValueError, IndexError):
            raise self._damaged() from None
        if (np.diff(truth.stamps_ns) <= 0).any():
            raise self._damaged()
        return truth

    @cached_property
    def imus(self) -> dict[str, StoredImu] | None:
        return stored_imus(self.folder)

    @cached_property
    def gnss(self) -> StoredGnss | None:
        return stored_gnss(self.folder)

    def _damaged(self) -> KittiCarlaError:
        return KittiCarlaError(f"{self.folder} is damaged; `kitti-carla check` names the file.")
