"""Checks what our raw layout adds to KITTI's: the readings of IMUs, wheels and GNSS."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.text import read_stamps_ns
from kitti_carla_ros.system.yaml_models import read_yaml

_TABLES = ("imu/*/data.csv", "imu/*/true_bias.csv", "wheels/*/data.csv", "gnss/data.csv")


def check_readings(folder: Path, log: Log, cure: str) -> None:
    # Only a rig with a LiDAR has the second mount.
    of_imu = ("T_base_imu", *["T_imu_lidar"] * (folder / "velodyne_points").is_dir())
    descriptions = dict.fromkeys(sorted(folder.glob("imu/*/imu.yaml")), of_imu)
    descriptions |= {path / "wheels.yaml": ("T_base_wheels",) for path in folder.glob("wheels/*/")}
    tables = {path for pattern in _TABLES for path in folder.glob(pattern)}
    tables |= {path.with_name("data.csv") for path in (*descriptions, *tables)}
    frames_ns: Array = np.empty(0, np.int64)
    with suppress(KittiCarlaError, OSError):  # a fault of the times
        frames_ns = read_stamps_ns(folder / "oxts/timestamps.txt")
    for path, mounts in descriptions.items():
        with log.checking("readings", cure):
            _check_description(path, mounts)
    for path in sorted(tables):
        with log.checking("readings", cure):
            stamps_ns = table_stamps_ns(path)
            if len(frames_ns) and len(stamps_ns) > 1:
                early_s = (frames_ns[-1] - stamps_ns[-1]) / 1e9
                if early_s > 2 * np.median(np.diff(stamps_ns)) / 1e9:
                    log.warn(
                        path,
                        f"ends {early_s:.2f} s before the last frame: it is cut short, or the "
                        "sensor stopped.",
                    )
    if tables:
        with log.checking("readings"):
            log.passed(f"{counted(len(tables), 'whole table')} with rising stamps")


def _check_description(path: Path, mounts: tuple[str, ...]) -> None:
    description = read_yaml(path)
    for key in mounts:
        try:
            np.array(description[key], float).reshape(4, 4)
        except (KeyError, TypeError, ValueError):
            raise KittiCarlaError(f"{path}: has no whole {key}: it is cut or damaged.") from None


def table_stamps_ns(path: Path) -> Array:
    """The first column of a table of numbers with one line of headings."""
    with path.open("rb") as file:
        columns = file.readline().count(b",") + 1
        rows = (_stamp_ns(path, number, line, columns) for number, line in enumerate(file, 2))
        stamps_ns = np.fromiter(rows, np.int64)
    if not len(stamps_ns):
        raise KittiCarlaError(f"{path}: holds no reading: it is empty or cut short.")
    if (stalled := np.diff(stamps_ns) <= 0).any():
        raise KittiCarlaError(f"{path}: the stamp on line {np.argmax(stalled) + 3} does not rise.")
    return stamps_ns


def _stamp_ns(path: Path, number: int, line: bytes, columns: int) -> np.int64:
    stamp, *values = line.split(b",")
    with suppress(ValueError, OverflowError):
        if line.endswith(b"\n") and len([float(value) for value in values]) == columns - 1:
            return np.int64(int(stamp))
    raise KittiCarlaError(
        f"{path}: line {number} is not a stamp, {columns - 1} numbers and a line's end: it is cut "
        "short or damaged."
    )
