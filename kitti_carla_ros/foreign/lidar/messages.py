"""Point clouds of any layout."""

import contextlib
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from kitti_carla_ros.bags.reading import Bag, RawMessage
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import RADAR_POINT
from kitti_carla_ros.foreign.messages import (
    OverLimit,
    frame_name,
    require_point_count,
    stamp_ns_of,
)
from kitti_carla_ros.foreign.topics import topics_of

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
_LIVOX = {
    f"livox_{package}/msg/CustomMsg" for package in ("ros_driver", "ros_driver2", "interfaces")
}
_OLD_CLOUD = "sensor_msgs/msg/PointCloud"
CLOUD_TYPES = {POINT_CLOUD, _OLD_CLOUD, *_LIVOX}

_DATATYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), start=1))
_BEAM_FIELDS = ("ring", "channel", "laser_id")
_NO_POINTS: dict[str, Array] = {axis: np.empty((0, 0), np.float32) for axis in "xyz"}
_LIVOX_POINT = {
    "offset_time": (0, "u4"),
    "x": (4, "f4"),
    "y": (8, "f4"),
    "z": (12, "f4"),
    "reflectivity": (16, "u1"),
}


@dataclass(frozen=True)
class Cloud:
    stamp_ns: int
    log_ns: int
    frame: str
    fields: dict[str, Array]  # by lower-case name: (rows, columns) views of the message
    fault: str = ""  # why its points cannot be read; it then has none

    def column(self, name: str) -> Array:
        """One field (N,), in this machine's byte order."""
        view = self.fields[name]
        return view.astype(view.dtype.newbyteorder("=")).reshape(-1)

    def real(self) -> Array:
        """The mask (N,) of the points that are returns, and not placeholders."""
        return _real(*self._axes())

    def returns(self) -> tuple[Array, Array]:
        """The real points (M, 3) float32, and their mask."""
        real = _real(*(axes := self._axes()))
        return np.stack([axis[real] for axis in axes], axis=1), real

    def beams(self, real: Array) -> Array | None:
        """Those points' beams in the driver's own numbering, if it gives them."""
        return next((self.column(name)[real] for name in _BEAM_FIELDS if name in self.fields), None)

    def _axes(self) -> list[Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            return [self.fields[axis].astype(np.float32).reshape(-1) for axis in "xyz"]


def _real(x: Array, y: Array, z: Array) -> Array:
    finite = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
    return np.asarray(finite & ((x != 0) | (y != 0) | (z != 0)))


def read_cloud(bag: Bag, raw: RawMessage) -> Cloud:
    topic = bag.topics[raw.topic]
    if topic.msgtype in _LIVOX:
        return _livox_cloud(raw, topic.serialization == "ros1")
    message = bag.decode(raw.topic, raw.data)
    header = stamp_ns_of(message), raw.log_ns, frame_name(message.header.frame_id)
    try:
        return Cloud(*header, (_old_fields if topic.msgtype == _OLD_CLOUD else _fields)(message))
    except OverLimit:
        raise
    except KittiCarlaError as error:
        return Cloud(*header, _NO_POINTS, str(error))


def lidar_topics(bag: Bag) -> list[str]:
    """The cloud topics, without those of radars such as our rosbag layout has."""

    def is_radar(topic: str) -> bool:
        with contextlib.suppress(KittiCarlaError, StopIteration):
            if topic.endswith("/points") and bag.topics[topic].msgtype == POINT_CLOUD:
                fields = bag.decode(topic, next(bag.messages([topic])).data).fields
                return tuple(field.name for field in fields) == RADAR_POINT.names
        return False

    return [topic for topic in topics_of(bag, CLOUD_TYPES) if not is_radar(topic)]


def first_frames(bag: Bag) -> dict[str, str]:
    """The frame of each cloud topic whose first message can be read."""
    frames = {}
    for topic in topics_of(bag, CLOUD_TYPES):
        with contextlib.suppress(KittiCarlaError, StopIteration):
            frames[topic] = read_cloud(bag, next(bag.messages([topic]))).frame
    return frames


def _old_fields(message: Any) -> dict[str, Array]:
    count = len(message.points)
    require_point_count(count)
    channels = {c.name.lower(): c.values for c in message.channels if len(c.values) == count}
    axes = {axis: np.array([getattr(p, axis) for p in message.points]) for axis in "xyz"}
    return {name: values[None] for name, values in (channels | axes).items()}


def _fields(message: Any) -> dict[str, Array]:
    rows, columns, step = message.height, message.width, message.point_step
    require_point_count(rows * columns)
    if rows * columns == 0:
        return _NO_POINTS
    size, packed = len(message.data), columns * step
    # Filters often leave row_step stale, so it counts only where there is padding to explain.
    row_step = packed if size == rows * packed else max(message.row_step, packed)
    if size < (rows - 1) * row_step + packed:
        raise KittiCarlaError(f"a cloud of {rows} x {columns} points has only {size} bytes")
    fields: dict[str, Array] = {}
    for field in message.fields:
        if field.datatype not in _DATATYPES:
            continue
        dtype = np.dtype(_DATATYPES[field.datatype])
        # ROS has long had no 64-bit integer field, so Luminar and others send one in parts.
        if dtype.kind == "u" and dtype.itemsize * field.count == 8:
            dtype = np.dtype("u8")
        if field.offset + dtype.itemsize > step:
            raise KittiCarlaError(f"a cloud's field {field.name!r} lies outside its point")
        dtype = dtype.newbyteorder(">" if message.is_bigendian else "<")
        fields[field.name.lower()] = np.ndarray(
            (rows, columns), dtype, message.data, field.offset, (row_step, step)
        )
    if not fields.keys() >= {"x", "y", "z"}:
        raise KittiCarlaError(f"a cloud has no x, y and z among its fields {list(fields)}")
    return fields


def _livox_cloud(raw: RawMessage, ros1: bool) -> Cloud:
    """Reads Livox's CustomMsg in place. A general decoder builds an object for every point."""
    body = raw.data[4:]  # after ROS 1's sequence number, or CDR's encapsulation
    try:
        order = "<" if ros1 or raw.data[1] else ">"
        sec, nanosec, length = struct.unpack_from(f"{order}III", body)
        frame = bytes(body[12 : 12 + length]).rstrip(b"\0").decode()
        at = 12 + length if ros1 else (12 + length + 7) // 8 * 8
        (count,) = struct.unpack_from(f"{order}16xI", body, at)
        require_point_count(count)
        points, step = body[at + 20 :], 19 if ros1 else 20
        fields: dict[str, Array] = {
            name: np.ndarray((1, count), order + kind, points, offset if count else 0, (0, step))
            for name, (offset, kind) in _LIVOX_POINT.items()
        }
    except (struct.error, IndexError, TypeError, ValueError):
        raise KittiCarlaError(f"a message on {raw.topic!r} is damaged") from None
    return Cloud(sec * 1_000_000_000 + nanosec, raw.log_ns, frame_name(frame), fields)
