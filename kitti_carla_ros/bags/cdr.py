"""The messages of the 1000 Hz path as CDR bytes.

Their strings never change, so each is one `struct` call where a typed message costs a hundred
times more. Tests hold these bytes against rosbags and rclpy.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.quaternions import Quat, quat_of_rpy
from kitti_carla_ros.core.sample import RADAR_POINT
from kitti_carla_ros.core.sweep import SLICE_POINT, UNTIMED_POINT, recast
from kitti_carla_ros.core.trajectory import Motion

Data = bytes | memoryview
_POINT_FORMATS = ("", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")  # by PointField.datatype

_LITTLE_ENDIAN = b"\x00\x01\x00\x00"
_SECOND = 1_000_000_000
_STAMP = struct.Struct("<4siI")
_ENCODINGS = {
    "rgb8": ("u1", (3,)),
    "mono8": ("u1", ()),
    "mono16": ("<u2", ()),
    "32FC1": ("<f4", ()),
}


def _string(text: str) -> bytes:
    """A CDR string, padded for a 32-bit value to follow."""
    raw = text.encode() + b"\0"
    return struct.pack("<I", len(raw)) + raw + bytes(-len(raw) % 4)


def _before_doubles(offset: int, *texts: str) -> bytes:
    joined = b"".join(map(_string, texts))
    return joined + bytes(-(offset + len(joined)) % 8)


def stamp_of(data: Data) -> int:
    """The stamp of any message that begins with a Header."""
    _, seconds, nanoseconds = _STAMP.unpack_from(data)
    return int(seconds * _SECOND + nanoseconds)


def encode_clock(stamp_ns: int) -> bytes:
    return _STAMP.pack(_LITTLE_ENDIAN, *divmod(stamp_ns, _SECOND))


def with_stamp(data: Data, stamp_ns: int) -> bytes:
    """The same message, with another stamp in its Header."""
    return encode_clock(stamp_ns) + data[_STAMP.size :]


def encode_string(text: str) -> bytes:
    return _LITTLE_ENDIAN + _string(text)


def decode_string(data: Data) -> str:
    (length,) = struct.unpack_from("<I", data, 4)
    return bytes(data[8 : 7 + length]).decode(errors="replace")


_ODOMETRY_NAMES = _before_doubles(8, "odom", "base_link")
_ODOMETRY = struct.Struct(f"<4siI{len(_ODOMETRY_NAMES)}s7d288x6d288x")
_TF_NAMES = _before_doubles(12, "odom", "base_link")
_TF = struct.Struct(f"<4sIiI{len(_TF_NAMES)}s7d")


def encode_odometry(stamp_ns: int, motion: Motion) -> bytes:
    position, quat, velocity, spin = motion
    stamp = divmod(stamp_ns, _SECOND)
    return _ODOMETRY.pack(
        _LITTLE_ENDIAN, *stamp, _ODOMETRY_NAMES, *position, *quat, *velocity, *spin
    )


def decode_odometry(data: Data) -> tuple[int, tuple[float, ...]]:
    """The stamp, and the 13 numbers of a `Motion`."""
    values = _ODOMETRY.unpack_from(data)
    return values[1] * _SECOND + values[2], values[4:]


_WHEELS = struct.Struct("<7d288x6dd272xd")


def encode_wheels(stamp_ns: int, frame_id: str, row: Sequence[Sequence[float]]) -> bytes:
    """An Odometry of `frame_id` in its own FRAME_odom. `row` has the vectors of `WHEEL_ROW`."""
    (speed_mps, yaw_rate_radps), (x, y, yaw), variances = row
    pose, twist = (x, y, 0, *quat_of_rpy(0, 0, yaw)), (speed_mps, 0, 0, 0, 0, yaw_rate_radps)
    names = _before_doubles(8, f"{frame_id}_odom", frame_id)
    return encode_clock(stamp_ns) + names + _WHEELS.pack(*pose, *twist, *variances)


def decode_wheels(data: Data) -> tuple[Any, ...]:
    """The fields of `WHEEL_ROW`."""
    names_end = 12
    for _ in range(2):
        (length,) = struct.unpack_from("<I", data, names_end)
        names_end += 4 + length + -length % 4
    values = _WHEELS.unpack_from(data, names_end + (4 - names_end) % 8)
    x, y, _, _, _, sine, cosine, speed_mps = values[:8]
    return (
        stamp_of(data),
        (speed_mps, values[12]),
        (x, y, 2 * math.atan2(sine, cosine)),
        values[13:],
    )


def decode_twist(data: Data) -> tuple[float, ...]:
    """The linear, and then the angular velocity."""
    return struct.unpack_from("<6d", data, 4)


def encode_tf(stamp_ns: int, xyz_quat: tuple[float, ...]) -> bytes:
    return _TF.pack(_LITTLE_ENDIAN, 1, *divmod(stamp_ns, _SECOND), _TF_NAMES, *xyz_quat)


_DIAGONAL = "d24xd24xd"
_IMU = struct.Struct(f"<4dd64x3d{_DIAGONAL}3d{_DIAGONAL}")
_FIX = struct.Struct(f"<3d{_DIAGONAL}")
_FIX_STATUS_BYTES = 3  # where it has a fourth for padding, the doubles still begin at one place


@functools.cache
def _imu_frame(frame_id: str) -> bytes:
    return _before_doubles(8, frame_id)


def encode_imu(
    stamp_ns: int, frame_id: str, quat_xyzw: Quat | None, values: Array, variances: Sequence[float]
) -> bytes:
    """An Imu. `values` and `variances` are the gyroscope's, then the accelerometer's."""
    # A first covariance of -1 is how the message says that it has no orientation. LIO-SAM ignores
    # that, and would take the identity for a level vehicle; it does refuse zeros.
    orientation = (*quat_xyzw, 0.0) if quat_xyzw else (0.0, 0.0, 0.0, 0.0, -1.0)
    (gyro, accel), (gyro_variance, accel_variance) = values.tolist(), variances
    body = _IMU.pack(*orientation, *gyro, *[gyro_variance] * 3, *accel, *[accel_variance] * 3)
    return encode_clock(stamp_ns) + _imu_frame(frame_id) + body


def decode_imu(data: Data) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    """The stamp, the angular velocity and the specific force."""
    values = _IMU.unpack_from(data, _doubles_at(data))
    return stamp_of(data), values[5:8], values[11:14]


def decode_orientation(data: Data) -> tuple[float, ...]:
    """An Imu's quaternion, or zeros if it has none."""
    values = _IMU.unpack_from(data, _doubles_at(data))
    return values[:4] if values[4] >= 0 else (0.0,) * 4


