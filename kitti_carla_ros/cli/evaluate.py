"""kitti-carla evaluate"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.kitti.calib import read_calibration
from kitti_carla_ros.kitti.labels import LEVELS
from kitti_carla_ros.kitti.metrics import odometry
from kitti_carla_ros.kitti.metrics.detection import METRICS, MIN_IOU
from kitti_carla_ros.kitti.metrics.results import score_folders
from kitti_carla_ros.kitti.text import read_poses

PLOT_SUFFIXES = (".png", ".pdf", ".svg")

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(required=True, metavar="TASK")
    poses = tasks.add_parser("odometry", help="drift and ATE", allow_abbrev=False)
    poses.add_argument("truth", type=Path, metavar="TRUTH", help="poses, 12 numbers a line")
    poses.add_argument("estimate", type=Path, metavar="ESTIMATE", help="a pose for each true one")
    poses.add_argument(
        "--calib",
        type=Path,
        metavar="FILE",
        help="the sequence's calib.txt, if the estimate holds the LiDAR's poses, not camera 0's",
    )
    poses.add_argument("--align", action="store_true", help="fit a rigid motion before ATE")
    poses.add_argument("--plot", type=Path, metavar="FILE", help="write a .png, .pdf or .svg")
    poses.add_argument("--json", action="store_true", help="print JSON")
    poses.set_defaults(task=_odometry)

    boxes = tasks.add_parser("detection", help="average precision", allow_abbrev=False)
    boxes.add_argument("labels", type=Path, metavar="LABELS", help="a label_2 folder")
    boxes.add_argument("results", type=Path, metavar="RESULTS", help="a folder of result files")
    boxes.add_argument(
        "--split",
        type=Path,
        metavar="FILE",
        help="score these samples, such as ImageSets/val.txt (default: all with a result file)",
    )
    boxes.add_argument(
        "--recall-points", type=int, choices=(40, 11), default=40, help="R40 (default) or R11"
    )
    boxes.add_argument("--json", action="store_true", help="print JSON")
    boxes.set_defaults(task=_detection)


def run(args: argparse.Namespace) -> int:
    args.task(args)
    return 0


def _odometry(args: argparse.Namespace) -> None:
    truth, estimate = _rigid_poses(args.truth), _rigid_poses(args.estimate)
    if args.calib:
        calibration = read_calibration(args.calib)
        estimate = calibration.T_cam0_lidar @ estimate @ calibration.T_lidar_cam0
    drift = odometry.drift(truth, estimate)
    if args.align:
        estimate = odometry.aligned(truth, estimate)
    ate_m, length_m = odometry.ate_m(truth, estimate), odometry.distances_m(truth)[-1]
    if args.plot:
        _plot(args.plot, truth, estimate)
    if drift is None:
        _log.warning("warning: drift needs over 100 m of true path, and this has %.1f m.", length_m)
    if drift and drift.translation_percent > 50 and not args.calib:
        _log.warning("warning: are these the LiDAR's poses? Then pass --calib with calib.txt.")
    if args.json:
        figures = {
            "translation_percent": drift and drift.translation_percent,
            "rotation_deg_per_100m": drift and drift.rotation_deg_per_100m,
            "ate_m": ate_m,
        }
        print(json.dumps(figures))
        return
    print(f"path         {length_m:.1f} m, {len(truth)} poses")
    if drift:
        print(f"translation  {drift.translation_percent:.4f} % over {drift.segments} segments")
        print(f"rotation     {drift.rotation_deg_per_100m:.4f} deg/100 m")
    print(f"ATE          {ate_m:.4f} m RMSE, {'aligned' if args.align else 'unaligned'}")


def _rigid_poses(path: Path) -> Array:
    poses = read_poses(path)
    bent = np.flatnonzero(np.abs(np.linalg.det(poses) - 1) > 0.05)
    if len(bent):
        raise KittiCarlaError(
            f"{path}: pose {bent[0] + 1} holds no rotation. A line is the top three rows of the "
            "4x4 matrix, row by row."
        )
    return poses


def _plot(path: Path, truth: Array, estimate: Array) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise KittiCarlaError(f"--plot {path}: end the name in {', '.join(PLOT_SUFFIXES)}.")
    if path.exists():
        raise KittiCarlaError(f"{path} exists; delete it, or give --plot another name.")
    # Matplotlib takes longer to import than the scoring takes to run.
    from kitti_carla_ros.kitti.metrics.odometry_plot import plot_odometry

    path.parent.mkdir(parents=True, exist_ok=True)
    plot_odometry(path, truth, estimate)


def _detection(args: argparse.Namespace) -> None:
    scores = score_folders(args.labels, args.results, args.split)
    table = {
        name: {metric: score.ap(metric, args.recall_points) for metric in METRICS}
        for name, score in scores.items()
    }
    if args.json:
        print(json.dumps(table))
        return
    for name, rows in table.items():
        title = f"{name}, AP R{args.recall_points} at IoU {MIN_IOU[name]}"
        print(f"{title:32}" + "".join(f"{level:>10}" for level in LEVELS))
        print(f"  {'objects':30}" + "".join(f"{count:10}" for count in scores[name].objects))
        for metric, values in rows.items():
            cells = "".join(f"{value:10.2f}" for value in values) if values else "  no alpha given"
            print(f"  {metric:30}{cells}")
