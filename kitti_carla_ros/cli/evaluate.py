"""kitti-carla evaluate"""

import argparse

from kitti_carla_ros.cli import (
    evaluate_detection,
    evaluate_odometry,
    evaluate_segmentation,
    evaluate_tracking,
)

_TASKS = {
    "odometry": (evaluate_odometry, "drift, ATE and RPE"),
    "detection": (evaluate_detection, "average precision"),
    "segmentation": (evaluate_segmentation, "SemanticKITTI's IoU"),
    "tracking": (evaluate_tracking, "HOTA, CLEAR and IDF1"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(required=True, metavar="TASK")
    for name, (module, summary) in _TASKS.items():
        task = tasks.add_parser(name, help=summary, allow_abbrev=False)
        module.add_arguments(task)
        task.set_defaults(task=module.run)


def run(args: argparse.Namespace) -> int:
    args.task(args)
    return 0
