"""The slower messages that we write into bags, as CDR bytes. The fast ones are in `cdr`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kitti_carla_ros.bags.standard_types import typestore
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.core.rectification import View

_DIAGONAL_KNOWN = 2


def encode_links(stamp_ns: int, links: Iterable[tuple[str, str, Array]]) -> bytes:
    """A TFMessage of each parent, child and `T_parent_child`."""
    transforms = [
        _make(
            "geometry_msgs/TransformStamped",
            _header(stamp_ns, parent),
            child,
            _make(
                "geometry_msgs/Transform",
                _make("geometry_msgs/Vector3", *T[:3, 3]),
                _make("geometry_msgs/Quaternion", *quat_xyzw_of(T)),
            ),
        )
        for parent, child, T in links
    ]
    return _encode("tf2_msgs/TFMessage", transforms)


def encode_camera_info(stamp_ns: int, frame: str, view: View, R: Array, P: Array) -> bytes:
    D = np.zeros(5) if view.D is None else view.D
    return _encode(
        "sensor_msgs/CameraInfo",
        _header(stamp_ns, frame),
        *view.size_wh[::-1],
        view.model or "plumb_bob",
        *(np.array(matrix, float).ravel() for matrix in (D, view.K, R, P)),
        *(0, 0),  # no binning
        _make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def encode_fix(
    stamp_ns: int, frame: str, geodetic: Array, variances_m2: Array, *, known: bool = False
) -> bytes:
    """A GPS fix. Variances of zero are unknown ones, unless they are `known`."""
    status, header = _make("sensor_msgs/NavSatStatus", 0, 1), _header(stamp_ns, frame)
    covariance = (
        np.diag(variances_m2).ravel(),
        _DIAGONAL_KNOWN if known or variances_m2.any() else 0,
    )
    return _encode("sensor_msgs/NavSatFix", header, status, *geodetic, *covariance)


def _make(msgtype: str, *fields: Any) -> Any:
    return typestore(ros1=False).types[msgtype.replace("/", "/msg/")](*fields)


def _header(stamp_ns: int, frame: str) -> Any:
    stamp = _make("builtin_interfaces/Time", *divmod(int(stamp_ns), 1_000_000_000))
    return _make("std_msgs/Header", stamp, frame)


def _encode(msgtype: str, *fields: Any) -> bytes:
    message = _make(msgtype, *fields)
    return bytes(typestore(ros1=False).serialize_cdr(message, message.__msgtype__))
