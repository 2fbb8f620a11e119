"""Checks of scans on their own, and of their point labels."""

import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck, require_sane, spread
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.semantic import NAMES

SCANS = 24
LABELLED_SCANS = 6
# Bounds on a scan's median range. KITTI's is about 10 m.
RANGE_M = (0.3, 150.0)
_SLAB_M = 0.5
_OUTDOORS_M = 8.0  # in a smaller room, a LiDAR that looks upwards may see no floor


def check_scans(drive: SequenceUnderCheck) -> None:
    log, ranges_m, inverted = drive.log, [], []
    for frame in spread(drive.having("scan"), SCANS):
        path = drive.files["scan"][frame]
        for stream in ("skewed", "point_times"):
            if other := drive.files[stream].get(frame):
                require_sane(other, np.fromfile(other, "<f4"))
        scan = drive.scan(frame)
        distances = np.linalg.norm(scan.points.astype(float), axis=1)
        if (distances == 0).mean() > 0.01:
            log.warn(path, "holds points at the origin; KITTI leaves out rays that hit nothing.")
        ranges_m.append(np.median(distances[distances > 0]) if distances.any() else 0)
        inverted.append(_is_upside_down(scan.points))
        low, high = (0, 0) if scan.intensity is None else np.percentile(scan.intensity, (0, 100))
        if low < -0.01:
            log.fault(path, "has negative reflectance: its points are not four float32 each.")
        elif not RANGE_M[0] < ranges_m[-1] < RANGE_M[1]:
            log.fault(path, f"has a median range of {ranges_m[-1]:.4g}; the unit must be metres.")
        elif high > 1.001:
            log.warn(
                path,
                f"has reflectance up to {high:.4g}; KITTI's runs from 0 to 1, which OpenPCDet's "
                "pretrained models expect.",
            )
    if sum(inverted) > len(inverted) / 2 and not log.failed("scans"):
        _report_upside_down(drive)
    if ranges_m:
        log.passed(f"median range {np.median(ranges_m):.1f} m in {counted(len(ranges_m), 'scan')}")


def _is_upside_down(points: Array) -> bool:
    """Whether a wide level surface lies above the LiDAR, and none below it."""
    points = points[:: len(points) // 20_000 + 1]
    # Beams near the horizon meet walls and trees at a few heights only, and would mimic a floor.
    steep = np.abs(points[:, 2]) > np.tan(np.radians(3.5)) * np.linalg.norm(points[:, :2], axis=1)
    above, below = _outermost_level(points[:, 2]), _outermost_level(-points[:, 2] * steep)
    if above.sum() < max(200, 0.2 * len(points)) or below.mean() > 0.02:
        return False
    return bool(np.quantile(np.linalg.norm(points[above, :2], axis=1), 0.9) > _OUTDOORS_M)


def _outermost_level(heights_m: Array) -> Array:
    """Marks the densest slab of positive heights, unless many points lie beyond it."""
    ordered = np.sort(heights_m[heights_m > 0.2])
    counts = np.searchsorted(ordered, ordered + _SLAB_M) - np.arange(len(ordered))
    low_m = ordered[counts.argmax()] if len(ordered) else np.inf
    slab = (heights_m >= low_m) & (heights_m < low_m + _SLAB_M)
    # A floor's points crowd into its slab, where those of walls and trees only thin out.
    return np.asarray(slab & (np.sum(heights_m > low_m + 1.5 * _SLAB_M) < 0.15 * slab.sum()))


def _report_upside_down(drive: SequenceUnderCheck) -> None:
    """It is a fault where an upright camera contradicts it. Else the LiDAR may hang that way."""
    calibration = next(iter(drive.calibrations.values()), None)
    upright = drive.files["left"] and calibration and calibration.T_cam0_lidar[1, 2] < -0.5
    (drive.log.fault if upright else drive.log.warn)(
        next(iter(drive.files["scan"].values())).parent,
        "has the ground above the LiDAR: the scans are upside down. KITTI's z points up.",
    )


def check_point_labels(drive: SequenceUnderCheck) -> None:
    log, agreements = drive.log, []
    for frame in spread(drive.having("scan", "point_labels"), LABELLED_SCANS):
        path = drive.files["point_labels"][frame]
        classes = drive.scan(frame).classes
        assert classes is not None
        if unknown := set(np.unique(classes).tolist()) - NAMES.keys():
            log.fault(
                path,
                f"has class {min(unknown)}, which SemanticKITTI lacks: these are CARLA's tags, or "
                "class and instance have changed places.",
            )
            continue
        if not classes.any():
            log.warn(path, "leaves every point unlabelled.")
        agreement, chance = _neighbours_alike(drive.points_lidar(frame), classes)
        agreements.append(agreement)
        if len(classes) > 1000 and chance < 0.9 and agreement < chance + 0.4 * (1 - chance):
            log.fault(
                path,
                f"gives only {agreement:.0%} of neighbouring points one class: the labels are in "
                "another order than the scan.",
            )
    if agreements:
        log.passed(f"known classes; {np.mean(agreements):.0%} of neighbouring points share theirs")


def _neighbours_alike(points: Array, classes: Array) -> tuple[float, float]:
    """The share of points whose neighbours have their class, and that share for random labels."""
    step = len(points) // 20_000 + 1
    points, classes = points[::step], classes[::step]
    # A dozen, because the very nearest is the next in the file and survives most reorderings.
    _, neighbours = KDTree(points).query(points[::10], k=min(12, len(points)))
    alike = classes[neighbours.reshape(len(neighbours), -1)] == classes[::10, None]
    shares = np.bincount(classes) / len(classes)
    return float(alike.mean()), float(shares @ shares)
