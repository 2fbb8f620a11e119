"""From a recording's serialised messages to samples: the same code live and from a bag."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Collision
from kitti_carla_ros.core.sample import IMU_ROW, ImuReadings, Readings
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.recorded.records import StartRecord, parse_frame_record
from kitti_carla_ros.recorded.topics import rig_topics
from kitti_carla_ros.system.spool import Spool

Readers = dict[str, Callable[[cdr.Data], None]]  # by topic
_IMU_FIELDS = ["stamp_ns", "gyro", "accel"]


class Streams:
    """Decodes the messages that samples are made of, and feeds them to an assembler."""

    def __init__(self, start: StartRecord, *, with_images: bool) -> None:
        """Without images it reads no radar either."""
        self.assembler = Assembler(start.timing, start.timings, start.rig, with_images=with_images)
        self.seam_deg = 0.0
        self.warnings: list[str] = []  # that came up during the drive
        self.collisions: list[Collision] | None = None  # None while no record has told
        self.readers: Readers = {
            topics.ODOMETRY: lambda data: self.assembler.add_motion(*cdr.decode_odometry(data)),
            **{topics.slices_topic(n): partial(self._read_slice, n) for n in start.rig.lidars},
            topics.FRAMES: self._read_record,
        }
        for stream in start.rig.streams if with_images else ():
            self.readers[topics.image_topic(stream)] = partial(
                self._read_taken, stream, cdr.decode_image
            )
        for radar in start.rig.radars if with_images else ():
            self.readers[topics.radar_topic(radar)] = partial(
                self._read_taken, radar, cdr.decode_radar
            )

    def _read_slice(self, lidar: str, data: cdr.Data) -> None:
        self.assembler.add_slice(lidar, *cdr.decode_slice(data))

    def _read_record(self, data: cdr.Data) -> None:
        record = parse_frame_record(cdr.decode_string(data))
        self.seam_deg = record.seam_deg
        self.warnings += record.warnings
        if record.collisions is not None:
            self.collisions = (self.collisions or []) + record.collisions
        self.assembler.add_record(record)

    def _read_taken(
        self, stream: str, decode: Callable[[cdr.Data], tuple[int, Array]], data: cdr.Data
    ) -> None:
        self.assembler.add_taken(stream, *decode(data))


class ReadingStreams:
    """Keeps the readings that belong to no one sample, such as an IMU's, until the end."""

    def __init__(self, start: StartRecord) -> None:
        self._rig = start.rig
        self._spools: dict[str, Spool] = {}
        self.readers: Readers = {}
        for name, topic in rig_topics(start.rig).items():
            if topic.row and topic.decode:
                self._spools[name] = spool = Spool(topic.row)
                self.readers[name] = partial(_keep, spool, topic.decode)

    def readings(self) -> Readings:
        imus = {}
        for name in self._rig.imus:
            own, of_bias = self._rows(topics.imu_topic(name)), topics.bias_topic(name)
            bias = self._rows(of_bias) if of_bias in self._spools else own[:0]
            measured, bias = (rows[_IMU_FIELDS].astype(IMU_ROW) for rows in (own, bias))
            imus[name] = ImuReadings(measured, bias, own["quat_xyzw"])
        wheels = {name: self._rows(topics.wheels_topic(name)) for name in self._rig.wheels}
        return Readings(imus, self._rows(self._rig.gnss_name), wheels)

    def _rows(self, topic: str) -> Array:
        """In order of time, and each once."""
        rows = self._spools[topic].rows()
        return np.asarray(rows[np.unique(rows["stamp_ns"], return_index=True)[1]])


def _keep(spool: Spool, decode: Callable[[cdr.Data], tuple[Any, ...]], data: cdr.Data) -> None:
    spool.append(*decode(data))
