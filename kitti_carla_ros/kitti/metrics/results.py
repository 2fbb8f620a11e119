"""Pairs a folder of result files with a folder of labels, and says what weakens the score."""

import logging
from collections.abc import Mapping
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.kitti.labels import DONT_CARE, LEVELS, Label, read_labels
from kitti_carla_ros.kitti.metrics.detection import RECALL_SLOTS, ClassScore, score_detections
from kitti_carla_ros.kitti.text import read_lines

FEW_OBJECTS = 200

_log = logging.getLogger(__name__)


def read_split(path: Path) -> list[str]:
    """The sample names in a file of ImageSets, each once."""
    return list(dict.fromkeys(word for line in read_lines(path) for word in line.split()))


def score_folders(labels: Path, results: Path, split: Path | None = None) -> dict[str, ClassScore]:
    """Scores the samples in `split`, or else those that have a result file."""
    labelled, answered = _names(labels), _names(results)
    names = read_split(split) if split else sorted(answered)
    if not names:
        raise KittiCarlaError(f"{split} names no sample; choose another split.")
    if unlabelled := [name for name in names if name not in labelled]:
        raise KittiCarlaError(
            f"{labels} has no labels for {len(unlabelled)} of the samples, such as "
            f"{unlabelled[0]:.60}; name the label_2 folder that they belong to."
        )
    if not split and len(names) < len(labelled):
        _log.warning(
            "warning: only the %d of %d samples that have a result file are scored. If the "
            "detector writes none where it finds nothing, pass --split to count those misses.",
            *(len(names), len(labelled)),
        )
    if silent := set(names) - answered:
        _log.warning("warning: %d samples have no result file, and count as empty.", len(silent))
    scores = score_detections(
        [_read(labels / f"{name}.txt", scored=False) for name in names],
        [_read(results / f"{name}.txt", scored=True) if name in answered else [] for name in names],
    )
    _warn_of_small_sets(scores)
    return scores


def _names(folder: Path) -> set[str]:
    names = {path.stem for path in folder.glob("*.txt") if not path.name.startswith(".")}
    if not names:
        raise KittiCarlaError(
            f"{folder} holds no .txt files; name the folder that has one for each sample."
        )
    return names


def _read(path: Path, scored: bool) -> list[Label]:
    labels = read_labels(path)
    if any((label.score is not None) != scored for label in labels if label.type != DONT_CARE):
        raise KittiCarlaError(
            f"{path} has a line {'without' if scored else 'with'} a score. Results have one as "
            "their 16th field and labels have none; name the labels first, then the results."
        )
    return labels


def _warn_of_small_sets(scores: Mapping[str, ClassScore]) -> None:
    for name, score in scores.items():
        counts = ", ".join(f"{n} {level}" for n, level in zip(score.objects, LEVELS, strict=True))
        if min(score.objects) < RECALL_SLOTS:
            reason = f"under {RECALL_SLOTS}, even a perfect detector scores below 100"
        elif min(score.objects) < FEW_OBJECTS:
            reason = f"under {FEW_OBJECTS}, a few objects move AP by whole points"
        else:
            continue
        _log.warning("warning: too few of class %s (%s): %s.", name, counts, reason)
