"""Checks the files of the object and tracking layouts, and their labels as text."""

import math
from collections import defaultdict
from pathlib import Path

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.raw import adopt_oxts
from kitti_carla_ros.check.rig import adopt_calibration, describe_calibration
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.structure import check_spacing, gather
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.folders import read_split, sample_key
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, TYPES, Label, parse_label
from kitti_carla_ros.datasets.kitti.text import read_lines, read_table
from kitti_carla_ros.datasets.readers.objects import ObjectReader, TrackingReader

_FRAMES_FOR_EVERY_CLASS = 10
_CALIB_ORDER = ["P0", "P1", "P2", "P3", "R0_rect", "Tr_velo_to_cam", "Tr_imu_to_velo"]


def check_object(reader: ObjectReader) -> SequenceUnderCheck:
    part = reader.folder.resolve().name
    drive = gather(reader, required=["calib", "left", *(["labels"] if part == "training" else [])])
    log = drive.log
    _check_calibrations(drive)
    for frame, path in drive.files["labels"].items():
        with log.checking("labels"):
            rows = [line.split() for line in read_lines(path)]
            labels = [_label(log, path, n, words) for n, words in enumerate(rows, 1) if words]
            drive.labels[frame] = [label for label in labels if label]
            ignored = [label.type == DONT_CARE for label in drive.labels[frame]]
            if ignored != sorted(ignored):
                log.fault(path, "has DontCare before an object; OpenPCDet then mismatches boxes.")
            check_spacing(log, path, "OpenPCDet")
    for path in drive.files["planes"].values():
        with log.checking("labels"):
            _check_plane(log, path)
    _describe_labels(drive)
    with log.checking("splits"):
        _check_splits(drive, ["test"] if part == "testing" else ["train", "val", "trainval"])
    return drive


def _check_calibrations(drive: SequenceUnderCheck) -> None:
    log, alike = drive.log, defaultdict(list)
    for frame, path in drive.files["calib"].items():
        with log.checking("calibration"):
            alike[tuple(read_lines(path)), path.stat().st_size].append(frame)
    for frames in alike.values():
        path = drive.files["calib"][frames[0]]
        with log.checking("calibration"):
            calibration = read_calibration(path)
            keys = [line.partition(":")[0].strip() for line in read_lines(path) if line.strip()]
            if keys[:7] != _CALIB_ORDER:
                log.fault(
                    path,
                    f"must have the lines {', '.join(_CALIB_ORDER)} in that order: detectors "
                    "read them by position.",
                )
            check_spacing(log, path, "a detector's reader", blank_end_allowed=True)
            adopt_calibration(drive, path, calibration, frames)
    with log.checking("calibration"):
        describe_calibration(drive)


def _check_plane(log: Log, path: Path) -> None:
    try:
        a, b, c, _ = map(float, read_lines(path)[3].split())
    except (IndexError, ValueError):
        log.fault(path, "must have a, b, c and d on its fourth line, where OpenPCDet reads them.")
    else:
        if not abs(b) > math.hypot(a, c):
            log.fault(path, "is not a road in camera 0, whose y points down.")


def _check_splits(drive: SequenceUnderCheck, names: list[str]) -> None:
    log, folder = drive.log, drive.folder.resolve().parent / "ImageSets"
    if not folder.is_dir():
        log.skipped("there is no ImageSets folder")
        return
    for name in ("train", "val", "test"):
        if not (folder / f"{name}.txt").exists():
            log.warn(folder / f"{name}.txt", "is missing; detectors open it even if it is empty.")
    known = {str(frame): frame for frame in drive.frames}
    sets = {}
    for path in (folder / f"{name}.txt" for name in names):
        entries = read_split(path) if path.exists() else []
        sets[path.stem] = set(map(sample_key, entries))
        for entry in entries:
            if sample_key(entry) not in known:
                log.fault(path, f"lists a frame that has no files: found {entry[:20]!r}.")
            elif drive.labels.get(known[sample_key(entry)]) == [] and not log.failed("labels"):
                log.fault(path, f"lists {entry}, whose empty label file crashes OpenPCDet.")
    for name in sets.keys() & {"train", "val"}:
        drive.splits[name] = [known[key] for key in sets[name] & known.keys()]
    if sets.get("train") == set():
        log.warn(folder / "train.txt", "lists no frame, so there is nothing to train on.")
    if shared := sets.get("train", set()) & sets.get("val", set()):
        log.fault(
            folder / "val.txt",
            f"shares {counted(len(shared), 'frame')} with train.txt, so validation scores leak.",
        )
    log.passed(", ".join(f"{len(ids):,} in {name}" for name, ids in sets.items()))


