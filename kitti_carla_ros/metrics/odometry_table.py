"""Scores several estimates of one drive, and lays the scores out as a table."""

import csv
import io
import re
from dataclasses import dataclass, replace
from typing import Any

from tabulate import tabulate

from kitti_carla_ros.metrics import odometry
from kitti_carla_ros.metrics.odometry_pairing import (
    Pairs,
    is_partial,
    partial_label,
    usual_step_ns,
)

FORMATS = ("text", "csv", "latex")
# Each figure's heading and decimals.
_COLUMNS = {
    "poses": ("Poses", 0),
    "translation_percent": ("Drift (%)", 3),
    "rotation_deg_per_100m": ("Drift (deg/100 m)", 3),
    "ate_m": ("ATE (m)", 3),
    "rpe_m": ("RPE (m)", 4),
    "rpe_deg": ("RPE (deg)", 4),
    "scale": ("Scale", 4),
}
_RANKED = ("translation_percent", "rotation_deg_per_100m", "ate_m")
_RANKED_AT_ONE_RATE = ("rpe_m", "rpe_deg")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # or the line before takes it for its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # LaTeX's default encoding has it in this font only
}
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Scored:
    name: str
    pairs: Pairs  # with the estimate as ATE saw it: aligned, and scaled where asked
    drift: odometry.Drift | None
    figures: dict[str, Any]

    @property
    def label(self) -> str:
        """The name, with a mark on a partial run."""
        partial = f" ({partial_label(self.pairs.coverage)})" if self.figures["partial"] else ""
        return self.name + partial

    @property
    def alignment(self) -> str:
        """In words."""
        return odometry.ALIGNMENTS[self.figures["alignment"]]


def score(name: str, pairs: Pairs, alignment: str, rpe_step: int) -> Scored:
    """`alignment` is one of `odometry.ALIGNMENTS`."""
    truth, estimate, scaled = pairs.truth, pairs.estimate.copy(), alignment == "similarity"
    factor = odometry.scale_of(truth, estimate) if scaled else 1.0
    estimate[:, :3, 3] *= factor
    drift, rpe = odometry.drift(truth, estimate), odometry.rpe(truth, estimate, rpe_step)
    if alignment == "first_pose":
        estimate = odometry.started_alike(truth, estimate)
    elif alignment != "none":
        estimate = odometry.aligned(truth, estimate)
    figures = {
        "poses": len(truth),
        "translation_percent": drift.translation_percent if drift else None,
        "rotation_deg_per_100m": drift.rotation_deg_per_100m if drift else None,
        "ate_m": odometry.ate_m(truth, estimate),
        "rpe_m": rpe[0] if rpe else None,
        "rpe_deg": rpe[1] if rpe else None,
        **({"scale": factor} if scaled else {}),
        "alignment": alignment,
        "coverage": pairs.coverage,
        "partial": is_partial(pairs.coverage),
    }
    return Scored(name, replace(pairs, estimate=estimate), drift, figures)


def table(rows: list[Scored], form: str) -> str:
    """One line an estimate, whole runs first. LaTeX has the best of those in bold."""
    rows = sorted(rows, key=lambda row: row.figures["partial"])
    if form == "csv":
        return _csv(rows)
    keys = [key for key in _COLUMNS if key in rows[0].figures]
    headings = ["Estimate", *(_COLUMNS[key][0] for key in keys)]
    notes = [f"ATE: {rows[0].alignment}."]
    if any(row.figures["partial"] for row in rows):
        notes.append("A partial run does not compare with the others, and is not ranked.")
    steps_ns = [usual_step_ns(row.pairs.stamps_ns) for row in rows if not row.figures["partial"]]
    one_rate = max(steps_ns, default=0) <= 1.1 * min(steps_ns, default=0)
    if not one_rate:
        notes.append("RPE does not compare, since the estimates have different rates.")
    if form == "latex":
        return _latex(rows, keys, headings, notes, _RANKED + _RANKED_AT_ONE_RATE * one_rate)
    cells = [[row.label, *(_cell(row, key) for key in keys)] for row in rows]
    align = ("left", *["right"] * len(keys))
    return "\n".join([tabulate(cells, headings, disable_numparse=True, colalign=align), "", *notes])


def _csv(rows: list[Scored]) -> str:
    """Keeps every digit. An apostrophe keeps a spreadsheet from running a name as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["estimate", *rows[0].figures])
    for row in rows:
        guard = "'" if row.name.startswith(_FORMULA_STARTS) else ""
        writer.writerow([guard + row.name, *row.figures.values()])
    return text.getvalue().rstrip("\n")


def _latex(
    rows: list[Scored],
    keys: list[str],
    headings: list[str],
    notes: list[str],
    ranked: tuple[str, ...],
) -> str:
    def cell(row: Scored, key: str) -> str:
        rivals = [r for r in rows if not r.figures["partial"] and r.figures[key] is not None]
        text = _cell(row, key)
        if key not in ranked or len(rivals) < 2 or row.figures["partial"]:
            return text
        best = min(rivals, key=lambda rival: rival.figures[key])
        return rf"\textbf{{{text}}}" if text == _cell(best, key) else text

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'r' * len(keys)}}}",
        r"\toprule",
        line(*map(_escaped, headings)),
        r"\midrule",
        *(line(_escaped(row.label), *(cell(row, key) for key in keys)) for row in rows),
        r"\bottomrule",
        *(line(rf"\multicolumn{{{len(headings)}}}{{l}}{{\footnotesize {n}}}") for n in notes),
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _cell(row: Scored, key: str) -> str:
    value = row.figures[key]
    return "-" if value is None else f"{value:.{_COLUMNS[key][1]}f}"


def _escaped(text: str) -> str:
    """Also parts the doubled signs that TeX would join into a dash or a quotation mark."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(_LATEX.get(sign, sign) for sign in text))
