"""Splits a trajectory file into cells, and finds the columns that its heading names."""

import csv
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.text import read_lines

HEADING = "a heading such as `# time x y z qx qy qz qw`"
_FEWEST_NUMBERS = 4  # in a line of data. A title may hold some too
_LONGEST_LINE = 100_000  # the rest is not read. The csv module refuses longer cells
_LONGEST_NAME = 200
_LARGEST = 1e30  # past it, squares and products overflow
_HASH = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # a comment's, and not that of a spreadsheet's #REF!
# A name with its unit, in a heading that only spaces divide.
_NAME = re.compile(r"[^\s\[(]+(?:\s*[\[(][^\])]{0,40}[\])])?")
_NAME_AND_UNIT = re.compile(r"(.*?)(?:\s*[\[(](.*)[\])]|_(s|ms|us|ns|m|cm|mm))?")
# What stands before the x, y and z of a position.
_POSITION = re.compile(r"|t|p|p_.*|.*(pos|position|trans|translation)")
_NANOSECONDS = re.compile(r"(.*[._])?(nsec|nanosec)s?")
# The best first: a ROS message's own stamp, and not the time at which it was logged.
_TIMES = (r".*header.stamp.*", r".*stamp.*", r".*time.*", r"t|ts|secs?|seconds")


@dataclass(frozen=True)
class Columns:
    """Where a pose lies in a line, counting from 0."""

    position: Sequence[int]
    rotation: Sequence[int]  # a quaternion's x, y, z and w; or a matrix, row by row
    time: int | None = None
    nanoseconds: int | None = None  # added to the time, as in a ROS stamp
    frame: int | None = None
    time_unit: str = ""  # as the heading gives it
    width: int = 0  # how many columns the heading names


class Table:
    """The lines of a file: those before its first line of numbers, and the values of the rest."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.preamble: dict[int, str] = {}  # by the line's number, as are `lines`
        self.lines: dict[int, str] = {}
        self._rows: list[array[float]] = []  # NaN for a cell that is no number
        for number, line in enumerate(map(str.strip, read_lines(path)), 1):
            data = "" if is_comment(line) else _HASH.split(line, maxsplit=1)[0].strip()
            row = array("d", map(_number, _cells(data[:_LONGEST_LINE])))
            if not self.lines and np.isfinite(row).sum() < _FEWEST_NUMBERS:
                self.preamble |= {number: line} if line.strip(',;"') else {}
            elif row:
                self.lines[number] = data
                self._rows.append(row)
        self.first_line = next(iter(self.lines.values()), "")
        self.width = len(self._rows[0]) if self._rows else 0

    def numbers(self, columns: Sequence[int], widths: range) -> Array:
        """(N, len(columns)). Each line must have one of `widths` cells."""
        pick, blank = itemgetter(*columns), [np.nan] * len(columns)
        rows = (pick(row) if len(row) in widths else blank for row in self._rows)
        values = np.fromiter(rows, np.dtype((float, len(columns))))
        if not (sound := (np.abs(values) < _LARGEST).all(axis=1)).all():
            number, line = list(self.lines.items())[sound.argmin()]
            fault = "a value that is no plain, finite number"
            if (width := len(self._rows[sound.argmin()])) not in widths:
                fault = f"{width} values, where {widths[-1]} are expected"
            raise KittiCarlaError(
                f"{self.path}, line {number} has {fault}: {line[:200]!r}. Correct the line, or "
                "remove it."
            )
        return values


def is_comment(line: str) -> bool:
    line = line.lstrip('"')
    return bool(_HASH.match(line)) or line.startswith(("%", "//"))


def names_in(line: str) -> list[tuple[str, str]]:
    """A heading's names, in lower case, each with its unit."""
    line = re.sub(r'^("?)[#%/\s]*([\w ]*:\s)?', r"\1", line.lower()[:_LONGEST_LINE], count=1)
    delimiter = next((sign for sign in ";,\t" if sign in line), None)
    cells = _split(line, delimiter) if delimiter else _NAME.findall(line)
    found = (_NAME_AND_UNIT.fullmatch(cell.strip(' "')[:_LONGEST_NAME]) for cell in cells)
    return [(own[1], own[2] or own[3] or "") for own in found if own]


def named_columns(path: Path, line: str) -> Columns | None:
    """The columns of a heading. None unless it names a position and a quaternion or a matrix."""
    names = names_in(line)
    groups: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for column, (name, _) in enumerate(names):
        if found := re.fullmatch(r"(.*?)[._ /]?([wxyz]|\d_?\d)", name):
            groups[found[1]].append((found[2], column))
    positions, quaternions, matrices = [], [], []
    for stem, members in groups.items():
        axes, columns = zip(*sorted(members), strict=True)
        if axes == tuple("wxyz"):
            quaternions.append((*columns[1:], columns[0]))
        elif axes == tuple("xyz") and _POSITION.fullmatch(stem):
            positions.append(columns)
        elif len(axes) == 9 and axes[0][0].isdigit():
            matrices.append(columns)
    if not (positions and (rotations := quaternions or matrices)):
        return None
    if len(positions) > 1 or len(rotations) > 1:
        raise KittiCarlaError(f"{path}: its heading names several poses a line; keep one of them.")
    if not re.fullmatch(r"(m|met(er|re)s?)?", unit := names[positions[0][0]][1]):
        raise KittiCarlaError(f"{path} has its positions in {unit!r}; write them in metres.")

    def first(*patterns: str | re.Pattern[str], but: int | None = None) -> int | None:
        found = (c for p in patterns for c, (name, _) in enumerate(names) if re.fullmatch(p, name))
        return next((column for column in found if column != but), None)

    nanoseconds = first(_NANOSECONDS)
    if (time := first(*_TIMES, but=nanoseconds)) is None and nanoseconds is not None:
        return Columns(positions[0], rotations[0], nanoseconds, time_unit="ns", width=len(names))
    frame = first(r"frame([ _]?(id|idx|index))?|index|idx") if time is None else None
    unit = "" if time is None else names[time][1]
    return Columns(positions[0], rotations[0], time, nanoseconds, frame, unit, len(names))


def _cells(line: str) -> list[str]:
    """Splits at semicolons, commas or spaces. A comma within a cell is a decimal one."""
    if ";" in line:
        cells = _split(line, ";")
    elif "," not in line or ("." not in line and re.search(r"\d\s+[-+\d]", line)):
        cells = line.split()
    else:  # some tools mix commas and spaces
        cells = _split(re.sub(r"(?<=\d)\s+(?=[-+]?\d+\.)", ",", line), ",")
    cells = [cell.strip(' \t"').replace(",", ".") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan
