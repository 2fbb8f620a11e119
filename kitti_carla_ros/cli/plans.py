"""A launch file's arguments as a command's flags."""

import argparse
from collections.abc import Mapping

from kitti_carla_ros.ros.launching.specs import Argument, LaunchSpec


def add_plan_arguments(parser: argparse.ArgumentParser, plan: LaunchSpec) -> None:
    add_arguments_of(parser, plan.arguments)


def add_arguments_of(parser: argparse.ArgumentParser, arguments: Mapping[str, Argument]) -> None:
    for name, argument in arguments.items():
        flag = "--" + name.replace("_", "-")
        if argument.repeats:
            parser.add_argument(
                flag, action="append", default=[], metavar=argument.metavar, help=argument.help
            )
        elif argument.metavar:
            parser.add_argument(
                flag, default=argument.default, metavar=argument.metavar, help=argument.help
            )
        else:
            parser.add_argument(
                flag,
                action="store_const",
                const="true",
                default=argument.default,
                help=argument.help,
            )


def plan_values(args: argparse.Namespace, plan: LaunchSpec) -> dict[str, str]:
    return values_of(args, plan.arguments)


def values_of(args: argparse.Namespace, arguments: Mapping[str, Argument]) -> dict[str, str]:
    return {
        name: "\n".join(getattr(args, name)) if argument.repeats else getattr(args, name)
        for name, argument in arguments.items()
    }
