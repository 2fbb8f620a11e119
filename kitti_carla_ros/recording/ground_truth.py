"""A recording's true motion and mounts, which any estimate of that drive is scored against."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.manifest import read_manifest
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.frames import static_links
from kitti_carla_ros.recording.records import (
    EndRecord,
    StartRecord,
    parse_frame_record,
    parse_run_record,
)
from kitti_carla_ros.recording.source import find_start, open_drive_bag
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.spool import Spool

CAMERA_0 = "camera_0"  # KITTI's rectified left camera, whose poses the odometry layout holds
_CURE = "The truth is the folder that `record` wrote, or a file of true poses."

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroundTruth:
    trajectory: Trajectory  # of base_link, as recorded: one pose a slice, on the bag's clock
    T_base_frames: dict[str, Array]  # `T_base_frame` by the frame's name
    lidar_frame: str  # of KITTI's LiDAR
    frame_stamps_ns: Array  # (N,) int64: the instant of each frame that the layouts hold


def read_ground_truth(path: Path) -> GroundTruth:
    """Reads the truth of a recording's folder, or of its bag."""
    try:
        bag = open_drive_bag(path)
    except KittiCarlaError as error:
        raise KittiCarlaError(f"{error} {_CURE}") from None
    return _from_bag(bag)


def mounts_of(rig: RigSettings) -> dict[str, Array]:
    """`T_base_frame` by the frames' live names, then by those in the layouts."""
    mounts = {"base_link": np.eye(4)}
    for parent, child, T_parent_child in static_links(rig):
        if parent in mounts:
            mounts[child] = mounts[parent] @ T_parent_child
    for name, lidar in rig.lidars.items():
        mounts.setdefault(f"lidar_{name}", lidar.T_base_sensor)
    for name, imu in rig.imus.items():
        mounts.setdefault(f"imu_{name}", imu.T_base_sensor)
    for name, camera in rig.cameras.items():
        mounts.setdefault(f"camera_{name}_optical", camera.T_base_sensor @ T_BODY_OPTICAL)
    kitti = rig.geometry.calibration
    mounts.setdefault(CAMERA_0, kitti.T_base_lidar @ invert(kitti.T_cam0_lidar))
    return mounts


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
        mounts_of(start.rig),
        start.rig.lidars[start.rig.kitti.lidar].frame,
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
    manifest = read_manifest(bag.files[0].absolute().parent.parent)
    if manifest and manifest["source"] == start.run:
        gaps = [(gap["stamp_ns"] - START_NS) // sweep_ns for gap in manifest.get("gaps", [])]
        whole &= ~np.isin(sweeps, gaps)
    return np.asarray(cameras_ns[whole], np.int64)
