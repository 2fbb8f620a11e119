"""manifest.json: what a dataset folder holds, and whether it is finished."""

import json
from pathlib import Path
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.version import VERSION
from kitti_carla_ros.kitti.files import write_whole

DATASET_FORMAT = 1
NAME = "manifest.json"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None for a folder that kitti_carla did not make."""
    path = folder / NAME
    if not path.is_file():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise KittiCarlaError(f"{path} is damaged ({error}); convert into a new folder.") from None
    if not isinstance(manifest, dict) or "kitti_carla_version" not in manifest:
        return None
    if manifest.get("format_version") != DATASET_FORMAT:
        raise KittiCarlaError(
            f"{path} has format {manifest.get('format_version')}, and this release reads "
            f"{DATASET_FORMAT}; upgrade kitti_carla."
        )
    return manifest


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    manifest = {"format_version": DATASET_FORMAT, **content, "kitti_carla_version": VERSION}
    write_whole(folder / NAME, (json.dumps(manifest, indent=2) + "\n").encode())
