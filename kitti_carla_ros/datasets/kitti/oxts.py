"""The raw layout's GPS and IMU records, and the poses that KITTI's tools make of them."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geodesy import EARTH_RADIUS_M, geodetic_of
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.text import numbers

GRAVITY_MPS2 = 9.81

FIELDS = {
    "lat lon": "deg; nominal, with the map's x as east and its y as north",
    "alt": "m, the map's z",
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

    def line(self, trajectory: Trajectory, stamp_ns: int) -> str:
        T_map_base = trajectory.at(stamp_ns)[0]
        if self._start_map is None:
            self._start_map = T_map_base[:3, 3]
        # From the first record's place, since readers scale their projection by its latitude.
        start_deg = geodetic_of(self._start_map)[:2]
        lat, lon, _ = geodetic_of(T_map_base[:3, 3] - self._start_map, start_deg)

        R_map_base = T_map_base[:3, :3]
        roll, pitch, yaw = Rotation.from_matrix(R_map_base).as_euler("xyz")
        R_level_map = Rotation.from_euler("z", -yaw).as_matrix()
        velocity, acceleration, turn = _motion_map(trajectory, stamp_ns)
        force = acceleration + np.array([0, 0, GRAVITY_MPS2])
        values = [
            (T_map_base[2, 3], roll, pitch, yaw, velocity[1], velocity[0]),
            R_level_map @ velocity,
            *(R @ vector for vector in (force, turn) for R in (R_map_base.T, R_level_map)),
        ]
        return f"{lat:.13f} {lon:.13f} {numbers(np.concatenate(values), '.9f')} {_FILLER}\n"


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
    lat, lon = np.radians(records[:, :2]).T
    radius = EARTH_RADIUS_M * math.cos(lat[0])
    position = np.column_stack([radius * lon, radius * np.arcsinh(np.tan(lat)), records[:, 2]])
    poses = np.tile(np.eye(4), (len(records), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("xyz", records[:, 3:6]).as_matrix()
    poses[:, :3, 3] = position - position[0]
    return poses
