"""rko_lio on whole sweeps and a table of IMU readings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.estimators.sweep_times import pose_instant_ns
from kitti_carla_ros.system.extras import require, require_alone


def require_rko() -> None:
    require("odometry", "kiss_icp")
    require_alone("rko_lio", "rko_lio>=0.4,<0.5")


class RkoOdometry:
    """Runs rko_lio, by default with its own settings and on one thread, so that a run repeats."""

    def __init__(
        self,
        readings: Array,
        T_base_imu: Array,
        T_base_lidar: Array,
        deskew: str = "own",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`readings` are `IMU_ROW`s in order of time. `settings` are `LIOConfig`'s."""
        require_rko()
        from rko_lio.config import LIOConfig
        from rko_lio.lio import LIO

        self._readings, self._T_base_imu, self._T_base_lidar = readings, T_base_imu, T_base_lidar
        self._deskew, self._stamps_ns, self._fed = deskew, readings["stamp_ns"].copy(), 0
        config = {"max_num_threads": 1, **(settings or {}), "deskew": deskew == "own"}
        self._lio = LIO(LIOConfig(**config))

    def register(self, stamp_ns: int, points: Array) -> tuple[int, Array] | None:
        """The instant, and `T_origin_lidar` then. None for a sweep that rko_lio refuses.

        `points` are `RAW_POINT`s: de-skewed if exact, and otherwise raw.
        """
        from rko_lio.rko_lio_pybind import InputError

        if not len(points):
            return None
        instant_ns = pose_instant_ns(stamp_ns, points, self._deskew)
        times_ns = np.full(len(points), instant_ns)
        if self._deskew == "own":
            after_us = np.rint(points["time"].astype(float) * 1e6).astype(np.int64)
            times_ns = stamp_ns + after_us * 1000
        due = int(np.searchsorted(self._stamps_ns, instant_ns))
        for row in self._readings[self._fed : due]:
            self._lio.add_imu_measurement(
                row["accel"], row["gyro"], row["stamp_ns"], self._T_base_imu
            )
        self._fed = max(self._fed, due)
        xyz = np.column_stack([points[axis] for axis in "xyz"])
        try:
            self._lio.register_scan(xyz, times_ns, self._T_base_lidar)
        except InputError:
            return None
        return instant_ns, self._lio.pose() @ self._T_base_lidar
