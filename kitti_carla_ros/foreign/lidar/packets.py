"""A bag of raw Velodyne or Ouster packets, read as if the maker's driver had been recorded."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.messages import encode_links
from kitti_carla_ros.bags.reading import TF_MESSAGE, Bag, RawMessage, Topic
from kitti_carla_ros.bags.standard_types import OUSTER_PACKETS, VELODYNE_SCAN
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sweep import RAW_POINT
from kitti_carla_ros.foreign.lidar.messages import CLOUD_TYPES, POINT_CLOUD
from kitti_carla_ros.foreign.messages import frame_name, stamp_ns_of
from kitti_carla_ros.foreign.navigation import IMU
from kitti_carla_ros.foreign.topics import topics_of
from kitti_carla_ros.system.extras import require, require_alone

PACKETS = re.compile(r"Packet|(Velodyne|Pandar|Rslidar|Robosense|Lslidar\w*)Scan|UdpFrame", re.I)
# Of the Ouster driver. With several sensors, each has its namespace before them.
_SENSOR_FRAME, _IMU_FRAME = "os_sensor", "os_imu"


def with_packets_decoded(bag: Bag, lidar_topic: str | None) -> Bag:
    """The bag itself if it holds clouds, unless `lidar_topic` names packets."""
    packets = topics_of(bag, {VELODYNE_SCAN, *OUSTER_PACKETS})
    named = (lidar_topic or "").strip("/") in (topic.strip("/") for topic in packets)
    return _DecodedBag(bag) if named or (packets and not topics_of(bag, CLOUD_TYPES)) else bag


class _DecodedBag(Bag):
    """Each packet topic keeps its name, and holds PointCloud2 or Imu messages."""

    def __init__(self, bag: Bag) -> None:
        vars(self).update(vars(bag), topics=dict(bag.topics), warnings=list(bag.warnings))
        self._raw = bag
        self._decoded: dict[str, _Ouster | None] = {}
        for topic in topics_of(bag, {VELODYNE_SCAN}):
            require("packets", "velodyne_decoder")
            self._add(Topic(topic, POINT_CLOUD, bag.topics[topic].count), None)
        lidars = [t for t in topics_of(bag, OUSTER_PACKETS) if not t.endswith("imu_packets")]
        for topic in lidars:
            space = topic.rpartition("/")[0]
            sensor = _Ouster(bag, space, f"{space.strip('/')}/" if len(lidars) > 1 else "")
            self._add(Topic(topic, POINT_CLOUD, None), sensor)
            if imu := bag.topics.get(f"{space}/imu_packets"):
                self._add(Topic(imu.name, IMU, imu.count), sensor)
                self._add(Topic(f"{space}/metadata/tf_static", TF_MESSAGE, 1), sensor)

    def _add(self, topic: Topic, sensor: "_Ouster | None") -> None:
        self.topics[topic.name], self._decoded[topic.name] = topic, sensor

    def messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """In stored order within each topic."""
        yield from self._raw.messages([topic for topic in topics if topic not in self._decoded])
        for topic in (topic for topic in topics if topic in self._decoded):
            sensor, msgtype = self._decoded[topic], self.topics[topic].msgtype
            if sensor is None:
                yield from _velodyne_clouds(self._raw, topic)
            elif msgtype == TF_MESSAGE:
                yield RawMessage(topic, self.start_ns, sensor.mounts())
            else:
                yield from (sensor.readings if msgtype == IMU else sensor.clouds)(topic)


def _velodyne_clouds(bag: Bag, topic: str) -> Iterator[RawMessage]:
    """The model is told from the packets, and has its stock calibration."""
    import velodyne_decoder as vd

    decoder = vd.ScanDecoder(vd.Config(timestamp_first_packet=True))
    for raw in bag.messages([topic]):
        try:
            scan = bag.decode(topic, raw.data)
            stamps_ns = [packet.stamp.sec * 10**9 + packet.stamp.nanosec for packet in scan.packets]
            first_ns = stamps_ns[0] if stamps_ns else stamp_ns_of(scan)
            packets = vd.PacketVector(
                [
                    vd.VelodynePacket(stamp_ns / 1e9, packet.data)
                    for stamp_ns, packet in zip(stamps_ns, scan.packets, strict=True)
                ]
            )
            columns = decoder.decode(packets)[1].T
        except (KittiCarlaError, RuntimeError, ValueError):
            yield raw._replace(data=b"")  # which is listed as a damaged cloud
            continue
        points = _points({name: columns[vd.PointField[name]] for name in RAW_POINT.names or ()})
        frame = frame_name(scan.header.frame_id)
        yield raw._replace(data=cdr.encode_cloud(first_ns, frame, points))


def _points(columns: dict[str, Array]) -> Array:
    points = np.empty(len(columns["x"]), RAW_POINT)
    for name, values in columns.items():
        points[name] = values
    return points


class _Ouster:
    """One sensor. Its stamps are on its own clock, as with the driver's default."""

    def __init__(self, bag: Bag, space: str, prefix: str) -> None:
        require_alone("ouster", "ouster-sdk>=1,<2")
        from ouster.sdk import core

        self._bag, self._sdk, self._prefix = bag, core, prefix
        topic = f"{space}/metadata"
        if (first := next(bag.messages([topic]), None)) is None:
            raise KittiCarlaError(
                f"Ouster's packets cannot be read without {topic!r}; record that topic with them."
            )
        try:
            self._info = core.SensorInfo(bag.decode(topic, first.data).data)
        except (RuntimeError, ValueError) as error:
            raise KittiCarlaError(f"{topic!r} is damaged ({error}); record again.") from None
        self._format = core.PacketFormat(self._info)

    def mounts(self) -> bytes:
        T_sensor_imu = np.array(self._info.imu_to_sensor_transform)
        T_sensor_imu[:3, 3] /= 1000
        link = (self._prefix + _SENSOR_FRAME, self._prefix + _IMU_FRAME, T_sensor_imu)
        return encode_links(0, [link])

    def clouds(self, topic: str) -> Iterator[RawMessage]:
        sdk, info = self._sdk, self._info
        batcher, frame, xyz_of = sdk.FrameBatcher(info), sdk.LidarFrame(info), sdk.XYZLut(info)
        for log_ns, packet in self._packets(topic, sdk.LidarPacket):
            # A frame that lacks packets is left out, and so becomes a gap.
            if batcher.batch(packet, frame) and frame.complete(info.format.column_window):
                hit = (frame.field("RANGE") > 0) & (frame.status & 1 == 1)
                row, column = np.nonzero(hit)
                stamps_ns = frame.timestamp.astype(np.int64)
                first_ns = int(stamps_ns[frame.status & 1 == 1].min())
                columns = dict(zip("xyz", xyz_of(frame)[hit].T, strict=True)) | {
                    "intensity": frame.field("REFLECTIVITY")[hit],
                    "ring": row,
                    "time": (stamps_ns[column] - first_ns) / 1e9,
                }
                cloud = cdr.encode_cloud(first_ns, self._prefix + _SENSOR_FRAME, _points(columns))
                yield RawMessage(topic, log_ns, cloud)

    def readings(self, topic: str) -> Iterator[RawMessage]:
        frame = self._prefix + _IMU_FRAME
        for log_ns, packet in self._packets(topic, self._sdk.ImuPacket):
            values = np.stack([packet.gyro(), packet.accel()], axis=1)
            for stamp_ns, status, own in zip(
                packet.timestamp(), packet.status(), values, strict=True
            ):
                if status & 1:
                    data = cdr.encode_imu(int(stamp_ns), frame, None, own, (0.0, 0.0))
                    yield RawMessage(topic, log_ns, data)

    def _packets(self, topic: str, kind: Any) -> Iterable[tuple[int, Any]]:
        for raw in self._bag.messages([topic]):
            packet = kind(self._format)
            # The ROS 1 driver once sent one byte more than the sensor does.
            data = self._bag.decode(topic, raw.data).buf[: len(packet.buf)]
            if len(data) == len(packet.buf):
                packet.buf[:], packet.host_timestamp = data, raw.log_ns
                yield raw.log_ns, packet
