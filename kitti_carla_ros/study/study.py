"""Checks a whole study before its first run, runs it, and reports."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.conversion import claim
from kitti_carla_ros.estimators.choice import KISS, Estimator
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.metrics.odometry_score import DESKEW_NOTES, summary
from kitti_carla_ros.recorded.source import EMBEDDED_NOTICE
from kitti_carla_ros.study.inputs import Inputs, open_trial
from kitti_carla_ros.study.report import write_report
from kitti_carla_ros.study.runs import Result, run_trial
from kitti_carla_ros.study.trials import Trial, find_trials
from kitti_carla_ros.system.progress import progress
from kitti_carla_ros.system.yaml_models import validated

_LONGEST_NAME = 120  # of a folder


def run_study(
    path: Path,
    estimators: Sequence[Estimator],
    degrade: Sequence[str],
    choices: Mapping[str, Any],
    folder: Path,
    say: Callable[[list[str]], None],
) -> None:
    """`choices` are `convert`'s flags. Raises if every run fails."""
    start_s = validated(ImportOptions, choices, "options").start or 0.0
    upper_bounds_only = all((e.kind, e.deskew) == (KISS, "exact") for e in estimators)
    trials = find_trials(path, degrade, upper_bounds_only)
    _require_distinct((e.name for e in estimators), "estimators", "give one a :name=NAME")
    conditions = dict.fromkeys((trial.condition, trial.degrade) for trial in trials)
    _require_distinct((name for name, _ in conditions), "conditions", "rename one")
    if len({(trial.condition, trial.sequence) for trial in trials}) < len(trials):
        raise KittiCarlaError("--degrade names a file twice; name it once.")
    # Only the first stays open, since a campaign may have thousands of drives.
    inputs = _opened(trials[0], estimators, choices)
    for trial in trials[1:]:
        _opened(trial, estimators, choices)
    alone = len(trials) == len(estimators) == 1
    results: list[Result] = []
    said: set[str] = set()
    with claim(folder):
        for trial in progress(trials, "study", len(trials), "trials"):
            inputs = inputs if trial is trials[0] else open_trial(trial, choices)
            say([line for line in inputs.source.plan if line not in said])
            said.update(inputs.source.plan)
            own = folder / _folder_name(trial.condition) / trial.sequence
            folders = [(e, folder if alone else own / _folder_name(e.name)) for e in estimators]
            results += run_trial(trial, inputs, folders, start_s)
            say([_outcome(result) for result in results[-len(estimators) :]])
        remarks = [*inputs.source.remarks, *[EMBEDDED_NOTICE] * (EMBEDDED_NOTICE in said)]
        if inputs.source.has_poses:
            say(["", *write_report(folder, results, remarks).split("\n"), ""])
    if all(result.failed for result in results):
        raise KittiCarlaError(f"every run failed. {_outcome(results[0])}")
    say([f"The results are in {folder}."])


def _opened(trial: Trial, estimators: Sequence[Estimator], choices: Mapping[str, Any]) -> Inputs:
    try:
        inputs = open_trial(trial, choices)
        for estimator in estimators:
            inputs.require(estimator)
        if inputs.source.frames_expected == 0:
            raise KittiCarlaError("no sweep lies between --start and --end; choose another part.")
    except KittiCarlaError as error:
        raise KittiCarlaError(f"{trial.title}: {error}" if trial.drive else str(error)) from None
    return inputs


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", name, flags=re.ASCII).strip(".")[:_LONGEST_NAME] or "_"


def _require_distinct(names: Iterable[str], what: str, cure: str) -> None:
    for name, count in Counter(_folder_name(name).lower() for name in names).items():
        if count > 1:
            raise KittiCarlaError(f"{count} {what} would share the name {name}; {cure}.")


def _outcome(result: Result) -> str:
    row, words = result.row, []
    if row.figures["poses"] and result.posed:
        words = [summary(row.figures, result.deskew)]
    elif row.figures["poses"]:
        poses = f"{row.figures['poses']} poses of the LiDAR."
        words = [poses, DESKEW_NOTES[result.deskew], "No truth, so no score."]
    return " ".join([f"{result.trial.title}, {row.name}:", *words, *result.remarks])
