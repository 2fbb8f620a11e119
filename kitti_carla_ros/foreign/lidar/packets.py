"""A bag of raw Velodyne or Ouster packets, read as if the maker's driver had been recorded."""

import contextlib
import copy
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
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.navigation import IMU
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.topics import topics_of
from kitti_carla_ros.system.extras import require, require_alone

PACKETS = re.compile(r"Packet|(Velodyne|Pandar|Rslidar|Robosense|Lslidar\w*)Scan|UdpFrame", re.I)
# Of the Ouster driver. With several sensors, each has its namespace before them.
_SENSOR_FRAME, _IMU_FRAME = "os_sensor", "os_imu"
_LEAST_COLUMNS = 0.9  # of an Ouster's sweep. UDP loses a packet now and then


class _Failure(bytes):
    """Stands in for a cloud that could not be made of the packets, and holds the cause."""


def with_packets_decoded(bag: Bag, options: ImportOptions) -> Bag:
    """The bag itself if it holds clouds, unless --lidar-topic names packets."""
    packets = topics_of(bag, {VELODYNE_SCAN, *OUSTER_PACKETS})
    named = [t for t in packets if t.strip("/") == (options.lidar_topic or "").strip("/")]
    if not named and topics_of(bag, CLOUD_TYPES):
        packets = []
    velodynes = [t for t in named or packets if bag.topics[t].msgtype == VELODYNE_SCAN]
    if (options.velodyne_model or options.velodyne_calibration) and len(velodynes) != 1:
        raise KittiCarlaError(
            "--velodyne-model and --velodyne-calibration describe one topic of VelodyneScan "
            "packets; name it with --lidar-topic, or drop them."
        )
    return DecodedBag(bag, options, velodynes) if packets else bag


class DecodedBag(Bag):
    """Each packet topic keeps its name, and holds PointCloud2 or Imu messages."""

    def __init__(self, bag: Bag, options: ImportOptions, chosen: Collection[str]) -> None:
        """The flags for Velodyne's packets apply to the `chosen` topics."""
        vars(self).update(vars(bag), topics=dict(bag.topics), warnings=list(bag.warnings))
        self._raw = bag
        self._decoded: dict[str, _Velodyne | _Ouster] = {}
        for topic in topics_of(bag, {VELODYNE_SCAN}):
            velodyne = _Velodyne(options if topic in chosen else ImportOptions())
            self._add(Topic(topic, POINT_CLOUD, bag.topics[topic].count), velodyne)
            if [topic] == chosen:
                velodyne.config(bag, topic)  # so that a lacking calibration is the error
        lidars = [t for t in topics_of(bag, OUSTER_PACKETS) if not t.endswith("imu_packets")]
        for topic in lidars:
            space = topic.rpartition("/")[0]
            sensor = _Ouster(bag, space, f"{space.strip('/')}/" if len(lidars) > 1 else "")
            self._add(Topic(topic, POINT_CLOUD, None), sensor)
            if imu := bag.topics.get(f"{space}/imu_packets"):
                self._add(Topic(imu.name, IMU, imu.count), sensor)
                self._add(Topic(f"{space}/metadata/tf_static", TF_MESSAGE, 1), sensor)

    def _add(self, topic: Topic, sensor: "_Velodyne | _Ouster") -> None:
        self.topics[topic.name], self._decoded[topic.name] = topic, sensor

    def notes(self, topic: str) -> list[str]:
        """What the plan says of a topic's packets, once they have been read."""
        note = self._decoded[topic].note if topic in self._decoded else ""
        return [f"packets: {note}"] if note else []

    def corrections(self, topic: str) -> list[str]:
        """What the topic's clouds depend on besides the bag and the flags."""
        return self._decoded[topic].corrections if topic in self._decoded else []

    def around(self, span_ns: range) -> Bag:
        part = copy.copy(self)
        part._raw = self._raw.around(span_ns)
        return part

    def messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """In stored order within each topic."""
        yield from self._raw.messages([topic for topic in topics if topic not in self._decoded])
        for topic in (topic for topic in topics if topic in self._decoded):
            sensor, msgtype = self._decoded[topic], self.topics[topic].msgtype
            if msgtype == POINT_CLOUD or isinstance(sensor, _Velodyne):
                yield from sensor.clouds(self._raw, topic)
            elif msgtype == TF_MESSAGE:
                yield RawMessage(topic, self.start_ns, sensor.mounts())
            else:
                yield from sensor.readings(self._raw, topic)

    def decode(self, topic: str, data: bytes | memoryview) -> Any:
        if isinstance(data, _Failure):
            raise KittiCarlaError(data.decode())
        return super().decode(topic, data)


