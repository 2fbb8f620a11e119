"""Reads trajectories as odometry tools write them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.datasets.kitti.text import read_lines, read_table, transforms_of

_EUROC_COLUMNS = 17
LATEST_S = 4e9  # the year 2096. Two such times add up to nanoseconds that fit 64 bits
_FORMS = (
    "a pose is KITTI's 12 numbers, with or without a frame's index before them or a time after "
    "them, TUM's 8: time, position and quaternion, or a line of EuRoC's ground truth"
)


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
    table = _read_table(path)
    first = table[:, 0]
    if table.shape[1] == _EUROC_COLUMNS or (table.shape[1] == 8 and _has_euroc_heading(path)):
        # Nanoseconds, and the quaternion's w comes first.
        table, first = np.c_[table[:, :4], table[:, 5:8], table[:, 4]], first / 1e9
    if table.shape[1] == 8:
        if (bad := np.abs(np.linalg.norm(table[:, 4:], axis=1) - 1) > 0.05).any():
            raise KittiCarlaError(f"{path}: pose {bad.argmax() + 1} holds no rotation; {_FORMS}.")
        found = TrajectoryFile(path, pose_matrix(table[:, 1:4], table[:, 4:]), times_s=first)
    elif table.shape[1] == 12:
        found = TrajectoryFile(path, _poses(path, table))
    elif _holds_rotations(table[:, :12]).all():
        found = TrajectoryFile(path, _poses(path, table[:, :12]), times_s=table[:, 12])
    elif (first % 1 == 0).all():
        found = TrajectoryFile(path, _poses(path, table[:, 1:]), frames=first)
    else:
        found = TrajectoryFile(path, _poses(path, table[:, 1:]), times_s=first)
    for order in (found.times_s, found.frames):
        if order is not None and (back := np.diff(order) <= 0).any():
            raise KittiCarlaError(
                f"{path}: pose {back.argmax() + 2} is no later than the one before; sort the "
                "lines, and remove doubled ones."
            )
        if order is not None:
            _require_seconds(path, order)
    return found


def timed(file: TrajectoryFile, times: Path | None) -> TrajectoryFile:
    """Gives a file that has no times those of a KITTI times.txt."""
    if times is None or file.times_s is not None:
        return file
    times_s = read_table(times, 1)[:, 0]
    frames = file.indices
    if frames[0] < 0 or frames[-1] >= len(times_s) or (np.diff(times_s) <= 0).any():
        raise KittiCarlaError(
            f"{times} has {len(times_s)} times, which must rise and cover the {frames[-1] + 1} "
            f"frames of {file.path}; name the times of that sequence."
        )
    _require_seconds(times, times_s)
    return replace(file, times_s=times_s[frames])


def _require_seconds(path: Path, times_s: Array) -> None:
    if (furthest := np.abs(times_s).max()) >= LATEST_S:
        raise KittiCarlaError(
            f"{path} has a time of {furthest:.4g}, which cannot be seconds; write its times in "
            "seconds."
        )


def _has_euroc_heading(path: Path) -> bool:
    """Its short form has TUM's 8 columns in another order, which only the heading tells."""
    heading = read_lines(path)[0].lower()
    return "," in heading and 0 <= heading.find("q_rs_w") < heading.find("q_rs_x")


def _read_table(path: Path) -> Array:
    rows: list[list[float]] = []
    for number, line in enumerate(read_lines(path), 1):
        if not (words := line.partition("#")[0].replace(",", " ").split()):
            continue
        try:
            row = [float(word) for word in words]
        except ValueError:
            row = []
        widths = (len(rows[0]),) if rows else (8, 12, 13, _EUROC_COLUMNS)
        if len(row) not in widths or not np.isfinite(row).all():
            raise KittiCarlaError(f"{path}, line {number}: {_FORMS}; found {line[:80]!r}")
        rows.append(row)
    if not rows:
        raise KittiCarlaError(f"{path} holds no pose; {_FORMS}.")
    return np.array(rows)


def _holds_rotations(rows: Array) -> Array:
    R = rows.reshape(-1, 3, 4)[:, :, :3]
    unit_rows = (np.abs(np.linalg.norm(R, axis=2) - 1) < 0.05).all(axis=1)
    return np.asarray(unit_rows & (np.abs(np.linalg.det(R) - 1) < 0.05))


def _poses(path: Path, rows: Array) -> Array:
    if not (sound := _holds_rotations(rows)).all():
        raise KittiCarlaError(
            f"{path}: pose {sound.argmin() + 1} holds no rotation. A line is the top three rows of "
            "the 4x4 matrix, row by row."
        )
    return transforms_of(rows)
