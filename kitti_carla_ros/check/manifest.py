"""Compares a dataset with its manifest."""

import shlex
from collections import defaultdict
from pathlib import Path

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import files_in
from kitti_carla_ros.datasets.inventory import changes, losses
from kitti_carla_ros.datasets.kitti.folders import poses_file
from kitti_carla_ros.datasets.layouts import KITTI_LAYOUTS
from kitti_carla_ros.datasets.manifest import NAME, Manifest
from kitti_carla_ros.datasets.readers.search import Root


def cure(root: Root | None, layout: str, damaged: bool = True) -> str:
    """How to get back a layout's lost or damaged files."""
    if root is None or root.manifest is None:
        return "Copy it again, or convert its bag into a new folder."
    if root.manifest.campaign is not None:  # `convert` knows nothing of the merge
        return "Copy it again, or generate the campaign into a new folder."
    restore = f"{_convert(root, layout)} restores lost files."
    if layout == "rosbag":  # its files fit only those that the same release wrote
        return f"Move {root.folder / layout} away; {restore}"
    return f"Move what is named here away; {restore}" if damaged else restore


def check_manifest(root: Root, drives: list[SequenceUnderCheck]) -> Log:
    """`drives` are the sequences that were found in its layouts' folders."""
    log, manifest, path = Log(root.name), root.manifest, root.folder / NAME
    with log.checking("manifest"):
        if manifest is None:
            raise KittiCarlaError(root.unreadable)
        finished = [name for name, own in manifest.layouts.items() if own.status == "finished"]
        # Otherwise only a layout that was added later is unfinished, and the others are sound.
        if manifest.status != "finished" and len(finished) in (0, len(manifest.layouts)):
            again = _convert(root, ",".join(manifest.layouts))
            again = again if manifest.campaign is None else "`kitti-carla generate` again"
            log.fault(
                path,
                f"says {manifest.status!r}, not 'finished': the run was interrupted or wrote "
                f"nothing. {again} resumes it.",
            )
            return log
        for layout in root.part.parts[:1] or manifest.layouts:
            if layout in finished:
                own = [drive for drive in drives if drive.layout == layout]
                _check_layout(root, manifest, layout, own, log)
            elif manifest.is_abandoned(root.folder, layout):
                log.warn(path, f"lists the {layout} layout, which failed and was deleted.")
            else:
                log.fault(
                    root.folder / layout,
                    f"is unfinished: its conversion failed or was interrupted. "
                    f"{_convert(root, layout)} resumes it; or delete that folder.",
                )
        _check_links(root, manifest, log)
        if gaps := manifest.gaps:
            log.warn(path, f"lists {counted(len(gaps), 'dropped frame')}; first: {gaps[0].reason}.")
        if manifest.degradation:
            log.warn(
                path,
                "lists under `degradation` the faults that --degrade added, so findings on this "
                "dataset's measurements may be on purpose.",
            )
        log.passed("finished, and what it lists is there")
    return log


def _convert(root: Root, layouts: str) -> str:
    command = f"kitti-carla convert BAG --out {shlex.quote(str(root.folder))} --layouts {layouts}"
    return f"`{command}`, with any other flags that made it,"


def _check_layout(
    root: Root, manifest: Manifest, layout: str, drives: list[SequenceUnderCheck], log: Log
) -> None:
    lost, damaged = (cure(root, layout, damaged) for damaged in (False, True))
    whole = len(root.part.parts) <= 1
    if whole and not drives and layout in KITTI_LAYOUTS:
        log.fault(root.folder / NAME, f"lists the {layout} layout, which is not there. {lost}")
    counts = {drive.frames_written for drive in manifest.drives} or {manifest.frames_written}
    # A sequence that a user has put beside a recording's own has a length of its own.
    if layout != "object" and any(counts) and (manifest.drives or len(drives) == 1):
        for drive in drives:
            if len(drive.frames) not in counts:
                written = " or ".join(map(str, sorted(counts)))
                log.fault(
                    drive.folder, f"has {len(drive.frames)} frames, but {written} were written."
                )
    inventory = manifest.layouts[layout].streams
    asked = {p: stream for p, stream in inventory.items() if Path(p).is_relative_to(root.part)}
    for files, text in losses(root.folder, asked):
        log.fault(files, f"{text}. {lost}")
    for files, text in changes(root.folder, asked):
        log.fault(files, f"{text}. {damaged}")
    if not inventory:  # format 1, whose facts imply the main streams
        if whole and layout != "object" and 0 < len(drives) < len(manifest.drives):
            sequences = f"{len(drives)} of its {len(manifest.drives)} sequences"
            log.fault(root.folder / layout, f"has {sequences}. {lost}")
        for drive in drives:
            for text in _implied_losses(drive, manifest):
                log.fault(drive.folder, f"{text}. {lost}")


def _implied_losses(drive: SequenceUnderCheck, manifest: Manifest) -> list[str]:
    """What a sequence lacks that the settings in a manifest of format 1 say it had."""
    cameras = manifest.settings.get("cameras")
    stereo = isinstance(cameras, dict) and cameras.get("enabled")
    found = [
        f"has lost all of its {stream} files"
        for stream in ("scan", *(("left", "right") if stereo else ()))
        if not drive.files[stream] and not drive.log.failed("files")
    ]
    posed = drive.layout == "odometry" and (manifest.poses or manifest.simulator is not None)
    if posed and poses_file(drive.folder.resolve()) is None:
        found.append("was written with poses, and has none")
    options = manifest.layouts[drive.layout].options
    if drive.layout == "object" and isinstance(stride := options.get("object_stride"), int):
        samples = len(range(0, manifest.frames_written, max(stride, 1)))
        if len(drive.frames) != samples:
            found.append(f"has {len(drive.frames)} of its {samples} samples")
    return found


def _check_links(root: Root, manifest: Manifest, log: Log) -> None:
    """Warns of files that earlier releases shared between layouts. A backup's links are no harm."""
    folder = root.folder
    names: dict[tuple[int, int], list[Path]] = defaultdict(list)
    for layout in manifest.layouts:
        for path in files_in(folder / layout):
            if (status := path.stat()).st_nlink > 1:
                names[status.st_dev, status.st_ino].append(path)
    shared = [
        paths
        for paths in names.values()
        if len({path.relative_to(folder).parts[0] for path in paths}) > 1
        and any(path.is_relative_to(folder / root.part) for path in paths)
    ]
    if shared:
        log.warn(
            shared[0][0],
            f"is the same file as {shared[0][-1]}, so editing one changes the other; layouts share "
            f"{counted(len(shared), 'file')} by hard links. `cp -r {shlex.quote(str(folder))} NEW` "
            "makes a copy without them.",
        )
