"""The odometry benchmark's layout."""

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.sample import Calibration
from kitti_carla_ros.core.settings import Export
from kitti_carla_ros.kitti.files import Files
from kitti_carla_ros.kitti.frame import Frame
from kitti_carla_ros.kitti.text import keyed_lines, pose_line


class Writer:
    def __init__(self, files: Files, calibration: Calibration, export: Export) -> None:
        self._files = files
        self._calibration = calibration
        self._export = export
        self._folder = f"odometry/sequences/{export.sequence:02d}"
        self._first_ns = 0
        self._T_first_map: Array | None = None

    def add(self, frame: Frame) -> None:
        files, folder, name = self._files, self._folder, f"{frame.index:06d}"
        if frame.index == 0:
            self._first_ns = frame.sample.stamp_ns
        files.put(f"{folder}/velodyne/{name}.bin", frame.scan)
        if "left" in self._calibration.cameras:
            files.put(f"{folder}/image_2/{name}.png", frame.left_png)
        if "right" in self._calibration.cameras:
            files.put(f"{folder}/image_3/{name}.png", frame.right_png)
        # More digits than KITTI's seven, which stop resolving 1 ms after 10,000 s.
        files.append(
            f"{folder}/times.txt", f"{(frame.sample.stamp_ns - self._first_ns) / 1e9:.9e}\n"
        )
        if frame.T_map_lidar is not None:
            self._add_pose(frame.T_map_lidar @ invert(self._calibration.T_cam0_lidar))

    def finish(self) -> list[str]:
        left, right = self._calibration.P_left, self._calibration.P_right
        Tr = self._calibration.T_cam0_lidar[:3]
        rows = {"P0": left, "P1": right, "P2": left, "P3": right, "Tr": Tr}
        self._files.append(f"{self._folder}/calib.txt", keyed_lines(rows))
        return []

    def _add_pose(self, T_map_cam0: Array) -> None:
        if self._T_first_map is None:
            self._T_first_map = invert(T_map_cam0)
        line = pose_line((self._T_first_map @ T_map_cam0).round(12))
        # The benchmark's tools read the first place, SemanticKITTI's the second.
        self._files.append(f"odometry/poses/{self._export.sequence:02d}.txt", line)
        self._files.append(f"{self._folder}/poses.txt", line)
