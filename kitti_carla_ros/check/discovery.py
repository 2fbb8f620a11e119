"""Finds the datasets, sequences, bags and nuScenes folders in or below a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kitti_carla_ros.bags.containers.parts import METADATA
from kitti_carla_ros.check.kitti_carla import open_kitti_carla
from kitti_carla_ros.check.log import Log
from kitti_carla_ros.check.objects import open_object, open_tracking, tracking_sequences
from kitti_carla_ros.check.odometry import open_odometry
from kitti_carla_ros.check.raw import open_raw
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import PARTIAL
from kitti_carla_ros.datasets.layouts import LAYOUTS
from kitti_carla_ros.datasets.manifest import NAME, read_manifest
from kitti_carla_ros.datasets.nuscenes.tables import VERSION


@dataclass
class Dataset:
    """A folder with a manifest of ours."""

    root: Path
    name: str  # of its manifest, as the report shows it
    part: Path = Path()  # of it, that was asked for
    manifest: dict[str, Any] = field(default_factory=dict)
    unreadable: str = ""  # why there is no `manifest`
    drives: list[SequenceUnderCheck] = field(default_factory=list)  # in its layouts' folders


@dataclass
class Place:
    """A folder that one checker takes."""

    folder: Path
    name: str
    layout: str
    dataset: Dataset | None  # whose layout it lies in


@dataclass
class Found:
    datasets: list[Dataset] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    closed: list[Path] = field(default_factory=list)  # folders that we may not read


def discover(top: Path) -> Found:
    """Searches to any depth, except in hidden folders. Reads no file but the manifests."""
    if not top.is_dir():
        raise KittiCarlaError(f"{top} is not a folder; name a dataset, a layout or a sequence.")
    found, above = Found(), _dataset_above(top.resolve())
    found.datasets += [above] if above else []
    # A folder, those on the way to it, its dataset and its layout there, and whether it is taken.
    pending = [(top, [top.resolve()], above, above.part.parts[0] if above else "", False)]
    while pending:
        folder, way, dataset, within, taken = pending.pop()
        with os.scandir(folder) as entries:
            is_folder = {entry.name: os.path.isdir(entry) for entry in entries}
        names, relative = set(is_folder), folder.relative_to(top)
        own = _dataset_at(folder, str(relative / NAME))
        # Many programs write a manifest.json, so a broken one is ours only beside a layout.
        if own and (own.manifest or folder == top or names & set(LAYOUTS)):
            found.datasets.append(own)
            dataset, within, taken = own, "", False
        if not taken and (layout := _layout_of(folder, names)):
            name = str(relative) if folder != top else way[0].name
            found.places.append(Place(folder, name, layout, dataset if within == layout else None))
            taken = True
        for name in sorted(filter(is_folder.__getitem__, names), reverse=True):
            child, real = folder / name, (folder / name).resolve()
            looping = any(passed.is_relative_to(real) for passed in way)
            if name.startswith(".") or name.endswith(PARTIAL) or name == "lost+found" or looping:
                continue
            if os.access(child, os.R_OK | os.X_OK):
                pending.append((child, [*way, real], dataset, within or name, taken))
            else:
                found.closed.append(child)
    return found


def open_sequences(place: Place) -> Iterator[SequenceUnderCheck]:
    """The place's KITTI sequences, with their structure checked. Other layouts have none."""
    folder, name = place.folder, place.name
    openers = {
        "odometry": open_odometry,
        "object": open_object,
        "raw": open_raw,
        "kitti_carla": open_kitti_carla,
    }
    if place.layout == "tracking":
        yield from (
            open_tracking(folder, s, Log(f"{name} {s}")) for s in tracking_sequences(folder)
        )
    elif place.layout in openers:
        yield openers[place.layout](folder, Log(name))


def find_drives(folder: Path) -> list[SequenceUnderCheck]:
    """Opens every KITTI sequence in or below a folder."""
    return [drive for place in discover(folder).places for drive in open_sequences(place)]


def _dataset_at(folder: Path, name: str) -> Dataset | None:
    try:
        manifest = read_manifest(folder)
    except KittiCarlaError as error:
        return Dataset(folder, name, unreadable=str(error))
    except OSError as error:
        return Dataset(
            folder, name, unreadable=f"{folder / NAME} cannot be read ({error.strerror})."
        )
    return Dataset(folder, name, manifest=manifest) if manifest else None


def _dataset_above(folder: Path) -> Dataset | None:
    """The dataset of which the folder is a layout, or a part of one."""
    for root in folder.parents:
        if dataset := _dataset_at(root, NAME):
            dataset.part = folder.relative_to(root)
            if dataset.part.parts[0] in dataset.manifest.get("layouts", LAYOUTS):
                return dataset
    return None


def _layout_of(folder: Path, names: set[str]) -> str | None:
    """The layout of the data that lies right in this folder."""
    real = folder.resolve()
    if "velodyne_points" in names or (folder / "oxts/data").is_dir():
        return "raw"
    if any(folder.glob("frames/frame_*.ply")):
        return "kitti_carla"
    if names & {"label_02", "image_02"} and tracking_sequences(folder):
        return "tracking"
    part = real.name in ("training", "testing")
    if names & {"label_2", "calib"} or (part and names & {"velodyne", "image_2"}):
        # An object layout keeps an empty testing folder for the detectors' sake.
        filled = any(folder.glob("*/*.*"))
        return "object" if filled and (part or names & {"label_2", "velodyne", "image_2"}) else None
    if "velodyne" in names or {"calib.txt", "times.txt"} <= names:
        return "odometry"
    if VERSION in names or (real.name == "nuscenes" and "samples" in names):
        return "nuscenes"
    # Any other bag is an input. A campaign has one of ours in each numbered folder.
    named = (real.parent.name if real.name.isdecimal() else real.name) == "rosbag"
    return "rosbag" if len(names & {"drive.mcap", METADATA}) >= (1 if named else 2) else None
