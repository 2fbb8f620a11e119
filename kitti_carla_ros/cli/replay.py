"""`kitti-carla replay`: the nodes of replay.launch.py, without `ros2 launch`."""

import argparse

from kitti_carla_ros.cli.flags import add_run_flags, given_flags
from kitti_carla_ros.ros.launcher import launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "bag", nargs="?", metavar="BAG", help="by default, wait for `ros2 bag play`"
    )
    add_run_flags(parser, "replay", but="bag")


def run(args: argparse.Namespace) -> int:
    return launch("replay", given_flags(args) | ({"bag": args.bag} if args.bag else {}))
