"""`kitti-carla odometry`: a study of stored drives, or the nodes of odometry.launch.py."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kitti_carla_ros.cli.bag_flags import add_bag_flags, bag_choices, say
from kitti_carla_ros.cli.flags import add_run_flags, given_flags
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.conversion import require_unused
from kitti_carla_ros.datasets.manifest import load_manifest
from kitti_carla_ros.estimators.choice import KISS, parse_estimators
from kitti_carla_ros.foreign.kitti_folder import find_kitti
from kitti_carla_ros.recorded.source import find_start, open_drive_bag
from kitti_carla_ros.ros.launcher import launch
from kitti_carla_ros.settings.arguments import options_of
from kitti_carla_ros.study.study import run_study

_OFFLINE = ("bag", "out", "deskew")
_LISTED = ("help", "start", "end", "every", "merge_lidars", "estimator", "degrade", *_OFFLINE)
_LISTED_LIVE = ("estimate", "pose_at", "body_frame", "lockstep", "config", "frames", "rviz")
_USAGE = """%(prog)s --bag DIR [--estimator A,B] [--degrade FILE]... [--out DIR]
       %(prog)s [--bag DIR] [--estimate TOPIC] [--rviz] [--out DIR]"""
_EPILOG = (
    "With --bag it runs without ROS, unless a flag is for the nodes, as --estimate, --lockstep and "
    "--rviz are. The nodes take all the flags of `stream`, and other people's bags those of "
    "`convert`; see their --help."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--estimator",
        metavar="A,B",
        action="append",
        help="kiss-icp (default) or rko-lio, each with its own file or keys, as in "
        "kiss-icp:mine.yaml,kiss-icp:deskew=none,rko-lio:voxel_size=0.5:name=fine",
    )
    parser.add_argument(
        "--degrade",
        metavar="FILE",
        action="append",
        help="sensor faults; each file is one more condition. Shipped ones by name: fog,noisy",
    )
    add_run_flags(parser, "odometry", but="degrade")
    add_bag_flags(parser)
    parser.usage, parser.epilog = _USAGE, _EPILOG
    for action in parser._actions:
        name = action.dest.rpartition(":")[2]
        if name not in (*_LISTED, *_LISTED_LIVE):
            action.help = argparse.SUPPRESS
        elif name == "bag":
            action.help = "a recording, a campaign's folder, anyone's bag or a KITTI sequence"
    for group in parser._action_groups[:]:
        if all(action.help == argparse.SUPPRESS for action in group._group_actions):
            parser._action_groups.remove(group)


def run(args: argparse.Namespace) -> int:
    values, choices, degrade = given_flags(args), bag_choices(args), args.degrade or []
    live = [name for name in values if name not in _OFFLINE]
    if "bag" in values and not live:
        return _study(values, args.estimator or [KISS], degrade, choices)
    path = Path(values.get("bag", "")).expanduser()
    if "bag" in values and path.exists() and not _is_recording(path):
        raise KittiCarlaError(f"{_flag(live[0])} needs a kitti_carla recording; leave it out.")
    offline = [n for n, value in {"estimator": args.estimator, **choices}.items() if value]
    if offline or len(degrade) > 1:
        what = _flag(offline[0]) if offline else "a second --degrade"
        if "bag" not in values:
            raise KittiCarlaError(f"{what} needs --bag; record a drive first, or leave it out.")
        raise KittiCarlaError(
            f"{what} is for a run without ROS, and {_flag(live[0])} for the nodes; leave one out."
        )
    return launch("odometry", values | ({"degrade": degrade[0]} if degrade else {}))


def _study(
    values: Mapping[str, Any], named: list[str], degrade: list[str], choices: Mapping[str, Any]
) -> int:
    options = options_of(values)
    require_unused(folder := options.folder("odometry_"))
    estimators = parse_estimators(named, options.deskew if "deskew" in values else None)
    run_study(Path(options.bag).expanduser(), estimators, degrade, choices, folder, say)
    return 0


def _is_recording(path: Path) -> bool:
    manifest = load_manifest(path) if path.is_dir() else None
    if manifest and manifest.campaign is not None:
        raise KittiCarlaError(
            f"the nodes play one drive, and {path} is a campaign; name one, such as {path}/bags/00."
        )
    return not find_kitti(path) and bool(find_start(open_drive_bag(path)))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
