"""Scores estimates, and lays the scores out as a table."""

import csv
import io
import re
from collections.abc import Sequence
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
class Row:
    name: str
    figures: dict[str, Any]
    mark: str = ""  # why it does not compare with the others
    step_ns: int = 0  # between its poses
    condition: str = ""  # of a study. Only rows of one condition are rivals

    @property
    def label(self) -> str:
        return f"{self.name} ({self.mark})" if self.mark else self.name

    @property
    def alignment(self) -> str:
        """In words."""
        return odometry.ALIGNMENTS[self.figures["alignment"]]


@dataclass(frozen=True, kw_only=True)
class Scored(Row):
    pairs: Pairs  # with the estimate as ATE saw it: aligned, and scaled where asked
    drift: odometry.Drift | None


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
    return Scored(
        name,
        figures,
        mark=partial_label(pairs.coverage) if figures["partial"] else "",
        step_ns=usual_step_ns(pairs.stamps_ns),
        pairs=replace(pairs, estimate=estimate),
        drift=drift,
    )


def unscored(name: str) -> Row:
    """The row of a run that has no pose to score."""
    nothing = {"poses": 0, "distance_m": 0.0, **dict.fromkeys((*_RANKED, *_RANKED_AT_ONE_RATE))}
    return Row(name, nothing | {"alignment": "first_pose", "coverage": 0.0, "partial": True})


def table(rows: Sequence[Row], form: str, remarks: Sequence[str] = ()) -> str:
    """One line an estimate, by condition, whole runs first. LaTeX has the best of those in bold."""
    conditions = list(dict.fromkeys(row.condition for row in rows))
    rows = sorted(rows, key=lambda row: (conditions.index(row.condition), bool(row.mark)))
    if form == "csv":
        return _csv(rows)
    keys = [key for key in _COLUMNS if key in rows[0].figures]
    names = ["Condition", "Estimator"] if rows[0].condition else ["Estimate"]
    headings = [*names, *(_COLUMNS[key][0] for key in keys)]
    notes = [f"ATE: {rows[0].alignment}."]
    if any(row.mark for row in rows):
        which = "marked" if rows[0].condition else "partial"
        notes.append(f"A {which} run does not compare with the others, and is not ranked.")
    steps_ns = [row.step_ns for row in rows if not row.mark]
    one_rate = max(steps_ns, default=0) <= 1.1 * min(steps_ns, default=0)
    if not one_rate:
        notes.append("RPE does not compare, since the estimates have different rates.")
    notes += remarks
    if form == "latex":
        return _latex(rows, keys, headings, notes, _RANKED + _RANKED_AT_ONE_RATE * one_rate)
    cells = [[*_names(row), *(_cell(row, key) for key in keys)] for row in rows]
    align = (*["left"] * len(names), *["right"] * len(keys))
    return "\n".join([tabulate(cells, headings, disable_numparse=True, colalign=align), "", *notes])


def printable(name: str) -> str:
    """Spells out the signs that cannot be printed."""
    return "".join(s if s.isprintable() else ascii(s)[1:-1] for s in name)


def _names(row: Row) -> list[str]:
    return [row.condition, row.label] if row.condition else [row.label]


def _csv(rows: Sequence[Row]) -> str:
    """Keeps every digit. An apostrophe keeps a spreadsheet from running a text as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        cells = {"estimate": row.name, **row.figures}
        if row.condition:
            cells = {"condition": row.condition, **cells, "mark": row.mark}
        if not text.tell():
            writer.writerow(cells)
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
            for cell in cells.values()
        )
    return text.getvalue().rstrip("\n")


def _latex(
    rows: Sequence[Row],
    keys: list[str],
    headings: list[str],
    notes: list[str],
    ranked: tuple[str, ...],
) -> str:
    def cell(row: Row, key: str) -> str:
        # The truth helped an upper bound, so it is no rival either.
        whole = [r for r in rows if not (r.mark or r.figures.get("upper_bound"))]
        rivals = [r for r in whole if r.condition == row.condition and r.figures[key] is not None]
        text = _cell(row, key)
        if key not in ranked or len(rivals) < 2 or not any(row is rival for rival in rivals):
            return text
        best = min(rivals, key=lambda rival: rival.figures[key])
        return rf"\textbf{{{text}}}" if text == _cell(best, key) else text

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{{'l' * (len(headings) - len(keys))}{'r' * len(keys)}}}",
        r"\toprule",
        line(*map(_escaped, headings)),
        r"\midrule",
        *(line(*map(_escaped, _names(row)), *(cell(row, key) for key in keys)) for row in rows),
        r"\bottomrule",
        *(
            line(rf"\multicolumn{{{len(headings)}}}{{l}}{{\footnotesize {_escaped(note)}}}")
            for note in notes
        ),
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _cell(row: Row, key: str) -> str:
    value = row.figures[key]
    return "-" if value is None else f"{value:.{_COLUMNS[key][1]}f}"


def _escaped(text: str) -> str:
    """Also parts the doubled signs that TeX would join into a dash or a quotation mark."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(_LATEX.get(sign, sign) for sign in text))
