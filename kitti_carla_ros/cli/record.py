"""`kitti-carla record`: the nodes of record.launch.py, without `ros2 launch`."""

import argparse

from kitti_carla_ros.cli.plans import add_plan_arguments, plan_values
from kitti_carla_ros.ros.launching.launcher import run_plan
from kitti_carla_ros.ros.launching.specs import RECORD


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_plan_arguments(parser, RECORD)


def run(args: argparse.Namespace) -> int:
    return run_plan(RECORD, plan_values(args, RECORD))
