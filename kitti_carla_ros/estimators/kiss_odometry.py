"""KISS-ICP on our clouds, and the instant that each of its poses means."""

import numpy as np

from kitti_carla_ros.core.geometry import Array


class KissOdometry:
    """Runs KISS-ICP with its default settings, which its own KISS_ICP_* variables change."""

    def __init__(self, deskew: str, *, repeatable: bool = False) -> None:
        """`repeatable` takes one thread, since several sum in a different order each time."""
        from kiss_icp.config import load_config
        from kiss_icp.kiss_icp import KissICP

        config = load_config(None)
        config.data.deskew = deskew == "own"
        if repeatable:
            config.registration.max_num_threads = 1
        self._deskew, self._icp = deskew, KissICP(config)

    def register(self, stamp_ns: int, points: Array) -> tuple[int, Array]:
        """The instant, and `T_origin_lidar`. `points` are de-skewed if exact, and otherwise raw."""
        xyz = np.column_stack([points[axis] for axis in "xyz"]).astype(float)
        times_s: Array = np.empty(0)
        if self._deskew != "exact" and len(points):
            first_s, last_s = float(points["time"].min()), float(points["time"].max())
            # It corrects to the last point. A sweep left skewed fits best at its middle.
            after_s = last_s if self._deskew == "own" else (first_s + last_s) / 2
            stamp_ns += round(after_s * 1e6) * 1000
            # It divides by the span, and a sweep of one tick has none.
            if last_s > first_s:
                times_s = points["time"].astype(float)
        self._icp.register_frame(xyz, times_s)
        return stamp_ns, np.array(self._icp.last_pose)
