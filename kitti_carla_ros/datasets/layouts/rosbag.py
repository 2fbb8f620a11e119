"""An ordinary rosbag2 bag: whole sweeps, images, IMUs, TF and poses."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from kitti_carla_ros.bags import cdr, messages
from kitti_carla_ros.bags.naming import TF, TF_STATIC, TopicSpec
from kitti_carla_ros.bags.standard_types import TF_MESSAGE
from kitti_carla_ros.bags.writing import BagWriter
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import ImuReadings
from kitti_carla_ros.core.sweep import Sweep, raw_points
from kitti_carla_ros.core.trajectory import Motion, Trajectory
from kitti_carla_ros.datasets.files import PARTIAL, Files, files_in, place
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.layout import DrivePart, Layout
from kitti_carla_ros.datasets.options import Export

_DEPTH = 100  # what `ros2 bag play` queues of each topic


class Writer(Layout):
    holds_any_rig = True
    bytes_a_point = 22
    bytes_an_image_byte = 1.0

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        self._scratch = files.root / f"rosbag/drive{PARTIAL}"
        self._matrices = {name: rig.camera_matrices(name)[1:] for name in rig.cameras}
        self._bag: BagWriter | None = None
        self._last_pose_ns = -1

    def add(self, frame: Frame) -> None:
        sample = frame.sample
        bag = self._bag = self._bag or self._open(frame)
        if sample.trajectory is not None:
            self._add_poses(bag, sample.trajectory)
        if sample.anchor and frame.T_map_base is not None:
            geodetic, _ = sample.anchor.place(frame.T_map_base[:3, 3])
            fix = messages.encode_fix(sample.stamp_ns, "base_link", geodetic)
            bag.write("gnss", sample.stamp_ns, fix)
        for name, view in self._rig.cameras.items():
            if name in sample.images:
                stamp_ns, optical = frame.image_stamp_ns(name), f"camera_{name}_optical"
                info = messages.encode_camera_info(stamp_ns, optical, view, *self._matrices[name])
                bag.write(f"camera/{name}/camera_info", stamp_ns, info)
                image = cdr.encode_image(stamp_ns, optical, sample.images[name])
                bag.write(f"camera/{name}/image_raw", stamp_ns, image)
        for name, sweep in frame.sweeps.items():
            # Stamped at its start and logged at its end, as a driver's cloud is.
            start_ns, end_ns = sweep.stamps_ns[[0, -1]].tolist()
            cloud = cdr.encode_slice(start_ns, f"lidar_{name}", _points(sweep))
            bag.write(f"lidar/{name}/points", end_ns, cloud)
        bag.flush()

    def add_imu(self, name: str, readings: ImuReadings) -> None:
        """Readers go by MCAP's index, so these may follow the frames in the file."""
        if self._bag and (imu := self._rig.imus.get(name)):
            for row in readings.measured:
                stamp_ns, values = int(row["stamp_ns"]), np.array([row["gyro"], row["accel"]])
                data = cdr.encode_imu(stamp_ns, f"imu_{name}", None, values, imu.variances)
                self._bag.write(f"imu/{name}/data", stamp_ns, data)

    def finish(self) -> list[str]:
        assert self._bag is not None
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
        links = []
        for name, T_base_lidar in rig.lidars.items():
            types[f"lidar/{name}/points"] = "sensor_msgs/msg/PointCloud2"
            links.append((f"lidar_{name}", T_base_lidar))
        for name, view in rig.cameras.items():
            types[f"camera/{name}/image_raw"] = "sensor_msgs/msg/Image"
            types[f"camera/{name}/camera_info"] = "sensor_msgs/msg/CameraInfo"
            links.append((f"camera_{name}_optical", rig.T_base_optical(view)))
        for name, imu in rig.imus.items():
            types[f"imu/{name}/data"] = "sensor_msgs/msg/Imu"
            links.append((f"imu_{name}", imu.T_base_imu))
        if sample.trajectory is not None:
            types |= {TF: TF_MESSAGE, "odometry": "nav_msgs/msg/Odometry"}
            types |= {"gnss": "sensor_msgs/msg/NavSatFix"} if sample.anchor else {}
        shutil.rmtree(self._scratch, ignore_errors=True)  # left by an interrupted run
        topics = {topic: TopicSpec(msgtype, _DEPTH) for topic, msgtype in types.items()}
        bag = BagWriter(self._scratch / "drive", "/kitti", topics, compress=False)
        first_ns = int((sample.trajectory or sample.sweep).stamps_ns[0])
        mounts = messages.encode_links(first_ns, (("base_link", *link) for link in links))
        bag.write(TF_STATIC, first_ns, mounts)
        return bag

    def _add_poses(self, bag: BagWriter, trajectory: Trajectory) -> None:
        T = trajectory.T_map_base
        columns = (T[:, :3, 3], quat_xyzw_of(T), *trajectory.twists_base())
        rows = zip(trajectory.stamps_ns.tolist(), *(c.tolist() for c in columns), strict=True)
        for stamp_ns, *values in rows:
            if stamp_ns > self._last_pose_ns:
                self._last_pose_ns, motion = stamp_ns, Motion(*values)
                bag.write("odometry", stamp_ns, cdr.encode_odometry(stamp_ns, motion))
                bag.write(TF, stamp_ns, cdr.encode_tf(stamp_ns, (*motion[0], *motion[1])))


def _points(sweep: Sweep) -> Array:
    """Without the fields that are unknown, since tools would believe their zeros."""
    known = ["ring"] * (sweep.ring is not None) + ["time"] * (len(sweep.stamps_ns) > 1)
    return np.asarray(repack_fields(raw_points(sweep)[["x", "y", "z", "intensity", *known]]))
