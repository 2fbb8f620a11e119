"""A sweep, which is one revolution of a LiDAR or one frame of its pattern, and its de-skew."""

from dataclasses import dataclass

import numba
import numpy as np

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.trajectory import Trajectory

# A de-skewed point, and a slice's point in a bag of format 1.
UNTIMED_POINT = np.dtype(
    [
        ("x", "<f4"),
        ("y", "<f4"),
        ("z", "<f4"),
        ("intensity", "<f4"),
        ("cos_incidence", "<f4"),
        ("instance", "<u2"),
        ("ring", "u1"),
        ("class", "u1"),
    ]
)
# As slices travel and as the bag holds them. `time` is seconds after the slice's stamp.
SLICE_POINT = np.dtype([*UNTIMED_POINT.descr, ("time", "<f4")])
# The Velodyne driver's, which KISS-ICP, rko_lio, FAST-LIO, LIO-SAM and GLIM all parse.
RAW_POINT = np.dtype([*UNTIMED_POINT.descr[:4], ("ring", "<u2"), ("time", "<f4")])


def recast(points: Array, dtype: np.dtype[np.void]) -> Array:
    """A copy without the time field, or with one that is zero."""
    result, words = np.zeros(len(points), dtype), UNTIMED_POINT.itemsize // 4
    _words_of(result)[:, :words] = _words_of(points)[:, :words]
    return result


def _words_of(points: Array) -> Array:
    return points.view("<f4").reshape(-1, points.itemsize // 4)


def xyz_of(slice_points: Array) -> Array:
    """The points' coordinates, as a view (N, 3)."""
    return _words_of(slice_points)[:, :3]


@dataclass(frozen=True)
class Sweep:
    """One frame's points. Each is in the LiDAR frame of its own instant."""

    points: Array  # (N, 3) float32
    intensity: Array  # (N,) float32, 0 to 1
    stamps_ns: Array  # (K,) int64, rising: the distinct instants. One, if the times are unknown
    instant: Array  # (N,) int32: each point's index into `stamps_ns`
    ring: Array | None = None  # 0 is the lowest beam; of a pattern, the laser
    cos_incidence: Array | None = None
    instances: Array | None = None  # uint16: an object's id, 0 for none
    classes: Array | None = None  # uint8, see `PointClass`
    slice_points: Array | None = None  # of a sweep made from slices: what the others are views of

    @classmethod
    def from_slices(cls, start_ns: int, slices: list[Array], timing: Timing) -> "Sweep":
        """Joins slices. Every column gets a stamp, also one that hit nothing."""
        # As bytes, because NumPy joins structured arrays one field at a time.
        points: Array = np.concatenate([part.view(np.uint8) for part in slices]).view(SLICE_POINT)
        offsets_ns = timing.column_offsets_ns
        # In columns after the first one: when each slice begins, and then each point's time.
        begins = (np.arange(len(slices)) * timing.slice_ns - offsets_ns[0]) / timing.column_ns
        columns = np.repeat(begins.astype(np.float32), [len(part) for part in slices])
        columns += points["time"] * np.float32(1e9 / timing.column_ns)
        # Clipped, since the de-skew uses it as an index unchecked.
        instant = np.rint(columns).astype(np.int32).clip(0, len(offsets_ns) - 1)
        return cls.of_points(points, start_ns + offsets_ns, instant)

    @classmethod
    def of_points(cls, points: Array, stamps_ns: Array, instant: Array) -> "Sweep":
        """A sweep whose fields are views of these `SLICE_POINT`s."""
        return cls(
            points=xyz_of(points),
            intensity=points["intensity"],
            stamps_ns=stamps_ns,
            instant=instant,
            ring=points["ring"],
            cos_incidence=points["cos_incidence"],
            instances=points["instance"],
            classes=points["class"],
            slice_points=points,
        )

    def seconds_after(self, stamp_ns: int) -> Array:
        """Each point's time (N,), float64."""
        return np.asarray(((self.stamps_ns - stamp_ns) / 1e9)[self.instant])


def raw_points(sweep: Sweep) -> Array:
    """The points as measured, as `RAW_POINT`. Their time is seconds after the first column."""
    points = np.empty(len(sweep.points), RAW_POINT)
    points["x"], points["y"], points["z"] = sweep.points.T
    points["intensity"] = sweep.intensity
    points["ring"] = 0 if sweep.ring is None else sweep.ring
    points["time"] = sweep.seconds_after(sweep.stamps_ns[0])
    return points


def deskew(
    sweep: Sweep,
    trajectory: Trajectory,
    T_base_lidar: Array,
    stamp_ns: int,
    out: Array | None = None,
) -> Array:
    """The points (N, 3), float32, in the LiDAR frame as it stood at `stamp_ns`."""
    T_target_map = invert(trajectory.at(stamp_ns)[0] @ T_base_lidar)
    T_target_lidar = T_target_map @ trajectory.at(sweep.stamps_ns) @ T_base_lidar
    moved = np.empty((len(sweep.points), 3), np.float32) if out is None else out
    _move(sweep.points, sweep.instant, T_target_lidar, moved)
    return moved


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _move(points: Array, instant: Array, poses: Array, moved: Array) -> None:
    for i in range(len(points)):
        k = instant[i]
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for row in range(3):
            moved[i, row] = (
                poses[k, row, 0] * x + poses[k, row, 1] * y + poses[k, row, 2] * z
            ) + poses[k, row, 3]
