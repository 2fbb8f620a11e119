"""Reads a bag's IMU and GNSS messages, and spools them to disk."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import FIX_ROW, IMU_ROW
from kitti_carla_ros.foreign.clocks import Timeline
from kitti_carla_ros.foreign.messages import frame_name, stamp_ns_of
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.topics import named_topic
from kitti_carla_ros.system.spool import Spool

IMU, FIX = "sensor_msgs/msg/Imu", "sensor_msgs/msg/NavSatFix"
STANDARD_GRAVITY_MPS2 = 9.80665
_ROWS: dict[str, list[Any]] = {
    IMU: [("log_ns", "<i8"), *IMU_ROW.descr, ("quat_xyzw", "<f8", 4)],
    FIX: [("log_ns", "<i8"), *FIX_ROW.descr],
}


class TopicReadings:
    """One Imu or NavSatFix topic."""

    def __init__(self, topic: str, msgtype: str) -> None:
        self.topic, self.msgtype = topic, msgtype
        self.frame = ""
        self.count = 0
        self._spool = Spool(_ROWS[msgtype])

    def add(self, log_ns: int, message: Any) -> None:
        """Passes over a NavSatFix that has no fix, and raises for numbers that are not finite."""
        if self.msgtype == FIX:
            fields: tuple[Any, ...] = ((message.latitude, message.longitude, message.altitude),)
            if message.status.status < 0 or not (abs(message.latitude) < 90 and any(fields[0][:2])):
                return
            variances = np.nan_to_num(message.position_covariance[::4], posinf=0, neginf=0)
            fields += (variances * bool(message.position_covariance_type),)
        else:
            w, a, q = message.angular_velocity, message.linear_acceleration, message.orientation
            quat = (q.x, q.y, q.z, q.w)
            known = message.orientation_covariance[0] >= 0 and abs(math.hypot(*quat) - 1) < 0.1
            fields = ((w.x, w.y, w.z), (a.x, a.y, a.z), quat if known else (0.0,) * 4)
        if not math.isfinite(sum(map(sum, fields))):
            raise KittiCarlaError("a reading is not finite")
        self.frame = self.frame or frame_name(message.header.frame_id)
        self.count += 1
        self._spool.append(log_ns, stamp_ns_of(message), *fields)

    @property
    def timeline(self) -> Timeline:
        stored = self._spool.rows()
        return Timeline(stored["log_ns"], stored["stamp_ns"])

    @property
    def oriented(self) -> bool:
        """Whether it gives an orientation. Drivers that have none often send the identity."""
        quats = self._spool.rows()["quat_xyzw"]
        return bool(quats[:, :3].any(axis=1).mean() > 0.5)

    @property
    def in_g(self) -> bool:
        """Whether accelerations are in g, as from Livox's driver."""
        force = np.linalg.norm(self._spool.rows()["accel"][:1000], axis=1)
        return bool(0.7 < np.median(force) < 1.4)

    def rows(self, offset_ns: int) -> Array:
        """The readings in order of time, each once, with the offset added to their stamps."""
        inliers = np.flatnonzero(~self.timeline.outliers())
        stored = self._spool.rows()
        rows = stored[inliers[np.unique(stored["stamp_ns"][inliers], return_index=True)[1]]]
        rows["stamp_ns"] += offset_ns
        if self.msgtype == IMU and self.in_g:
            rows["accel"] *= STANDARD_GRAVITY_MPS2
        return np.asarray(rows)


def imus_by_rank(found: Iterable[TopicReadings], options: ImportOptions) -> list[TopicReadings]:
    """The IMU that --imu-topic names, or else all, with the busiest first."""
    imus = {readings.topic: readings for readings in found if readings.msgtype == IMU}
    if options.imu_topic == NONE:
        return []
    if options.imu_topic:
        return [imus[named_topic(options.imu_topic, imus, "--imu-topic")]]
    return sorted(imus.values(), key=lambda imu: (-imu.count, imu.topic))