def with_zero_orientation(data: Data) -> bytes:
    """The same Imu, with zeros for its quaternion."""
    at = _doubles_at(data)
    return b"".join((data[:at], bytes(32), data[at + 32 :]))


def decode_fix(data: Data) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    """A NavSatFix's stamp; latitude, longitude and altitude; and variances."""
    values = _FIX.unpack_from(data, _doubles_at(data, _FIX_STATUS_BYTES))
    return stamp_of(data), values[:3], values[3:]


def with_position(data: Data, geodetic: Sequence[float]) -> bytes:
    """The same NavSatFix, at another place."""
    at = _doubles_at(data, _FIX_STATUS_BYTES)
    return b"".join((data[:at], struct.pack("<3d", *geodetic), data[at + 24 :]))


def _doubles_at(data: Data, skipped: int = 0) -> int:
    """Where the first double lies, after the header and so many more bytes."""
    (length,) = struct.unpack_from("<I", data, 12)
    return int(4 + (12 + length + skipped + 7) // 8 * 8)


@functools.cache
def _point_fields(dtype: np.dtype[np.void]) -> bytes:
    fields = dtype.fields
    assert fields is not None
    described = b"".join(
        _string(name) + struct.pack("<IB3xI", field[1], _POINT_FORMATS.index(field[0].str[1:]), 1)
        for name, field in fields.items()
    )
    return struct.pack("<I", len(fields)) + described + struct.pack("<B3xI", 0, dtype.itemsize)


_CLOUD_START = struct.Struct("<4xiII")


def encode_cloud(stamp_ns: int, frame_id: str, points: Array) -> bytes:
    """A PointCloud2 of any packed points."""
    head = encode_clock(stamp_ns) + _string(frame_id) + struct.pack("<II", 1, len(points))
    sizes = struct.pack("<II", points.nbytes, points.nbytes)
    return b"".join((head, _point_fields(points.dtype), sizes, points.view(np.uint8).data, b"\x01"))


def decode_slice(data: Data) -> tuple[int, Array]:
    """The stamp and the points. In a slice of format 1 they all get the time of the slice."""
    seconds, nanoseconds, length = _CLOUD_START.unpack_from(data)
    fields_at = _CLOUD_START.size + length + -length % 4 + 8
    count, fields = struct.unpack_from("<II", data, fields_at - 4)
    timed = fields == len(SLICE_POINT.descr)
    dtype = SLICE_POINT if timed else UNTIMED_POINT
    points = np.frombuffer(data, dtype, count, fields_at + len(_point_fields(dtype)) + 8)
    return seconds * _SECOND + nanoseconds, points if timed else recast(points, SLICE_POINT)


def decode_radar(data: Data) -> tuple[int, Array]:
    """The stamp, and the `RADAR_POINT`s."""
    length = _CLOUD_START.unpack_from(data)[2]
    fields_at = _CLOUD_START.size + length + -length % 4 + 8
    (count,) = struct.unpack_from("<I", data, fields_at - 4)
    points_at = fields_at + len(_point_fields(RADAR_POINT)) + 8
    return stamp_of(data), np.frombuffer(data, RADAR_POINT, count, points_at)


def points_of(cloud: Any) -> Array:
    """The points of a PointCloud2 message, as a structured array."""
    order = ">" if cloud.is_bigendian else "<"
    layout: Any = {
        "names": [field.name for field in cloud.fields],
        "formats": [order + _POINT_FORMATS[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    return np.frombuffer(cloud.data, np.dtype(layout), cloud.width * cloud.height)


def encode_image(stamp_ns: int, frame_id: str, image: Array) -> bytes:
    layout = (image.dtype.str.lstrip("|"), image.shape[2:])
    encoding = next(name for name, known in _ENCODINGS.items() if known == layout)
    # The zero after the name is `is_bigendian`.
    name = encoding.encode() + b"\0\0"
    size = struct.pack("<III", *image.shape[:2], len(name) - 1) + name + bytes(-len(name) % 4)
    rows = struct.pack("<II", image.nbytes // len(image), image.nbytes)
    pixels = np.ascontiguousarray(image).data.cast("B")
    return b"".join((encode_clock(stamp_ns), _string(frame_id), size, rows, pixels))


def decode_image(data: Data) -> tuple[int, Array]:
    (length,) = struct.unpack_from("<I", data, 12)
    at = 16 + length + -length % 4
    height, width, length = struct.unpack_from("<III", data, at)
    dtype, channels = _ENCODINGS[bytes(data[at + 12 : at + 11 + length]).decode()]
    at += 12 + length + 1 + -(length + 1) % 4 + 8
    return stamp_of(data), np.ndarray((height, width, *channels), dtype, data, at)
