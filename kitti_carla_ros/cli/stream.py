"""`kitti-carla stream`: the nodes of stream.launch.py, without `ros2 launch`."""

import argparse

from kitti_carla_ros.cli.plans import add_plan_arguments, plan_values
from kitti_carla_ros.ros.launching.launcher import run_plan
from kitti_carla_ros.ros.launching.live import STREAM
from kitti_carla_ros.ros.launching.specs import INTERRUPTED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_plan_arguments(parser, STREAM)


def run(args: argparse.Namespace) -> int:
    status = run_plan(STREAM, plan_values(args, STREAM))
    return 0 if status == INTERRUPTED else status  # Ctrl-C is how a live run ends
