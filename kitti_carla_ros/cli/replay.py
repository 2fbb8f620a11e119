"""`kitti-carla replay`: the nodes of replay.launch.py, without `ros2 launch`."""

import argparse
import dataclasses

from kitti_carla_ros.cli.plans import add_plan_arguments, plan_values
from kitti_carla_ros.ros.launching.launcher import run_plan
from kitti_carla_ros.ros.launching.live import REPLAY
from kitti_carla_ros.ros.launching.specs import INTERRUPTED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = dict(REPLAY.arguments)
    parser.add_argument("bag", nargs="?", default="", metavar="BAG", help=flags.pop("bag").help)
    add_plan_arguments(parser, dataclasses.replace(REPLAY, arguments=flags))


def run(args: argparse.Namespace) -> int:
    status = run_plan(REPLAY, plan_values(args, REPLAY))
    return 0 if status == INTERRUPTED else status  # Ctrl-C is how a live run ends
