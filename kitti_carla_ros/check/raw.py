"""Checks the files of a drive of the raw layout."""

from pathlib import Path

import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.rig import adopt_calibration, adopt_poses, describe_calibration
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.check.structure import check_times, gather, one_per_frame
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.calib import RAW_FILES, read_calibration
from kitti_carla_ros.datasets.kitti.oxts import oxts_poses
from kitti_carla_ros.datasets.kitti.text import read_lines, read_stamps_ns, read_table
from kitti_carla_ros.datasets.readers.raw import RawReader


def check_raw(reader: RawReader) -> SequenceUnderCheck:
    # The depth benchmark leaves out five frames at each end.
    drive = gather(reader, sparse=[stream for stream in reader.patterns if "depth" in stream])
    log = drive.log
    with log.checking("calibration"):
        day = reader.calibration_path(0)
        calibration = read_calibration(day)
        keys = {line.partition(":")[0].strip() for line in read_lines(day / RAW_FILES[0])}
        if missing := sorted({f"{k}_rect_0{n}" for k in "PR" for n in range(4)} - keys):
            log.fault(day / RAW_FILES[0], f"has no {missing[0]}, which pykitti needs.")
        adopt_calibration(drive, day, calibration, drive.frames)
        describe_calibration(drive)
    with log.checking("times"):
        _check_stamps(drive)
    with log.checking("poses"):
        if drive.frames and drive.having("oxts") == drive.frames:
            records = [read_table(path, 30)[:1] for path in drive.files["oxts"].values()]
            adopt_oxts(drive, reader.folder / "oxts/data", np.vstack(records))
        else:
            log.skipped("not every frame has an OXTS record")
    return drive


def adopt_oxts(drive: SequenceUnderCheck, path: Path, records: Array) -> None:
    if not len(records) or (np.abs(records[:, 0]) >= 90).any():
        drive.log.fault(path, "does not start each record with a latitude in degrees.")
    elif (np.abs(records[:, 3:6]) > 2 * np.pi + 0.01).any():
        drive.log.fault(path, "has roll, pitch or yaw in degrees; the unit must be radians.")
    else:
        calibration = next(iter(drive.calibrations.values()), None)
        imu = calibration.T_lidar_imu if calibration else None
        adopt_poses(drive, path, oxts_poses(records), None if imu is None else np.linalg.inv(imu))


def _check_stamps(drive: SequenceUnderCheck) -> None:
    log, scans = drive.log, drive.folder / "velodyne_points"
    paths = [scans / f"timestamps{part}.txt" for part in ("", "_start", "_end")]
    paths = paths if drive.files["scan"] else []
    paths.append(drive.folder / "oxts/timestamps.txt")
    paths += [camera / "timestamps.txt" for camera in sorted(drive.folder.glob("image_0?"))]
    stamps = [read_stamps_ns(path) for path in paths]
    seconds = [(ns - stamps[0][:1].sum()) / 1e9 for ns in stamps]
    usable = [check_times(drive, paths[0], seconds[0], of_sweeps=bool(drive.files["scan"]))]
    usable += [
        one_per_frame(drive, p, len(s), "time") for p, s in zip(paths[1:], seconds[1:], strict=True)
    ]
    if not all(usable):
        return
    middle = seconds[0]
    period_s = np.median(np.diff(middle)) if len(middle) > 1 else np.inf
    fresh = ~np.isin(np.arange(len(middle)), list(drive.reader.repeated_images))
    for path, own in zip(paths, seconds, strict=True):
        # OXTS and cameras; a sweep's start and end are half a period away by their nature.
        lags_s = np.abs(own - middle)[fresh if path.parent.name.startswith("image") else ...]
        if path.parent != scans and len(lags_s) and (lag_s := np.median(lags_s)) > 0.75 * period_s:
            log.fault(path, f"is {lag_s:.3f} s from the scans: a frame out, or on another clock.")
    if drive.files["scan"]:
        _, start, end = seconds[:3]
        if (end < start).any() or (np.abs(start + end - 2 * middle) > 0.2 * (end - start)).any():
            log.fault(paths[0], "must be halfway between timestamps_start and timestamps_end.")
            return
    drive.pose_stamps_ns = drive.reader.stamps_ns
    log.passed(f"{counted(len(paths), 'stamp file')} agree over {np.ptp(middle):,.1f} s")
