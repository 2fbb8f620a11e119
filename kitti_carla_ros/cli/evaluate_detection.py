"""kitti-carla evaluate detection"""

import argparse
import json
from pathlib import Path

from kitti_carla_ros.datasets.kitti.labels import LEVELS
from kitti_carla_ros.metrics.detection import METRICS, MIN_IOU, ClassScore
from kitti_carla_ros.metrics.results import score_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="a label_2 folder")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a folder of result files")
    parser.add_argument(
        "--split",
        type=Path,
        metavar="FILE",
        help="score these samples (default: ImageSets/val.txt if it lists every result file, and "
        "else the samples that have one)",
    )
    parser.add_argument(
        "--recall-points", type=int, choices=(40, 11), default=40, help="R40 (default) or R11"
    )
    parser.add_argument(
        "--project-boxes",
        action="store_true",
        help="make each result's image box from its 3D box, for a detector that writes none",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    scores = score_folders(args.labels, args.results, args.split, project=args.project_boxes)
    table = {
        name: {metric: _cells(score, metric, args.recall_points) for metric in METRICS}
        for name, score in scores.items()
    }
    if args.json:
        print(json.dumps(table))
        return
    for name, rows in table.items():
        title = f"{name}, AP R{args.recall_points} at IoU {MIN_IOU[name]}"
        print(f"{title:32}" + "".join(f"{level:>10}" for level in LEVELS))
        print(f"  {'objects':30}" + "".join(f"{count:10}" for count in scores[name].objects))
        for metric, values in rows.items():
            cells = "".join(f"{'-':>10}" if ap is None else f"{ap:10.2f}" for ap in values or ())
            print(f"  {metric:30}{cells or '  the results lack its fields'}")


def _cells(score: ClassScore, metric: str, recall_points: int) -> list[float | None] | None:
    """A level without objects has no AP, which is not an AP of zero."""
    values = score.ap(metric, recall_points)
    if values is None:
        return None
    return [ap if count else None for ap, count in zip(values, score.objects, strict=True)]
