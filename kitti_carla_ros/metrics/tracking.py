"""KITTI's tracking scores, computed by TrackEval on the image boxes."""

import io
import logging
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.folders import frames_in, samples_in
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, TrackLabel, read_tracks
from kitti_carla_ros.datasets.kitti.text import numbers
from kitti_carla_ros.metrics.result_lines import LineNotes
from kitti_carla_ros.system.extras import require_alone

CLASSES = ("car", "pedestrian")
PERCENTAGES = ("HOTA", "DetA", "AssA", "MOTA", "MOTP", "IDF1")
COUNTS = ("CLR_TP", "CLR_FP", "CLR_FN", "IDSW")
# The types that affect a score, by TrackEval's names for them.
_TYPES = {name: name for name in (*CLASSES, "van", "person", "dontcare")}
_TYPES |= {"person_sitting": "person", "car_2": "car"}

_log = logging.getLogger(__name__)


def score_tracking(
    labels: Path, results: Path, *, project: bool = False
) -> dict[str, dict[str, float | None]]:
    """Scores the sequences that have a result file, by class. Both folders hold NNNN.txt.

    A class without labels has no percentages. With `project`, image boxes come from the 3D boxes.
    """
    require_alone("trackeval", "trackeval")
    notes, sequences = LineNotes(), []
    for true_path, found_path in _paired_files(labels, results):
        found = _results(found_path, true_path, notes, project)
        sequences.append((_scored_lines(true_path, read_tracks(true_path), notes, "labels"), found))
        _note_shift(*sequences[-1], notes)
    notes.warn()
    scores: dict[str, dict[str, float | None]] = {}
    for name, own in _trackeval(sequences).items():
        objects = own["CLR_TP"] + own["CLR_FN"]
        scores[name] = {k: 100 * float(np.mean(own[k])) if objects else None for k in PERCENTAGES}
        scores[name] |= {key: int(own[key]) for key in COUNTS}
        if not objects:
            _log.warning("warning: no labelled %s counts, so that class has no score.", name)
        elif not own["CLR_TP"]:
            _log.warning(
                "warning: no %s is found: %s.",
                name,
                f"none of the {own['CLR_FP']} results overlaps a label's image box by half. Are "
                "they of these sequences, and in pixels of the left image?"
                if own["CLR_FP"]
                else "no result of that type has an image box that counts",
            )
    return scores


def _paired_files(labels: Path, results: Path) -> list[tuple[Path, Path]]:
    labelled, answered = (
        {key: path for key, path in samples_in(folder, ".txt").items() if key.isdecimal()}
        for folder in (labels, results)
    )
    if not answered:
        raise KittiCarlaError(
            f"{results} holds no file such as 0000.txt; name the tracker's folder."
        )
    if unlabelled := [path.name for key, path in answered.items() if key not in labelled]:
        raise KittiCarlaError(
            f"there is no {labels / unlabelled[0]}; name the label_02 folder of these sequences."
        )
    if left_out := [path.stem for key, path in labelled.items() if key not in answered]:
        _log.warning(
            "warning: only %d of %d sequences are scored; %s have no result file. An empty file "
            "counts a sequence as missed.",
            *(len(answered), len(labelled), ", ".join(left_out[:30])),
        )
    return [(labelled[key], path) for key, path in answered.items()]


def _results(path: Path, true_path: Path, notes: LineNotes, project: bool) -> list[TrackLabel]:
    lines = [line for line in read_tracks(path) if line.label.type.lower() != DONT_CARE.lower()]
    if project:
        folder = true_path.resolve().parent.parent
        pattern = folder / "image_02" / true_path.stem / "*.png"
        image = next(iter(frames_in(pattern).values()), pattern)
        seen = notes.projected([t.label for t in lines], folder / "calib" / true_path.name, image)
        lines = [t._replace(label=label) for t, label in zip(lines, seen, strict=True) if label]
    lines = _scored_lines(path, lines, notes, "results")
    notes.check_image_boxes(line.label for line in lines)
    return lines


def _scored_lines(
    path: Path, lines: list[TrackLabel], notes: LineNotes, what: str
) -> list[TrackLabel]:
    """The lines that affect a score. Refuses a track that is in two places at once."""
    notes.check_fields((line.label for line in lines), what)
    kept, seen = [], set()
    for line in lines:
        if (kind := _TYPES.get(line.label.type.lower())) is None:
            continue
        if kind != "dontcare" and line.track < 0:
            notes.add(f"{what} have a negative track id, and are ignored as in KITTI")
            continue
        if kind != "dontcare" and (line.frame, line.track, kind) in seen:
            raise KittiCarlaError(
                f"{path} has the track {line.track} twice in frame {line.frame}; give each object "
                "an id of its own."
            )
        seen.add((line.frame, line.track, kind))
        kept.append(line)
    return kept


def _note_shift(true: list[TrackLabel], found: list[TrackLabel], notes: LineNotes) -> None:
    true_frames, frames = ([line.frame for line in lines] for lines in (true, found))
    if true and found and min(frames) > min(true_frames) and max(frames) == max(true_frames) + 1:
        notes.add("sequences end one frame after their labels. KITTI counts frames from 0")


def _trackeval(
    sequences: list[tuple[list[TrackLabel], list[TrackLabel]]],
) -> dict[str, dict[str, Any]]:
    """All of TrackEval's figures, by class, for each sequence's labels and results."""
    with redirect_stdout(io.StringIO()):  # it prints which optional packages are missing
        import trackeval

    names, quiet = [f"{n:04d}" for n in range(len(sequences))], {"PRINT_CONFIG": False}
    with tempfile.TemporaryDirectory(prefix="kitti_carla_") as scratch:
        with Path(scratch, "evaluate_tracking.seqmap.training").open("w") as seqmap:
            for name, both in zip(names, sequences, strict=True):
                # Numbered without holes, since its memory grows with the largest frame and id.
                frames = _ranks({line.frame for lines in both for line in lines})
                seqmap.write(f"{name} empty 000000 {max(len(frames), 1):06d}\n")
                for folder, lines in zip(("label_02", "own/data"), both, strict=True):
                    Path(scratch, folder).mkdir(parents=True, exist_ok=True)
                    Path(scratch, folder, f"{name}.txt").write_text(_text(lines, frames))
        folders = {"GT_FOLDER": scratch, "TRACKERS_FOLDER": scratch, "TRACKERS_TO_EVAL": ["own"]}
        dataset = trackeval.datasets.Kitti2DBox(folders | quiet)
        raw = [dataset.get_raw_seq_data("own", name) for name in names]
    kinds = trackeval.metrics.HOTA, trackeval.metrics.CLEAR, trackeval.metrics.Identity
    found: dict[str, dict[str, Any]] = {name: {} for name in CLASSES}
    for name in CLASSES:
        data = [dataset.get_preprocessed_seq_data(one, name) for one in raw]
        for metric in (kind(dict(quiet)) for kind in kinds):
            each = dict(zip(names, map(metric.eval_sequence, data), strict=True))
            found[name] |= metric.combine_sequences(each)
    return found


def _text(lines: list[TrackLabel], frames: dict[int, int]) -> str:
    """The ten columns that TrackEval reads. No figure depends on a result's score."""
    tracks = _ranks({line.track for line in lines})
    return "".join(
        f"{frames[frame]} {tracks[track]} {_TYPES[own.type.lower()]} "
        f"{numbers([own.truncated, own.occluded, own.alpha, *own.box_2d], '.17g')}\n"
        for frame, track, own in lines
    )


def _ranks(values: set[int]) -> dict[int, int]:
    return {value: rank for rank, value in enumerate(sorted(values))}
