"""An ordinary rosbag2 bag: every sensor at its own rate, the mounts and the poses."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from kitti_carla_ros.bags import cdr, messages
from kitti_carla_ros.bags.naming import TF_STATIC, TopicSpec
from kitti_carla_ros.bags.standard_types import TF_MESSAGE
from kitti_carla_ros.bags.writing import BagWriter
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Readings
from kitti_carla_ros.core.sweep import Sweep, raw_points
from kitti_carla_ros.datasets.files import PARTIAL, Files, files_in, place
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.layout import DrivePart, Layout
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.pose_stream import PoseStream, StampedMotion

_DEPTH = 100  # of the QoS in the metadata. `ros2 bag play` chooses its own


class Writer(Layout):
    holds_any_rig = True
    bytes_a_point = 22
    bytes_an_image_byte = 1.0

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._scratch = files.root / f"rosbag/drive{PARTIAL}"
        self._matrices = {name: rig.camera_matrices(name)[1:] for name in rig.cameras}
        self._last_image_ns: dict[str, int] = {}
        self._bag: BagWriter | None = None
        self._poses, self._poses_topic = PoseStream(), ""

    def add(self, frame: Frame) -> None:
        sample = frame.sample
        bag = self._bag = self._bag or self._open(frame)
        if sample.trajectory is not None:
            self._add_poses(bag, self._poses.add(sample.trajectory))
        for name, view in self._rig.cameras.items():
            optical = self._rig.optical_frame(name)
            for stamp_ns, pixels in sample.images_taken(name).items():
                if self._last_image_ns.get(name) == stamp_ns:  # a KITTI folder may repeat one
                    continue
                self._last_image_ns[name] = stamp_ns
                info = messages.encode_camera_info(stamp_ns, optical, view, *self._matrices[name])
                bag.write(topics.info_topic(name), stamp_ns, info)
                image = cdr.encode_image(stamp_ns, optical, pixels)
                bag.write(topics.image_topic(name), stamp_ns, image)
        for name, scans in sample.radar_series.items():
            for stamp_ns, scan in scans.items():
                cloud = cdr.encode_cloud(stamp_ns, self._rig.frame_ids[name], scan)
                bag.write(topics.radar_topic(name), stamp_ns, cloud)
        for name, sweep in frame.sweeps.items():
            # Stamped at its start and logged at its end, as a driver's cloud is.
            start_ns, end_ns = sweep.stamps_ns[[0, -1]].tolist()
            cloud = cdr.encode_cloud(start_ns, self._rig.frame_id("lidar", name), _points(sweep))
            bag.write(topics.raw_points_topic(name), end_ns, cloud)
        bag.flush()

    def add_readings(self, readings: Readings) -> None:
        """Appends them. Readers use MCAP's index, so they still come in order of time."""
        assert self._bag is not None
        for name, (rows, _, quats_xyzw) in readings.imus.items():
            if (imu := self._rig.imus.get(name)) is None:
                continue
            topic, frame = topics.imu_topic(name), self._rig.frame_id("imu", name)
            quats_xyzw = np.zeros((len(rows), 4)) if quats_xyzw is None else quats_xyzw
            for (stamp_ns, gyro, accel), own in zip(rows, quats_xyzw, strict=True):
                quat, values = tuple(own) if own.any() else None, np.array([gyro, accel])
                data = cdr.encode_imu(int(stamp_ns), frame, quat, values, imu.variances)
                self._bag.write(topic, int(stamp_ns), data)
        for name, rows in readings.wheels.items():
            for stamp_ns, *row in rows:
                data = cdr.encode_wheels(int(stamp_ns), self._rig.frame_ids[name], row)
                self._bag.write(topics.wheels_topic(name), int(stamp_ns), data)
        topic, frame = self._rig.gnss_name, self._rig.gnss_frame
        for stamp_ns, *fix in readings.fixes:
            self._bag.write(topic, int(stamp_ns), messages.encode_fix(stamp_ns, frame, *fix))

    def finish(self) -> list[str]:
        assert self._bag is not None
        self._add_poses(self._bag, self._poses.held)
        self._bag.close()
        for path in files_in(self._scratch):
            self._files.adopt(f"rosbag/{path.name}", path)
        shutil.rmtree(self._scratch)
        return []

    @classmethod
    def merge(cls, folder: Path, parts: Sequence[DrivePart]) -> dict[str, Any]:
        """Gives each drive's bag a folder with its sequence's number."""
        for part in parts:
            for path in files_in(part.folder):
                place(path, folder / f"{part.entry['sequence']:02d}" / path.name)
        return {}

    def _open(self, frame: Frame) -> BagWriter:
        rig, sample = self._rig, frame.sample
        types = {TF_STATIC: TF_MESSAGE}
        for name in rig.lidars:
            types[topics.raw_points_topic(name)] = "sensor_msgs/msg/PointCloud2"
        for name in rig.cameras:
            types[topics.image_topic(name)] = "sensor_msgs/msg/Image"
            types[topics.info_topic(name)] = "sensor_msgs/msg/CameraInfo"
        for name in rig.imus:
            types[topics.imu_topic(name)] = "sensor_msgs/msg/Imu"
        if rig.T_base_gnss is not None:
            types[rig.gnss_name] = "sensor_msgs/msg/NavSatFix"
        for name in rig.radars:
            types[topics.radar_topic(name)] = "sensor_msgs/msg/PointCloud2"
        for name in rig.wheels:
            types[topics.wheels_topic(name)] = "nav_msgs/msg/Odometry"
        if sample.trajectory is not None:
            # Not on /tf, where a SLAM node would take odom to base_link for its prior.
            self._poses_topic = topics.odometry_topic(frame.poses_name)
            types[self._poses_topic] = "nav_msgs/msg/Odometry"
        shutil.rmtree(self._scratch, ignore_errors=True)  # left by an interrupted run
        specs = {topic: TopicSpec(msgtype, _DEPTH) for topic, msgtype in types.items()}
        bag = BagWriter(self._scratch / "drive", topics.NAMESPACE, specs, compress=False)
        first_ns = int((sample.trajectory or frame.sweep).stamps_ns[0])
        bag.write(TF_STATIC, first_ns, messages.encode_links(first_ns, rig.static_links()))
        return bag

    def _add_poses(self, bag: BagWriter, poses: list[StampedMotion]) -> None:
        for stamp_ns, motion in poses:
            bag.write(self._poses_topic, stamp_ns, cdr.encode_odometry(stamp_ns, motion))


def _points(sweep: Sweep) -> Array:
    """The cloud's points. Unknown fields are left out, since tools would believe zeros."""
    known = ["ring"] * (sweep.ring is not None) + ["time"] * (len(sweep.stamps_ns) > 1)
    return np.asarray(repack_fields(raw_points(sweep)[["x", "y", "z", "intensity", *known]]))
