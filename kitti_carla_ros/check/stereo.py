"""Left against right: a LiDAR point must look the same in both images."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.sequence import SCAN_REPAIRS, SequenceUnderCheck, above_ground, spread
from kitti_carla_ros.check.texture import correlation, detail_of, explains
from kitti_carla_ros.core.geometry import Array, project, transform_points
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.images import in_view, read_image

FRAMES = 5
LEAST_CORRELATION = 0.25
_BASELINE_FACTORS = (0.5, 0.67, 0.8, 0.9, 1.11, 1.25, 1.5, 2.0)
_ROW_SHIFTS = (-12, -8, -5, -3, 3, 5, 8, 12)

Scores = dict[tuple[Path, str], tuple[float, float]]  # by file and cause: as given, and repaired


def check_stereo(drive: SequenceUnderCheck) -> None:
    log, frames = drive.log, spread(drive.calibrated("scan", "left", "right"), FRAMES)
    correlations = []
    by_cause = defaultdict(list)
    for frame in frames:
        left, right = (_detail(drive.files[side][frame]) for side in ("left", "right"))
        if np.array_equal(left, right) and left.std() > 0.01:
            log.fault(drive.files["right"][frame], "is the left image again: one camera twice.")
            continue
        given, scores = _score(drive, frame, left, right)
        correlations.append(given)
        for key, pair in scores.items():
            by_cause[key].append(pair)
    if not correlations:
        if not frames:
            log.skipped("no frame has a usable scan, calibration and both images")
        return
    medians = {key: np.median(pairs, axis=0) for key, pairs in by_cause.items()}
    named = {k: m for k, m in medians.items() if explains(*m)}
    typical = np.median(correlations)
    if named:
        (path, cause), (given, repaired) = max(named.items(), key=lambda item: item[1][1])
        log.fault(
            path,
            f"{cause}. Left and right correlate by {given:.2f} at the LiDAR's points, and by "
            f"{repaired:.2f} with that put right.",
        )
    elif typical < LEAST_CORRELATION:
        log.skipped(
            f"left and right correlate by only {typical:.2f}, and no common mistake explains "
            "it: the images are too dark, plain or noisy to judge, or of another drive"
        )
    else:
        log.passed(
            f"the images correlate by {typical:.2f} at the LiDAR's points in "
            f"{counted(len(correlations), 'frame')}"
        )


def _detail(path: Path) -> Array:
    return detail_of(read_image(path, cv2.IMREAD_GRAYSCALE))


def _score(
    drive: SequenceUnderCheck, frame: int, left: Array, right: Array
) -> tuple[float, Scores]:
    calibration, points = drive.calibrations[frame], drive.points_lidar(frame)
    points = points[:: len(points) // 70_000 + 1]
    scans, rights = drive.files["scan"][frame].parent, drive.files["right"]
    folder, size_wh = rights[frame].parent, drive.image_sizes_wh[frame]
    here, there = _pixels(points, calibration, size_wh)
    given = correlation(left, here, right, there)
    repaired = {"left and right are swapped": correlation(right, here, left, there)}
    repaired["the baseline in the calibration is wrong, or the scans' scale is"] = max(
        correlation(left, here, right, here + (there - here) * k) for k in _BASELINE_FACTORS
    )
    repaired["the images are not rectified: their rows do not match"] = max(
        correlation(left, here, right, there + np.array([0, rows])) for rows in _ROW_SHIFTS
    )
    if others := [rights[n] for n in (frame - 1, frame + 1) if n in rights]:
        details = [detail for detail in map(_detail, others) if detail.shape == left.shape]
        repaired["the right images are a frame out of step with the left"] = max(
            (correlation(left, here, detail, there) for detail in details), default=0
        )
    scores = {(folder, cause): (given, score) for cause, score in repaired.items()}

    # The ground looks the same mirrored, so only what stands on it can tell.
    standing = points[above_ground(points)]
    upright = []
    for factors in (1, *SCAN_REPAIRS.values()):
        here, there = _pixels(standing * factors, calibration, size_wh)
        upright.append(correlation(left, here, right, there) if len(here) > 500 else None)
    for cause, score in zip(SCAN_REPAIRS, upright[1:], strict=True):
        scores[scans, cause] = (given if upright[0] is None else upright[0], score or 0)
    return given, scores


def _pixels(
    points_lidar: Array, calibration: KittiCalibration, size_wh: tuple[int, int]
) -> tuple[Array, Array]:
    points_cam0 = transform_points(calibration.T_cam0_lidar, points_lidar)
    points_cam0 = points_cam0[in_view(points_cam0, calibration.P_left, size_wh)[0]]
    points_cam0 = points_cam0[:: len(points_cam0) // 10_000 + 1]
    return project(calibration.P_left, points_cam0)[0], project(calibration.P_right, points_cam0)[0]
