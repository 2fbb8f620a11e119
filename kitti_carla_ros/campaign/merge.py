"""Joins finished drives into one dataset. It can be interrupted, and repeated."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.staging import done_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import files_in, place, remove_partials
from kitti_carla_ros.datasets.inventory import (
    Inventory,
    add_to,
    changes,
    checksum,
    losses,
    stream_of,
)
from kitti_carla_ros.datasets.layout import DrivePart
from kitti_carla_ros.datasets.layouts import LAYOUTS, layout_named
from kitti_carla_ros.datasets.manifest import NAME, LayoutEntry, Manifest, load_manifest
from kitti_carla_ros.recorded.light_file import LIGHT_FILE
from kitti_carla_ros.recorded.route_files import ROUTE_FILES
from kitti_carla_ros.system.progress import progress

BAGS, ROUTES, LIGHTS = "bags", "routes", "traffic_lights"
_FACTS = (
    "simulator",
    "frames_written",
    "slices",
    "distance_m",
    "skew_error_m",
    "seam_drift_deg",
    "camera_slips",
    "collisions",
)


def merge(root: Path, drives: Sequence[DriveSpec]) -> dict[str, Any]:
    """Moves the drives' files into `root`, and returns the manifest's keys for the result."""
    for folder in (BAGS, ROUTES, LIGHTS, *LAYOUTS):
        remove_partials(root / folder)
    entries, gaps, remarks, warnings = [], [], [], []
    parts: dict[str, list[DrivePart]] = defaultdict(list)
    inventories: dict[str, list[Inventory]] = defaultdict(list)
    manifests = [_verified_manifest(done_folder(root, drive)) for drive in drives]
    for drive, manifest in progress(
        zip(drives, manifests, strict=True), "merging", len(drives), "drives"
    ):
        source, settings = done_folder(root, drive), drive.settings
        entry = settings.model_dump(include={"sequence", "weather", "seed", "spawn_point"})
        entry |= {"town": Path(settings.town).name, "split": drive.split}
        entry |= {"condition": drive.condition} if drive.condition else {}
        for path in filter(Path.exists, (source / name for name in ROUTE_FILES)):
            place(path, root / ROUTES / f"{drive.name}{path.suffix}")
        if (source / LIGHT_FILE).exists():
            place(source / LIGHT_FILE, root / LIGHTS / f"{drive.name}.csv")
        entry |= manifest.model_dump(include=set(_FACTS))
        for layout, written in manifest.layouts.items():
            parts[layout].append(DrivePart(source / layout, drive.split, entry))
            inventories[layout].append(written.streams)
        for path in files_in(source / "bag"):
            place(path, root / BAGS / drive.name / path.name)
        entries.append(entry)
        gaps += [{"sequence": settings.sequence} | gap.model_dump() for gap in manifest.gaps]
        remarks += [f"sequence {drive.name}: {remark}" for remark in manifest.remarks]
        warnings += manifest.warnings
    totals: dict[str, Any] = {}
    for layout, its_parts in parts.items():
        totals |= layout_named(layout).merge(root / layout, its_parts)
    layouts = {
        name: LayoutEntry(status="finished", streams=_merged(root, name, its))
        for name, its in inventories.items()
    }
    one_rig = all(manifest.rig == manifests[0].rig for manifest in manifests)
    return {
        "layouts": {name: own.model_dump(exclude_unset=True) for name, own in layouts.items()},
        **manifests[0].model_dump(include={"sensor_model", *["rig"] * one_rig}),
        "frames_written": sum(entry["frames_written"] for entry in entries),
        "splits": {
            split: [entry["sequence"] for entry in entries if entry["split"] == split]
            for split in ("train", "val")
        },
        **totals,
        "drives": entries,
        "gaps": gaps,
        "remarks": remarks,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _verified_manifest(source: Path) -> Manifest:
    """Reads a drive's manifest, and verifies the files that the merge gives a new checksum."""
    if (manifest := load_manifest(source)) is None:
        raise KittiCarlaError(f"{source} has lost its {NAME}; delete it, and run this again.")
    for inventory in (layout.streams for layout in manifest.layouts.values()):
        single = {pattern: stream for pattern, stream in inventory.items() if "*" not in pattern}
        for files, text in (*losses(source, inventory), *changes(source, single)):
            raise KittiCarlaError(f"{files} {text}; delete {source}, and run this again.")
    return manifest


def _merged(root: Path, layout: str, inventories: Sequence[Inventory]) -> Inventory:
    """A merged layout's inventory, from those of its drives.

    Series add up. A merge may move, join or rewrite single files, so they are found by name.
    """
    if not all(inventories):  # a drive of format 1, staged before an upgrade, has none
        return {}
    merged: Inventory = {}
    names = set()
    for inventory in inventories:
        for pattern, stream in inventory.items():
            if "*" in pattern:
                add_to(merged, pattern, stream)
            else:
                names.add(Path(pattern).name)
    for path in files_in(root / layout):
        if path.name in names:
            relative = path.relative_to(root)
            merged[relative.as_posix()] = stream_of(relative, checksum(path))
    return dict(sorted(merged.items()))
