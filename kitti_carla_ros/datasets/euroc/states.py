"""EuRoC's states: an IMU's pose, velocity and biases."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.pose_stream import PoseStream, StampedMotion
from kitti_carla_ros.system.spool import Spool

_HEADER = (
    "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], "
    "q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
    "v_RS_R_x [m s^-1], v_RS_R_y [m s^-1], v_RS_R_z [m s^-1], "
    "b_w_RS_S_x [rad s^-1], b_w_RS_S_y [rad s^-1], b_w_RS_S_z [rad s^-1], "
    "b_a_RS_S_x [m s^-2], b_a_RS_S_y [m s^-2], b_a_RS_S_z [m s^-2]\n"
)
_LINE = "%d" + ",%.9f" * 16 + "\n"
_ROWS_AT_ONCE = 5000


class States:
    """Keeps the vehicle's poses on disk until the biases are known, after the last frame."""

    def __init__(self, T_base_imu: Array) -> None:
        self._T_base_imu, self._stream = T_base_imu, PoseStream()
        vectors = [("position", "<f8", 3), ("quat", "<f8", 4), ("velocity", "<f8", 3)]
        self._spool = Spool([("stamp_ns", "<i8"), *vectors, ("spin", "<f8", 3)])

    def add(self, trajectory: Trajectory) -> None:
        self._keep(self._stream.add(trajectory))

    def csv(self, bias: Array) -> Iterator[str]:
        """The text of data.csv, in pieces. `bias` has `IMU_ROW`s; with none, it is zero."""
        self._keep(self._stream.held)
        rows, lever_base = self._spool.rows(), self._T_base_imu[:3, 3]
        yield _HEADER
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE].copy()  # SciPy needs it writable
            R_map_base = Rotation.from_quat(part["quat"])
            R_map_imu = R_map_base * Rotation.from_matrix(self._T_base_imu[:3, :3])
            columns = (
                part["position"] + R_map_base.apply(lever_base),
                np.roll(R_map_imu.as_quat(), 1, axis=1),
                R_map_base.apply(part["velocity"] + np.cross(part["spin"], lever_base)),
                _bias_at(part["stamp_ns"], bias),
            )
            lines = zip(part["stamp_ns"].tolist(), np.hstack(columns).tolist(), strict=True)
            yield "".join(_LINE % (stamp_ns, *values) for stamp_ns, values in lines)

    def _keep(self, poses: Iterable[StampedMotion]) -> None:
        for stamp_ns, motion in poses:
            self._spool.append(stamp_ns, *motion)


def _bias_at(stamps_ns: Array, bias: Array) -> Array:
    """The gyroscope's and the accelerometer's (N, 6), interpolated between the readings."""
    if not len(bias):
        return np.zeros((len(stamps_ns), 6))
    first, last = np.searchsorted(bias["stamp_ns"], stamps_ns[[0, -1]])
    near = bias[max(first - 1, 0) : last + 1]
    axes = np.hstack([near["gyro"], near["accel"]]).T
    return np.column_stack([np.interp(stamps_ns, near["stamp_ns"], axis) for axis in axes])
