"""`kitti-carla generate`: a campaign of drives into one dataset."""

import argparse
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.generation import describe, generate
from kitti_carla_ros.campaign.plan import load_campaign
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.manifest import NAME
from kitti_carla_ros.system.config_files import config_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("campaign", metavar="CAMPAIGN", help="a file, or a shipped one such as objects-embedded")
    add("--out", metavar="DIR", help="a new folder, or this campaign's unfinished one")
    add("--address", metavar="HOST:PORT", help="a Ray cluster (default: this machine alone)")
    add("--dry-run", action="store_true", help="list the drives, and estimate time and disk")


def run(args: argparse.Namespace) -> int:
    campaign, drives = load_campaign(config_file(args.campaign, ["campaigns"]))
    root = Path(args.out).expanduser().resolve() if args.out else None
    if args.dry_run:
        print(*describe(campaign, drives, root), sep="\n")
    elif root is None:
        raise KittiCarlaError("name the output folder with --out DIR, or pass --dry-run.")
    else:
        print(*_summary(generate(campaign, drives, root, args.address), root), sep="\n")
    return 0


def _summary(manifest: dict[str, Any], root: Path) -> list[str]:
    lines = [
        f"{len(manifest['drives'])} sequence(s) and {manifest['frames_written']:,} frames in "
        f"{root}; {len(manifest['gaps'])} gaps. Details are in {NAME}."
    ]
    for split, classes in manifest.get("class_totals", {}).items():
        totals = ", ".join(f"{count:,} {name}" for name, count in classes.items())
        lines.append(f"{split}: {manifest['samples'][split]:,} samples; {totals or 'no objects'}")
    samples = manifest.get("samples")
    if samples and (empty := samples["all"] - samples["train"] - samples["val"]):
        lines.append(f"{empty:,} samples show no object, and are in no split.")
    return [*lines, *manifest["warnings"]]
