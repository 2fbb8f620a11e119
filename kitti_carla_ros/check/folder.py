"""Finds every KITTI sequence below a folder, and runs every check on each."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kitti_carla_ros.check.boxes import check_points_in_boxes, check_projections
from kitti_carla_ros.check.depth import check_depth
from kitti_carla_ros.check.kitti_carla import open_kitti_carla
from kitti_carla_ros.check.log import Level, Log, counted
from kitti_carla_ros.check.motion import check_motion
from kitti_carla_ros.check.objects import open_object, open_tracking, tracking_sequences
from kitti_carla_ros.check.odometry import open_odometry
from kitti_carla_ros.check.pixels import check_pixels
from kitti_carla_ros.check.points import check_point_labels, check_scans
from kitti_carla_ros.check.raw import open_raw
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.stereo import check_stereo
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.inventory import changes, losses
from kitti_carla_ros.datasets.kitti.folders import poses_file
from kitti_carla_ros.datasets.layouts import KITTI_LAYOUTS, LAYOUTS
from kitti_carla_ros.datasets.manifest import NAME, inventory_of, read_manifest

# From a dataset's folder to its deepest sequence, as in odometry/sequences/00.
LEVELS = 3

# Each geometric check, and the streams without which it does not apply.
_GEOMETRY: dict[str, tuple[Callable[[SequenceUnderCheck], None], tuple[str, ...]]] = {
    "images": (check_pixels, ("left",)),
    "point labels": (check_point_labels, ("scan", "point_labels")),
    "scans against poses": (check_motion, ("scan",)),
    "left against right": (check_stereo, ("scan", "left", "right")),
    "LiDAR against depth": (check_depth, ("scan", "depth")),
    "2D against 3D boxes": (check_projections, ("labels",)),
    "points in boxes": (check_points_in_boxes, ("scan", "labels")),
}


@dataclass
class Result:
    folder: Path
    logs: list[Log] = field(default_factory=list)
    drives: list[SequenceUnderCheck] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # the manifest's

    def count(self, level: Level) -> int:
        return sum(log.count(level) for log in self.logs)

    @property
    def verdict(self) -> str:
        faults, warnings = (counted(self.count(level), level) for level in ("fault", "warning"))
        word = "FAILED" if self.count("fault") else "PASSED"
        return f"{word}: {faults}, {warnings}, {counted(self.count('passed'), 'check')} passed"


def find_drives(folder: Path) -> list[SequenceUnderCheck]:
    """Opens every sequence in or below a folder."""
    if not folder.is_dir():
        raise KittiCarlaError(f"{folder} is not a folder; name a dataset, a layout or a sequence.")
    return list(_find_drives(folder, folder, LEVELS + 1))


def check_folder(folder: Path) -> Result:
    result = Result(folder, drives=find_drives(folder))
    for drive in result.drives:
        _check_geometry(drive)
    _check_manifest(result)
    result.logs += [drive.log for drive in result.drives]
    if not result.drives and not result.logs:
        raise KittiCarlaError(
            f"{folder} holds no KITTI data: there is no velodyne, velodyne_points, calib, label_2 "
            "or frames folder in it or below it. For a bag, run `kitti-carla convert` first."
        )
    return result


def _find_drives(top: Path, folder: Path, levels: int) -> Iterator[SequenceUnderCheck]:
    names = set(os.listdir(folder))
    name = str(folder.relative_to(top)) if folder != top else top.resolve().name
    part = folder.resolve().name in ("training", "testing")
    if "velodyne_points" in names or (folder / "oxts/data").is_dir():
        yield open_raw(folder, Log(name))
    elif any(folder.glob("frames/frame_*.ply")):
        yield open_kitti_carla(folder, Log(name))
    elif names & {"label_02", "image_02"} and (sequences := tracking_sequences(folder)):
        yield from (open_tracking(folder, s, Log(f"{name} {s}")) for s in sequences)
    elif names & {"label_2", "calib"} or (part and names & {"velodyne", "image_2"}):
        # An object layout keeps an empty testing folder for the detectors' sake.
        if any(folder.glob("*/*.*")) and (part or names & {"label_2", "velodyne", "image_2"}):
            yield open_object(folder, Log(name))
    elif "velodyne" in names or {"calib.txt", "times.txt"} <= names:
        yield open_odometry(folder, Log(name))
    elif levels:
        for child in sorted(folder / name for name in names if not name.startswith(".")):
            if child.is_dir() and os.access(child, os.R_OK | os.X_OK):
                yield from _find_drives(top, child, levels - 1)


def _check_geometry(drive: SequenceUnderCheck) -> None:
    log = drive.log
    with log.checking("scans"):
        check_scans(drive)
    for name, (check, streams) in _GEOMETRY.items():
        if not drive.having(*streams) or (check is check_motion and drive.layout == "object"):
            continue
        with log.checking(name):
            if "scan" in streams and log.failed("scans"):
                log.skipped("the scans have a fault of their own")
            else:
                check(drive)


def _check_manifest(result: Result) -> None:
    """Checks the manifest of the folder, or of the dataset that it is a part of."""
    log, folder = Log(NAME), result.folder.resolve()
    with log.checking("manifest"):
        for root in (folder, *list(folder.parents)[:LEVELS]):
            part_of = root == folder or folder.relative_to(root).parts[0] in LAYOUTS
            if part_of and (manifest := read_manifest(root)) is not None:
                result.remarks = manifest.get("remarks", [])
                _compare(result, root, manifest, log)
                break
    if log.findings:
        result.logs.append(log)


def _compare(result: Result, root: Path, manifest: dict[str, Any], log: Log) -> None:
    path, status = root / NAME, manifest.get("status")
    if status != "finished":
        cure = "generate` again" if "campaign" in manifest else "convert` on its bag"
        log.fault(
            path,
            f"says {status!r}, not 'finished': the run was interrupted or wrote nothing. "
            f"`kitti-carla {cure} resumes it.",
        )
        return
    written = manifest.get("frames_written")
    if root == result.folder.resolve():
        for layout in manifest.get("layouts", ()):
            found = any(drive.layout == layout for drive in result.drives)
            if not found and layout in KITTI_LAYOUTS:  # of others, only the files are counted
                log.fault(path, f"lists the {layout} layout, which is not there.")
    for drive in result.drives:
        alone = sum(other.layout == drive.layout for other in result.drives) == 1
        if alone and drive.layout != "object" and written not in (None, len(drive.frames)):
            log.fault(drive.folder, f"has {len(drive.frames)} frames, but {written} were written.")
    checked = result.folder.resolve()
    inventory = {
        pattern: stream
        for layout in manifest["layouts"]
        for pattern, stream in inventory_of(manifest, layout).items()
        if (root / pattern).is_relative_to(checked)
    }
    for files, loss in losses(root, inventory):
        log.fault(files, f"{loss}. `kitti-carla convert` on its bag restores lost files.")
    for files in changes(root, inventory):
        log.fault(files, "has changed since it was written: a file is damaged, or was edited.")
    _compare_format_1(result, manifest, log)
    if gaps := manifest.get("gaps"):
        log.warn(path, f"lists {counted(len(gaps), 'dropped frame')}; first: {gaps[0]['reason']}.")
    log.passed("finished, and what it lists is there")


def _compare_format_1(result: Result, manifest: dict[str, Any], log: Log) -> None:
    """Its layouts have no inventory, but its facts imply the main streams."""
    settings = manifest.get("settings")
    cameras = settings.get("cameras") if isinstance(settings, dict) else None
    stereo = isinstance(cameras, dict) and cameras.get("enabled")
    for drive in result.drives:
        if manifest["layouts"].get(drive.layout, {}).get("streams"):
            continue
        for stream in ("scan", *(("left", "right") if stereo else ())):
            if not drive.files.get(stream) and not drive.log.failed("files"):
                log.fault(drive.folder, f"has lost all of its {stream} files.")
        posed = drive.layout == "odometry" and manifest.get("poses", "simulator" in manifest)
        if posed and poses_file(drive.folder.resolve()) is None:
            log.fault(drive.folder, "was written with poses, and has none.")
        options = manifest["layouts"].get("object", {}).get("options", {})
        if drive.layout == "object" and isinstance(stride := options.get("object_stride"), int):
            samples = len(range(0, manifest.get("frames_written", 0), max(stride, 1)))
            if len(drive.frames) != samples:
                log.fault(drive.folder, f"has {len(drive.frames)} of its {samples} samples.")
