"""Average precision by the protocol of KITTI's object benchmark."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, LEVELS, Label
from kitti_carla_ros.metrics.overlaps import LabelColumns, ious, same_sample_pairs, share_inside_2d

MIN_IOU = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
# Finding one of these is no fault, and missing one is none either.
NEIGHBOURS = {"Car": "van", "Pedestrian": "person_sitting"}
METRICS = ("2d", "bev", "3d", "aos")
RECALL_SLOTS = 41
NO_ALPHA = -10


@dataclass(frozen=True)
class ClassScore:
    objects: list[int]  # that count, for each of `LEVELS`
    results: int
    # (levels, RECALL_SLOTS) for each metric whose fields the results have, as in KITTI's devkit.
    curves: dict[str, Array]

    def ap(self, metric: str, recall_points: int = 40) -> list[float] | None:
        """Average precision in percent, for each level."""
        if metric not in self.curves:
            return None
        slots = {40: slice(1, None), 11: slice(None, None, 4)}[recall_points]
        return [100 * float(curve[slots].mean()) for curve in self.curves[metric]]


def score_detections(
    labels: Iterable[Sequence[Label]], results: Iterable[Sequence[Label]]
) -> dict[str, ClassScore]:
    """Scores results against labels. Both hold one list a sample, in the same order."""
    truth, found = LabelColumns.of(labels), LabelColumns.of(results)
    return {name: _score_class(name, truth, found) for name in MIN_IOU}


def _score_class(name: str, everything: LabelColumns, found: LabelColumns) -> ClassScore:
    truth = everything[np.isin(everything.type, [name.lower(), NEIGHBOURS.get(name, "")])]
    in_truth, in_found, overlaps = _overlapping(truth, found, MIN_IOU[name])
    in_dont_care = _in_dont_care(found, everything, MIN_IOU[name])
    own = found[found.type == name.lower()]
    if len(own) and not (own.size_hwl > 0).all(axis=1).any():
        overlaps = {"2d": overlaps["2d"]}
    objects, curves = [], defaultdict(list)
    for height_px, occluded, truncated in LEVELS.values():
        counts = (truth.type == name.lower()) & (truth.height_px > height_px)
        counts &= (truth.occluded <= occluded) & (truth.truncated <= truncated)
        # The benchmark lets a result that is too low absorb an object, whatever its class.
        too_low = found.height_px < height_px
        claims = (found.type == name.lower()) & ~too_low
        objects.append(int(counts.sum()))
        for metric, iou in overlaps.items():
            pairs = (iou > MIN_IOU[name]) & (claims | too_low)[in_found]
            matching = _Matching(
                truth, found, counts, claims, in_truth[pairs], in_found[pairs], iou[pairs]
            )
            # DontCare regions have no 3D box.
            precision, similarity = matching.curves(
                claims & ~in_dont_care if metric == "2d" else claims
            )
            curves[metric].append(precision)
            if metric == "2d" and not (found.alpha == NO_ALPHA).any():
                curves["aos"].append(similarity)
    return ClassScore(
        objects, len(own), {metric: np.array(rows) for metric, rows in curves.items()}
    )


def _overlapping(
    truth: LabelColumns, found: LabelColumns, min_iou: float
) -> tuple[Array, Array, dict[str, Array]]:
    """The pairs that match by some metric, and their overlaps. All pairs would take gigabytes."""
    columns = defaultdict(list)
    for in_truth, in_found in same_sample_pairs(truth, found):
        overlaps = ious(truth[in_truth], found[in_found])
        near = np.max(list(overlaps.values()), axis=0) > min_iou
        for name, column in {"truth": in_truth, "found": in_found, **overlaps}.items():
            columns[name].append(column[near])
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    return joined.pop("truth"), joined.pop("found"), joined


def _in_dont_care(found: LabelColumns, truth: LabelColumns, min_share: float) -> Array:
    regions = truth[truth.type == DONT_CARE.lower()]
    inside = np.zeros(len(found), bool)
    for in_found, in_regions in same_sample_pairs(found, regions):
        inside[in_found[share_inside_2d(found[in_found], regions[in_regions]) > min_share]] = True
    return inside


@dataclass(frozen=True)
class _Matching:
    """One class, level and metric. The last three fields list the pairs that overlap enough."""

    truth: LabelColumns
    found: LabelColumns
    counts: Array  # of the truth: the objects that must be found
    claims: Array  # of the results: the ones that can be true positives
    in_truth: Array
    in_found: Array
    iou: Array

    def curves(self, counts_as_false_positive: Array) -> tuple[Array, Array]:
        """Precision and orientation similarity.

        The mask marks results that are false if unmatched.
        """
        score = self.found.score
        by_score = np.lexsort((-score[self.in_found], self.in_truth))
        _, hits = self._true_positives(self._match(by_score))
        closeness = np.where(self.claims[self.in_found], self.iou, 0)
        by_overlap = np.lexsort((-closeness, self.in_truth))

        slots = np.zeros((2, RECALL_SLOTS))
        for slot, lowest in enumerate(_thresholds(score[hits], int(self.counts.sum()))):
            matched = self._match(by_overlap[score[self.in_found[by_overlap]] >= lowest])
            objects, hits = self._true_positives(matched)
            false = np.sum(counts_as_false_positive & (score >= lowest)) - np.sum(
                counts_as_false_positive[self.in_found[matched]]
            )
            similarity = (1 + np.cos(self.truth.alpha[objects] - self.found.alpha[hits])) / 2
            slots[:, slot] = np.array([len(hits), similarity.sum()]) / max(len(hits) + false, 1)
        best_from_here = np.maximum.accumulate(slots[:, ::-1], axis=1)[:, ::-1]
        return best_from_here[0], best_from_here[1]

    def _match(self, pairs: Array) -> Array:
        """Each object in turn takes the first of its pairs whose result is still free."""
        matched: list[int] = []
        taken, served = set(), -1
        columns = (pairs, self.in_truth[pairs], self.in_found[pairs])
        for pair, label, result in zip(*(column.tolist() for column in columns), strict=True):
            if label != served and result not in taken:
                matched.append(pair)
                taken.add(result)
                served = label
        return np.array(matched, dtype=int)

    def _true_positives(self, matched: Array) -> tuple[Array, Array]:
        objects, results = self.in_truth[matched], self.in_found[matched]
        true = self.counts[objects] & self.claims[results]
        return objects[true], results[true]


def _thresholds(hit_scores: Array, objects: int) -> list[float]:
    """The scores at which recall comes nearest to 0, 1/40, 2/40 and so on."""
    kept, target = [], 0.0
    for hits, score in enumerate(sorted(hit_scores.tolist(), reverse=True), 1):
        next_is_nearer = (hits + 1) / objects - target < target - hits / objects
        if hits == len(hit_scores) or not next_is_nearer:
            kept.append(score)
            target += 1 / (RECALL_SLOTS - 1)
    return kept
