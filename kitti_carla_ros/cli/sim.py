"""`kitti-carla sim`: the embedded CARLA server alone."""

import argparse
import os
from pathlib import Path
from typing import NoReturn

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.faults import FORMS, Faults, parse_faults
from kitti_carla_ros.embedded.names import TOWNS
from kitti_carla_ros.system.extras import require_carla
from kitti_carla_ros.system.stopping import STOP_SIGNALS, handling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, default=2000, help="on 127.0.0.1; 0 picks a free one (default: 2000)"
    )
    parser.add_argument(
        "--town",
        default=TOWNS[0],
        metavar="NAME|FILE.xodr",
        help=f"the first world: {', '.join(TOWNS)}, or an OpenDRIVE file (default: {TOWNS[0]})",
    )
    parser.add_argument(
        "--fault",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help=f"misbehave as a real server can; may be repeated: {FORMS}",
    )
    parser.add_argument(
        "--canned", action="store_true", help="replay each sensor's first data, for benchmarks"
    )


def run(args: argparse.Namespace) -> int:
    require_carla()  # its map parser reads the towns
    faults = parse_faults(args.fault)
    if not 0 <= args.port <= 65535:
        raise KittiCarlaError(f"there is no port {args.port}; choose from 0 to 65535")
    opendrive = None if args.town in TOWNS else _read_opendrive(Path(args.town))
    # The server has nothing to save, and an exception could land in the compiler or a kernel.
    with handling(STOP_SIGNALS, lambda *_: os._exit(0)):
        _serve(args, faults, opendrive)


def _serve(args: argparse.Namespace, faults: Faults, opendrive: str | None) -> NoReturn:
    # Imported late, so that --help and a mistyped argument do not wait for the compiler to load.
    from kitti_carla_ros.embedded.protocol.server import HOST, Server
    from kitti_carla_ros.embedded.warmup import compile_kernels
    from kitti_carla_ros.embedded.world.town import Town

    if opendrive is None:
        town = Town.generated(args.town)
    else:
        town = Town.from_opendrive(Path(args.town).stem, opendrive)
    compile_kernels()
    server = Server(args.port, town, faults, args.canned)
    print(f"embedded CARLA server listening on {HOST}:{server.port}", flush=True)
    server.serve()


def _read_opendrive(path: Path) -> str:
    if not path.is_file():
        raise KittiCarlaError(
            f"no town {str(path)!r}; give an .xodr file or one of {', '.join(TOWNS)}"
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise KittiCarlaError(f"{path} is not UTF-8 text; give an OpenDRIVE file") from error
