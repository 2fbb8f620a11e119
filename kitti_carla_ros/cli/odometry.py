"""`kitti-carla odometry`: the nodes of odometry.launch.py, or KISS-ICP on anyone's bag."""

import argparse
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from kitti_carla_ros.cli.bag_flags import add_bag_flags, bag_choices, say
from kitti_carla_ros.cli.plans import add_plan_arguments, plan_values
from kitti_carla_ros.convert import open_input, plan_conversion
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.conversion import claim, require_unused
from kitti_carla_ros.importing.kitti_folder import find_kitti
from kitti_carla_ros.importing.options import NONE
from kitti_carla_ros.metrics.offline_odometry import run_kiss
from kitti_carla_ros.recording.source import find_start, open_drive_bag
from kitti_carla_ros.ros.launching.launcher import run_plan
from kitti_carla_ros.ros.launching.live import ODOMETRY, deskew_mode
from kitti_carla_ros.ros.launching.specs import INTERRUPTED

_OFFLINE = ("bag", "out", "deskew")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_plan_arguments(parser, ODOMETRY)
    add_bag_flags(parser)


def run(args: argparse.Namespace) -> int:
    values, choices = plan_values(args, ODOMETRY), bag_choices(args)
    path = Path(values["bag"]).expanduser()
    if (
        values["bag"]
        and path.exists()
        and (find_kitti(path) or not find_start(open_drive_bag(path)))
    ):
        return _run_offline(values, choices)
    _refuse([name for name, value in choices.items() if value], "is for other people's bags")
    status = run_plan(ODOMETRY, values)
    return 0 if status == INTERRUPTED else status  # Ctrl-C is how a live run ends


def _run_offline(values: Mapping[str, str], choices: dict[str, Any]) -> int:
    given = [name for name, value in values.items() if value != ODOMETRY.arguments[name].default]
    _refuse([name for name in given if name not in _OFFLINE], "needs a kitti_carla recording")
    folder = Path(values["out"] or f"out/odometry_{datetime.now():%Y-%m-%d_%H%M%S}").expanduser()
    require_unused(folder)
    bag = open_input(values["bag"])
    no_cameras = {} if find_kitti(Path(values["bag"]).expanduser()) else {"left_topic": NONE}
    source, _ = plan_conversion(bag, {}, choices | no_cameras)
    deskew = deskew_mode(values["deskew"])
    say(source.plan)
    with claim(folder):
        say([run_kiss(source, deskew, folder)])
    return 0


def _refuse(names: list[str], why: str) -> None:
    if names:
        raise KittiCarlaError(f"--{names[0].replace('_', '-')} {why}; leave it out.")
