"""`kitti-carla map`"""

import argparse
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.viewing.world_map import COLOURINGS, WorldMap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a dataset, or one KITTI sequence with poses"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: DIR/map.ply")
    parser.add_argument(
        "--colour", choices=COLOURINGS, help="default: the first that the data allows"
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth scan")


def run(args: argparse.Namespace) -> int:
    if args.every < 1:
        raise KittiCarlaError(f"--every must be 1 or more, not {args.every}.")
    world = WorldMap(args.folder, args.colour, args.every)
    path = args.out or args.folder / "map.ply"
    world.write(path)
    print(f"{world.points:,} points, coloured by {world.colouring}")
    if world.unseen:
        print(f"{world.unseen / world.points:.0%} were in no image, and are grey by reflectance")
    print(path)
    return 0
