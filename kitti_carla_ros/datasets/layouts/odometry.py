"""The odometry benchmark's layout, with SemanticKITTI's additions."""

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.datasets.files import Files
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.text import pose_line
from kitti_carla_ros.datasets.layout import Layout
from kitti_carla_ros.datasets.loop_closures import loop_closure_lines
from kitti_carla_ros.datasets.missing_data import REPEATED_IMAGES, MissingData, list_repeated_image
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.system.spool import Spool


class Writer(Layout):
    bytes_a_point = 20
    bytes_an_image_byte = 0.6

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._folder = f"odometry/sequences/{export.sequence:02d}"
        self._first_ns = 0
        self._T_first_map: Array | None = None
        self._missing = MissingData()
        self._labelled = False
        self._poses = Spool([("T", "f8", (4, 4))])

    def add(self, frame: Frame) -> None:
        files, folder, name = self._files, self._folder, f"{frame.index:06d}"
        if frame.index == 0:
            self._first_ns = frame.sample.stamp_ns
            self._labelled = frame.sweep.classes is not None
        self._missing.add(frame)
        if self._rig.lidars:
            self._add_scan(frame, name)
        for kind, camera, png in frame.images():
            files.put(f"{folder}/{kind}_{camera}/{name}.png", png)
        list_repeated_image(files, f"{folder}/{REPEATED_IMAGES}.txt", frame)
        # More digits than KITTI's seven, which stop resolving 1 ms after 10,000 s.
        files.append(
            f"{folder}/times.txt", f"{(frame.sample.stamp_ns - self._first_ns) / 1e9:.9e}\n"
        )
        if frame.T_map_lidar is not None:
            self._add_pose(frame.T_map_lidar @ invert(self._calibration.T_cam0_lidar))

    def finish(self) -> list[str]:
        text = KittiCalibration.of(self._calibration).odometry_text()
        self._files.append(f"{self._folder}/calib.txt", text)
        if self._T_first_map is not None:
            lines = loop_closure_lines(self._poses.rows()["T"])
            self._files.append(f"{self._folder}/loop_closures.txt", "".join(lines))
        remarks = self._missing.remarks()
        if not self._rig.lidars:
            remarks.append("odometry: the rig has no LiDAR, so Tr in calib.txt is from base_link.")
        elif not self._labelled:
            remarks.append("odometry: the points have no classes, so there is no labels folder.")
        return remarks

    def _add_scan(self, frame: Frame, name: str) -> None:
        files, folder = self._files, self._folder
        files.put(f"{folder}/velodyne/{name}.bin", frame.scan)
        if self._labelled:
            files.put(f"{folder}/labels/{name}.label", frame.point_labels)
        if self._export.skewed_scans:
            files.put(f"{folder}/velodyne_skewed/{name}.bin", frame.skewed_scan)
            files.put(f"{folder}/velodyne_times/{name}.bin", frame.point_times)

    def _add_pose(self, T_map_cam0: Array) -> None:
        if self._T_first_map is None:
            self._T_first_map = invert(T_map_cam0)
        self._poses.append(T_map_cam0)
        line = pose_line((self._T_first_map @ T_map_cam0).round(12))
        # The benchmark's tools read the first place, SemanticKITTI's the second.
        self._files.append(f"odometry/poses/{self._export.sequence:02d}.txt", line)
        self._files.append(f"{self._folder}/poses.txt", line)
