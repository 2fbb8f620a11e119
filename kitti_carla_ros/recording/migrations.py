"""Brings the messages of earlier bag formats to today's meaning, as they are read."""

from collections.abc import Callable

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geodesy import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, mercator_m, wgs84_of
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.records import StartRecord

Migration = Callable[[cdr.Data], cdr.Data]


def migrations(start: StartRecord) -> dict[str, Migration]:
    """By topic, what each of its messages must pass through."""
    if start.kitti_carla_bag_format >= 4:
        return {}
    noisy = [name for name, imu in start.rig.imus.items() if imu.model.noisy]
    # An IMU without an orientation sent the identity.
    return {topics.GNSS: _fix_on_wgs84, **dict.fromkeys(noisy, cdr.with_zero_orientation)}


def _fix_on_wgs84(data: cdr.Data) -> bytes:
    """Fixes lay on the sphere of KITTI's projection."""
    origin = np.array([ORIGIN_LAT_DEG, ORIGIN_LON_DEG, 0.0])
    position_map = mercator_m(np.array(cdr.decode_fix(data)[1]), origin)[0]
    return cdr.with_position(data, wgs84_of(position_map))
