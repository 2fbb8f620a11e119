"""A radar's scan in nuScenes' own form, which is that of its Continental ARS 408."""

from collections.abc import Collection

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.trajectory import Trajectory

MOVING_MPS = 0.5  # the least radial speed over the ground of a point that is called moving
_MOVING, _STATIONARY, _ONCOMING = 0, 1, 2  # values of dyn_prop
_STATES = "is_quality_valid ambig_state x_rms y_rms invalid_state pdh0 vx_rms vy_rms"
_POINT = np.dtype(
    [
        *((name, "<f4") for name in ("x", "y", "z")),
        ("dyn_prop", "i1"),
        ("id", "<i2"),
        *((name, "<f4") for name in ("rcs", "vx", "vy", "vx_comp", "vy_comp")),
        *((name, "i1") for name in _STATES.split()),
    ]
)
_NAMES = _POINT.names or ()
_HEADER = f"""\
# .PCD v0.7 - Point Cloud Data file format
VERSION 0.7
FIELDS {" ".join(_NAMES)}
SIZE {" ".join(str(_POINT[name].itemsize) for name in _NAMES)}
TYPE {" ".join(_POINT[name].kind.upper() for name in _NAMES)}
COUNT {" ".join("1" * len(_NAMES))}
WIDTH {{0}}
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS {{0}}
DATA binary
"""


def channel_name(radar: str, radars: Collection[str]) -> str:
    """`radar_front` is RADAR_FRONT too, since a camera may well have taken the name `front`."""
    short = radar.removeprefix("radar_")
    return f"RADAR_{(radar if short in radars else short).upper()}"


def points_of(scan: Array) -> Array:
    """(N, 3) of `RADAR_POINT`s."""
    return np.asarray(structured_to_unstructured(scan[["x", "y", "z"]], copy=True))


def own_velocity_radar(trajectory: Trajectory, T_base_radar: Array, stamp_ns: int) -> Array:
    """The radar's velocity over the ground, in its own axes."""
    velocity_base, spin_base = trajectory.twists_base()
    known_base = velocity_base + np.cross(spin_base, T_base_radar[:3, 3])
    now_base = [np.interp(0, trajectory.stamps_ns - stamp_ns, axis) for axis in known_base.T]
    return np.asarray(T_base_radar[:3, :3].T @ now_base)


def encode_pcd(scan: Array, velocity_radar: Array) -> bytes:
    """The file of `RADAR_POINT`s that a radar measured while it moved at that velocity."""
    points = np.zeros(max(len(scan), 1), _POINT)
    if len(scan):
        points_radar = points_of(scan)
        rays = points_radar / np.linalg.norm(points_radar, axis=1, keepdims=True).clip(1e-9)
        over_ground = scan["velocity"] + rays @ velocity_radar
        points["x"], points["y"], points["z"] = points_radar.T
        points["vx"], points["vy"] = scan["velocity"] * rays.T[:2]
        points["vx_comp"], points["vy_comp"] = over_ground * rays.T[:2]
        motions = [over_ground > MOVING_MPS, over_ground < -MOVING_MPS]
        points["dyn_prop"] = np.select(motions, [_MOVING, _ONCOMING], _STATIONARY)
        points["id"] = np.arange(len(scan)) % 2**15
        # Valid, unambiguous, and unlikely to be a false alarm.
        points["is_quality_valid"], points["ambig_state"], points["pdh0"] = 1, 3, 1
    else:  # the devkit refuses a file without points, and takes a NaN for none
        points["x"] = points["y"] = points["z"] = np.nan
    # It also demands a byte after the last point.
    return _HEADER.format(len(points)).encode() + points.tobytes() + b"\n"


def is_whole_pcd(data: bytes) -> bool:
    """Whether a radar's file has all the points that its header states, and the byte after them."""
    header, _, points = data.partition(b"\nDATA binary\n")
    count = header.rpartition(b"\nPOINTS ")[2]
    return count.isdigit() and 0 < int(count) * _POINT.itemsize < len(points)
