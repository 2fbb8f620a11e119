"""KITTI's tracking scores, computed by TrackEval on the image boxes."""

import tempfile
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.labels import parse_label
from kitti_carla_ros.datasets.kitti.text import read_lines
from kitti_carla_ros.system.extras import require_alone

CLASSES = ("car", "pedestrian")
PERCENTAGES = ("HOTA", "DetA", "AssA", "MOTA", "MOTP", "IDF1")
COUNTS = ("CLR_TP", "CLR_FP", "CLR_FN", "IDSW")


def score_tracking(labels: Path, results: Path) -> dict[str, dict[str, float]]:
    """Scores the sequences that have a result file, by class. Both folders hold NNNN.txt."""
    require_alone("trackeval", "trackeval")
    import trackeval

    names = sorted(path.stem for path in results.glob("[0-9]*.txt") if path.stem.isdecimal())
    if not names:
        raise KittiCarlaError(
            f"{results} holds no file such as 0000.txt; name the tracker's folder."
        )
    quiet = {"PRINT_CONFIG": False}
    metrics = (kind(dict(quiet)) for kind in (trackeval.metrics.CLEAR, trackeval.metrics.Identity))
    with tempfile.TemporaryDirectory(prefix="kitti_carla_") as scratch:
        _arrange(Path(scratch), labels, results, names)
        folders = {"GT_FOLDER": scratch, "TRACKERS_FOLDER": scratch, "TRACKERS_TO_EVAL": ["own"]}
        try:
            dataset = trackeval.datasets.Kitti2DBox(folders | quiet)
            raw = [dataset.get_raw_seq_data("own", name) for name in names]
            data = {c: [dataset.get_preprocessed_seq_data(one, c) for one in raw] for c in CLASSES}
        except trackeval.utils.TrackEvalException as error:
            raise KittiCarlaError(f"TrackEval refuses {results}: {error}") from None
    found: dict[str, dict[str, float]] = {name: {} for name in CLASSES}
    for metric in (trackeval.metrics.HOTA(), *metrics):
        for name in CLASSES:
            each = dict(zip(names, map(metric.eval_sequence, data[name]), strict=True))
            found[name] |= metric.combine_sequences(each)
    return {
        name: {key: 100 * float(np.mean(own[key])) for key in PERCENTAGES}
        | {key: int(own[key]) for key in COUNTS}
        for name, own in found.items()
    }


def _arrange(scratch: Path, labels: Path, results: Path, names: list[str]) -> None:
    """Lays clean copies out as TrackEval wants them. It guesses each file's separator."""
    seqmap = ""
    for name in names:
        last = 0
        for source, target in ((labels, "label_02"), (results, "own/data")):
            rows = _rows(source / f"{name}.txt")
            last = max([last, *(int(words[0]) for words in rows)])
            (scratch / target).mkdir(parents=True, exist_ok=True)
            (scratch / target / f"{name}.txt").write_text("".join(" ".join(w) + "\n" for w in rows))
        seqmap += f"{name} empty 000000 {last + 1:06d}\n"
    (scratch / "evaluate_tracking.seqmap.training").write_text(seqmap)


def _rows(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise KittiCarlaError(f"there is no {path}; name the label_02 folder of these sequences.")
    rows = [line.split() for line in read_lines(path)]
    for number, words in enumerate(rows, 1):
        try:
            if words and not (0 <= int(words[0]) < 10**6 and int(words[1]) >= -1):
                raise ValueError
            if words:
                parse_label(words[2:])
        except (ValueError, IndexError):
            raise KittiCarlaError(
                f"{path}, line {number}: a line is a frame, a track id and a KITTI label; found "
                f"{' '.join(words)[:120]!r}"
            ) from None
    return [words for words in rows if words]
