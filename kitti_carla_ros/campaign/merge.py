"""Joins finished drives into one dataset. It can be interrupted, and repeated."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.staging import done_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import files_in, place
from kitti_carla_ros.datasets.inventory import (
    Inventory,
    Stream,
    add_to,
    changes,
    checksum,
    is_editable,
    losses,
)
from kitti_carla_ros.datasets.layout import DrivePart
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.manifest import NAME, inventory_of, read_manifest, stored
from kitti_carla_ros.recording.route_files import ROUTE_FILES

BAGS, ROUTES = "bags", "routes"
_FACTS = (
    "simulator",
    "frames_written",
    "slices",
    "distance_m",
    "skew_error_m",
    "seam_drift_deg",
    "camera_slips",
)


def merge(root: Path, drives: Sequence[DriveSpec]) -> dict[str, Any]:
    """Returns what the manifest should say of the result."""
    entries, gaps, remarks, warnings = [], [], [], []
    parts: dict[str, list[DrivePart]] = defaultdict(list)
    inventories: dict[str, list[Inventory]] = defaultdict(list)
    manifests = [_verified_manifest(done_folder(root, drive)) for drive in drives]
    for drive, manifest in zip(drives, manifests, strict=True):
        source, settings = done_folder(root, drive), drive.settings
        entry = settings.model_dump(include={"sequence", "weather", "seed", "spawn_point"})
        entry |= {"town": Path(settings.town).name, "split": drive.split}
        entry |= {"condition": drive.condition} if drive.condition else {}
        for path in filter(Path.exists, (source / name for name in ROUTE_FILES)):
            place(path, root / ROUTES / f"{drive.name}{path.suffix}")
        entry |= {key: manifest[key] for key in _FACTS}
        for layout in manifest["layouts"]:
            parts[layout].append(DrivePart(source / layout, drive.split, entry))
            inventories[layout].append(inventory_of(manifest, layout))
        for path in files_in(source / "bag"):
            place(path, root / BAGS / drive.name / path.name)
        entries.append(entry)
        gaps += [{"sequence": settings.sequence} | gap for gap in manifest["gaps"]]
        remarks += [f"sequence {drive.name}: {remark}" for remark in manifest["remarks"]]
        warnings += manifest["warnings"]
    totals: dict[str, Any] = {}
    for layout, its_parts in parts.items():
        totals |= layout_named(layout).merge(root / layout, its_parts)
    return {
        "layouts": {
            name: {"finished": True, "streams": stored(_merged(root, name, its), name)}
            for name, its in inventories.items()
        },
        **{key: manifests[0][key] for key in ("sensor_model",) if key in manifests[0]},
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


def _verified_manifest(source: Path) -> dict[str, Any]:
    """A drive's manifest, once the files that get a new checksum are known to match their old."""
    if (manifest := read_manifest(source)) is None:
        raise KittiCarlaError(f"{source} has lost its {NAME}; delete it, and run this again.")
    for layout in manifest["layouts"]:
        inventory = inventory_of(manifest, layout)
        single = {pattern: stream for pattern, stream in inventory.items() if "*" not in pattern}
        for files, text in (*losses(source, inventory), *changes(source, single)):
            raise KittiCarlaError(f"{files} {text}; delete {source}, and run this again.")
    return manifest


def _merged(root: Path, layout: str, inventories: Sequence[Inventory]) -> Inventory:
    """A merged layout's inventory, from those of its drives.

    Numbered files add up. A merge may move, join or rewrite the others, so they are found by name.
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
            crc = None if is_editable(relative) else checksum(path)
            merged[relative.as_posix()] = Stream(files=1, crc32_sum=crc)
    return merged
