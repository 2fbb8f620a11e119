"""`kitti-carla stream`: the nodes of stream.launch.py, without `ros2 launch`."""

import argparse

from kitti_carla_ros.cli.flags import add_run_flags, given_flags
from kitti_carla_ros.ros.launcher import launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser, "stream")


def run(args: argparse.Namespace) -> int:
    return launch("stream", given_flags(args))
