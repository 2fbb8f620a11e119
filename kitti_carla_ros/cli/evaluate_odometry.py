"""kitti-carla evaluate odometry"""

import argparse
import json
import logging
import os
from dataclasses import replace
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rig import CAMERA_0
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.readers.search import root_above
from kitti_carla_ros.metrics import odometry
from kitti_carla_ros.metrics.odometry_evaluation import Stated, pair_with_file, pair_with_recording
from kitti_carla_ros.metrics.odometry_pairing import Pairs, Truth, partial_label
from kitti_carla_ros.metrics.odometry_table import FORMATS, Scored, printable, score, table
from kitti_carla_ros.metrics.trajectory_files import (
    LATEST_S,
    TrajectoryFile,
    read_trajectory,
    timed,
)
from kitti_carla_ros.recorded.ground_truth import read_ground_truth

PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_BAG_SUFFIXES = (".mcap", ".db3")
_ESTIMATES = {"estimate_kitti.txt", "estimate_tum.txt"}  # `odometry` writes both

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("truth", type=Path, metavar="TRUTH", help="a recording's folder, or a file of true poses")
    add(
        "estimates",
        type=Path,
        nargs="+",
        metavar="ESTIMATE",
        help="poses in KITTI's, TUM's or EuRoC's form, or with a heading that names the columns",
    )
    add("--names", metavar="A,B", help="of the estimates (default: from their paths)")
    add(
        "--body-frame",
        metavar="NAME",
        help=f"the recording's frame whose poses the estimates hold, such as {CAMERA_0} "
        "(default: KITTI's LiDAR); A,B gives each its own",
    )
    add(
        "--calib",
        type=Path,
        metavar="FILE",
        help="the sequence's calib.txt, if the true file holds camera 0's poses and the estimates "
        "the LiDAR's",
    )
    add("--estimated-truth", action="store_true", help="accept estimated poses as TRUTH")
    add("--pair", choices=("time", "index"), help="default: by time where both have one")
    add("--times", type=Path, metavar="FILE", help="a times.txt, for files that have no times")
    add("--time-offset", metavar="S", help="added to the estimates' times; A,B gives each its own")
    add("--align", action="store_true", help="fit a rigid motion before ATE, not the first pose")
    add("--scale", action="store_true", help="as --align, and fit a scale too")
    add("--no-align", action="store_true", help="take ATE of the poses as they are")
    add("--rpe-step", type=int, default=1, metavar="N", help="RPE over N poses (default: 1)")
    add("--format", choices=FORMATS, help="print one table in this form")
    add("--plot", type=Path, metavar="FILE", help="write a .png, .pdf or .svg")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.rpe_step < 1:
        raise KittiCarlaError(f"--rpe-step must be 1 or more, not {args.rpe_step}.")
    if args.plot:
        _require_new_picture(args.plot)
    names, stated, alignment = _names(args), _stated(args), _alignment(args)
    files = [read_trajectory(path) for path in args.estimates]
    recorded = args.truth.is_dir() or args.truth.suffix in _BAG_SUFFIXES
    truth, found = (_against_recording if recorded else _against_file)(args, files, stated)
    for file, pairs in zip(files, found, strict=True):
        if len(pairs.truth) < 2:
            raise KittiCarlaError(
                f"only one pose of {file.path} has a true one, and a score needs two; did the "
                "estimator stop at its start?"
            )
    rows = [
        score(n, pairs, alignment, args.rpe_step) for n, pairs in zip(names, found, strict=True)
    ]
    for row in rows:
        _warn_of(args, row, recorded)
    if args.plot:
        # Matplotlib takes longer to import than the scoring takes to run.
        from kitti_carla_ros.metrics.odometry_plot import has_y_down, odometry_figure, picture_of

        y_down = not recorded and has_y_down(truth)
        figure = odometry_figure(truth, y_down, rows)
        write_whole(args.plot, picture_of(figure, args.plot.suffix[1:].lower()))
    if args.json:
        by_name = {row.name: row.figures for row in rows}
        print(json.dumps(by_name if len(rows) > 1 else rows[0].figures))
    elif args.format or len(rows) > 1:
        print(table(rows, args.format or "text"))
    else:
        _print_one(args, rows[0])


def _against_recording(
    args: argparse.Namespace, files: list[TrajectoryFile], stated: list[Stated]
) -> tuple[Array, list[Pairs]]:
    """The whole drive's poses for the plot, and each estimate's pairs."""
    if args.calib:
        raise KittiCarlaError(
            "a recording knows its calibration; leave out --calib. The estimates are taken for the "
            f"LiDAR's poses, and with --body-frame {CAMERA_0} for camera 0's."
        )
    files, recording = _timed(files, args.times), read_ground_truth(args.truth)
    # The last sweep's last points follow the last pose.
    truth = Truth(
        recording.trajectory.extended(), recording.frame_stamps_ns, recording.T_base_frames
    )
    found = [
        pair_with_recording(truth, recording.lidar_frame, *each)
        for each in zip(files, stated, strict=True)
    ]
    T_base_body = truth.T_base_frames[stated[0].body_frame or recording.lidar_frame]
    return truth.frame_poses @ T_base_body, found


