"""The `kitti-carla` command."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from kitti_carla_ros import __version__
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.stopping import STOP_SIGNALS, handling
from kitti_carla_ros.system.tuning import never_collected, reuse_freed_memory

COMMANDS = {
    "doctor": "test this machine's set-up, and say what to change",
    "record": "drive in CARLA and write a bag and KITTI data",
    "town": "draw a town with its spawn points, or plan a route in it",
    "convert": "turn any bag into a dataset, or KITTI data into a bag",
    "check": "find what is wrong with a KITTI folder",
    "view": "look at a KITTI folder in Rerun, frame by frame",
    "map": "place every point of a recording in one PLY map",
    "stream": "publish a drive live, without recording",
    "replay": "publish a recorded bag through the accumulator",
    "odometry": "compare estimators on stored drives, or score one live",
    "evaluate": "score odometry, detection, segmentation or tracking against the truth",
    "generate": "record many drives into one dataset, on Ray",
    "train": "train the 3D detector, or the segmenter",
    "export": "write a trained model as ONNX",
    "detect": "run the detector on a KITTI sequence",
    "segment": "label each point of a KITTI folder's scans",
    "sim": "run the embedded CARLA server alone",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Before NumPy loads: our matrices are tiny, and idle BLAS threads spin on cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reuse_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("kitti_carla_ros").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(
        prog="kitti-carla", description="CARLA to KITTI through ROS 2."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # Importing one command alone keeps start-up quick, and ROS and PyTorch optional.
        if words[:1] == [name]:
            with never_collected() if argv is None else nullcontext():  # as a program only
                module = importlib.import_module(f"kitti_carla_ros.cli.{name}")
            command.set_defaults(run=module.run, words=words)
            module.add_arguments(command)
    args = parser.parse_args(words)
    try:
        # As Ctrl-C, so that scratch files are removed however a command is asked to stop.
        with handling(STOP_SIGNALS, signal.default_int_handler):
            return int(args.run(args))
    except (KittiCarlaError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: out of memory. Close other programs, or use less data.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
