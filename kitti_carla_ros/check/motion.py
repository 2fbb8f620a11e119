"""Scans against poses: the motion between two scans must align them."""

from collections import Counter

import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.scan_pair import LEAST_POINTS, ScanPair, alike, angle_deg, thinned
from kitti_carla_ros.check.sequence import MIRROR_Y, SequenceUnderCheck, spread
from kitti_carla_ros.core.geometry import Array, invert

PAIRS = 6
PAIR_TRAVEL_M = 1.5
PAIR_FRAMES = 5
_LEAST_SHARE = 0.3  # of a scan that a right motion lays on its neighbour
_FIRST_MOVING_CLASS = 252


def check_motion(drive: SequenceUnderCheck) -> None:
    log, poses = drive.log, drive.T_world_lidar
    if poses is None or drive.poses_path is None:
        log.skipped("there are no usable poses")
        return
    shares, causes = [], []
    for first, last in _pairs(drive, poses):
        earlier, later = _thinned(drive, first), _thinned(drive, last)
        if min(len(earlier), len(later)) < LEAST_POINTS:
            continue
        share, cause = _judge(ScanPair(earlier, later), drive, invert(poses[first]) @ poses[last])
        shares.append(share)
        if cause:
            causes.append((cause, first, last))
    if not shares:
        log.skipped("that takes two scans of some size")
    elif len(causes) > len(shares) / 2:
        kind, _ = Counter(cause[:30] for cause, _, _ in causes).most_common(1)[0]
        cause, first, last = next(found for found in causes if found[0].startswith(kind))
        log.fault(
            drive.poses_path,
            f"does not lay scan {last} on scan {first} ({len(causes)} of {len(shares)} pairs "
            f"fail): {cause}.",
        )
    elif causes:
        cause, first, last = causes[0]
        log.warn(drive.poses_path, f"may not lay scan {last} on scan {first}: {cause}.")
    elif max(shares) < _LEAST_SHARE:
        log.fault(
            drive.poses_path,
            f"lays at most {max(shares):.0%} of a scan on its neighbour: the poses are of another "
            "drive, or the scans are out of order.",
        )
    else:
        log.passed(
            f"{np.mean(shares):.0%} of points fall on the earlier scan's surfaces in "
            f"{counted(len(shares), 'pair')}, and no other motion does clearly better"
        )


def _pairs(drive: SequenceUnderCheck, poses: Array) -> list[tuple[int, int]]:
    """Pairs between which the vehicle moved, if there are any."""
    scans, position = drive.files["scan"], poses[:, :3, 3]
    travel_m = np.append(0, np.linalg.norm(np.diff(position, axis=0), axis=1).cumsum())
    far_enough = np.searchsorted(travel_m, travel_m + PAIR_TRAVEL_M)
    pairs = [(n, min(int(far_enough[n]), n + PAIR_FRAMES, len(poses) - 1)) for n in scans]
    pairs = [(first, last) for first, last in pairs if last > first and last in scans]
    moving = [(first, last) for first, last in pairs if travel_m[last] - travel_m[first] > 1]
    return spread(moving or pairs, PAIRS)


def _thinned(drive: SequenceUnderCheck, frame: int) -> Array:
    points = drive.points_lidar(frame, at_camera=False)
    if (classes := drive.scan(frame).classes) is not None:
        points = points[classes < _FIRST_MOVING_CLASS]
    return np.asarray(points[thinned(points)])


def _judge(pair: ScanPair, drive: SequenceUnderCheck, given: Array) -> tuple[float, str | None]:
    """The share of points that the given motion places, and the cause if it is wrong."""
    share, mistakes = pair.fits(given).mean(), _mistakes(drive, given)
    if (best := pair.better_than(given, mistakes.values())) is None:
        return share, None
    named = next((cause for cause, T in mistakes.items() if alike(T, best)), None)
    return share, named or _difference(given, best)


def _mistakes(drive: SequenceUnderCheck, given: Array) -> dict[str, Array]:
    """What the motion would really be, by each common mistake."""
    mirror = np.diag([*MIRROR_Y, 1])
    mistakes = {
        "the poses are inverted, or the scans are turned half round or in reverse": invert(given),
        "poses and scans differ in handedness: one of them has y to the right": (
            mirror @ given @ mirror
        ),
    }
    if drive.layout == "odometry":
        T = next(iter(drive.calibrations.values())).T_cam0_lidar
        mistakes["the poses are the LiDAR's, where KITTI's are camera 0's"] = T @ given @ invert(T)
    return mistakes


def _difference(given: Array, best: Array) -> str:
    given_m, best_m = (np.linalg.norm(T[:3, 3]) for T in (given, best))
    if abs(given_m - best_m) > 0.1 + 0.05 * best_m:
        return (
            f"the poses' scale is wrong, or they belong to other frames: they move {given_m:.2f} m "
            f"where the scans move {best_m:.2f} m"
        )
    error = invert(best) @ given
    return (
        "the poses are out of step with the scans, or the calibration is wrong: they are "
        f"{np.linalg.norm(error[:3, 3]):.2f} m and {angle_deg(error):.1f} degrees off"
    )
