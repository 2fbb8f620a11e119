"""kitti-carla evaluate"""

import argparse
import json
import logging
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.labels import LEVELS
from kitti_carla_ros.metrics import odometry
from kitti_carla_ros.metrics.detection import METRICS, MIN_IOU, ClassScore
from kitti_carla_ros.metrics.results import score_folders
from kitti_carla_ros.metrics.trajectory_files import paired, read_trajectory

PLOT_SUFFIXES = (".png", ".pdf", ".svg")

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(required=True, metavar="TASK")
    poses = tasks.add_parser("odometry", help="drift and ATE", allow_abbrev=False)
    poses.add_argument("truth", type=Path, metavar="TRUTH", help="poses in KITTI's or TUM's form")
    poses.add_argument("estimate", type=Path, metavar="ESTIMATE", help="the same, to be scored")
    poses.add_argument(
        "--calib",
        type=Path,
        metavar="FILE",
        help="the sequence's calib.txt, if the estimate holds the LiDAR's poses, not camera 0's",
    )
    poses.add_argument("--align", action="store_true", help="fit a rigid motion before ATE")
    poses.add_argument("--scale", action="store_true", help="as --align, and fit a scale too")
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
    boxes.add_argument(
        "--project-boxes",
        action="store_true",
        help="make each result's image box from its 3D box, for a detector that writes none",
    )
    boxes.add_argument("--json", action="store_true", help="print JSON")
    boxes.set_defaults(task=_detection)


def run(args: argparse.Namespace) -> int:
    args.task(args)
    return 0


def _odometry(args: argparse.Namespace) -> None:
    truth, estimate = paired(read_trajectory(args.truth), read_trajectory(args.estimate))
    if args.calib:
        calibration = read_calibration(args.calib)
        estimate = calibration.T_cam0_lidar @ estimate @ calibration.T_lidar_cam0
    scale = odometry.scale_of(truth, estimate)
    if args.scale:
        estimate[:, :3, 3] *= scale
    elif not 2 / 3 < scale < 3 / 2 and odometry.distances_m(truth)[-1] > 10:
        _log.warning(
            "warning: the truth is %.3g times the estimate's size. If a single camera made it, "
            "pass --scale.",
            scale,
        )
    drift = odometry.drift(truth, estimate)
    if args.align or args.scale:
        estimate = odometry.aligned(truth, estimate)
    ate_m, length_m = odometry.ate_m(truth, estimate), odometry.distances_m(truth)[-1]
    if args.plot:
        _plot(args.plot, truth, estimate)
    if drift is None:
        _log.warning("warning: drift needs over 100 m of true path, and this has %.1f m.", length_m)
    if drift and drift.translation_percent > 50 and not args.calib and 2 / 3 < scale < 3 / 2:
        _log.warning("warning: are these the LiDAR's poses? Then pass --calib with calib.txt.")
    if args.json:
        figures = {
            "translation_percent": drift and drift.translation_percent,
            "rotation_deg_per_100m": drift and drift.rotation_deg_per_100m,
            "ate_m": ate_m,
            **({"scale": scale} if args.scale else {}),
        }
        print(json.dumps(figures))
        return
    print(f"path         {length_m:.1f} m, {len(truth)} poses")
    if drift:
        print(f"translation  {drift.translation_percent:.4f} % over {drift.segments} segments")
        print(f"rotation     {drift.rotation_deg_per_100m:.4f} deg/100 m")
    fit = f"aligned and scaled by {scale:.4g}" if args.scale else "aligned"
    print(f"ATE          {ate_m:.4f} m RMSE, {fit if args.align or args.scale else 'unaligned'}")


def _plot(path: Path, truth: Array, estimate: Array) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise KittiCarlaError(f"--plot {path}: end the name in {', '.join(PLOT_SUFFIXES)}.")
    if path.exists():
        raise KittiCarlaError(f"{path} exists; delete it, or give --plot another name.")
    # Matplotlib takes longer to import than the scoring takes to run.
    from kitti_carla_ros.metrics.odometry_plot import plot_odometry

    write_whole(path, plot_odometry(path.suffix[1:].lower(), truth, estimate))


def _detection(args: argparse.Namespace) -> None:
    scores = score_folders(args.labels, args.results, args.split, project=args.project_boxes)
    table = {
        name: {metric: _cells(score, metric, args.recall_points) for metric in METRICS}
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
            cells = "".join(f"{'-':>10}" if ap is None else f"{ap:10.2f}" for ap in values or ())
            print(f"  {metric:30}{cells or '  no alpha given'}")


def _cells(score: ClassScore, metric: str, recall_points: int) -> list[float | None] | None:
    """A level without objects has no AP, which is not an AP of zero."""
    values = score.ap(metric, recall_points)
    if values is None:
        return None
    return [ap if count else None for ap, count in zip(values, score.objects, strict=True)]
