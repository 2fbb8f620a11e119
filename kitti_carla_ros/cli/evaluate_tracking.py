"""kitti-carla evaluate tracking"""

import argparse
import json
from pathlib import Path

from tabulate import tabulate

from kitti_carla_ros.metrics.tracking import score_tracking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="a label_02 folder")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a file for each sequence")
    parser.add_argument(
        "--project-boxes",
        action="store_true",
        help="make each result's image box from its 3D box, for a tracker that writes none",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    scores = score_tracking(args.labels, args.results, project=args.project_boxes)
    rows = [{"Class": name} | figures for name, figures in scores.items()]
    print(
        json.dumps(scores) if args.json else tabulate(rows, "keys", floatfmt=".2f", missingval="-")
    )
