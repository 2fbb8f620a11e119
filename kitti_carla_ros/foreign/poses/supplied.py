"""Poses for a bag that has none: from a file, from GNSS with an IMU, or estimated."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.anchor import Anchor, enu_m, level_at
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.sweep import raw_points
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.text import stamps_ns_of
from kitti_carla_ros.estimators.kiss_odometry import KissOdometry
from kitti_carla_ros.estimators.rko_odometry import RkoOdometry
from kitti_carla_ros.foreign.clocks import POSES, Clocks, Timeline
from kitti_carla_ros.foreign.lidar.stream import Scan, SweepReader
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.navigation import TopicReadings
from kitti_carla_ros.foreign.options import ESTIMATE, ImportOptions
from kitti_carla_ros.foreign.poses.links import FrameTree
from kitti_carla_ros.foreign.poses.sources import PoseSource
from kitti_carla_ros.foreign.poses.tracks import PoseChain, TfEdge, Track
from kitti_carla_ros.metrics.trajectory_files import read_trajectory
from kitti_carla_ros.system.extras import require
from kitti_carla_ros.system.progress import progress
from kitti_carla_ros.system.spool import Spool

_MOST_SCATTER_M = 0.1
_NO_LOG_TIMES = Timeline(np.empty(0, np.int64), np.empty(0, np.int64))


def from_file(
    path: Path, lidar: SweepReader | None, tree: FrameTree, clocks: Clocks, options: ImportOptions
) -> PoseSource:
    """Reads `--poses FILE`. A file without times has a pose for the middle of each sweep."""
    file, timed = read_trajectory(path.expanduser()), "at its times"
    base = frame_name(options.pose_frame or "") or tree.body_frame()
    if base not in tree.T_lidar:
        raise KittiCarlaError(f"--pose-frame: {tree.missing_link(base)}; supply it with --rig.")
    if file.times_s is not None:
        poses = Trajectory(stamps_ns_of(file.times_s), file.poses)
    elif lidar is None:
        raise KittiCarlaError(f"{path} has no times. Give a file with times, such as TUM's.")
    else:
        middles_ns = (lidar.spans_ns[0] + lidar.spans_ns[1]) // 2
        frames = file.indices
        counted = len(frames) == len(middles_ns) or file.frames is not None
        fits = counted and frames[0] >= 0 and frames[-1] < len(middles_ns)
        if not fits or lidar.joins_fragments or options.part.cuts:
            raise KittiCarlaError(
                f"{path} has {len(frames)} poses and no times, so it must have one for each of the "
                f"whole bag's sweeps ({lidar.sweeps_expected} are read), and those must be one "
                "message each. Give a file with times, such as TUM's."
            )
        poses = Trajectory(middles_ns[frames], file.poses).continued(1)
        timed = "at the middle of each sweep"
    assumed = "" if options.pose_frame else " (assumed; see --pose-frame)"
    motion = _motion(poses, clocks.given_ns(POSES))
    return PoseSource(path.name, "", base, motion, _NO_LOG_TIMES, f"{base!r}{assumed}, {timed}")


def estimated(
    lidar: SweepReader,
    imus: Iterable[TopicReadings],
    tree: FrameTree,
    clocks: Clocks,
    deskewed: bool,
) -> PoseSource:
    """Runs rko_lio where an IMU is mounted and the points have times, and KISS-ICP elsewhere."""
    base, skewed = tree.body_frame(), lidar.timed and not deskewed
    T_base = tree.fixed_to(base)
    T_base_lidar = T_base[tree.lidar_frame]
    estimator: RkoOdometry | KissOdometry
    if skewed and (imu := next((imu for imu in imus if imu.frame in T_base), None)):
        rows = imu.rows(clocks.adopt(imu.topic, imu.timeline)[0])
        estimator = RkoOdometry(rows, T_base[imu.frame], T_base_lidar)
        name = f"rko_lio with {imu.topic!r} (see --imu-topic)"
    else:
        require("odometry", "kiss_icp")
        estimator, name = KissOdometry("own" if skewed else "exact", repeatable=True), "KISS-ICP"
    found = Spool([("stamp_ns", "<i8"), ("T", "<f8", (4, 4))])
    for scan in progress(lidar.scans(), "estimating", lidar.sweeps_expected, "sweeps"):
        if isinstance(scan, Scan):
            stamp_ns = int(scan.sweep.stamps_ns[0]) if skewed else scan.stamp_ns
            if pose := estimator.register(stamp_ns, raw_points(scan.sweep)):
                found.append(*pose)
    if len(rows := found.rows()) < 3:
        raise KittiCarlaError(f"{name} placed {len(rows)} sweeps, and poses need at least three.")
    # The first sweep could not be de-skewed, so its pose follows from the next two.
    poses = T_base_lidar @ invert(rows["T"][0]) @ rows["T"][1:] @ invert(T_base_lidar)
    description = f"{base!r}, estimated by {name}. They are not the truth"
    motion = _motion(Trajectory(rows["stamp_ns"][1:], poses).continued(2))
    return PoseSource(ESTIMATE, "", base, motion, _NO_LOG_TIMES, description)


def from_gnss(
    receiver: TopicReadings,
    imus: Iterable[TopicReadings],
    tree: FrameTree,
    clocks: Clocks,
    named: bool,
) -> PoseSource:
    """Positions from the fixes, and orientation from an IMU that gives it in east, north and up.

    A coarse receiver is refused, unless the user has `named` it.
    """
    base = tree.body_frame()
    T_base = tree.fixed_to(base)
    if not (imu := next((imu for imu in imus if imu.oriented and imu.frame in T_base), None)):
        raise KittiCarlaError("no IMU that is linked to the LiDAR gives an orientation")
    if receiver.frame not in T_base:
        raise KittiCarlaError(f"{tree.missing_link(receiver.frame)}; supply it with --rig")
    fixes, rows = (own.rows(clocks.adopt(own.topic, own.timeline)[0]) for own in (receiver, imu))
    if not len(fixes := fixes[np.isfinite(fixes["geodetic"][:, 2])]):
        raise KittiCarlaError("its fixes have no altitude (see --poses)")
    origin, first_ns = fixes["geodetic"][0], fixes["stamp_ns"][0]
    fixes_m = enu_m(fixes["geodetic"], origin)
    if not named and (scatter_m := _scatter_m(fixes["stamp_ns"], fixes_m)) > _MOST_SCATTER_M:
        raise KittiCarlaError(
            f"its fixes lie {scatter_m:.2f} m off the line between their neighbours, which is too "
            "coarse for poses (see --poses, or name it with --pose-topic)"
        )
    antenna = Track(fixes["stamp_ns"], np.c_[fixes_m, [(0, 0, 0, 1)] * len(fixes)])
    between = (rows["stamp_ns"] >= first_ns) & (rows["stamp_ns"] <= fixes["stamp_ns"][-1])
    usable = antenna.covers(rows["stamp_ns"], rows["stamp_ns"]) & rows["quat_xyzw"].any(axis=1)
    if not len(rows := rows[between & usable]):
        raise KittiCarlaError(f"no orientation on {imu.topic!r} lies between two fixes")

    def at_readings(values: Array) -> Array:
        wanted, known = rows["stamp_ns"] - first_ns, fixes["stamp_ns"] - first_ns
        return np.column_stack([np.interp(wanted, known, column) for column in values.T])

    turn = level_at(at_readings(fixes["geodetic"]), origin) * Rotation.from_quat(rows["quat_xyzw"])
    poses = pose_matrix(np.zeros(3), turn.as_quat()) @ invert(T_base[imu.frame])
    poses[:, :3, 3] = at_readings(fixes_m) - poses[:, :3, :3] @ T_base[receiver.frame][:3, 3]
    description = f"{base!r} in east, north and up, with the orientation of {imu.topic!r}"
    motion, anchor = _motion(Trajectory(rows["stamp_ns"], poses)), Anchor(origin, np.eye(4))
    return PoseSource(receiver.topic, "", base, motion, _NO_LOG_TIMES, description, anchor=anchor)


def _scatter_m(stamps_ns: Array, positions: Array) -> float:
    """The median error of interpolating a position from its neighbours."""
    share = ((stamps_ns[1:-1] - stamps_ns[:-2]) / (stamps_ns[2:] - stamps_ns[:-2]))[:, None]
    errors = positions[1:-1] - (1 - share) * positions[:-2] - share * positions[2:]
    return float(np.median(np.linalg.norm(errors, axis=1))) if len(errors) else 0.0


def _motion(poses: Trajectory, offset_ns: int = 0) -> PoseChain:
    T = poses.T_map_base
    track = Track(poses.stamps_ns + offset_ns, np.c_[T[:, :3, 3], quat_xyzw_of(T)])
    return PoseChain([TfEdge(track, np.eye(4))], np.eye(4))