def _against_file(
    args: argparse.Namespace, files: list[TrajectoryFile], stated: list[Stated]
) -> tuple[Array, list[Pairs]]:
    if args.body_frame:
        raise KittiCarlaError(
            f"{args.truth} is a file of poses, which has no frames to choose from; name the "
            "recording's folder as the truth, or leave out --body-frame."
        )
    if _is_estimated(args.truth) and not args.estimated_truth:
        raise KittiCarlaError(
            f"{args.truth} holds estimated poses, so a score against them is no accuracy. Name the "
            "truth first, or pass --estimated-truth to compare two estimates."
        )
    truth, *files = _timed([read_trajectory(args.truth), *files], args.times)
    if args.calib:
        kitti = read_calibration(args.calib)
        files = [replace(f, poses=kitti.T_cam0_lidar @ f.poses @ kitti.T_lidar_cam0) for f in files]
    return truth.poses, [pair_with_file(truth, *each) for each in zip(files, stated, strict=True)]


def _is_estimated(path: Path) -> bool:
    """Whether `convert --poses estimate` or `odometry` wrote the file."""
    if root := root_above(path := path.resolve()):
        return bool(root.manifest and root.manifest.poses_estimated)
    return path.name in _ESTIMATES and any(
        path.with_name(n).exists() for n in _ESTIMATES - {path.name}
    )


def _timed(files: list[TrajectoryFile], times: Path | None) -> list[TrajectoryFile]:
    if times and all(file.times_s is not None for file in files):
        _log.warning("warning: every file has its own times, so --times is not used.")
    return [timed(file, times) for file in files]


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
    return list(map(printable, names))


def _stated(args: argparse.Namespace) -> list[Stated]:
    def for_each(flag: str, text: str | None) -> list[str]:
        words = [word.strip() for word in (text or "").split(",")]
        if len(words) not in (1, count := len(args.estimates)):
            raise KittiCarlaError(
                f"{flag} has {len(words)} values for {count} estimates; give one, or one for each."
            )
        return words * (count // len(words))

    offsets = for_each("--time-offset", args.time_offset)
    frames = for_each("--body-frame", args.body_frame)
    return [
        Stated(args.pair, _seconds(offset) if offset else None, frame or None)
        for offset, frame in zip(offsets, frames, strict=True)
    ]


def _seconds(word: str) -> float:
    try:
        if abs(seconds := float(word)) < LATEST_S:
            return seconds
    except ValueError:
        pass
    raise KittiCarlaError(f"--time-offset is {word!r}; give it in seconds, such as 1.05.")


def _alignment(args: argparse.Namespace) -> str:
    if args.no_align and (args.align or args.scale):
        raise KittiCarlaError("--no-align contradicts --align and --scale; leave one out.")
    if args.no_align:
        return "none"
    return "similarity" if args.scale else "rigid" if args.align else "first_pose"


def _warn_of(args: argparse.Namespace, row: Scored, recorded: bool) -> None:
    truth, name = row.pairs.truth, row.name
    scale, length_m = odometry.scale_of(truth, row.pairs.estimate), odometry.distances_m(truth)[-1]
    metric = 2 / 3 < scale < 3 / 2
    if not (args.scale or metric) and length_m > 10:
        _log.warning(
            "warning: the truth is %.3g times the size of %s. If a single camera made it, "
            "pass --scale.",
            *(scale, name),
        )
    if args.scale and not length_m:
        raise KittiCarlaError(
            "the truth stands still, so --scale has nothing to fit; leave it out."
        )
    if row.drift is None:
        _log.warning(
            "warning: drift needs over 100 m of true path, and %s has %.1f m.", name, length_m
        )
    elif row.drift.translation_percent > 50 and metric and not recorded:
        body, cure = ("camera 0", "leave out") if args.calib else ("the LiDAR", "pass calib.txt as")
        _log.warning("warning: has %s the poses of %s? Then %s --calib.", name, body, cure)


def _print_one(args: argparse.Namespace, row: Scored) -> None:
    figures, pairs = row.figures, row.pairs
    partial = f"; {partial_label(pairs.coverage)}" if figures["partial"] else ""
    length_m = odometry.distances_m(pairs.truth)[-1]
    print(f"path         {length_m:.1f} m, {figures['poses']} poses{partial}")
    if drift := row.drift:
        print(f"translation  {drift.translation_percent:.4f} % over {drift.segments} segments")
        print(f"rotation     {drift.rotation_deg_per_100m:.4f} deg/100 m")
    factor = f" of {figures['scale']:.4g}" if args.scale else ""
    print(f"ATE          {figures['ate_m']:.4f} m RMSE, {row.alignment}{factor}")
    if figures["rpe_m"] is not None:
        errors = f"{figures['rpe_m']:.4f} m and {figures['rpe_deg']:.4f} deg"
        print(f"RPE          {errors} RMSE, over {args.rpe_step} pose(s)")


def _require_new_picture(path: Path) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise KittiCarlaError(f"--plot {path}: end the name in {', '.join(PLOT_SUFFIXES)}.")
    if path.exists():
        raise KittiCarlaError(f"{path} exists; delete it, or give --plot another name.")
