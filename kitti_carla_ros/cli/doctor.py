"""`kitti-carla doctor`: tests this machine's set-up, and prints the cure for each problem."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from kitti_carla_ros.doctor.findings import Finding
from kitti_carla_ros.doctor.installation import check_python, check_ros, check_tools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="the settings of the drives to come")
    parser.add_argument("--out", default=".", metavar="DIR", help="where they go (default: here)")


def run(args: argparse.Namespace) -> int:
    problems = 0
    for finding in _findings(args):
        print(finding, flush=True)
        problems += finding.level == "PROBLEM"
    print(f"\n{problems} problem(s)." if problems else "\nNo problem found.")
    return 1 if problems else 0


def _findings(args: argparse.Namespace) -> Iterator[Finding]:
    yield (python := check_python())
    if python.level != "ok":
        return
    # Only now, since they need the packages that were just tested.
    from kitti_carla_ros.core.settings import load_settings
    from kitti_carla_ros.doctor.machine import check_disk, check_middleware

    settings = load_settings(args.config, {})
    yield (ros := check_ros())
    if ros.level == "ok":
        yield from check_tools()
        yield from check_middleware(settings)
    yield check_disk(Path(args.out).expanduser(), settings)
