"""manifest.json: what a dataset folder holds, and whether it is finished."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, StrictInt

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.version import VERSION
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.datasets.inventory import Inventory
from kitti_carla_ros.system.limited import read_limited
from kitti_carla_ros.system.yaml_models import validated

DATASET_FORMAT = 3
NAME = "manifest.json"
_MAX_BYTES = 500_000_000


class _Layout(BaseModel):
    finished: bool
    options: dict[str, Any] = {}
    # Format 1 has none. Format 2 has checksums only of scans, point labels and images.
    streams: Inventory = {}


class _Gap(BaseModel):
    reason: str


class _Drive(BaseModel):
    sequence: StrictInt
    frames_written: StrictInt


class _Manifest(BaseModel):
    """The keys that we rely on when we read one."""

    status: str
    source: str
    layouts: dict[str, _Layout]
    frames_written: StrictInt = 0
    drives: list[_Drive] = []  # of a campaign
    gaps: list[_Gap] = []
    remarks: list[str] = []
    input_messages: dict[str, int | None] = {}


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Reads and validates the manifest. None for a folder that kitti_carla did not make."""
    path = folder / NAME
    if not path.is_file():
        return None
    try:
        manifest = json.loads(read_limited(path, _MAX_BYTES, "a manifest"))
    except (ValueError, RecursionError) as error:
        raise KittiCarlaError(f"{path} is damaged ({error}); convert into a new folder.") from None
    if not isinstance(manifest, dict) or "kitti_carla_version" not in manifest:
        return None
    if manifest.get("format_version") not in range(1, DATASET_FORMAT + 1):
        raise KittiCarlaError(
            f"{path} has format {manifest.get('format_version')}, and this release reads up to "
            f"{DATASET_FORMAT}; upgrade kitti_carla."
        )
    validated(_Manifest, manifest, f"{path}; restore it, or convert into a new folder")
    return manifest


def inventory_of(manifest: dict[str, Any], layout: str) -> Inventory:
    streams = _Layout.model_validate(manifest["layouts"][layout]).streams
    if layout == "rosbag" and "drives" in manifest and manifest["format_version"] == 2:
        # Such a campaign lists a bag's files where they lay before the merge.
        return {
            f"rosbag/{drive['sequence']:02d}/{Path(pattern).name}": stream
            for drive in manifest["drives"]
            for pattern, stream in streams.items()
        }
    return streams


def stored(inventory: Inventory, layout: str) -> dict[str, Any]:
    """One layout's part of `inventory`, as the manifest holds it."""
    mine = sorted(pattern for pattern in inventory if pattern.startswith(f"{layout}/"))
    return {pattern: inventory[pattern].model_dump(exclude_none=True) for pattern in mine}


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    manifest = {**content, "format_version": DATASET_FORMAT, "kitti_carla_version": VERSION}
    write_whole(folder / NAME, (json.dumps(manifest, indent=2) + "\n").encode())
