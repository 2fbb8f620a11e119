"""Holds a dataset against its manifest."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

from kitti_carla_ros.check.discovery import Dataset
from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import files_in
from kitti_carla_ros.datasets.inventory import changes, losses
from kitti_carla_ros.datasets.kitti.folders import poses_file
from kitti_carla_ros.datasets.layouts import KITTI_LAYOUTS
from kitti_carla_ros.datasets.manifest import NAME, inventory_of


def cure(dataset: Dataset | None, layout: str, damaged: bool = True) -> str:
    """How to get back a layout's lost or damaged files."""
    if dataset is None or not dataset.manifest:
        return "Copy it again, or convert its bag into a new folder."
    if "campaign" in dataset.manifest:  # `convert` knows nothing of the merge
        return "Copy it again, or generate the campaign into a new folder."
    restore = f"{_convert(dataset, layout)} restores lost files."
    if layout == "rosbag":  # its files fit only those that the same release wrote
        return f"Move {dataset.root / layout} away; {restore}"
    return f"Move what is named here away; {restore}" if damaged else restore


def check_manifest(dataset: Dataset) -> Log:
    log, manifest, path = Log(dataset.name), dataset.manifest, dataset.root / NAME
    with log.checking("manifest"):
        if dataset.unreadable:
            raise KittiCarlaError(dataset.unreadable)
        if (status := manifest["status"]) != "finished":
            unfinished = [name for name, own in manifest["layouts"].items() if not own["finished"]]
            again = _convert(dataset, ",".join(unfinished or manifest["layouts"]))
            again = "`kitti-carla generate` again" if "campaign" in manifest else again
            log.fault(
                path,
                f"says {status!r}, not 'finished': the run was interrupted or wrote nothing. "
                f"{again} resumes it.",
            )
            return log
        for layout in dataset.part.parts[:1] or manifest["layouts"]:
            _check_layout(dataset, layout, log)
        _check_links(dataset, log)
        if gaps := manifest.get("gaps"):
            log.warn(
                path, f"lists {counted(len(gaps), 'dropped frame')}; first: {gaps[0]['reason']}."
            )
        log.passed("finished, and what it lists is there")
    return log


def _convert(dataset: Dataset, layouts: str) -> str:
    command = f"kitti-carla convert BAG --out {shlex.quote(str(dataset.root))} --layouts {layouts}"
    return f"`{command}`, with any other flags that made it,"


def _check_layout(dataset: Dataset, layout: str, log: Log) -> None:
    root, manifest = dataset.root, dataset.manifest
    lost, damaged = (cure(dataset, layout, damaged) for damaged in (False, True))
    drives = [drive for drive in dataset.drives if drive.layout == layout]
    whole = len(dataset.part.parts) <= 1
    if whole and not drives and layout in KITTI_LAYOUTS:
        log.fault(root / NAME, f"lists the {layout} layout, which is not there. {lost}")
    counts = {entry.get("frames_written") for entry in manifest.get("drives") or [manifest]}
    # A sequence that a user has put beside a recording's own has a length of its own.
    if layout != "object" and None not in counts and ("drives" in manifest or len(drives) == 1):
        for drive in drives:
            if len(drive.frames) not in counts:
                written = " or ".join(map(str, sorted(counts)))
                log.fault(
                    drive.folder, f"has {len(drive.frames)} frames, but {written} were written."
                )
    inventory = inventory_of(manifest, layout)
    asked = {p: stream for p, stream in inventory.items() if Path(p).is_relative_to(dataset.part)}
    for files, text in losses(root, asked):
        log.fault(files, f"{text}. {lost}")
    for files, text in changes(root, asked):
        log.fault(files, f"{text}. {damaged}")
    if not inventory:  # format 1, whose facts imply the main streams
        if whole and layout != "object" and 0 < len(drives) < len(manifest.get("drives", ())):
            sequences = f"{len(drives)} of its {len(manifest['drives'])} sequences"
            log.fault(root / layout, f"has {sequences}. {lost}")
        for drive in drives:
            for text in _implied_losses(drive, manifest):
                log.fault(drive.folder, f"{text}. {lost}")


def _implied_losses(drive: SequenceUnderCheck, manifest: dict[str, Any]) -> list[str]:
    settings = manifest.get("settings")
    cameras = settings.get("cameras") if isinstance(settings, dict) else None
    stereo = isinstance(cameras, dict) and cameras.get("enabled")
    found = [
        f"has lost all of its {stream} files"
        for stream in ("scan", *(("left", "right") if stereo else ()))
        if not drive.files.get(stream) and not drive.log.failed("files")
    ]
    posed = drive.layout == "odometry" and manifest.get("poses", "simulator" in manifest)
    if posed and poses_file(drive.folder.resolve()) is None:
        found.append("was written with poses, and has none")
    options = manifest["layouts"][drive.layout].get("options", {})
    if drive.layout == "object" and isinstance(stride := options.get("object_stride"), int):
        samples = len(range(0, manifest.get("frames_written", 0), max(stride, 1)))
        if len(drive.frames) != samples:
            found.append(f"has {len(drive.frames)} of its {samples} samples")
    return found


def _check_links(dataset: Dataset, log: Log) -> None:
    """Warns of files that earlier releases shared between layouts. A backup's links are no harm."""
    root = dataset.root
    names: dict[tuple[int, int], list[Path]] = defaultdict(list)
    for layout in dataset.manifest["layouts"]:
        for path in files_in(root / layout):
            if (status := path.stat()).st_nlink > 1:
                names[status.st_dev, status.st_ino].append(path)
    shared = [
        paths
        for paths in names.values()
        if len({path.relative_to(root).parts[0] for path in paths}) > 1
        and any(path.is_relative_to(root / dataset.part) for path in paths)
    ]
    if shared:
        log.warn(
            shared[0][0],
            f"is the same file as {shared[0][-1]}, so editing one changes the other; layouts share "
            f"{counted(len(shared), 'file')} by hard links. `cp -r {shlex.quote(str(root))} NEW` "
            "makes a copy without them.",
        )
