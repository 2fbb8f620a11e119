"""`kitti-carla view`"""

import argparse
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.extras import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a KITTI dataset, layout or sequence")
    add("--save", type=Path, metavar="FILE", help="write an .rrd file, and open no window")
    add("--first", type=int, default=0, metavar="N", help="skip this many frames")
    add("--frames", type=int, default=300, metavar="N", help="show this many (default: 300)")
    add("--every", type=int, default=1, metavar="N", help="show one frame in N")


def run(args: argparse.Namespace) -> int:
    if args.first < 0 or min(args.frames, args.every) < 1:
        raise KittiCarlaError("--frames and --every must be 1 or more, and --first 0 or more.")
    if args.save and args.save.exists():
        raise KittiCarlaError(f"{args.save} exists, and nothing is overwritten; name a new file.")
    require("view", "rerun")
    from kitti_carla_ros.viewing import choose_drive, save, show

    drive = choose_drive(args.folder.expanduser())
    frames = drive.frames[args.first :: args.every][: args.frames]
    if not frames:
        raise KittiCarlaError(f"{drive.log.name} has {len(drive.frames)} frames; lower --first.")
    print(f"{drive.log.name}: {len(frames)} of {len(drive.frames)} frames", flush=True)
    if args.save:
        save(drive, frames, args.save)
    else:
        show(drive, frames)
    return 0