def check_tracking(reader: TrackingReader) -> SequenceUnderCheck:
    drive = gather(reader)
    log, folder = drive.log, reader.folder
    with log.checking("calibration"):
        path = reader.calibration_path(0)
        adopt_calibration(drive, path, read_calibration(path), drive.frames)
        describe_calibration(drive)
    with log.checking("poses"):
        if (path := reader.oxts_path).exists():
            adopt_oxts(drive, path, read_table(path, 30))
        else:
            log.skipped("there is no OXTS file")
    if (folder / "label_02").is_dir() or folder.resolve().name == "training":
        with log.checking("labels"):
            _check_tracks(drive, reader.labels_path)
            _check_seqmaps(drive, reader.sequence)
        _describe_labels(drive)
    return drive


def _check_seqmaps(drive: SequenceUnderCheck, sequence: str) -> None:
    for path in drive.folder.glob("evaluate_tracking.seqmap.*"):
        for words in map(str.split, read_lines(path)):
            listed = words[:1] == [sequence] and drive.frames
            if listed and words[-1].lstrip("0") != str(drive.frames[-1] + 1):
                drive.log.fault(path, f"gives TrackEval the wrong length for sequence {sequence}.")


def _check_tracks(drive: SequenceUnderCheck, path: Path) -> None:
    log, seen = drive.log, set()
    drive.labels = {frame: [] for frame in drive.frames}
    drive.files["labels"] = dict.fromkeys(drive.frames, path)
    for number, words in enumerate((line.split() for line in read_lines(path)), 1):
        if not words or not (label := _label(log, path, number, words[2:], most_truncated=2)):
            continue
        if not words[0].isdecimal() or not words[1].removeprefix("-").isdecimal():
            log.fault(path, f"line {number} does not start with a frame and a track id.")
            continue
        frame, track = int(words[0]), int(words[1])
        if drive.frames and frame > drive.frames[-1]:
            log.fault(
                path, f"line {number} labels frame {frame}, past the last; they count from 0."
            )
        if label.type != DONT_CARE and (frame, track) in seen:
            log.fault(path, f"line {number} repeats track {track} within frame {frame}.")
        if label.truncated % 1:
            log.warn(
                path, f"line {number} has a fractional truncation, which TrackEval rounds to 0."
            )
        seen.add((frame, track))
        drive.labels.setdefault(frame, []).append(label)


def _label(
    log: Log, path: Path, number: int, words: list[str], most_truncated: int = 1
) -> Label | None:
    try:
        label = parse_label(words)
    except ValueError:
        log.fault(path, f"line {number} is not a label, which is a type and 14 finite numbers.")
        return None
    left, top, right, bottom = label.box_2d
    real = label.type != DONT_CARE
    if label.type not in (*TYPES, DONT_CARE, "Person"):
        log.warn(path, f"has a type that KITTI's tools do not know: found {label.type[:30]!r}.")
    if label.score is not None:
        log.warn(
            path, "has a 16th field, on which KITTI's devkit fails; others take it as a score."
        )
    for wrong, cause in (
        (words[2] not in ("-1", "0", "1", "2", "3"), "an occlusion that is not an integer, 0 to 3"),
        (right < left or bottom < top, "a 2D box that is not left, top, right, bottom"),
        (real and min(label.size_hwl) <= 0, "a size of zero, as CARLA gives for some two-wheelers"),
        (real and abs(label.rotation_y) > math.tau, "a rotation in degrees, not radians"),
        (real and not 0 <= label.truncated <= most_truncated, "a truncation out of range"),
    ):
        if wrong:
            log.fault(path, f"line {number} has {cause}.")
    return label


def _describe_labels(drive: SequenceUnderCheck) -> None:
    with drive.log.checking("labels"):
        if drive.labels:
            count = sum(map(len, drive.labels.values()))
            types = {label.type for labels in drive.labels.values() for label in labels}
            absent = [name for name in ("Car", "Pedestrian", "Cyclist") if name not in types]
            if absent and len(drive.labels) >= _FRAMES_FOR_EVERY_CLASS:
                drive.log.warn(
                    drive.folder, f"labels no {' and no '.join(absent)}, so no detector learns it."
                )
            lacking = f"; no {' and no '.join(absent)}" if absent else ""
            drive.log.passed(f"{counted(count, 'line')} in KITTI's form{lacking}")
