"""Checks of calibrations and poses on their own: rotations, handedness, axes and scale."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.structure import one_per_frame
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, quat_xyzw_of
from kitti_carla_ros.core.jumps import find_jumps
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, camera_offset, filler_lines

LARGEST_RIG_M = 20.0
FASTEST_MPS = 100.0
_LEAST_JUMP = (0.5, 3.0)  # metres and degrees. KITTI's own poses have smaller ones


def check_rotations(log: Log, path: Path, name: str, T: Array) -> bool:
    """Checks the rotation of one transform or a stack. `name` may hold {} for the line."""
    R = T.reshape(-1, 4, 4)[:, :3, :3]
    error = np.abs(R @ R.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    for bad, cause in (
        (error > 1e-3, "is not a rotation: it is scaled, or its values are in another order"),
        (np.linalg.det(R) < 0, "is a reflection: one axis of a left-handed frame was flipped"),
    ):
        if bad.any():
            log.fault(path, f"{name.format(np.argmax(bad) + 1)} {cause}.")
            return False
    if len(R) > 1 and error.max() > 5e-6:
        log.warn(path, "has rotations rounded so coarsely that evo's check of them fails.")
    return True


def adopt_calibration(
    drive: SequenceUnderCheck, path: Path, calibration: KittiCalibration, frames: Iterable[int]
) -> None:
    """Checks a calibration, and accepts it for these frames if it is sound."""
    log, frames = drive.log, list(frames)
    imu = calibration.T_lidar_imu
    sound = (
        check_rotations(log, path, "LiDAR-to-camera", calibration.T_cam0_lidar)
        and (imu is None or check_rotations(log, path, "IMU-to-LiDAR", imu))
        and _check_mounting(log, path, calibration.T_cam0_lidar)
    )
    if path.is_file() and (zeros := filler_lines(path)):
        log.warn(path, f"has only zeros in {', '.join(zeros)}, on which pykitti fails.")
    sizes = {drive.image_sizes_wh[n] for n in frames if n in drive.image_sizes_wh}
    cause = _camera_fault(calibration, sizes, stereo=bool(drive.files["right"]))
    if cause:
        log.fault(path, cause)
    elif sound:
        drive.calibrations.update(dict.fromkeys(frames, calibration))


def describe_calibration(drive: SequenceUnderCheck) -> None:
    if calibration := next(iter(drive.calibrations.values()), None):
        focal = f"; focal length {calibration.P_left[0, 0]:.1f} px" if drive.files["left"] else ""
        baseline = f", baseline {_baseline_m(calibration):.3f} m" if drive.files["right"] else ""
        drive.log.passed(f"rigid and right-handed{focal}{baseline}")


def _check_mounting(log: Log, path: Path, T_cam0_lidar: Array) -> bool:
    R = T_cam0_lidar[:3, :3]
    if (distance := np.linalg.norm(T_cam0_lidar[:3, 3])) > LARGEST_RIG_M:
        log.fault(
            path, f"puts the camera {distance:.0f} m from the LiDAR; the unit must be metres."
        )
    elif np.allclose(R, T_BODY_OPTICAL[:3, :3], atol=0.3):
        log.fault(path, "holds camera-to-LiDAR where LiDAR-to-camera belongs: it is inverted.")
    elif np.allclose(R, np.eye(3), atol=0.3):
        log.fault(path, "lacks the turn to optical axes (x right, y down, z forward).")
    else:
        if not np.allclose(R, T_BODY_OPTICAL[:3, :3].T, atol=0.5):
            log.warn(
                path,
                "has a camera that does not look along the LiDAR's x with its z up, which "
                "detectors and range images assume.",
            )
        return True
    return False


def _baseline_m(calibration: KittiCalibration) -> float:
    return float(camera_offset(calibration.P_left)[0] - camera_offset(calibration.P_right)[0])


def _camera_fault(
    calibration: KittiCalibration, sizes_wh: set[tuple[int, int]], stereo: bool
) -> str | None:
    for P in (calibration.P_left, calibration.P_right):
        if min(P[0, 0], P[1, 1]) <= 0 or not np.allclose(
            [P[1, 0], *P[2, :3]], (0, 0, 0, 1), atol=1e-4
        ):
            return "has a P that is no rectified camera: it is filler, or written column by column."
    cx, cy = calibration.P_left[:2, 2]
    for width, height in sizes_wh:
        if not (0.3 < cx / width < 0.7 and 0 < cy / height < 1):
            return (
                f"has its principal point at ({cx:.0f}, {cy:.0f}) in images of {width}x{height}: "
                "they were resized or cropped without the calibration."
            )
    baseline_m = _baseline_m(calibration)
    if stereo and baseline_m < -1e-3:
        return "puts the right camera on the left: P3's fourth value must be -fx x baseline."
    if stereo and not 0.01 < baseline_m < LARGEST_RIG_M:
        return f"has a baseline of {baseline_m:.4g} m: P3's fourth value must be -fx x metres."
    return None


def adopt_poses(
    drive: SequenceUnderCheck, path: Path, poses: Array, T_posed_lidar: Array | None
) -> None:
    """Checks the poses, and accepts them as the LiDAR's if they are sound and the rig is known."""
    log, stamps_ns = drive.log, drive.pose_stamps_ns
    if not one_per_frame(drive, path, len(poses), "pose"):
        return
    if not check_rotations(log, path, "pose {}", poses):
        return
    steps_m = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    speeds = steps_m / (0.1 if stamps_ns is None else np.diff(stamps_ns) / 1e9)
    if (fast := speeds > FASTEST_MPS).any():
        log.fault(
            path,
            f"moves at {speeds.max():.0f} m/s: the unit must be metres."
            if fast.sum() > max(2, (speeds > 1).sum() / 2)
            else f"jumps {steps_m[fast][0]:.1f} m into frame {np.argmax(fast) + 1}: the vehicle "
            "was moved, or two drives were joined.",
        )
        return
    if stamps_ns is not None:
        values = np.c_[poses[:, :3, 3], quat_xyzw_of(poses)]
        if len((jumps := find_jumps(stamps_ns, values, *_LEAST_JUMP)).steps):
            log.warn(
                path,
                f"has {counted(len(jumps.steps), 'jump')}, of up to "
                f"{jumps.largest(stamps_ns, stamps_ns[0])}, the first into frame "
                f"{jumps.steps[0] + 1}: the odometry was reset or corrected, or has two sources.",
            )
    log.passed(f"{counted(len(poses), 'rigid pose')} over {steps_m.sum():,.1f} m")
    if T_posed_lidar is not None:
        drive.T_world_lidar = np.linalg.inv(poses[0] @ T_posed_lidar) @ poses @ T_posed_lidar
        drive.poses_path = path
