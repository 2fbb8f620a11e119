"""`kitti-carla check`"""

import argparse
import sys
from pathlib import Path

from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.check.page import require_replaceable, write_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a dataset, a part of one, or a folder of several"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="default: DIR/report.html")


def run(args: argparse.Namespace) -> int:
    page = args.report or args.folder / "report.html"
    require_replaceable(page)
    result = check_folder(args.folder)
    for log in result.logs:
        print(f"{log.name}: {log.summary}")
        for finding in log.problems:
            print(f"  {finding.level} ({finding.check}): {finding.message}")
    print(result.verdict)
    try:
        write_page(result, page)
    except OSError as error:
        # Datasets often lie on read-only shares, and that is no fault of theirs.
        print(f"The page was not written ({error}); name a place with --report.", file=sys.stderr)
    else:
        print(page)
    return 1 if result.count("fault") else 0
