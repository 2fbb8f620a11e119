"""`kitti-carla doctor`: tests this machine's set-up, and prints the cure for each problem."""

import argparse
import os
import platform
import textwrap
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from kitti_carla_ros import __version__
from kitti_carla_ros.doctor.findings import Diagnosis
from kitti_carla_ros.doctor.installation import check_client, check_python, check_ros, check_tools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--carla",
        metavar="HOST[:PORT]",
        help="also test this server with a short drive, and write a report",
    )
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="the settings of the drives to come; may be repeated",
    )
    parser.add_argument(
        "--out", default=".", metavar="DIR", help="where they and the report go (default: here)"
    )


def run(args: argparse.Namespace) -> int:
    findings = []
    for finding in _findings(args):
        print(finding, flush=True)
        findings.append(finding)
    problems = sum(finding.level == "PROBLEM" for finding in findings)
    print(f"\n{problems} problem(s)." if problems else "\nNo problem found.")
    if args.carla:
        print(f"The report is {_write_report(findings, args)}")
    return 1 if problems else 0


def _write_report(findings: list[Diagnosis], args: argparse.Namespace) -> Path:
    folder = Path(args.out).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"doctor_{datetime.now():%Y-%m-%d_%H%M%S}.md"
    system = f"{platform.platform()}, {os.cpu_count()} cores"
    parts = [f"kitti_carla {__version__} on {system}", "\n".join(map(str, findings))]
    parts += [file.read_text("utf-8-sig", errors="replace") for file in _settings_files(args)]
    blocks = (textwrap.indent(part, "    ") for part in parts)
    path.write_text("\n\n".join(["# kitti-carla doctor", *blocks]) + "\n", encoding="utf-8")
    return path


def _settings_files(args: argparse.Namespace) -> list[Path]:
    if not args.config:
        return []
    # Not at the top, since it needs packages that may be what is missing.
    from kitti_carla_ros.system.config_files import config_files

    return config_files(args.config)


def _findings(args: argparse.Namespace) -> Iterator[Diagnosis]:
    yield (python := check_python())
    if python.level != "ok":
        return
    # Only now, since they need the packages that were just tested.
    from kitti_carla_ros.doctor.machine import check_disk, check_middleware
    from kitti_carla_ros.settings.drive import load_settings

    settings = load_settings(*_settings_files(args))
    yield (client := check_client())
    yield (ros := check_ros())
    if ros.level == "ok":
        yield from check_tools()
        yield from check_middleware(settings)
    yield check_disk(Path(args.out).expanduser(), settings)
    if args.carla and client.level == "ok":
        from kitti_carla_ros.doctor.server import check_server

        yield from check_server(args.carla, settings)
