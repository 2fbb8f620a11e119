"""Labels against themselves, and against the points."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.sequence import SCAN_REPAIRS, SequenceUnderCheck, above_ground, spread
from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.datasets.kitti.labels import (
    DONT_CARE,
    Box2d,
    Label,
    alpha_of,
    image_box,
    wrap_angle,
)

LABELS = 400
FRAMES = 16
REACH_M = 45.0
_FLOOR_M = 0.5
MARGIN_M = 0.15
_FIELD_RIM_RAD = math.radians(2)


def _lowered(label: Label) -> Label:
    x, y, z = label.location_cam0
    return dataclasses.replace(label, location_cam0=(x, y + label.size_hwl[0] / 2, z))


def _resized(*order: int) -> Callable[[Label], Label]:
    def repair(label: Label) -> Label:
        height, width, length = (label.size_hwl[i] for i in order)
        return dataclasses.replace(label, size_hwl=(height, width, length))

    return repair


def _turned(sign: int, by: float) -> Callable[[Label], Label]:
    return lambda label: dataclasses.replace(label, rotation_y=sign * label.rotation_y + by)


_REPAIRS: dict[str, Callable[[Label], Label]] = {
    "locations are box centres, where KITTI's are the middle of the bottom face": _lowered,
    "sizes are length, width, height, where KITTI's are height, width, length": _resized(2, 1, 0),
    "rotation_y is a quarter turn out: it is the LiDAR's yaw, or width and length are swapped": (
        _turned(1, math.pi / 2)
    ),
    "rotation_y has the wrong sign": _turned(-1, 0),
    "sizes are half extents, as CARLA gives them": lambda label: dataclasses.replace(
        label, size_hwl=(2 * label.size_hwl[0], 2 * label.size_hwl[1], 2 * label.size_hwl[2])
    ),
}


def _objects(drive: SequenceUnderCheck, frame: int) -> list[Label]:
    labels = drive.labels.get(frame, [])
    return [label for label in labels if label.type != DONT_CARE and min(label.size_hwl) > 0]


def check_projections(drive: SequenceUnderCheck) -> None:
    """Alpha and the 2D box repeat what the 3D box says, so they must agree with it."""
    log, frames = drive.log, drive.calibrated("labels", "left")
    sample = spread(((n, label) for n in frames for label in _objects(drive, n)), LABELS)
    if not sample:
        log.skipped("no object has a usable calibration and image")
        return

    given = np.array([_overlap(drive, frame, label) for frame, label in sample])
    cause = _projection_cause(drive, sample, given)
    if cause or np.median(given) < 0.35:
        log.fault(
            drive.files["labels"][sample[int(np.argmin(given))][0]],
            f"3D boxes project beside their 2D boxes (mean overlap {given.mean():.2f}): "
            f"{cause or 'they are not in camera 0, or the calibration is wrong'}.",
        )
        return
    astray = [
        frame
        for frame, label in sample
        if label.alpha != -10
        and abs(wrap_angle(label.alpha - alpha_of(label.location_cam0, label.rotation_y))) > 0.1
    ]
    if len(astray) > len(sample) / 5:
        log.fault(
            drive.files["labels"][astray[0]],
            f"alpha is not rotation_y - atan2(x, z) in {len(astray)} of {len(sample)} labels: one "
            "of the two has the wrong sign or origin.",
        )
    log.passed(
        f"alpha agrees, and 2D boxes overlap the projected 3D boxes by {given.mean():.2f} in "
        f"{counted(len(sample), 'label')}"
    )


def _projection_cause(
    drive: SequenceUnderCheck, sample: list[tuple[int, Label]], given: Array
) -> str | None:
    # KITTI's 2D boxes hug a person's body, so only vehicles can tell.
    voters = [i for i, (_, label) in enumerate(sample) if not label.type.startswith(("Ped", "Per"))]
    before, gains = given[voters], {}
    if (before < 0.8).sum() < 3:
        return None
    for cause, repair in _REPAIRS.items():
        after = np.array([_overlap(drive, sample[i][0], repair(sample[i][1])) for i in voters])
        better, worse = (
            (after > np.maximum(before + 0.15, 0.85)).sum(),
            (before > after + 0.15).sum(),
        )
        if better >= max(3, len(voters) / 5, 4 * worse):
            gains[cause] = after.mean()
    return max(gains, key=lambda cause: gains[cause], default=None)


def _overlap(drive: SequenceUnderCheck, frame: int, label: Label) -> float:
    P, size_wh = drive.calibrations[frame].P_left, drive.image_sizes_wh[frame]
    seen = image_box(label.corners_cam0(), P, size_wh)
    if seen is None:
        return 0.0
    a, b = seen[0], label.box_2d
    shared = _area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared / (_area(a) + _area(b) - shared)


def _area(box: Box2d) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _judged(drive: SequenceUnderCheck, frame: int) -> list[Label]:
    """The objects that a LiDAR cannot have missed."""
    return [
        label
        for label in _objects(drive, frame)
        if label.occluded in (0, 1) and math.hypot(*label.location_cam0) < REACH_M
    ]


def check_points_in_boxes(drive: SequenceUnderCheck) -> None:
    log, counts, frame_of, voters = drive.log, [], [], 0
    better: Counter[str] = Counter()
    worse: Counter[str] = Counter()
    frames = [n for n in drive.calibrated("labels", "scan") if _judged(drive, n)]
    for frame in spread(frames, FRAMES):
        for given, repaired, in_field in _counts(drive, frame):
            voters += 1
            if given or in_field:
                counts.append(given)
                frame_of.append(frame)
            better.update(cause for cause, n in repaired.items() if n > 1.3 * given + 5)
            worse.update(cause for cause, n in repaired.items() if given > 1.3 * n + 5)
    named = [c for c, votes in better.most_common() if votes >= max(3, voters / 3, 4 * worse[c])]
    if not counts and not named:
        log.skipped(f"no usable scan has an unhidden object in its field within {REACH_M:.0f} m")
        return
    empty = counts.count(0)
    path = drive.files["labels"][frame_of[int(np.argmin(counts))] if counts else frames[0]]
    if named:
        log.fault(
            path,
            f"{better[named[0]]} of {voters} boxes hold far more points if one assumes that "
            f"{named[0]}.",
        )
    elif empty > max(1, len(counts) / 3):
        log.fault(
            path,
            f"{empty} of {len(counts)} unhidden boxes hold no point: the labels are of other "
            "frames or axes, or the LiDAR passes through these objects.",
        )
    else:
        log.passed(
            f"{len(counts) - empty} of {counted(len(counts), 'unhidden object')} within "
            f"{REACH_M:.0f} m hold points, {np.median(counts):.0f} in the median"
        )


def _counts(drive: SequenceUnderCheck, frame: int) -> list[tuple[int, dict[str, int], bool]]:
    """Each box's points as it is and by each common mistake, and whether the LiDAR faces it."""
    T_cam0_lidar = drive.calibrations[frame].T_cam0_lidar

    def standing(number: int) -> Array:
        points = drive.points_lidar(number)
        return np.asarray(points[above_ground(points)])

    own = standing(frame)
    clouds = {"": own} | {cause: own * factors for cause, factors in SCAN_REPAIRS.items()}
    for step, word in ((-1, "before"), (1, "after")):
        if frame + step in drive.files["scan"]:
            clouds[f"each label file belongs to the scan {word} its own"] = standing(frame + step)
    clouds = {cause: transform_points(T_cam0_lidar, points) for cause, points in clouds.items()}
    as_given = clouds.pop("")
    scan = drive.points_lidar(frame)
    whole, azimuths = transform_points(T_cam0_lidar, scan), np.arctan2(scan[:, 1], scan[:, 0])

    counts = []
    for label in _judged(drive, frame):
        repaired = {cause: _count(label, points) for cause, points in clouds.items()}
        # Only repairs that keep the volume, because a larger box always holds more.
        for cause, repair in list(_REPAIRS.items())[:-1]:
            repaired[cause] = _count(repair(label), as_given)
        # A lone ring on an object is the lowest thing in its square, and so passes for ground.
        clear_of_the_floor = whole[whole[:, 1] < label.location_cam0[1] - _FLOOR_M]
        given = _count(label, as_given) or _count(label, clear_of_the_floor)
        x, y, _, _ = drive.calibrations[frame].T_lidar_cam0 @ (*label.location_cam0, 1)
        aside = math.atan2(y, x) - azimuths
        in_field = (aside > _FIELD_RIM_RAD).any() and (aside < -_FIELD_RIM_RAD).any()
        counts.append((given, repaired, bool(in_field)))
    return counts


def _count(label: Label, points_cam0: Array) -> int:
    near = np.abs(points_cam0[:, 2] - label.location_cam0[2]) < max(label.size_hwl)
    return int(label.contains(points_cam0[near], MARGIN_M).sum())
