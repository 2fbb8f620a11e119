"""Checks that every layout needs: each file is there and whole, and the counts agree."""

import codecs
import io
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import PARTIAL
from kitti_carla_ros.datasets.kitti.folders import IMAGE_SUFFIXES, list_frames
from kitti_carla_ros.datasets.kitti.images import MAX_IMAGE_BYTES
from kitti_carla_ros.datasets.kitti.scans import POINT_BYTES
from kitti_carla_ros.datasets.kitti.text import read_lines
from kitti_carla_ros.datasets.readers.kitti import KittiReader
from kitti_carla_ros.system.limited import read_limited
from kitti_carla_ros.system.progress import progress

_PNG_END = b"IEND\xaeB`\x82"


def gather(
    reader: KittiReader, required: Collection[str] = (), sparse: Collection[str] = ()
) -> SequenceUnderCheck:
    """Lists and tests a sequence's numbered files. Only `sparse` streams may skip frames."""
    drive = SequenceUnderCheck(reader, log := Log(reader.name))
    patterns, digits = reader.patterns, reader.digits
    reader.files = defaultdict(dict)
    with log.checking("files"):
        for stream, pattern in patterns.items():
            drive.files[stream] = _numbered(log, reader.folder / pattern, digits)
        drive.frames = reader.frames = reader.all_frames
        if not drive.frames:
            log.fault(drive.folder, "holds no scan and no image; the copy is incomplete.")
            return drive
        for stream, files in drive.files.items():
            missing = [n for n in drive.frames if n not in files]
            if missing and (files or stream in required) and stream not in sparse:
                path = drive.folder / patterns[stream].replace("*", f"{missing[0]:0{digits}d}")
                log.fault(
                    path,
                    f"is missing ({len(missing):,} of {counted(len(drive.frames), 'frame')} lack "
                    "this file); a sensor dropped data, or the copy is incomplete.",
                )
        if drive.layout != "object" and drive.frames[-1] != len(drive.frames) - 1:
            first = next(i for i, n in enumerate(drive.frames) if i != n)
            log.fault(
                drive.folder,
                f"has no frame {first}: numbers must run from 0 without a hole, or readers pair "
                "the later frames with the wrong poses and times.",
            )
        _check_scan_sizes(drive)
        _check_images(drive)
        total = sum(map(len, drive.files.values()))
        log.passed(f"{counted(len(drive.frames), 'frame')} in {counted(total, 'whole file')}")
    return drive


def _numbered(log: Log, pattern: Path, digits: int) -> dict[int, Path]:
    files, strays = list_frames(pattern)
    for path in pattern.parent.glob(f"*{PARTIAL}"):
        log.fault(path, "was left by an interrupted run; run the conversion again.")
    for path in strays:
        log.fault(path, f"is misnamed: readers ask for {digits} digits, one file a frame.")
    named = {n: pattern.name.replace("*", f"{n:0{digits}d}") for n in files}
    odd = [path for n, path in files.items() if path.name != named[n]]
    widths = {len(path.stem) for path in files.values()}
    if odd and len(widths) > 1:
        log.fault(odd[0], f"is misnamed: readers ask for {digits} digits, and sort by name.")
    elif odd and odd[0].suffix != pattern.suffix:
        log.warn(odd[0], f"is no {pattern.suffix} file, which pykitti and OpenPCDet ask for.")
    elif odd:
        log.warn(
            odd[0], f"has not the {digits} digits that KITTI's devkit and mmdetection3d ask for."
        )
    return files


def _check_scan_sizes(drive: SequenceUnderCheck) -> None:
    log, scans, counts = drive.log, drive.files["scan"], {}
    for frame, path in list(scans.items()):
        if path.suffix != ".bin":
            return
        del scans[frame]
        with log.checking("files"):
            points, rest = divmod(path.stat().st_size, POINT_BYTES)
            if rest or not points:
                log.fault(
                    path,
                    "is not a whole number of 16-byte points: it is cut short, or has other fields."
                    if rest
                    else "is empty: the LiDAR gave nothing, or the disk was full.",
                )
                continue
            scans[frame], counts[frame] = path, points
            for stream, point_bytes in (("point_labels", 4), ("point_times", 4), ("skewed", 16)):
                other = drive.files[stream].get(frame)
                if other and (size := other.stat().st_size) != points * point_bytes:
                    del drive.files[stream][frame]
                    log.fault(
                        other,
                        f"has {size // point_bytes} entries for {points} points: the scan was "
                        "filtered afterwards, or the file belongs to another frame.",
                    )
    # The object layout's neighbours may be of different drives.
    for frame, points in counts.items() if drive.layout != "object" else ():
        beside = [counts[n] for n in (frame - 1, frame + 1) if n in counts]
        if beside and points < 0.6 * min(beside):
            log.warn(
                scans[frame],
                f"has {points} points beside scans of {min(beside)}: it is part of a sweep.",
            )


