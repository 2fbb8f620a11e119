"""Checks the files of a town of the KITTI-CARLA layout."""

import re
from pathlib import Path

import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.rig import (
    adopt_calibration,
    adopt_poses,
    check_rotations,
    describe_calibration,
)
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.structure import check_times, gather
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.text import read_poses, read_table, transforms_of
from kitti_carla_ros.datasets.readers.kitti_carla import KittiCarlaReader


def check_kitti_carla(reader: KittiCarlaReader) -> SequenceUnderCheck:
    drive = gather(reader)
    log, folder = drive.log, reader.folder
    with log.checking("calibration"):
        for number, side in enumerate(("left", "right")):
            if drive.files[side]:
                rows = read_table(path := folder / f"lidar_to_cam{number}.txt", 12)
                if len(rows) != 1:
                    log.fault(path, "must hold one transform.")
                else:
                    check_rotations(log, path, "LiDAR-to-camera", transforms_of(rows))
        if (path := folder / "calib.txt").exists():
            adopt_calibration(drive, path, read_calibration(path), drive.frames)
            describe_calibration(drive)
        else:
            log.skipped("there is no calib.txt, and the paper's own files have no intrinsics")
    starts_s = []
    for frame in list(drive.files["scan"]):
        with log.checking("times"):
            try:
                starts_s.append(reader.start_s(frame))
            except (KittiCarlaError, OSError):
                del drive.files["scan"][frame]
                raise
    with log.checking("times"):
        whole = not log.failed("times")
        if whole and check_times(drive, folder / "frames", np.array(starts_s), of_sweeps=True):
            path = reader.cameras_path
            if not drive.files["left"] or check_times(drive, path, read_table(path, 2)[:, 1]):
                drive.pose_stamps_ns = reader.starts_ns
            log.passed(f"every point of {counted(len(starts_s), 'sweep')} has a time")
    with log.checking("poses"):
        _check_poses(drive, reader.sparse_path, reader.dense_path)
    return drive


def _check_poses(drive: SequenceUnderCheck, sparse: Path, dense: Path) -> None:
    log, folder = drive.log, drive.folder
    if not re.fullmatch("Town0[1-7]", folder.resolve().name):
        log.warn(folder, "is not named Town01 to Town07, so CT-ICP will not find it.")
    at_starts = None
    if dense.exists() and drive.pose_stamps_ns is not None:
        table = read_table(dense, 13)
        # The margin is for the rounding of the points' float32 times.
        starts_s = drive.pose_stamps_ns / 1e9 - 2e-4
        if not len(table) or table[-1, 12] < starts_s[-1]:
            log.fault(dense, "ends before the last sweep starts: it is cut short.")
            return
        rows = np.searchsorted(table[:, 12], starts_s)
        at_starts = transforms_of(table[rows, :12])
    if sparse.exists():
        adopt_poses(drive, sparse, poses := read_poses(sparse), np.eye(4))
        if at_starts is not None and at_starts.shape == poses.shape:
            apart_m = np.median(np.linalg.norm((at_starts - poses)[:, :3, 3], axis=1))
            if apart_m > 0.1:
                log.fault(sparse, f"lies {apart_m:.2f} m from {dense.name} at the sweeps' starts.")
    elif at_starts is not None:
        log.warn(sparse, "is missing, so CT-ICP will run without ground truth.")
        adopt_poses(drive, dense, at_starts, np.eye(4))
    else:
        log.skipped("there is no pose file that fits the frames")
