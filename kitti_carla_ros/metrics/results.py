"""Pairs a folder of result files with a folder of labels, and warns of what distorts the score."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.folders import image_of, read_split, sample_key, samples_in
from kitti_carla_ros.datasets.kitti.images import image_size_wh
from kitti_carla_ros.datasets.kitti.labels import (
    DONT_CARE,
    LEVELS,
    TYPES,
    Label,
    read_labels,
    with_projection,
)
from kitti_carla_ros.metrics.detection import RECALL_SLOTS, ClassScore, score_detections

FEW_OBJECTS = 200
_KNOWN_TYPES = {name.lower() for name in (*TYPES, DONT_CARE)}
_LOWEST_PX = min(height_px for height_px, _, _ in LEVELS.values())
_MOST_NOTES = 10

_log = logging.getLogger(__name__)


def score_folders(
    labels: Path, results: Path, split: Path | None = None, *, project: bool = False
) -> dict[str, ClassScore]:
    """Scores the samples in `split`, or else those that have a result file.

    With `project`, each result's image box and alpha come from its 3D box.
    """
    labelled, answered = _files(labels), _files(results)
    names = read_split(split) if split else [path.stem for path in answered.values()]
    if not names:
        raise KittiCarlaError(f"{split} names no sample; choose another split.")
    if unlabelled := [name for name in names if sample_key(name) not in labelled]:
        raise KittiCarlaError(
            f"{labels} has no labels for {len(unlabelled)} of the samples, such as "
            f"{unlabelled[0]:.60}; name the label_2 folder that they belong to."
        )
    keys = [sample_key(name) for name in names]
    if not split and len(keys) < len(labelled):
        _log.warning(
            "warning: only the %d of %d samples that have a result file are scored. If the "
            "detector writes none where it finds nothing, pass --split to count those misses.",
            *(len(keys), len(labelled)),
        )
    if silent := set(keys) - set(answered):
        _log.warning("warning: %d samples have no result file, and count as empty.", len(silent))
    if unlisted := set(answered) - set(keys):
        _log.warning("warning: %d result files are not in the split, and left out.", len(unlisted))
    reader = _Reader(project)
    scores = score_detections(
        (reader.labels(labelled[key]) for key in keys),
        (reader.results(answered[key], labelled[key]) if key in answered else [] for key in keys),
    )
    for note, count in reader.notes.most_common(_MOST_NOTES):
        _log.warning("warning: %d %s.", count, note)
    _warn_of_small_sets(scores)
    return scores


def _files(folder: Path) -> dict[str, Path]:
    if not (files := samples_in(folder, ".txt")):
        raise KittiCarlaError(
            f"{folder} holds no .txt files; name the folder that has one for each sample."
        )
    return files


class _Reader:
    """Counts the lines that do not score as their author may expect, by the reason."""

    def __init__(self, project: bool) -> None:
        self.notes: Counter[str] = Counter()
        self._project = project

    def labels(self, path: Path) -> list[Label]:
        labels = self._typed(path, "labels")
        if extra := sum(label.score is not None for label in labels):
            self.notes["labels have a 16th field, which is ignored"] += extra
        return labels

    def results(self, path: Path, labels_path: Path) -> list[Label]:
        results = self._typed(path, "results")
        if any(result.score is None for result in results if result.type != DONT_CARE):
            raise KittiCarlaError(
                f"{path} has a line without a score. Results have one as their 16th field; name "
                "the labels first, then the results."
            )
        if self._project:
            results = self._projected(results, labels_path)
        for result in results:
            if result.height_px == 0:
                self.notes[
                    "results have no image box, and KITTI's protocol ignores them. For a LiDAR "
                    "detector, pass --project-boxes"
                ] += 1
            elif abs(result.height_px) < _LOWEST_PX:
                self.notes[f"results are under {_LOWEST_PX} px high, and ignored as in KITTI"] += 1
        return results

    def _typed(self, path: Path, what: str) -> list[Label]:
        labels = read_labels(path)
        self.notes.update(
            f"{what} are of the type {label.type[:30]!r}, and count for no class. KITTI scores "
            "Car, Pedestrian and Cyclist"
            for label in labels
            if label.type.lower() not in _KNOWN_TYPES
        )
        return labels

    def _projected(self, results: list[Label], labels_path: Path) -> list[Label]:
        folder, name = labels_path.resolve().parent.parent, labels_path.stem
        calib, image = folder / "calib" / f"{name}.txt", image_of(folder, name)
        if absent := [path for path in (calib, image) if not path.exists()]:
            raise KittiCarlaError(f"--project-boxes needs {absent[0]}, beside the labels' folder.")
        P, size_wh = read_calibration(calib).P_left, image_size_wh(image)
        seen = [found for result in results if (found := with_projection(result, P, size_wh))]
        if outside := len(results) - len(seen):
            self.notes["results lie outside the image, where nothing is labelled"] += outside
        return seen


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
