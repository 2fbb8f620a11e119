"""`kitti-carla convert`."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from kitti_carla_ros.bags.reading import Bag, open_bag
from kitti_carla_ros.convert import output_folder, plan_conversion
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.conversion import convert_source
from kitti_carla_ros.datasets.layouts import LAYOUTS
from kitti_carla_ros.datasets.manifest import NAME
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.importing.options import ImportOptions

_SHOWN_REASONS = 10
_CHOICES = {
    "--lidar-topic": ("TOPIC", "the point clouds, where the bag has several"),
    "--time-field": ("NAME[,NAME]", "the points' time; or seconds, then their fraction; or none"),
    "--time-unit": ("s|ms|us|ns", "that field's unit; of two fields, the second's"),
    "--stamp-at": ("start|middle|end", "the part of the sweep that the header stamps"),
    "--intensity-max": ("X", "the intensity that becomes 1"),
    "--deskewed": ("yes|end|no", "the clouds are de-skewed already: to their stamp, or their end"),
    "--clocks": ("stamps|log", "trust every stamp, or align the sensors by the bag's log times"),
    "--image-bits": ("N", "how many bits of 16-bit pixels are used"),
    "--left-topic": ("TOPIC", "the left or only camera's images, or none"),
    "--right-topic": ("TOPIC", "the right camera's images, or none"),
    "--depth-topic": ("TOPIC", "depth images registered to the left camera"),
    "--pose-topic": ("TOPIC", "Odometry, poses or /tf; or none"),
    "--pose-frame": ("FRAME", "the frame whose pose that topic gives"),
    "--world-frame": ("FRAME", "the frame to take TF poses in; the tree's top by default"),
    "--rig": ("FILE", "calibration that the bag lacks or has wrong"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", metavar="BAG", help="a .mcap, .db3 or .bag file, or a bag's folder")
    parser.add_argument("--out", metavar="DIR", help="a new folder, or one to resume or add to")
    parser.add_argument("--dry-run", action="store_true", help="describe the bag and the plan")
    output = parser.add_argument_group("output (a kitti_carla bag defaults to its own settings)")
    output.add_argument("--layouts", metavar="A,B", help=f"of {', '.join(LAYOUTS)}; or all")
    output.add_argument("--sequence", metavar="NN", type=int, help="the sequence's number")
    output.add_argument(
        "--skewed-scans", action="store_true", default=None, help="also keep scans as measured"
    )
    output.add_argument("--object-stride", metavar="N", type=int, help="every Nth frame in object")
    output.add_argument("--val-share", metavar="F", type=float, help="the val split's share")
    others = parser.add_argument_group("other people's bags (inferred unless given)")
    for flag, (metavar, text) in _CHOICES.items():
        others.add_argument(flag, metavar=metavar, help=text)
    others.add_argument(
        "--rectified", action="store_true", help="images and their frames are rectified already"
    )
    others.add_argument(
        "--unrectified", action="store_true", help="rectify by CameraInfo, whatever the images show"
    )


def run(args: argparse.Namespace) -> int:
    if not args.out and not args.dry_run:
        raise KittiCarlaError("name the output folder with --out DIR, or pass --dry-run.")
    folder = None if args.dry_run else output_folder(args.out)
    bag = open_bag(Path(args.bag))
    if args.dry_run:
        _say(_description(bag))
    source, export = plan_conversion(
        bag,
        {name: getattr(args, name) for name in Export.model_fields},
        {name: getattr(args, name) for name in ImportOptions.model_fields},
    )
    _say([*source.plan, f"layouts: {', '.join(export.layouts) or 'none'}"])
    if folder:
        _say(_summary(convert_source(source, folder, export), folder))
    return 0


def _description(bag: Bag) -> list[str]:
    lines = [f"{bag.path}: {len(bag.files)} file(s), {len(bag.topics)} topic(s)"]
    for name, topic in sorted(bag.topics.items()):
        lines.append(f"{'?' if topic.count is None else topic.count:>10}  {name}  {topic.msgtype}")
    return lines


def _summary(manifest: dict[str, Any], folder: Path) -> list[str]:
    reasons = Counter(gap["reason"] for gap in manifest["gaps"])
    dropped = f"{reasons.total()} dropped, listed in {NAME}" if reasons else "none dropped"
    wild = manifest.get("points_with_wild_times")
    return [
        f"{manifest['frames_written']} frame(s) in {folder}; {dropped}",
        *(f"{count:>8}  {reason}" for reason, count in reasons.most_common(_SHOWN_REASONS)),
        *([f"{wild} points were left out: their times lie outside their sweep"] if wild else []),
        *manifest["remarks"],
    ]


def _say(lines: list[str]) -> None:
    """A name from a bag may hold a terminal's control codes, which are shown as escapes."""
    for line in lines:
        print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), flush=True)
