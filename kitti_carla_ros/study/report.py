"""A study's table and plot: one row for each condition and estimator, over all their drives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.metrics.odometry_score import DESKEW_NOTES, UPPER_BOUND
from kitti_carla_ros.metrics.odometry_table import Row, printable, table
from kitti_carla_ros.study.runs import Result

TABLES = {"text": "table.txt", "csv": "table.csv", "latex": "table.tex"}
PLOT, DRIVES = "plot.png", "drives.csv"


def write_report(folder: Path, results: Sequence[Result], remarks: Sequence[str]) -> str:
    """Returns the table as text."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.trial.condition, result.row.name].append(result)
    rows = [_pooled(group) for group in groups.values()]
    modes = dict.fromkeys((printable(result.row.name), result.deskew) for result in results)
    notes = [f"{name}: {DESKEW_NOTES[mode]}" for name, mode in modes if mode != "own"]
    if any(row.figures["poses"] and row.figures["translation_percent"] is None for row in rows):
        notes.append("Drift needs over 100 m of true path.")
    texts = {form: table(rows, form, [*notes, *remarks]) for form in TABLES}
    for form, name in TABLES.items():
        write_whole(folder / name, f"{texts[form]}\n".encode())
    if results[0].trial.drive:
        each = [(_pooled([result]), result.trial.drive) for result in results]
        by_drive = [replace(row, figures={**drive, **row.figures}) for row, drive in each]
        write_whole(folder / DRIVES, f"{table(by_drive, 'csv')}\n".encode())
    if any(row.figures["poses"] for row in rows):
        # Matplotlib is slow to import, and a refusal should not wait for it.
        from kitti_carla_ros.metrics.odometry_plot import conditions_figure, picture_of

        write_whole(folder / PLOT, picture_of(conditions_figure(rows), "png"))
    return texts["text"]


def _pooled(results: Sequence[Result]) -> Row:
    """Drift is the mean over all the drives' segments, as KITTI's is over its sequences."""
    first, rows = results[0], [result.row for result in results]
    segments = [result.segments for result in results]
    poses = [row.figures["poses"] for row in rows]
    steps = [max(0, count - 1) for count in poses]

    def mean(key: str, weights: Sequence[float], power: int = 1) -> float | None:
        known = [(row.figures[key], w) for row, w in zip(rows, weights, strict=True) if w]
        if len(known) < 2:
            return known[0][0] if known else None
        values, shares = np.transpose(known)
        return float(np.average(values**power, weights=shares) ** (1 / power))

    marked = [row.mark for row in rows if row.mark]
    mark = f"{len(marked)} of {len(rows)} drives marked" if len(rows) > 1 else rows[0].mark
    figures = {
        "poses": sum(poses),
        "distance_m": sum(row.figures["distance_m"] for row in rows),
        **{key: mean(key, segments) for key in ("translation_percent", "rotation_deg_per_100m")},
        "ate_m": mean("ate_m", poses, 2),
        **{key: mean(key, steps, 2) for key in ("rpe_m", "rpe_deg")},
        "alignment": first.row.figures["alignment"],
        "coverage": min(row.figures["coverage"] for row in rows),
        "partial": any(row.figures["partial"] for row in rows),
        "deskew": first.deskew,
        "upper_bound": UPPER_BOUND.get(first.deskew),
    }
    step_ns, condition = max(row.step_ns for row in rows), printable(first.trial.condition)
    return Row(printable(first.row.name), figures, mark if marked else "", step_ns, condition)
