"""Joins finished drives into one dataset. It can be interrupted, and repeated."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.staging import done_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import share, write_whole
from kitti_carla_ros.datasets.inventory import Inventory, Stream
from kitti_carla_ros.datasets.kitti.image_sets import image_set_files
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, read_labels
from kitti_carla_ros.datasets.kitti.text import read_lines
from kitti_carla_ros.datasets.manifest import NAME, inventory_of, read_manifest, stored

BAGS = "bags"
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
    sequence_maps: dict[Path, bytes] = defaultdict(bytes)
    objects = _Objects(root / "object")
    inventory: Inventory = {}
    for drive in drives:
        source, settings = done_folder(root, drive), drive.settings
        if (manifest := read_manifest(source)) is None:
            raise KittiCarlaError(f"{source} has lost its {NAME}; delete it, and run this again.")
        entry = settings.model_dump(include={"sequence", "weather", "seed", "spawn_point"})
        entry |= {"town": Path(settings.town).name, "split": drive.split}
        entry |= {key: manifest[key] for key in _FACTS}
        for layout in settings.layouts:
            if layout == "object":
                entry |= objects.add(source / layout, drive.split)
                continue
            for path in _files_in(source / layout):
                target = root / path.relative_to(source)
                if ".seqmap." in path.name:
                    sequence_maps[target] += path.read_bytes()
                else:
                    _place(path, target)
        for path in _files_in(source / "bag"):
            _place(path, root / BAGS / drive.name / path.name)
        entries.append(entry)
        for layout in settings.layouts:
            for pattern, stream in inventory_of(manifest, layout).items():
                # Drives share, or join, the files that have no number.
                before = inventory.get(pattern, Stream()) if "*" in pattern else Stream()
                inventory[pattern] = before.plus(stream)
        gaps += [{"sequence": settings.sequence} | gap for gap in manifest["gaps"]]
        remarks += [f"sequence {drive.name}: {remark}" for remark in manifest["remarks"]]
        warnings += manifest["warnings"]
    for target, lines in sequence_maps.items():
        write_whole(target, lines)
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
        **(objects.finish() if "object" in drives[0].settings.layouts else {}),
        "drives": entries,
        "gaps": gaps,
        "remarks": remarks,
        "warnings": list(dict.fromkeys(warnings)),
    }


class _Objects:
    """Samples are numbered on, in the order of the drives."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        self._ids: dict[str, list[int]] = {"train": [], "val": []}
        self._totals: dict[str, Counter[str]] = {"train": Counter(), "val": Counter()}

    def add(self, source: Path, split: str) -> dict[str, Any]:
        first, labels = self._count, _files_in(source / "training/label_2")
        for path in _files_in(source / "training"):
            name = f"{first + int(path.stem):06d}{path.suffix}"
            _place(path, self._folder / "training" / path.parent.name / name)
        # The drive's own list leaves out the samples that show no object.
        self._ids[split] += [first + int(n) for n in read_lines(source / "ImageSets/trainval.txt")]
        classes = Counter(label.type for path in labels for label in read_labels(path))
        del classes[DONT_CARE]
        self._totals[split] += classes
        self._count += len(labels)
        return {"first_sample": first, "samples": len(labels), "class_totals": _sorted(classes)}

    def finish(self) -> dict[str, Any]:
        for path, text in image_set_files(self._ids["train"], self._ids["val"]).items():
            write_whole(self._folder / path, text.encode())
        for name in ("calib", "image_2", "velodyne"):
            (self._folder / "testing" / name).mkdir(parents=True, exist_ok=True)
        totals = {"all": self._totals["train"] + self._totals["val"], **self._totals}
        return {
            "samples": {"all": self._count} | {s: len(ids) for s, ids in self._ids.items()},
            "class_totals": {split: _sorted(classes) for split, classes in totals.items()},
        }


def _place(source: Path, target: Path) -> None:
    """The file is there already after an interruption, and where drives share one, as in raw."""
    if not target.exists():
        share(source, target)
    elif not (source.samefile(target) or filecmp.cmp(source, target, shallow=False)):
        raise KittiCarlaError(
            f"{target} is in the way of {source}, and nothing is overwritten; move it away."
        )


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _sorted(classes: Counter[str]) -> dict[str, int]:
    return dict(sorted(classes.items()))
