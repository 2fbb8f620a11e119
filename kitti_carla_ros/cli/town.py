"""`kitti-carla town`: a town's spawn points and a route, without a drive."""

import argparse
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from kitti_carla_ros.cli.flags import add_flags, given_flags
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.recorded.town_picture import town_picture
from kitti_carla_ros.settings.arguments import settings_of
from kitti_carla_ros.simulator.roads import Town
from kitti_carla_ros.simulator.server import choose_server, embedded_server
from kitti_carla_ros.simulator.session import Session

_NAMES = ("carla", "town", "wipe", "spawn_point", "route", "route_length_m", "route_seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="for the files (default: here)"
    )
    add_flags(parser, [*_NAMES, "config"])


def run(args: argparse.Namespace) -> int:
    settings = settings_of(given_flags(args))
    with ExitStack() as cleanup:
        address = choose_server(settings) or cleanup.enter_context(embedded_server())
        session = cleanup.enter_context(closing(Session(address, settings)))
        town = Town(*session.look_at_map())
    route = town.plan(settings, False, None).file if settings.route else None
    stem, plan = Path(town.name).stem, town.drawing()
    files = {f"{stem}.png": town_picture(town.name, plan, route, np.empty((0, 3)))}
    if route:
        files = {
            f"{stem}_route.png": files[f"{stem}.png"],
            f"{stem}_route.yaml": route.text().encode(),
        }
    paths = {args.out.expanduser() / name: data for name, data in files.items()}
    for path in filter(Path.exists, paths):
        raise KittiCarlaError(f"{path} exists; delete it, or choose another --out.")
    if not route:
        print("spawn point       x (m)     y (m)  yaw (deg)   in the map frame")
        for number, (x, y, yaw_deg) in plan.spawn_points.items():
            print(f"{number:11} {x:11.1f} {y:9.1f} {yaw_deg:10.0f}")
    for path, data in paths.items():
        write_whole(path, data)
        print(f"Wrote {path}")
    return 0
