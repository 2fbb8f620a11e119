"""The vehicle's motion at its full rate: the true poses, every IMU, the wheels and GNSS."""

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Readings
from kitti_carla_ros.core.selection import kitti_gap
from kitti_carla_ros.datasets.files import Files
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.inertial_files import inertial_files, transforms_yaml
from kitti_carla_ros.datasets.kitti.text import numbers, seconds_text
from kitti_carla_ros.datasets.layout import Layout
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.pose_stream import PoseStream, StampedMotion

TRUTH, FRAMES, MOUNTS = "ground_truth.txt", "frames.txt", "mounts.yaml"


class Writer(Layout):
    needs_poses = True

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._folder = f"motion/{export.sequence:02d}"
        self._poses, self._poses_path = PoseStream(), ""

    def add(self, frame: Frame) -> None:
        if frame.sample.trajectory is None:
            raise KittiCarlaError("the motion layout needs poses; drop it, or see --poses.")
        self._poses_path = f"{self._folder}/{frame.poses_name}.txt"
        self._write(self._poses.add(frame.sample.trajectory))
        # Readers pair these lines with the frames of KITTI's layouts.
        line = (
            "" if kitti_gap(frame.sample, self._rig) else f"{seconds_text(frame.sample.stamp_ns)}\n"
        )
        self._files.append(f"{self._folder}/{FRAMES}", line)

    def add_readings(self, readings: Readings) -> None:
        for path, text in inertial_files(readings, self._rig):
            self._files.append(f"{self._folder}/{path}", text)

    def finish(self) -> list[str]:
        self._write(self._poses.held)
        frames = self._rig.frames()
        mounts = transforms_yaml({f"T_base_{frame}": T for frame, T in frames.items()})
        lidar = next(iter(frames)) if self._rig.lidars else "base_link"  # which stands in for one
        self._files.append(f"{self._folder}/{MOUNTS}", f'lidar: "{lidar}"\n{mounts}')
        return []

    @classmethod
    def holds(cls, rig: Rig) -> set[str]:
        return set()

    def _write(self, poses: list[StampedMotion]) -> None:
        """Appends poses in TUM's form."""
        lines = (
            f"{seconds_text(ns)} {numbers([*motion.position_map, *motion.quat_xyzw], '.9f')}\n"
            for ns, motion in poses
        )
        self._files.append(self._poses_path, "".join(lines))
