"""Reads the trajectory files of estimators and datasets, for `evaluate` and `--poses`."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.datasets.kitti.text import read_table, transforms_of
from kitti_carla_ros.metrics.trajectory_columns import (
    HEADING,
    Columns,
    Table,
    is_comment,
    named_columns,
    names_in,
)

LATEST_S = 4e9  # the year 2096. Two such times add up to nanoseconds that fit 64 bits
_UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DATES_S = (1e9, 2.5e9)  # the years 2001 to 2049
_USUAL_STEP_S, _LONGEST_STEP_S = 0.02, 30.0  # between two poses
_MOST_FRAMES = 1e7  # a larger whole number is a time
_TOLERANCE = 0.05  # of a rotation's norm


def _matrix_at(first: int, time: int | None = None, frame: int | None = None) -> Columns:
    cells = first + np.arange(12).reshape(3, 4)
    return Columns(cells[:, 3].tolist(), cells[:, :3].ravel().tolist(), time, frame=frame)


# The formats without a heading, each with its numbers of columns. The first that fits is taken.
_FORMATS = (
    ((12, 16), _matrix_at(0)),  # KITTI, and the whole 4x4 matrix
    ((13,), _matrix_at(0, time=12)),  # KITTI-CARLA
    ((13, 17), _matrix_at(1, frame=0)),  # KITTI-360 with an index, MulRan with a time
    ((7,), Columns((0, 1, 2), (3, 4, 5, 6))),  # TartanAir
    (range(8, 1000), Columns((1, 2, 3), (4, 5, 6, 7), time=0)),  # TUM, ORB-SLAM3, EuRoC, VINS
)
_KNOWN = (
    "A line is KITTI's 12 numbers, the matrix's top three rows, with or without an index or a "
    "time; or a time, a position and a quaternion, as TUM and EuRoC have them. Name any other "
    f"columns in {HEADING}. Euler angles are not read"
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrajectoryFile:
    path: Path
    poses: Array  # (N, 4, 4)
    times_s: Array | None = None
    frames: Array | None = None  # the frames' indices, where the file has them

    @property
    def indices(self) -> Array:
        """Each pose's frame, which is its line's number in a file that names none."""
        return np.arange(len(self.poses)) if self.frames is None else self.frames.astype(int)


def read_trajectory(path: Path) -> TrajectoryFile:
    """Reads the columns that a heading names, or else those of the first format that fits."""
    table = Table(path)
    if not table.lines:
        raise KittiCarlaError(f"{path} holds no pose. {_KNOWN}.")
    named = _heading(table)
    columns = named or _format_of(table)
    when = [c for c in (columns.time, columns.frame, columns.nanoseconds) if c is not None]
    used = [*columns.position, *columns.rotation, *when]
    # Under a heading, a line may end after the last column that we read.
    widths = range(max(used) + 1 if named else table.width, max(table.width, columns.width) + 1)
    positions, rotations, clock = np.split(
        table.numbers(used, widths), [3, 3 + len(columns.rotation)], axis=1
    )
    if not (sound := _are_rotations(rotations)).all():
        number = list(table.lines)[sound.argmin()]
        raise KittiCarlaError(f"{path}, line {number} holds no rotation. {_KNOWN}.")
    frames = times_s = None
    if when:
        stamps = clock @ [1, 1e-9][: len(when)]
        _require_rising(table, stamps)
        if columns.frame is not None and not (stamps % 1).any() and stamps[-1] < _MOST_FRAMES:
            frames = stamps
        else:
            times_s = _seconds(path, stamps, columns.time_unit)
    if len(columns.rotation) == 9:
        poses = transforms_of(np.dstack([rotations.reshape(-1, 3, 3), positions]))
    else:
        in_ns = times_s is not None and bool(np.isclose(times_s[-1] * 1e9, stamps[-1]))
        w_first = not named and _is_w_first(table, in_ns, positions, rotations)
        poses = pose_matrix(positions, np.roll(rotations, -1 if w_first else 0, axis=1))
    return TrajectoryFile(path, poses, times_s, frames)


def timed(file: TrajectoryFile, times: Path | None) -> TrajectoryFile:
    """Gives a file that has no times those of a KITTI times.txt."""
    if times is None or file.times_s is not None:
        return file
    stamps = read_table(times, 1)[:, 0]
    frames = file.indices
    if frames[0] < 0 or frames[-1] >= len(stamps) or (np.diff(stamps) <= 0).any():
        raise KittiCarlaError(
            f"{times} has {len(stamps)} times, which must rise and cover the {frames[-1] + 1} "
            f"frames of {file.path}; name the times of that sequence."
        )
    return replace(file, times_s=_seconds(times, stamps)[frames])


def _heading(table: Table) -> Columns | None:
    """The columns of the last heading. Above it a title may stand, and elsewhere only comments."""
    for number, line in reversed(table.preamble.items()):
        if columns := named_columns(table.path, line):
            return columns
        if not is_comment(line):
            raise KittiCarlaError(
                f"{table.path}, line {number} is neither a pose nor a heading that names one: "
                f"{line[:80]!r}. {_KNOWN}. A comment starts with #."
            )
    return None


def _format_of(table: Table) -> Columns:
    """The first format in which most lines hold a rotation."""
    for widths, columns in _FORMATS:
        if table.width in widths:
            rotations = table.numbers(columns.rotation, range(table.width, table.width + 1))
            if _are_rotations(rotations).mean() > 0.5:
                return columns
    raise KittiCarlaError(
        f"{table.path} has {table.width} columns, and no rotation where one is expected. {_KNOWN}."
    )


def _are_rotations(rows: Array) -> Array:
    """For each row of 4 or 9 numbers, whether it is a unit quaternion or a rotation matrix."""
    if rows.shape[1] == 4:
        return np.asarray(np.abs(np.linalg.norm(rows, axis=1) - 1) < _TOLERANCE)
    R = rows.reshape(-1, 3, 3)
    unit_rows = (np.abs(np.linalg.norm(R, axis=2) - 1) < _TOLERANCE).all(axis=1)
    return np.asarray(unit_rows & (np.abs(np.linalg.det(R) - 1) < _TOLERANCE))


def _require_rising(table: Table, stamps: Array) -> None:
    if (back := np.diff(stamps) <= 0).any():
        raise KittiCarlaError(
            f"{table.path}, line {list(table.lines)[back.argmax() + 1]}: the pose is no later than "
            "the one before; sort the lines, remove doubled ones, and write times with all digits."
        )


def _seconds(path: Path, stamps: Array, stated_unit: str = "") -> Array:
    """Converts times from their unit: the heading's, if that is possible, or else the likeliest.

    The likeliest is seconds, then one that makes them dates, then one that gives a usual rate.
    """
    step = float(np.median(np.diff(stamps))) if len(stamps) > 1 else _USUAL_STEP_S
    possible = [
        unit
        for unit, s in _UNITS_S.items()
        if np.abs(stamps).max() * s < LATEST_S
        and (len(stamps) == 1 or 1e-5 < step * s <= _LONGEST_STEP_S)
    ]
    if not possible:
        raise KittiCarlaError(
            f"{path} has times up to {stamps[-1]:.4g} in steps of {step:.4g}, which fit no unit "
            "from seconds to nanoseconds; write its times in seconds."
        )

    def rank(unit: str) -> tuple[bool, bool, bool, float]:
        s = _UNITS_S[unit]
        is_date = _DATES_S[0] < stamps[0] * s < _DATES_S[1]
        return unit == stated_unit, unit == "s", is_date, -abs(np.log(step * s / _USUAL_STEP_S))

    if (unit := max(possible, key=rank)) != (stated_unit if stated_unit in _UNITS_S else "s"):
        _log.info("%s: the times are taken to be in %s.", path, unit)
    return stamps * _UNITS_S[unit]


def _is_w_first(table: Table, in_ns: bool, positions: Array, quats: Array) -> bool:
    """The order of a quaternion that no heading names: by the format, tested against the motion."""
    comments = " ".join(table.preamble.values()).lower()
    delimited = bool(re.search("[,;]", table.first_line))
    if order := re.search(r"\b(q?_?w\W*q?_?x\W*q?_?y|q?_?x\W*q?_?y\W*q?_?z\W*q?_?w\b)", comments):
        usual = order[0].index("w") < order[0].index("x")
    elif in_ns and (table.width in (11, 17) or table.first_line.endswith(",")):
        usual = True  # EuRoC and VINS
    elif table.width > 8 or (in_ns and delimited) or _names_other_columns(table):
        usual = None
    else:
        usual = False  # TUM and ORB-SLAM3
    moving = _w_first_by_motion(positions, quats)
    if {usual, moving} in ({None}, {True, False}):
        doubt = "nothing tells" if moving is None else "the motion contradicts"
        raise KittiCarlaError(
            f"{table.path}: {doubt} the order of its quaternion. Add {HEADING}, with qw first if "
            "it comes first."
        )
    if usual is None:
        _log.info("%s: by the motion, w comes %s.", table.path, "first" if moving else "last")
    return bool(usual or moving)


def _names_other_columns(table: Table) -> bool:
    """Whether a comment numbers the quaternion's parts, which tools do in either order."""
    return any(name == "q0" for line in table.preamble.values() for name, _ in names_in(line))


def _w_first_by_motion(positions: Array, quats: Array) -> bool | None:
    """The order in which the body keeps travelling along one of its own axes, as a vehicle does.

    None if both orders do that, as on a straight road, or neither, as with a hand-held sensor.
    """
    stride = max(1, len(positions) // 200)  # so that steps outlast the positions' noise
    steps, quats = np.diff(positions[::stride], axis=0), quats[::stride][:-1]
    if len(steps) < 10 or not (length := np.linalg.norm(steps, axis=1).sum()):
        return None
    turns = (Rotation.from_quat(np.roll(quats, shift, axis=1)) for shift in (0, -1))
    # 0 if all steps are parallel in the body's frame, and 1 if they cancel.
    last, first = (1 - np.linalg.norm(R.inv().apply(steps).sum(axis=0)) / length for R in turns)
    if min(last, first) > 0.02 or max(last, first) < 10 * min(last, first) + 0.005:
        return None
    return bool(first < last)
