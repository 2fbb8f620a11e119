"""Scores several estimates of one drive, and lays the scores out as a table."""

import csv
import io
import re
from dataclasses import dataclass

from tabulate import tabulate

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.metrics import odometry

FORMATS = ("text", "csv", "latex")
# Each figure's heading and decimals. For all but the first and the last, less is better.
_COLUMNS = {
    "poses": ("Poses", 0),
    "translation_percent": ("Drift (%)", 3),
    "rotation_deg_per_100m": ("Drift (deg/100 m)", 3),
    "ate_m": ("ATE (m)", 3),
    "rpe_m": ("RPE (m)", 4),
    "rpe_deg": ("RPE (deg)", 4),
    "scale": ("Scale", 4),
}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


@dataclass(frozen=True)
class Scored:
    name: str
    truth: Array  # the true poses that it was paired with
    estimate: Array  # as scored: aligned and scaled, where asked
    drift: odometry.Drift | None
    figures: dict[str, float | None]


def score(
    name: str, truth: Array, estimate: Array, *, align: bool, scale: bool, rpe_step: int
) -> Scored:
    factor = odometry.scale_of(truth, estimate) if scale else 1.0
    estimate = estimate.copy()
    estimate[:, :3, 3] *= factor
    drift, rpe = odometry.drift(truth, estimate), odometry.rpe(truth, estimate, rpe_step)
    estimate = odometry.aligned(truth, estimate) if align or scale else estimate
    figures = {
        "poses": len(truth),
        "translation_percent": drift.translation_percent if drift else None,
        "rotation_deg_per_100m": drift.rotation_deg_per_100m if drift else None,
        "ate_m": odometry.ate_m(truth, estimate),
        "rpe_m": rpe[0] if rpe else None,
        "rpe_deg": rpe[1] if rpe else None,
        **({"scale": factor} if scale else {}),
    }
    return Scored(name, truth, estimate, drift, figures)


def table(rows: list[Scored], form: str) -> str:
    """One line an estimate. CSV keeps every digit, and LaTeX has each column's best in bold."""
    keys = list(rows[0].figures)
    if form == "csv":
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["estimate", *keys])
        writer.writerows([row.name, *row.figures.values()] for row in rows)
        return text.getvalue().rstrip("\n")
    plain = _escaped if form == "latex" else str
    cells = [[plain(row.name), *(_cell(rows, row, key, form) for key in keys)] for row in rows]
    headings = ["Estimate", *(plain(_COLUMNS[key][0]) for key in keys)]
    if form == "text":
        align = ("left", *["right"] * len(keys))
        return str(tabulate(cells, headings, disable_numparse=True, colalign=align))
    head, *body = (" & ".join(line) + r" \\" for line in (headings, *cells))
    start = rf"\begin{{tabular}}{{l{'r' * len(keys)}}}"
    return "\n".join(
        [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _cell(rows: list[Scored], row: Scored, key: str, form: str) -> str:
    if (value := row.figures[key]) is None:
        return "-"
    text = f"{value:.{_COLUMNS[key][1]}f}"
    others = [other for r in rows if r is not row and (other := r.figures[key]) is not None]
    best = others and value <= min(others) and key not in ("poses", "scale")
    return rf"\textbf{{{text}}}" if best and form == "latex" else text


def _escaped(text: str) -> str:
    return re.sub(r"[\\~^&%$#_{}]", lambda found: _LATEX.get(found[0], "\\" + found[0]), text)
