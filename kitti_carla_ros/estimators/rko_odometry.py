"""rko_lio on whole sweeps and a table of IMU readings."""

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.system.extras import require, require_alone


class RkoOdometry:
    """Runs rko_lio with its default settings, on one thread so that a run repeats."""

    def __init__(self, readings: Array, T_base_imu: Array, T_base_lidar: Array) -> None:
        """`readings` has the fields of `IMU_ROW`, in order of time."""
        require("odometry", "kiss_icp")
        require_alone("rko_lio", "rko_lio>=0.4,<0.5")
        from rko_lio.config import LIOConfig
        from rko_lio.lio import LIO

        self._readings, self._T_base_imu, self._T_base_lidar = readings, T_base_imu, T_base_lidar
        self._lio = LIO(LIOConfig(max_num_threads=1))

    def register(self, stamp_ns: int, points: Array) -> tuple[int, Array] | None:
        """The sweep's end, and `T_origin_lidar` then. None for a sweep that rko_lio refuses.

        `points` are `RAW_POINT`s.
        """
        from rko_lio.rko_lio_pybind import InputError

        times_ns = stamp_ns + np.rint(points["time"].astype(float) * 1e6).astype(np.int64) * 1000
        end_ns = int(times_ns.max())
        due = np.searchsorted(self._readings["stamp_ns"], end_ns)
        for row in self._readings[:due]:
            self._lio.add_imu_measurement(
                row["accel"], row["gyro"], row["stamp_ns"], self._T_base_imu
            )
        self._readings = self._readings[due:]
        xyz = np.column_stack([points[axis] for axis in "xyz"])
        try:
            self._lio.register_scan(xyz, times_ns, self._T_base_lidar)
        except InputError:
            return None
        return end_ns, self._lio.pose() @ self._T_base_lidar
