"""Checks the files of an odometry or SemanticKITTI sequence."""

import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.rig import adopt_calibration, adopt_poses, describe_calibration
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.structure import (
    check_spacing,
    check_times,
    gather,
    one_per_frame,
)
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.folders import poses_file
from kitti_carla_ros.datasets.kitti.text import read_lines, read_poses, read_table
from kitti_carla_ros.datasets.readers.odometry import OdometryReader


def check_odometry(reader: OdometryReader) -> SequenceUnderCheck:
    drive = gather(reader)
    log, folder = drive.log, reader.folder
    with log.checking("calibration"):
        path = folder / "calib.txt"
        calibration = read_calibration(path)
        keys = {line.partition(":")[0].strip() for line in read_lines(path)}
        if missing := sorted({"P0", "P1", "P2", "P3", "Tr"} - keys):
            log.fault(path, f"has no {', '.join(missing)}, without which pykitti cannot open it.")
        check_spacing(log, path, "pykitti or kiss-icp")
        adopt_calibration(drive, path, calibration, drive.frames)
        describe_calibration(drive)
    with log.checking("times"):
        path = folder / "times.txt"
        times_s = read_table(path, 1)[:, 0]
        check_spacing(log, path, "a strict reader")
        if check_times(drive, path, times_s):
            drive.pose_stamps_ns = reader.stamps_ns
            log.passed(f"{counted(len(times_s), 'rising time')} over {np.ptp(times_s):,.1f} s")
    with log.checking("poses"):
        _check_poses(drive)
    return drive


def _check_poses(drive: SequenceUnderCheck) -> None:
    log, second = drive.log, drive.folder / "poses.txt"
    path = second if poses_file(drive.folder) == second else poses_file(drive.folder.resolve())
    if path is None:
        log.skipped("there is no pose file")
        return
    poses = read_poses(path)
    check_spacing(log, path, "evo")
    if len(poses) and not np.allclose(poses[0], np.eye(4), atol=1e-3):
        log.warn(path, "does not start at the identity, as KITTI's poses do.")
    if second.is_file() and path != second:
        one_per_frame(drive, second, len(read_poses(second)), "pose")
    elif not second.is_file() and drive.files["point_labels"]:
        log.warn(second, "is missing, and SemanticKITTI's tools look for the poses there.")
    calibration = next(iter(drive.calibrations.values()), None)
    adopt_poses(drive, path, poses, calibration.T_cam0_lidar if calibration else None)
