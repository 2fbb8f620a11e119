"""Images against scans in time: each image must show the scene of its own scan."""

import cv2
import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck, spread
from kitti_carla_ros.check.texture import correlation, detail_of
from kitti_carla_ros.core.geometry import Array, invert, project, transform_points
from kitti_carla_ros.datasets.kitti.images import in_view, read_image
from kitti_carla_ros.datasets.readers.kitti import trajectory_of

PAIRS = 4
_MOST_LAG = 3  # frames
_TRAVEL_M, _MOST_FRAMES_APART = 1.5, 3
_LEAST_CORRELATION = 0.3


def check_timing(drive: SequenceUnderCheck) -> None:
    """Projects a scan into two left images, which then look alike if it has their depths.

    At a steady speed the poses fit any lag, but the depths of a neighbouring scan do not.
    """
    log, poses = drive.log, drive.T_world_lidar
    if poses is None or log.failed("scans against poses"):
        log.skipped("there are no usable poses")
        return
    if (known_ns := drive.pose_stamps_ns) is not None and drive.reader.stamps_ns is not None:
        # KITTI-CARLA's poses are those of the sweeps' starts.
        poses = trajectory_of(known_ns, poses).at(drive.reader.stamps_ns.clip(*known_ns[[0, -1]]))
    lags = np.arange(-_MOST_LAG, _MOST_LAG + 1)
    pairs = spread(_pairs(drive, poses), PAIRS)
    scores = np.array([_scores(drive, poses, *pair, lags) for pair in pairs])
    if not pairs or (typical := np.median(scores, axis=0)).max() < _LEAST_CORRELATION:
        log.skipped("that takes ten frames in motion, and images with texture")
        return
    best = int(typical.argmax())
    lag, given, found = int(lags[best]), scores[:, _MOST_LAG], scores[:, best]
    # A gain counts by how much of the way to a perfect match it is.
    least_gain = np.maximum(0.001, 0.05 * (1 - given))
    if abs(lag) == 1:  # half a frame, as between a sweep's start and its image, is no fault
        least_gain = np.maximum(least_gain, (found - scores[:, best + lag]) / 3)
    if lag and (found - given > least_gain).all():
        log.fault(
            drive.files["left"][pairs[0][0]].parent,
            f"shows the scene of the scan {counted(abs(lag), 'frame')} "
            f"{'later' if lag > 0 else 'earlier'}: the camera's stamps are off, or the scans were "
            "de-skewed to another instant (see --time-offset and --deskewed of `convert`). Two "
            f"images correlate by {np.median(given):.3f} at their own scan's points, and by "
            f"{np.median(found):.3f} at that one's.",
        )
    else:
        log.passed(
            f"successive images correlate by {np.median(given):.2f} at their scan's points in "
            f"{counted(len(pairs), 'pair')}, and no neighbouring scan does clearly better"
        )


def _pairs(drive: SequenceUnderCheck, poses: Array) -> list[tuple[int, int]]:
    """Frames between which the vehicle moved, with the neighbours that each lag needs."""
    frames = set(drive.calibrated("scan", "left"))
    travel_m = np.r_[0, np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1).cumsum()]
    far_enough = np.searchsorted(travel_m, travel_m + _TRAVEL_M)
    pairs = [(n, min(int(far_enough[n]), n + _MOST_FRAMES_APART)) for n in sorted(frames)]
    pairs = [
        (first, last)
        for first, last in pairs
        if frames.issuperset(range(first - _MOST_LAG, last + _MOST_LAG + 1))
        and travel_m[last] - travel_m[first] > _TRAVEL_M / 3
    ]
    return pairs if len(pairs) > 1 else []


def _scores(
    drive: SequenceUnderCheck, poses: Array, first: int, last: int, lags: Array
) -> list[float]:
    """The two images' correlation, if they were taken each of `lags` frames later."""
    calibration, size_wh = drive.calibrations[first], drive.image_sizes_wh[first]
    T_cam0_lidar, P = calibration.T_cam0_lidar, calibration.P_left
    earlier, later = (
        detail_of(read_image(drive.files["left"][n], cv2.IMREAD_GRAYSCALE)) for n in (first, last)
    )
    scores = []
    for lag in lags.tolist():
        points = drive.points_lidar(last + lag)
        here = transform_points(T_cam0_lidar, points)
        seen = in_view(here, P, size_wh)[0]
        seen = seen[:: len(seen) // 10_000 + 1]
        T = T_cam0_lidar @ invert(poses[first + lag]) @ poses[last + lag]
        there = transform_points(T, points[seen])
        ahead = there[:, 2] > 0
        scores.append(
            correlation(
                later, project(P, here[seen][ahead])[0], earlier, project(P, there[ahead])[0]
            )
        )
    return scores
