"""The raw layout's GPS and IMU records, and the poses that KITTI's tools make of them."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.anchor import Anchor
from kitti_carla_ros.core.geodesy import geodetic_of, mercator_m
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.text import numbers

GRAVITY_MPS2 = 9.81

FIELDS = {
    "lat lon": "deg; without GNSS nominal, with the map's x as east and its y as north",
    "alt": "m; without GNSS the map's z",
    "roll pitch yaw": "rad; positive is left side up, nose down, and from east towards north",
    "vn ve": "m/s towards north and east",
    "vf vl vu": "m/s forward, left and up, level with the earth",
    "ax ay az": "m/s^2 along the vehicle's axes, gravity included",
    "af al au": "m/s^2 forward, left and up, level with the earth, gravity included",
    "wx wy wz": "rad/s about the vehicle's axes",
    "wf wl wu": "rad/s about forward, left and up, level with the earth",
    "pos_accuracy vel_accuracy navstat numsats posmode velmode orimode": "constant filler",
}
DATA_FORMAT = "".join(
    f"{name}: {meaning}\n" for names, meaning in FIELDS.items() for name in names.split()
)
_FILLER = "0 0 4 10 4 4 0"


class Oxts:
    """Turns poses of base_link into records."""

    def __init__(self) -> None:
        self._start_map: Array | None = None

    def line(self, sample: Sample) -> str:
        """The record at the sample's instant. It must have poses."""
        assert sample.trajectory is not None
        T_map_base = sample.trajectory.at(sample.stamp_ns)[0]
        (lat, lon, alt), R_enu_map = self._place(T_map_base[:3, 3], sample.anchor)
        R_enu_base = R_enu_map @ T_map_base[:3, :3]
        roll, pitch, yaw = Rotation.from_matrix(R_enu_base).as_euler("xyz")
        R_level_enu = Rotation.from_euler("z", -yaw).as_matrix()
        motion_map = _motion_map(sample.trajectory, sample.stamp_ns)
        velocity, acceleration, turn = (R_enu_map @ vector for vector in motion_map)
        force = acceleration + np.array([0, 0, GRAVITY_MPS2])
        if sample.imu_base is not None:
            turn, force = sample.imu_base @ R_enu_base.T
        values = [
            (alt, roll, pitch, yaw, velocity[1], velocity[0]),
            R_level_enu @ velocity,
            *(R @ vector for vector in (force, turn) for R in (R_enu_base.T, R_level_enu)),
        ]
        return f"{lat:.13f} {lon:.13f} {numbers(np.concatenate(values), '.9f')} {_FILLER}\n"

    def _place(self, position_map: Array, anchor: Anchor | None) -> tuple[Vector, Array]:
        if anchor:
            return anchor.place(position_map)
        if self._start_map is None:
            self._start_map = position_map
        # From the first record's place, since readers scale their projection by its latitude.
        start_deg = geodetic_of(self._start_map)[:2]
        lat, lon, _ = geodetic_of(position_map - self._start_map, start_deg)
        return (lat, lon, position_map[2]), np.eye(3)


def _motion_map(trajectory: Trajectory, stamp_ns: int) -> tuple[Array, Array, Array]:
    """Velocity, acceleration and angular velocity, in the map's axes."""
    # Differencing poses twice needs a longer base than differencing velocities once.
    reach_ns = 50_000_000 if trajectory.velocity_base is None else 10_000_000
    first = max(stamp_ns - reach_ns, int(trajectory.stamps_ns[0]))
    last = min(stamp_ns + reach_ns, int(trajectory.stamps_ns[-1]))
    stamps = np.array([first, (first + last) // 2, last, stamp_ns])
    T = trajectory.at(stamps)
    span_s = (last - first) / 1e9 or math.inf

    def in_map(vectors_base: Array) -> Array:
        known, wanted = trajectory.stamps_ns - stamp_ns, stamps - stamp_ns
        at_stamps = [np.interp(wanted, known, column) for column in vectors_base.T]
        return np.asarray(np.einsum("nij,jn->ni", T[:, :3, :3], at_stamps))

    if trajectory.velocity_base is None:
        before, middle, after = T[:3, :3, 3]
        velocity = (after - before) / span_s
        acceleration = (after - 2 * middle + before) / (span_s / 2) ** 2
    else:
        before, _, after, velocity = in_map(trajectory.velocity_base)
        acceleration = (after - before) / span_s
    if trajectory.angular_velocity_base is None:
        turn = Rotation.from_matrix(T[2, :3, :3] @ T[0, :3, :3].T).as_rotvec() / span_s
    else:
        turn = in_map(trajectory.angular_velocity_base)[3]
    return velocity, acceleration, turn


def oxts_poses(records: Array) -> Array:
    """(N, 30) records to (N, 4, 4) poses of the IMU: east, north and up from the first one."""
    poses = np.tile(np.eye(4), (len(records), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("xyz", records[:, 3:6]).as_matrix()
    poses[:, :3, 3] = mercator_m(records[:, :3], records[0, :3])
    return poses
