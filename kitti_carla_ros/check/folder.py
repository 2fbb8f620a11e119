"""Runs every check on all that lies in or below a folder."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from kitti_carla_ros.bags.verifying import verify_bag
from kitti_carla_ros.check.boxes import check_points_in_boxes, check_projections
from kitti_carla_ros.check.depth import check_depth
from kitti_carla_ros.check.euroc import check_euroc
from kitti_carla_ros.check.kitti_carla import check_kitti_carla
from kitti_carla_ros.check.log import Level, Log, counted
from kitti_carla_ros.check.manifest import check_manifest, cure
from kitti_carla_ros.check.motion import check_motion
from kitti_carla_ros.check.nuscenes import check_nuscenes
from kitti_carla_ros.check.objects import check_object, check_tracking
from kitti_carla_ros.check.odometry import check_odometry
from kitti_carla_ros.check.pixels import check_pixels
from kitti_carla_ros.check.points import check_point_labels, check_scans
from kitti_carla_ros.check.raw import check_raw
from kitti_carla_ros.check.readings import check_readings
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.stereo import check_stereo
from kitti_carla_ros.check.timing import check_timing
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import SIDES
from kitti_carla_ros.datasets.readers.search import Root, discover
from kitti_carla_ros.system.progress import progress

T = TypeVar("T")


def _check_rosbag(folder: Path, log: Log, cure: str) -> None:
    with log.checking("bag", cure):
        log.passed(f"{counted(verify_bag(folder), 'message')}, as its metadata states")


# For each of KITTI's layouts, the check of one sequence's files. It takes that layout's reader.
_SEQUENCES: dict[str, Callable[[Any], SequenceUnderCheck]] = {
    "odometry": check_odometry,
    "object": check_object,
    "tracking": check_tracking,
    "raw": check_raw,
    "kitti_carla": check_kitti_carla,
}
# For each layout, the check of its files that are not KITTI's. It takes the cure for damage too.
_OTHER_FILES: dict[str, Callable[[Path, Log, str], None]] = {
    "raw": check_readings,
    "nuscenes": check_nuscenes,
    "euroc": check_euroc,
    "rosbag": _check_rosbag,
}
# Each geometric check, and the streams without which it does not apply.
_GEOMETRY: dict[str, tuple[Callable[[SequenceUnderCheck], None], tuple[str, ...]]] = {
    "images": (check_pixels, ("left",)),
    "point labels": (check_point_labels, ("scan", "point_labels")),
    "scans against poses": (check_motion, ("scan",)),
    "images against scans": (check_timing, ("scan", "left")),
    "left against right": (check_stereo, ("scan", "left", "right")),
    "LiDAR against depth": (check_depth, ("scan", "left_depth")),
    "2D against 3D boxes": (check_projections, ("labels",)),
    "points in boxes": (check_points_in_boxes, ("scan", "labels")),
}


@dataclass
class Result:
    folder: Path
    logs: list[Log] = field(default_factory=list)
    drives: list[SequenceUnderCheck] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # the manifests'

    def count(self, level: Level) -> int:
        return sum(log.count(level) for log in self.logs)

    @property
    def verdict(self) -> str:
        faults, warnings = (counted(self.count(level), level) for level in ("fault", "warning"))
        word = "FAILED" if self.count("fault") else "PASSED"
        return f"{word}: {faults}, {warnings}, {counted(self.count('passed'), 'check')} passed"


def check_folder(folder: Path) -> Result:
    found, result, logs = discover(folder), Result(folder), []
    if not found.roots and not found.places:
        raise KittiCarlaError(
            f"{folder} holds no KITTI data: there is no velodyne, velodyne_points, calib, label_2, "
            "frames or mav0 folder in it or below it. For a bag, run `kitti-carla convert` first."
        )
    drives_below: dict[Root | None, list[SequenceUnderCheck]] = defaultdict(list)
    for place in progress(found.places, "checking", len(found.places), "folders"):
        drives = [_SEQUENCES[place.layout](r) for r in _shown(list(place.readers()), "files")]
        own = [drive.log for drive in drives] or [Log(place.name)]
        if check := _OTHER_FILES.get(place.layout):
            check(place.folder, own[0], cure(place.root, place.layout))
        for drive in _shown(drives, "geometry"):
            _check_geometry(drive)
        drives_below[place.root] += drives
        result.drives += drives
        logs += own
    for closed in found.closed:
        logs.append(log := Log(str(closed.relative_to(folder))))
        with log.checking("files"):
            log.warn(
                closed, "may not be read, so nothing in it is checked; change its permissions."
            )
    result.logs = [*(check_manifest(root, drives_below[root]) for root in found.roots), *logs]
    for root in found.roots:
        whose = f"{root.name}: " if len(found.roots) > 1 else ""
        result.remarks += (
            [whose + remark for remark in root.manifest.remarks] if root.manifest else []
        )
    return result


def _shown(sequences: list[T], what: str) -> Iterator[T]:
    return progress(sequences, f"checking {what}", len(sequences), "sequences")


def _leave_out_repeated_images(drive: SequenceUnderCheck) -> None:
    """They show another instant than their frames' scans, poses and labels."""
    repeated = drive.reader.repeated_images
    for stream, files in drive.files.items():
        for frame in repeated if stream.startswith(SIDES) else ():
            files.pop(frame, None)


def _check_geometry(drive: SequenceUnderCheck) -> None:
    log = drive.log
    with log.checking("times"):
        _leave_out_repeated_images(drive)
    with log.checking("scans"):
        check_scans(drive)
    for name, (check, streams) in _GEOMETRY.items():
        needs_poses = check in (check_motion, check_timing)
        if not drive.having(*streams) or (needs_poses and drive.layout == "object"):
            continue
        with log.checking(name):
            if "scan" in streams and log.failed("scans"):
                log.skipped("the scans have a fault of their own")
            else:
                check(drive)