def _check_images(drive: SequenceUnderCheck) -> None:
    log, sizes = drive.log, drive.image_sizes_wh
    for stream, files in drive.files.items():
        for frame, path in progress(
            list(files.items()), f"checking {stream}", len(files), "images"
        ):
            if path.suffix.lower() not in IMAGE_SUFFIXES:
                break
            del files[frame]
            with log.checking("files"):
                (width, height), deep = verified_image(path)
                # The object benchmark mixes days, whose images differ by a few pixels.
                peer = frame if drive.layout == "object" else next(iter(sizes), frame)
                expected = sizes.get(peer, (width, height))
                if (width, height) != expected:
                    log.fault(
                        path,
                        f"is {width}x{height} among images of {expected[0]}x{expected[1]}: it was "
                        "resized or cropped, and the calibration cannot fit both.",
                    )
                elif "depth" in stream and not deep and drive.layout != "kitti_carla":
                    log.fault(path, "has 8 bits; KITTI's depth is 16 bits of metres x 256.")
                else:
                    files[frame], sizes[frame] = path, expected


def verified_image(path: Path) -> tuple[tuple[int, int], bool]:
    """An image's size, and whether it has 16 bits. A PNG's checksums are tested."""
    data = read_limited(path, MAX_IMAGE_BYTES, "an image")
    is_png = path.suffix.lower() == ".png"
    try:
        with Image.open(io.BytesIO(data), formats=["PNG" if is_png else "JPEG"]) as image:
            if is_png:
                image.verify()
            else:
                image.load()
            if not is_png or data.endswith(_PNG_END):
                return image.size, image.mode.startswith("I")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        pass
    raise KittiCarlaError(
        f"{path}: is not a whole {'PNG' if is_png else 'JPEG'}: it is damaged, cut short, or of "
        "another format."
    )


def one_per_frame(drive: SequenceUnderCheck, path: Path, count: int, noun: str) -> bool:
    """Checks that a file has an entry for each frame, and returns whether it has."""
    frames = drive.frames[-1] + 1 if drive.frames else 0
    if count != frames and drive.frames:
        drive.log.fault(
            path,
            f"has {counted(count, noun)} for {counted(frames, 'frame')}: a line or a frame was "
            "lost, so the two may be out of step.",
        )
    return count == frames > 0


def check_times(
    drive: SequenceUnderCheck, path: Path, times_s: Array, of_sweeps: bool = False
) -> bool:
    """Checks that the times rise, in seconds, one a frame. Returns whether they can be used."""
    steps = np.diff(times_s)
    if (steps <= 0).any():
        drive.log.fault(
            path,
            f"does not rise at entry {np.argmax(steps <= 0) + 2}: frames are doubled or out of "
            "order, or the times are rounded too coarsely.",
        )
        return False
    if len(steps) and np.median(steps) > 50:
        drive.log.fault(path, f"steps by {np.median(steps):g}; the unit must be seconds.")
        return False
    # The instant of a camera with a rate of its own may lie anywhere in its sweep.
    period_s = None if of_sweeps else drive.reader.uneven_period_s
    if (
        len(steps)
        and (long := steps > (2 * period_s if period_s else 1.6 * np.median(steps))).any()
    ):
        drive.log.warn(
            path,
            f"has {counted(long.sum(), 'gap')}, the first before frame {np.argmax(long) + 1}: "
            "frames were dropped, or left out on purpose.",
        )
    return one_per_frame(drive, path, len(times_s), "time")


def check_spacing(log: Log, path: Path, reader: str, blank_end_allowed: bool = False) -> None:
    """Warns of blank lines and stray spaces, on which readers that split on one space fail."""
    lines = read_lines(path)
    while blank_end_allowed and lines and not lines[-1]:
        lines.pop()
    if path.read_bytes().startswith(codecs.BOM_UTF8):
        log.warn(path, f"starts with a byte-order mark, on which {reader} fails.")
    elif any(not line.strip() for line in lines):
        log.warn(path, f"has a blank line, on which {reader} fails.")
    elif any(line != " ".join(line.split()) for line in lines):
        log.warn(path, f"has a trailing or doubled space, on which {reader} fails.")
