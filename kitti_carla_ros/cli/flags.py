"""A run's arguments as flags."""

import argparse
import re
from collections.abc import Iterable
from typing import Any

from kitti_carla_ros.migrations.settings import SHORT_NAMES
from kitti_carla_ros.settings.arguments import ARGUMENTS, FIELDS, help_of, is_setting

_PREFIX = "argument:"  # sets them apart from a command's other flags
# With what joins their values. A path may hold a comma.
_REPEATABLE = {"config": "\n", "degrade": "\n", "remap": ",", "layouts": ","}


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Adds a flag for each name. `--help` lists only those that have a description."""
    for name in names:
        field = FIELDS[name]
        options: dict[str, Any] = {"metavar": re.split("[._]", name)[-1].upper()}
        if name in _REPEATABLE:
            options = {
                "action": "append",
                "metavar": re.sub("CONFIG|DEGRADE", "FILE", name.upper()),
            }
        elif field.default is False and "." not in name:
            options = {"action": "store_const", "const": "true"}
        elif field.annotation in (bool, bool | None):
            options = {"nargs": "?", "const": "true", "metavar": "true|false"}
        listed = field.description and name not in SHORT_NAMES.values()
        text = help_of(name) if listed else argparse.SUPPRESS
        parser.add_argument(_flag(name), dest=_PREFIX + name, help=text, **options)


def add_run_flags(parser: argparse.ArgumentParser, run: str, but: str = "") -> None:
    """Adds a run's flags, and any other typed one that lies in a group of settings."""
    names = [name for name in ARGUMENTS[run] if name not in ("params_file", but)]
    add_flags(parser, names)
    typed = {word.partition("=")[0] for word in parser.get_default("words") or ()}
    for flag in sorted(typed - {*map(_flag, names)}):
        if flag.startswith("--") and "." in flag and is_setting(name := flag[2:].replace("-", "_")):
            parser.add_argument(flag, dest=_PREFIX + name, help=argparse.SUPPRESS)
    if "config" in names:
        parser.epilog = (
            "Every setting in config/default.yaml is a flag too, as in --ego.speed-kmh 50, "
            "--lidar.channels 32 or --sensors.top.range-m 50."
        )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    flags = {name: value for name, value in vars(args).items() if name.startswith(_PREFIX)}
    values = {name.removeprefix(_PREFIX): value for name, value in flags.items() if value}
    return values | {n: joint.join(values[n]) for n, joint in _REPEATABLE.items() if n in values}