class _Velodyne:
    def __init__(self, options: ImportOptions) -> None:
        require("packets", "velodyne_decoder")
        self._options, self._config = options, None
        self.note = ""
        self.corrections: list[str] = []

    def config(self, bag: Bag, topic: str) -> Any:
        """The decoder's settings, from the topic's first packets."""
        from kitti_carla_ros.foreign.lidar.velodyne import PROBED_PACKETS, decoder_config

        if self._config is None:
            packets: list[bytes] = []
            for raw in (bag.whole or bag).messages([topic]):
                with contextlib.suppress(KittiCarlaError):
                    packets += [p.data.tobytes() for p in bag.decode(topic, raw.data).packets]
                if len(packets) >= PROBED_PACKETS:
                    break
            if not packets:
                raise KittiCarlaError(f"{topic!r} holds no packet that can be read.")
            config, self.note = decoder_config(packets, self._options)
            self._config = config
            self.corrections = [str(config.calibration)] if config.calibration else []
        return self._config

    def clouds(self, bag: Bag, topic: str) -> Iterator[RawMessage]:
        import velodyne_decoder as vd

        try:
            decoder = vd.ScanDecoder(self.config(bag, topic))
        except KittiCarlaError as error:
            yield RawMessage(topic, bag.start_ns, _Failure(str(error).rstrip(".").encode()))
            return
        for raw in bag.messages([topic]):
            try:
                scan = bag.decode(topic, raw.data)
                stamps_ns = [p.stamp.sec * 10**9 + p.stamp.nanosec for p in scan.packets]
                if not stamps_ns:  # the decoder would crash
                    raise ValueError("it holds none")
                packets = [
                    vd.VelodynePacket(stamp_ns / 1e9, packet.data)
                    for stamp_ns, packet in zip(stamps_ns, scan.packets, strict=True)
                ]
                columns = decoder.decode(vd.PacketVector(packets))[1].T
            except (KittiCarlaError, RuntimeError, ValueError) as error:
                cause = f"a message's packets cannot be decoded ({error})"
                yield raw._replace(data=_Failure(cause.encode()))
                continue
            points = _points({name: columns[vd.PointField[name]] for name in RAW_POINT.names or ()})
            frame = frame_name(scan.header.frame_id)
            yield raw._replace(data=cdr.encode_cloud(stamps_ns[0], frame, points))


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

        self._sdk, self._prefix = core, prefix
        self._partial_ns: set[int] = set()  # the stamps of the sweeps that lack columns
        topic = f"{space}/metadata"
        if (first := next(bag.messages([topic]), None)) is None:
            raise KittiCarlaError(
                f"Ouster's packets cannot be read without {topic!r}; record that topic with them."
            )
        try:
            self._info = core.SensorInfo(bag.decode(topic, first.data).data)
        except (RuntimeError, ValueError) as error:
            raise KittiCarlaError(
                f"Ouster's SDK cannot read {topic!r} ({error}); play the bag through the driver, "
                "and record its clouds."
            ) from None
        self._format = core.PacketFormat(self._info)

    def mounts(self) -> bytes:
        T_sensor_imu = np.array(self._info.imu_to_sensor_transform)
        T_sensor_imu[:3, 3] /= 1000
        link = (self._prefix + _SENSOR_FRAME, self._prefix + _IMU_FRAME, T_sensor_imu)
        return encode_links(0, [link])

    @property
    def note(self) -> str:
        count = len(self._partial_ns)
        return f"{count} sweep(s) lack a few, and are kept without those columns" * bool(count)

    @property
    def corrections(self) -> list[str]:
        return ["partial sweeps"] * bool(self._partial_ns)

    def clouds(self, bag: Bag, topic: str) -> Iterator[RawMessage]:
        """A frame that lacks many packets is left out, and so becomes a gap."""
        sdk, info = self._sdk, self._info
        batcher, frame, xyz_of = sdk.FrameBatcher(info), sdk.LidarFrame(info), sdk.XYZLut(info)
        first, last = info.format.column_window
        wanted, found = (last - first) % info.format.columns_per_frame + 1, False
        for log_ns, packet in self._packets(bag, topic, sdk.LidarPacket):
            if not batcher.batch(packet, frame):
                continue
            if (valid := frame.status & 1 == 1).sum() < _LEAST_COLUMNS * wanted:
                continue
            hit = (frame.field("RANGE") > 0) & valid
            row, column = np.nonzero(hit)
            stamps_ns = frame.timestamp.astype(np.int64)
            first_ns, found = int(stamps_ns[valid].min()), True
            if valid.sum() < wanted:
                self._partial_ns.add(first_ns)
            columns = dict(zip("xyz", xyz_of(frame)[hit].T, strict=True)) | {
                "intensity": frame.field("REFLECTIVITY")[hit],
                "ring": row,
                "time": (stamps_ns[column] - first_ns) / 1e9,
            }
            cloud = cdr.encode_cloud(first_ns, self._prefix + _SENSOR_FRAME, _points(columns))
            yield RawMessage(topic, log_ns, cloud)
        if not found and (raw := next(bag.messages([topic]), None)):
            cause = (
                f"no sweep has {_LEAST_COLUMNS:.0%} of its packets: they were lost, or have "
                "another format than the metadata states"
            )
            yield raw._replace(data=_Failure(cause.encode()))

    def readings(self, bag: Bag, topic: str) -> Iterator[RawMessage]:
        frame = self._prefix + _IMU_FRAME
        for log_ns, packet in self._packets(bag, topic, self._sdk.ImuPacket):
            values = np.stack([packet.gyro(), packet.accel()], axis=1)
            for stamp_ns, status, own in zip(
                packet.timestamp(), packet.status(), values, strict=True
            ):
                if status & 1:
                    data = cdr.encode_imu(int(stamp_ns), frame, None, own, (0.0, 0.0))
                    yield RawMessage(topic, log_ns, data)

    def _packets(self, bag: Bag, topic: str, kind: Any) -> Iterable[tuple[int, Any]]:
        for raw in bag.messages([topic]):
            packet = kind(self._format)
            # The ROS 1 driver once sent one byte more than the sensor does.
            data = bag.decode(topic, raw.data).buf[: len(packet.buf)]
            if len(data) == len(packet.buf):
                packet.buf[:], packet.host_timestamp = data, raw.log_ns
                yield raw.log_ns, packet
