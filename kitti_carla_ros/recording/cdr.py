"""The messages of the 1000 Hz path as CDR bytes.

Their strings never change, so each is one `struct` call where a typed message costs a hundred
times more. Tests hold these bytes against rosbags and rclpy.
"""

import struct

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sweep import SLICE_POINT, UNTIMED_POINT, recast
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.recording.inertial import ImuReading
from kitti_carla_ros.settings.drive import ImuSettings

Data = bytes | memoryview
POINT_FIELD_TYPES = {"u1": 2, "u2": 4, "u4": 6, "f4": 7}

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
    """Padded for a 32-bit value to follow."""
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


def encode_tf(stamp_ns: int, xyz_quat: tuple[float, ...]) -> bytes:
    return _TF.pack(_LITTLE_ENDIAN, 1, *divmod(stamp_ns, _SECOND), _TF_NAMES, *xyz_quat)


_IMU_NAME = _before_doubles(8, "imu_link")
_DIAGONAL = "d24xd24xd"
_IMU = struct.Struct(f"<4siI{len(_IMU_NAME)}s4d72x3d{_DIAGONAL}3d{_DIAGONAL}")


def encode_imu(reading: ImuReading, imu: ImuSettings) -> bytes:
    return _IMU.pack(
        _LITTLE_ENDIAN, *divmod(reading.stamp_ns, _SECOND), _IMU_NAME, *reading.quat_xyzw,
        *reading.angular_velocity_base.tolist(), *[imu.gyro_noise_radps**2] * 3,
        *reading.specific_force_base.tolist(), *[imu.accel_noise_mps2**2] * 3,
    )  # fmt: skip


def _point_fields(dtype: np.dtype[np.void]) -> bytes:
    fields = dtype.fields
    assert fields is not None
    described = b"".join(
        _string(name) + struct.pack("<IB3xI", field[1], POINT_FIELD_TYPES[field[0].str[1:]], 1)
        for name, field in fields.items()
    )
    return struct.pack("<I", len(fields)) + described + struct.pack("<B3xI", 0, dtype.itemsize)


_SLICE_NAME = _string("velodyne")
_FIELDS = {dtype: _point_fields(dtype) for dtype in (SLICE_POINT, UNTIMED_POINT)}
_CLOUD = struct.Struct(f"<4siI{len(_SLICE_NAME)}sII")


def encode_slice(stamp_ns: int, points: Array) -> bytes:
    """A slice, or a de-skewed sweep."""
    head = _CLOUD.pack(_LITTLE_ENDIAN, *divmod(stamp_ns, _SECOND), _SLICE_NAME, 1, len(points))
    sizes = struct.pack("<II", points.nbytes, points.nbytes)
    return b"".join((head, _FIELDS[points.dtype], sizes, points.view(np.uint8).data, b"\x01"))


def decode_slice(data: Data) -> tuple[int, Array]:
    """The stamp and the points. In a slice of format 1 they all get the time of the slice."""
    _, seconds, nanoseconds, _, _, count = _CLOUD.unpack_from(data)
    timed = data[_CLOUD.size] == _FIELDS[SLICE_POINT][0]  # the number of fields
    dtype = SLICE_POINT if timed else UNTIMED_POINT
    points = np.frombuffer(data, dtype, count, _CLOUD.size + len(_FIELDS[dtype]) + 8)
    return seconds * _SECOND + nanoseconds, points if timed else recast(points, SLICE_POINT)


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
