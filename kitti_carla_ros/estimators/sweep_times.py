"""The instant that a sweep's pose means."""

from kitti_carla_ros.core.geometry import Array


def pose_instant_ns(stamp_ns: int, points: Array, deskew: str) -> int:
    """Both estimators correct to the last point. A sweep left skewed fits best at its middle."""
    if deskew == "exact" or not len(points):
        return stamp_ns
    first_s, last_s = float(points["time"].min()), float(points["time"].max())
    after_s = last_s if deskew == "own" else (first_s + last_s) / 2
    return stamp_ns + round(after_s * 1e6) * 1000
