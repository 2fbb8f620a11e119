"""Joins finished drives into one dataset. It can be interrupted, and repeated."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.staging import done_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import files_in, place
from kitti_carla_ros.datasets.inventory import Inventory, Stream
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
    inventory: Inventory = {}
    for drive in drives:
        source, settings = done_folder(root, drive), drive.settings
        if (manifest := read_manifest(source)) is None:
            raise KittiCarlaError(f"{source} has lost its {NAME}; delete it, and run this again.")
        entry = settings.model_dump(include={"sequence", "weather", "seed", "spawn_point"})
        entry |= {"town": Path(settings.town).name, "split": drive.split}
        entry |= {"condition": drive.condition} if drive.condition else {}
        for path in filter(Path.exists, (source / name for name in ROUTE_FILES)):
            place(path, root / ROUTES / f"{drive.name}{path.suffix}")
        entry |= {key: manifest[key] for key in _FACTS}
        for layout in settings.layouts:
            parts[layout].append(DrivePart(source / layout, drive.split, entry))
        for path in files_in(source / "bag"):
            place(path, root / BAGS / drive.name / path.name)
        entries.append(entry)
        for layout in settings.layouts:
            for pattern, stream in inventory_of(manifest, layout).items():
                # Drives share, or join, the files that have no number.
                before = inventory.get(pattern, Stream()) if "*" in pattern else Stream()
                inventory[pattern] = before.plus(stream)
        gaps += [{"sequence": settings.sequence} | gap for gap in manifest["gaps"]]
        remarks += [f"sequence {drive.name}: {remark}" for remark in manifest["remarks"]]
        warnings += manifest["warnings"]
    totals: dict[str, Any] = {}
    for layout, its_parts in parts.items():
        totals |= layout_named(layout).merge(root / layout, its_parts)
    # A drive of format 1, staged before an upgrade, has no inventory.
    counted = all("input_messages" in (read_manifest(done_folder(root, d)) or {}) for d in drives)
    return {
        "layouts": {
            name: {"finished": True, "streams": stored(inventory, name) if counted else {}}
            for name in drives[0].settings.layouts
        },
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
