"""Pictures of estimated trajectories over the true one, and of a study's scores by condition."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.patches import Patch

from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.metrics.odometry import (
    SEGMENT_LENGTHS_M,
    distances_m,
    drift,
    position_errors_m,
)
from kitti_carla_ros.metrics.odometry_pairing import LOST_NS, usual_step_ns
from kitti_carla_ros.metrics.odometry_table import Row, Scored

_PANELS = {
    "translation_percent": "drift (%)",
    "rotation_deg_per_100m": "drift (deg/100 m)",
    "ate_m": "ATE (m)",
}


def picture_of(figure: Figure, file_format: str) -> bytes:
    figure.savefig(picture := io.BytesIO(), format=file_format)
    return picture.getvalue()


def conditions_figure(rows: Sequence[Row]) -> Figure:
    """A bar for each estimator under each condition.

    The axes end after the whole runs, so one that lost track runs off them and flattens no other.
    """
    conditions = list(dict.fromkeys(row.condition for row in rows))
    names = list(dict.fromkeys(row.name for row in rows))
    keys = [key for key in _PANELS if any(row.figures[key] is not None for row in rows)]
    height = 1.1 + 0.25 * -(-len(names) // 2) + 0.19 * len(conditions) * (len(names) + 1)
    figure = Figure(figsize=(10, min(height, 100)), layout="constrained")
    panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    thickness = 1 / (len(names) + 1)
    for key, axes in zip(keys, panels, strict=True):
        known = [row for row in rows if row.figures[key] is not None]
        whole = [row for row in known if not row.mark] or known
        most = max(row.figures[key] for row in whole) or 1.0
        for row in rows:
            number, value = names.index(row.name), row.figures[key]
            y = conditions.index(row.condition) + (number - (len(names) - 1) / 2) * thickness
            length, colour = min(value or 0.0, 2 * most), f"C{number}"
            axes.barh(y, length, 0.85 * thickness, fill=not row.mark, ec=colour, fc=colour)
            text = "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
            text += f", {row.mark}" * bool(row.mark and key == keys[0])
            inside = bool(row.mark) and length > most / 2
            x = 0.02 * most + length * (not inside)
            axes.text(x, y, text, va="center", size=8, parse_math=False, in_layout=False)
        axes.set(xlabel=_PANELS[key], xlim=(0, 1.2 * most))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(conditions)), conditions, parse_math=False)
    panels[0].set_ylim(len(conditions) - 0.5, -0.5)
    patches = [Patch(color=f"C{number}") for number in range(len(names))]
    legend = figure.legend(
        patches, ["-"] * len(names), loc="outside upper center", ncols=2, frameon=False
    )
    bounds = {row.name for row in rows if row.figures.get("upper_bound")}
    _set_labels(legend, [name + " (upper bound)" * (name in bounds) for name in names])
    return figure


def _set_labels(legend: Legend, labels: Sequence[str]) -> None:
    """Afterwards, or Matplotlib hides a name that begins with _ and reads $ as a formula."""
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def odometry_figure(truth: Array, y_down: bool, rows: Sequence[Scored]) -> Figure:
    """`truth` has the whole drive's poses, in a world with y down or else z up."""
    figure = Figure(figsize=(11, 8), layout="constrained")
    axes = figure.subplot_mosaic([["map", side] for side in ("height", "error", "move", "turn")])
    # Rows that take a position to right, ahead and up.
    view = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]) if y_down else np.eye(3)

    x, y, height = view @ truth[:, :3, 3].T
    lines = axes["map"].plot(x, y, "k--", zorder=3, linewidth=1)
    axes["height"].plot(distances_m(truth), height, "k--", zorder=3, linewidth=1)
    start = axes["map"].plot(x[0], y[0], "ko", zorder=3)
    for row in rows:
        pairs = row.pairs
        errors_m = position_errors_m(pairs.truth, pairs.estimate)
        true_height = pairs.truth[:, :3, 3] @ view[2]
        curves = np.vstack(
            [view @ pairs.estimate[:, :3, 3].T, true_height, pairs.driven_m, errors_m]
        )
        # No line is drawn where there are no poses.
        lost = np.diff(pairs.stamps_ns) > max(LOST_NS, 2 * usual_step_ns(pairs.stamps_ns))
        curves = np.insert(curves, np.flatnonzero(lost) + 1, np.nan, axis=1)
        x, y, height, true_height, driven_m, errors_m = curves
        lines += axes["map"].plot(x, y)
        (line,) = axes["height"].plot(driven_m, height)
        # Its own truth, which lies under the black one unless it is of another body.
        axes["height"].plot(driven_m, true_height, ":", color=line.get_color(), linewidth=1)
        axes["error"].plot(driven_m, errors_m)
        drifts = {
            m: d for m in SEGMENT_LENGTHS_M if (d := drift(pairs.truth, pairs.estimate, (m,)))
        }
        axes["move"].plot(list(drifts), [d.translation_percent for d in drifts.values()], "o-")
        axes["turn"].plot(list(drifts), [d.rotation_deg_per_100m for d in drifts.values()], "o-")
    labels = ["truth", *(row.label for row in rows), "start"]
    _set_labels(axes["map"].legend(lines + start, ["-"] * len(labels)), labels)
    figure.suptitle(f"Paths, heights and position errors: {rows[0].alignment}")
    axes["map"].set(xlabel="x (m)", ylabel=f"{'z' if y_down else 'y'} (m)")
    axes["map"].set_aspect("equal", adjustable="datalim")
    axes["height"].set(xlabel="distance driven (m)", ylabel="height (m)")
    axes["error"].set(xlabel="distance driven (m)", ylabel="position error (m)")
    axes["error"].set_xlim(axes["height"].get_xlim())
    axes["move"].set(xlabel="segment length (m)", ylabel="drift (%)", ylim=(0, None))
    axes["turn"].set(xlabel="segment length (m)", ylabel="drift (deg/100 m)", ylim=(0, None))
    return figure


def has_y_down(poses: Array) -> bool:
    """Whether a file's world is a camera's, as KITTI's is.

    Its path then spreads more along z than along y, and its body does not drive along x.
    """
    spread_m = np.ptp(poses[:, :3, 3], axis=0)
    moved_m = np.abs((invert(poses[:-1]) @ poses[1:])[:, :3, 3]).sum(axis=0)
    return bool(spread_m[2] > spread_m[1] and moved_m[0] < 2 * moved_m[2])
