"""Pairs a folder of result files with a folder of labels, and warns of what distorts the score."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.folders import image_of, read_split, sample_key, samples_in
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, LEVELS, Label, read_labels
from kitti_carla_ros.metrics.detection import MIN_IOU, RECALL_SLOTS, ClassScore, score_detections
from kitti_carla_ros.metrics.result_lines import LineNotes
from kitti_carla_ros.system.progress import progress

FEW_OBJECTS = 200
# The usual cause of an AP of 0, by the first metric that has it.
_CAUSES = {
    "2d": "Are the files named after their samples, and the image boxes in pixels of image_2?",
    "bev": "A 3D box is height, width and length, then its place in camera 0's frame.",
    "3d": "A box's place is the middle of its bottom face, and its first size is its height.",
}

_log = logging.getLogger(__name__)


def score_folders(
    labels: Path, results: Path, split: Path | None = None, *, project: bool = False
) -> dict[str, ClassScore]:
    """Scores the samples in `split`; or else val's, if all results are of those; or else theirs.

    With `project`, each result's image box and alpha come from its 3D box.
    """
    labelled, answered = _files(labels), _files(results)
    split = split or _val_split(labels, answered)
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
        _log.warning(
            "warning: %d samples of %s have no result file, and count as empty.", len(silent), split
        )
    if unlisted := set(answered) - set(keys):
        _log.warning("warning: %d result files are not in the split, and left out.", len(unlisted))
    notes = LineNotes()
    scores = score_detections(
        (_labels(labelled[key], notes) for key in progress(keys, "labels", len(keys), "samples")),
        (
            _results(answered[key], labelled[key], notes, project) if key in answered else []
            for key in progress(keys, "results", len(keys), "samples")
        ),
    )
    notes.warn()
    _explain_zeros(scores)
    _warn_of_small_sets(scores)
    return scores


def _files(folder: Path) -> dict[str, Path]:
    if not (files := samples_in(folder, ".txt")):
        raise KittiCarlaError(
            f"{folder} holds no .txt files; name the folder that has one for each sample."
        )
    return files


def _val_split(labels: Path, answered: Collection[str]) -> Path | None:
    """The dataset's val.txt, if it lists every result.

    Some detectors write no file where they find nothing, and those samples are misses.
    """
    path = labels.resolve().parent.parent / "ImageSets/val.txt"
    if not (path.is_file() and set(answered) <= set(map(sample_key, read_split(path)))):
        return None
    _log.info("Scoring the samples of %s.", path)
    return path


def _labels(path: Path, notes: LineNotes) -> list[Label]:
    notes.check_fields(labels := read_labels(path), "labels")
    scored = sum(label.score is not None for label in labels)
    notes.add("labels have a 16th field, which is ignored", scored)
    return labels


def _results(path: Path, labels_path: Path, notes: LineNotes, project: bool) -> list[Label]:
    notes.check_fields(results := read_labels(path), "results")
    if any(result.score is None for result in results if result.type != DONT_CARE):
        raise KittiCarlaError(
            f"{path} has a line without a score. Results have one as their 16th field; name "
            "the labels first, then the results."
        )
    flat = sum(min(result.size_hwl) <= 0 for result in results if result.type != DONT_CARE)
    notes.add("results have no 3D box, and can match only in 2d", flat)
    if project:
        folder, name = labels_path.resolve().parent.parent, labels_path.stem
        seen = notes.projected(results, folder / "calib" / f"{name}.txt", image_of(folder, name))
        results = [result for result in seen if result]
    notes.check_image_boxes(results)
    return results


def _explain_zeros(scores: Mapping[str, ClassScore]) -> None:
    for name, score in scores.items():
        # The last level holds the objects of all three.
        zeros = [metric for metric in _CAUSES if (score.ap(metric) or [1])[-1] == 0]
        if score.objects[-1] and not score.results:
            _log.warning("warning: no result is of class %s, so its AP is 0.", name)
        elif zeros and score.objects[-1] > 1:
            _log.warning(
                "warning: %s has an AP of 0 in %s: at most one of its %d results has an IoU above "
                "%g with an object. %s",
                *(name, ", ".join(zeros), score.results, MIN_IOU[name], _CAUSES[zeros[0]]),
            )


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
