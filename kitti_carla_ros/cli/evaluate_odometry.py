"""kitti-carla evaluate odometry"""

import argparse
import json
import logging
import os
from dataclasses import replace
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.metrics import odometry
from kitti_carla_ros.metrics.odometry_table import FORMATS, Scored, score, table
from kitti_carla_ros.metrics.trajectory_files import TrajectoryFile, paired, read_trajectory, timed

PLOT_SUFFIXES = (".png", ".pdf", ".svg")

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("truth", type=Path, metavar="TRUTH", help="poses in KITTI's, TUM's or EuRoC's form")
    add("estimates", type=Path, nargs="+", metavar="ESTIMATE", help="the same, to be scored")
    add("--names", metavar="A,B", help="of the estimates (default: from their paths)")
    add(
        "--calib",
        type=Path,
        metavar="FILE",
        help="the sequence's calib.txt, if the estimates hold the LiDAR's poses, not camera 0's",
    )
    add("--pair", choices=("time", "index"), help="default: by time where both files have one")
    add("--times", type=Path, metavar="FILE", help="a times.txt, for files that have no times")
    add("--time-offset", type=float, default=0.0, metavar="S", help="added to the estimates' times")
    add("--align", action="store_true", help="fit a rigid motion before ATE")
    add("--scale", action="store_true", help="as --align, and fit a scale too")
    add("--rpe-step", type=int, default=1, metavar="N", help="RPE over N poses (default: 1)")
    add("--format", choices=FORMATS, help="print one table in this form")
    add("--plot", type=Path, metavar="FILE", help="write a .png, .pdf or .svg")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.rpe_step < 1:
        raise KittiCarlaError(f"--rpe-step must be 1 or more, not {args.rpe_step}.")
    truth = timed(read_trajectory(args.truth), args.times)
    rows = [
        _scored(args, truth, path, name)
        for path, name in zip(args.estimates, _names(args), strict=True)
    ]
    if args.plot:
        _plot(args.plot, truth.poses, rows)
    if args.json:
        by_name = {row.name: row.figures for row in rows}
        print(json.dumps(by_name if len(rows) > 1 else rows[0].figures))
    elif args.format or len(rows) > 1:
        print(table(rows, args.format or "text"))
    else:
        _print_one(args, rows[0])


def _names(args: argparse.Namespace) -> list[str]:
    """Without --names, what tells the paths apart."""
    if args.names:
        names = [name.strip() for name in args.names.split(",")]
    elif len({path.stem for path in args.estimates}) == len(args.estimates):
        names = [path.stem for path in args.estimates]
    else:
        paths = [path.absolute() for path in args.estimates]
        names = [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]
    if len(set(names)) != len(args.estimates) or len(names) != len(args.estimates):
        raise KittiCarlaError(f"give the {len(args.estimates)} estimates one name each in --names.")
    return names


def _scored(args: argparse.Namespace, file: TrajectoryFile, path: Path, name: str) -> Scored:
    found = read_trajectory(path)
    if found.times_s is not None:
        found = replace(found, times_s=found.times_s + args.time_offset)
    truth, estimate = paired(file, timed(found, args.times), args.pair)
    if args.calib:
        calibration = read_calibration(args.calib)
        estimate = calibration.T_cam0_lidar @ estimate @ calibration.T_lidar_cam0
    scale, length_m = odometry.scale_of(truth, estimate), odometry.distances_m(truth)[-1]
    metric = 2 / 3 < scale < 3 / 2
    if not (args.scale or metric) and length_m > 10:
        _log.warning(
            "warning: the truth is %.3g times the size of %s. If a single camera made it, "
            "pass --scale.",
            *(scale, name),
        )
    row = score(name, truth, estimate, align=args.align, scale=args.scale, rpe_step=args.rpe_step)
    if row.drift is None:
        _log.warning("warning: drift needs over 100 m of true path, and this has %.1f m.", length_m)
    elif row.drift.translation_percent > 50 and not args.calib and metric:
        _log.warning("warning: has %s the LiDAR's poses? Then pass --calib with calib.txt.", name)
    return row


def _print_one(args: argparse.Namespace, row: Scored) -> None:
    figures = row.figures
    print(f"path         {odometry.distances_m(row.truth)[-1]:.1f} m, {len(row.truth)} poses")
    if drift := row.drift:
        print(f"translation  {drift.translation_percent:.4f} % over {drift.segments} segments")
        print(f"rotation     {drift.rotation_deg_per_100m:.4f} deg/100 m")
    fit = "aligned" if args.align else "unaligned"
    fit = f"aligned and scaled by {figures['scale']:.4g}" if args.scale else fit
    print(f"ATE          {figures['ate_m']:.4f} m RMSE, {fit}")
    if figures["rpe_m"] is not None:
        errors = f"{figures['rpe_m']:.4f} m and {figures['rpe_deg']:.4f} deg"
        print(f"RPE          {errors} RMSE, over {args.rpe_step} pose(s)")


def _plot(path: Path, truth: Array, rows: list[Scored]) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise KittiCarlaError(f"--plot {path}: end the name in {', '.join(PLOT_SUFFIXES)}.")
    if path.exists():
        raise KittiCarlaError(f"{path} exists; delete it, or give --plot another name.")
    # Matplotlib takes longer to import than the scoring takes to run.
    from kitti_carla_ros.metrics.odometry_plot import plot_odometry

    write_whole(path, plot_odometry(path.suffix[1:].lower(), truth, rows))
