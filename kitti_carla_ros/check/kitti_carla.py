"""Opens a town of the KITTI-CARLA layout."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.rig import (
    adopt_calibration,
    adopt_poses,
    check_rotations,
    describe_calibration,
)
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.structure import check_times, gather, one_per_frame
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.images import read_image
from kitti_carla_ros.datasets.kitti.ply import read_ply_header
from kitti_carla_ros.datasets.kitti.text import read_poses, read_table
from kitti_carla_ros.datasets.layouts.kitti_carla import DEPTH_RANGE_M

_FILES = {
    "scan": "frames/frame_*.ply",
    "left": "images_rgb/*_0.png",
    "right": "images_rgb/*_1.png",
    "palette": "images_ss/*_10.png",
    "right_palette": "images_ss/*_11.png",
    "depth": "images_depth/*_20.png",
    "right_depth": "images_depth/*_21.png",
}


def open_kitti_carla(folder: Path, log: Log) -> SequenceUnderCheck:
    drive = SequenceUnderCheck(folder, log, "kitti_carla", read_scan=_scan, read_depth_m=_depth_m)
    gather(drive, _FILES, digits=4)
    with log.checking("calibration"):
        for number, side in enumerate(("left", "right")):
            if drive.files[side]:
                rows = read_table(path := folder / f"lidar_to_cam{number}.txt", 12)
                if len(rows) != 1:
                    log.fault(path, "must hold one transform.")
                else:
                    check_rotations(log, path, "LiDAR-to-camera", _transforms(rows))
        if (path := folder / "calib.txt").exists():
            adopt_calibration(drive, path, read_calibration(path), drive.frames)
            describe_calibration(drive)
        else:
            log.skipped("there is no calib.txt, and the paper's own files have no intrinsics")
    starts_s = _sweep_starts_s(drive)
    with log.checking("times"):
        if not log.failed("times") and check_times(drive, folder / "frames", starts_s):
            drive.times_s, drive.point_times_s = starts_s, partial(_point_times_s, drive, starts_s)
            if drive.files["left"]:
                cameras_s = read_table(path := folder / "full_ts_camera.txt", 2)[:, 1]
                if one_per_frame(drive, path, len(cameras_s), "time"):
                    drive.camera_lag_s = float(np.median(cameras_s - starts_s))
            log.passed(f"every point of {counted(len(starts_s), 'sweep')} has a time")
    with log.checking("poses"):
        _open_poses(drive)
    return drive


def _sweep_starts_s(drive: SequenceUnderCheck) -> Array:
    starts_s, scans = [], drive.files["scan"]
    for frame, path in list(scans.items()):
        del scans[frame]
        with drive.log.checking("times"):
            vertex, offset = read_ply_header(path)
            first = np.fromfile(path, vertex, count=1, offset=offset)
            if missing := {"x", "y", "z", "timestamp"} - {*(vertex.names or ())}:
                drive.log.fault(path, f"has no {min(missing)} field, which CT-ICP needs.")
            elif not len(first):
                drive.log.fault(path, "is empty: the LiDAR gave nothing.")
            else:
                scans[frame] = path
                starts_s.append(first["timestamp"][0])
    return np.array(starts_s, float)


def _open_poses(drive: SequenceUnderCheck) -> None:
    log, folder = drive.log, drive.folder
    sparse, dense = folder / "poses_gt.txt", folder / "full_poses_lidar.txt"
    if not re.fullmatch("Town0[1-7]", folder.resolve().name):
        log.warn(folder, "is not named Town01 to Town07, so CT-ICP will not find it.")
    at_starts = None
    if dense.exists() and drive.times_s is not None:
        table = read_table(dense, 13)
        # The margin is for the rounding of the points' float32 times.
        starts_s = drive.times_s - 2e-4
        if not len(table) or table[-1, 12] < starts_s[-1]:
            log.fault(dense, "ends before the last sweep starts: it is cut short.")
            return
        rows = np.searchsorted(table[:, 12], starts_s)
        at_starts = _transforms(table[rows, :12])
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


def _transforms(rows: Array) -> Array:
    transforms = np.tile(np.eye(4), (len(rows), 1, 1))
    transforms[:, :3] = rows.reshape(-1, 3, 4)
    return transforms


def _vertices(path: Path) -> Array:
    vertex, offset = read_ply_header(path)
    return np.fromfile(path, vertex, offset=offset)


def _scan(path: Path) -> Array:
    vertices = _vertices(path)
    no_reflectance = np.zeros(len(vertices), np.float32)
    return np.column_stack([*(vertices[axis] for axis in "xyz"), no_reflectance])


def _point_times_s(drive: SequenceUnderCheck, starts_s: Array, frame: int, _points: Array) -> Array:
    return np.asarray(_vertices(drive.files["scan"][frame])["timestamp"] - starts_s[frame])


def _depth_m(path: Path) -> Array:
    steps_bgr = np.array([2**16, 2**8, 1], np.float32)
    return np.asarray(read_image(path) @ steps_bgr * np.float32(DEPTH_RANGE_M / (2**24 - 1)))
