"""A recording's true motion and mounts, which any estimate of that drive is scored against."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.layouts.motion import TRUTH
from kitti_carla_ros.datasets.manifest import load_manifest
from kitti_carla_ros.datasets.readers.motion import MotionReader
from kitti_carla_ros.recorded.records import (
    EndRecord,
    StartRecord,
    parse_frame_record,
    parse_run_record,
)
from kitti_carla_ros.recorded.source import find_start, open_drive_bag
from kitti_carla_ros.system.spool import Spool

_MOTION_PLACES = ("", "[0-9]*/", "motion/*/")
_CURE = "The truth is the folder that `record` wrote, or a file of true poses."

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroundTruth:
    trajectory: Trajectory  # of base_link, as recorded: one pose a slice, on the bag's clock
    T_base_frames: dict[str, Array]  # `T_base_frame` by the frame's name
    lidar_frame: str  # of KITTI's LiDAR; base_link in a rig without one
    frame_stamps_ns: Array  # (N,) int64: the instant of each frame that the layouts hold


def read_ground_truth(path: Path) -> GroundTruth:
    """Reads the truth of a recording's folder: from its bag, or else from its `motion` layout.

    `path` may also be that bag, or one sequence of that layout.
    """
    path = path.expanduser()
    drives = [file.parent for place in _MOTION_PLACES for file in sorted(path.glob(place + TRUTH))]
    drives = drives or sorted(path.glob("bags/[0-9]*"))
    if len(drives) > 1:
        raise KittiCarlaError(f"{path} holds {len(drives)} drives; name one, such as {drives[0]}.")
    if drives and not (path / "bag").is_dir():
        if (drives[0] / TRUTH).exists():
            return _from_layout(drives[0])
        path = drives[0]
    try:
        bag = open_drive_bag(path)
    except KittiCarlaError as error:
        raise KittiCarlaError(f"{error} {_CURE}") from None
    return _from_bag(bag)


def _from_layout(folder: Path) -> GroundTruth:
    motion = MotionReader(folder, folder.name)
    lidar, frames = motion.mounts
    assert motion.ground_truth is not None
    return GroundTruth(motion.ground_truth, frames, lidar, motion.stamps_ns)


def _from_bag(bag: Bag) -> GroundTruth:
    if (found := find_start(bag)) is None:
        raise KittiCarlaError(f"{bag.path} is not a kitti_carla recording. {_CURE}")
    for warning in bag.warnings:
        _log.warning("warning: %s", warning)
    namespace, start = found
    names = {
        full_name(namespace, topic): topic
        for topic in (topics.ODOMETRY, topics.FRAMES, topics.RECORDING)
    }
    poses = Spool([("stamp_ns", "<i8"), ("xyz_quat", "<f8", 7)])
    cameras_ns, end, starts = [], None, 0
    for name, _, data in bag.messages(names):
        if names[name] == topics.ODOMETRY:
            stamp_ns, motion = cdr.decode_odometry(data)
            poses.append(stamp_ns, motion[:7])
        elif names[name] == topics.FRAMES:
            if not (frame := parse_frame_record(cdr.decode_string(data))).missing:
                cameras_ns.append(frame.camera_ns)
        elif isinstance(record := parse_run_record(cdr.decode_string(data)), EndRecord):
            end = record
        elif (starts := starts + 1) > 1:
            raise KittiCarlaError(f"{bag.path} holds several recordings; give each its own folder.")
    rows = poses.rows()
    stamps_ns, first = np.unique(rows["stamp_ns"], return_index=True)
    frame_stamps_ns = _whole_frames(np.unique(cameras_ns), stamps_ns, start, end, bag)
    if not len(frame_stamps_ns):
        raise KittiCarlaError(
            f"{bag.path} holds no whole frame on {', '.join(names)}; name the recorder's own bag."
        )
    xyz_quat = rows["xyz_quat"][first]
    return GroundTruth(
        Trajectory(stamps_ns, pose_matrix(xyz_quat[:, :3], xyz_quat[:, 3:])),
        start.rig.geometry.frames(),
        next((lidar.frame for lidar in start.rig.lidars.values()), "base_link"),
        frame_stamps_ns,
    )


def _whole_frames(
    cameras_ns: Array, poses_ns: Array, start: StartRecord, end: EndRecord | None, bag: Bag
) -> Array:
    """The camera instants of the sweeps that became frames."""
    sweep_ns = start.timing.sweep_ns
    sweeps = (cameras_ns - START_NS) // sweep_ns
    first, stop = (np.searchsorted(poses_ns, START_NS + (sweeps + n) * sweep_ns) for n in (0, 1))
    whole = stop - first == start.timing.slices_per_sweep
    if end is not None:
        whole &= sweeps < end.sweeps
    # Only the manifest tells of a lost slice or image, short of reading them all.
    manifest = load_manifest(bag.files[0].absolute().parent.parent)
    if manifest and manifest.source == start.run:
        gaps = [(gap.stamp_ns - START_NS) // sweep_ns for gap in manifest.gaps]
        whole &= ~np.isin(sweeps, gaps)
    return np.asarray(cameras_ns[whole], np.int64)
