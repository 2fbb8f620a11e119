"""KISS-ICP on our clouds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.estimators.sweep_times import pose_instant_ns


class KissOdometry:
    """Runs KISS-ICP with its default settings, which its own KISS_ICP_* variables change."""

    def __init__(
        self, deskew: str, *, repeatable: bool = False, settings: Mapping[str, Any] | None = None
    ) -> None:
        """`repeatable` takes one thread, since several sum in a different order each time.

        `settings` are a whole `KISSConfig`, in place of the default one.
        """
        from kiss_icp.config import KISSConfig, load_config
        from kiss_icp.kiss_icp import KissICP

        config = KISSConfig(**settings) if settings else load_config(None)
        config.data.deskew = deskew == "own"
        if repeatable:
            config.registration.max_num_threads = 1
        self._deskew, self._icp = deskew, KissICP(config)

    def register(self, stamp_ns: int, points: Array) -> tuple[int, Array]:
        """The instant, and `T_origin_lidar`. `points` are de-skewed if exact, and otherwise raw."""
        xyz = np.column_stack([points[axis] for axis in "xyz"]).astype(float)
        # It divides by the span, and a sweep of one tick has none.
        timed = self._deskew != "exact" and len(points) and np.ptp(points["time"])
        self._icp.register_frame(xyz, points["time"].astype(float) if timed else np.empty(0))
        return pose_instant_ns(stamp_ns, points, self._deskew), np.array(self._icp.last_pose)
