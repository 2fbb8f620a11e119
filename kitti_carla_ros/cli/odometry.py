"""`kitti-carla odometry`: the nodes of odometry.launch.py, or KISS-ICP on anyone's bag."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kitti_carla_ros.cli.bag_flags import add_bag_flags, bag_choices, say
from kitti_carla_ros.cli.flags import add_run_flags, given_flags
from kitti_carla_ros.convert import open_input, plan_conversion
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.conversion import claim, require_unused
from kitti_carla_ros.foreign.kitti_folder import find_kitti
from kitti_carla_ros.foreign.options import NONE
from kitti_carla_ros.metrics.offline_odometry import run_kiss
from kitti_carla_ros.recorded.source import find_start, open_drive_bag
from kitti_carla_ros.ros.launcher import launch
from kitti_carla_ros.settings.arguments import options_of

_OFFLINE = ("bag", "out", "deskew")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser, "odometry")
    add_bag_flags(parser)


def run(args: argparse.Namespace) -> int:
    values, choices = given_flags(args), bag_choices(args)
    path = Path(values.get("bag", "")).expanduser()
    named = "bag" in values and path.exists()
    if named and (find_kitti(path) or not find_start(open_drive_bag(path))):
        return _run_offline(path, values, choices)
    _refuse([name for name, value in choices.items() if value], "is for other people's bags")
    return launch("odometry", values)


def _run_offline(path: Path, values: Mapping[str, Any], choices: dict[str, Any]) -> int:
    _refuse([name for name in values if name not in _OFFLINE], "needs a kitti_carla recording")
    options = options_of(values)
    require_unused(folder := options.folder("odometry_"))
    no_cameras = {} if find_kitti(path) else {"left_topic": NONE}
    source, _ = plan_conversion(open_input(path), {}, choices | no_cameras)
    say(source.plan)
    with claim(folder):
        say([run_kiss(source, options.deskew, folder)])
    return 0


def _refuse(names: list[str], why: str) -> None:
    if names:
        raise KittiCarlaError(f"--{names[0].replace('_', '-')} {why}; leave it out.")
