"""Finds the manifests, sequences, bags, and nuScenes and EuRoC folders in or below a folder."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kitti_carla_ros.bags.containers.parts import METADATA
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.files import PARTIAL
from kitti_carla_ros.datasets.layouts import LAYOUTS
from kitti_carla_ros.datasets.layouts.euroc import BODY
from kitti_carla_ros.datasets.manifest import NAME, Manifest, load_manifest
from kitti_carla_ros.datasets.nuscenes.tables import VERSION
from kitti_carla_ros.datasets.readers.kitti import KittiReader
from kitti_carla_ros.datasets.readers.kitti_carla import KittiCarlaReader
from kitti_carla_ros.datasets.readers.objects import ObjectReader, TrackingReader
from kitti_carla_ros.datasets.readers.odometry import OdometryReader
from kitti_carla_ros.datasets.readers.raw import RawReader
from kitti_carla_ros.sensors.lidar_patterns import PATTERNS

_FRAMES_HZ = 10.0  # of a rig without a LiDAR
_READERS = {own.layout: own for own in (OdometryReader, ObjectReader, RawReader, KittiCarlaReader)}


@dataclass(eq=False)
class Root:
    """A folder with a manifest of ours."""

    folder: Path
    name: str  # of its manifest, for messages
    manifest: Manifest | None
    unreadable: str = ""  # why there is no `manifest`
    part: Path = Path()  # the subfolder that the user named

    def flaw(self, layout: str) -> str:
        """Why a layout may be incomplete, or nothing."""
        entry = self.manifest.layouts.get(layout) if self.manifest else None
        if entry and entry.status != "finished":
            return f"{self.folder / layout} is unfinished; run `kitti-carla check`."
        return self.unreadable

    def drive_of(self, layout: str, number: int | None) -> int | None:
        """An id that a drive's finished sequences share, or None for any other sequence."""
        manifest = self.manifest
        if manifest is None or layout not in manifest.layouts or self.flaw(layout):
            return None
        if manifest.campaign is not None:  # its object layout holds all drives, and has no number
            return number
        written = manifest.layouts[layout].options.get("sequence")
        return 0 if layout == "object" or number == written else None


@dataclass
class Place:
    """A folder that holds the data of one layout."""

    folder: Path
    name: str
    layout: str
    root: Root | None  # whose layout it lies in

    def readers(self) -> list[KittiReader]:
        """One for each of its sequences. A layout that is not KITTI's has none."""
        readers: list[KittiReader] = []
        if self.layout == "tracking":
            readers += [TrackingReader(self.folder, self.name, s) for s in _sequences(self.folder)]
        elif self.layout in _READERS:
            readers.append(_READERS[self.layout](self.folder, self.name))
        if self.root and self.root.manifest and self.root.manifest.rig:
            for reader in readers:
                _tell_of_rig(reader, self.root.manifest.rig)
        return readers


@dataclass
class Found:
    roots: list[Root] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    closed: list[Path] = field(default_factory=list)  # folders that we may not read


@dataclass
class Stored:
    """A KITTI sequence that was found."""

    reader: KittiReader
    path: Path  # that names it alone
    root: Root | None
    drive: int | None  # equal for the layouts below `root` that hold the same frames


def discover(top: Path) -> Found:
    """Searches to any depth, except in hidden folders. Reads no file but the manifests."""
    if not top.is_dir():
        raise KittiCarlaError(f"{top} is not a folder; name a dataset, a layout or a sequence.")
    found, above = Found(), root_above(top.resolve())
    found.roots += [above] if above else []
    # A folder, its real ancestors, its root, its layout there, and whether it lies in a `Place`.
    pending = [(top, [top.resolve()], above, above.part.parts[0] if above else "", False)]
    while pending:
        folder, way, root, within, inside_place = pending.pop()
        with os.scandir(folder) as entries:
            is_folder = {entry.name: _is_folder(entry) for entry in entries}
        names, relative = set(is_folder), folder.relative_to(top)
        own = _root_at(folder, str(relative / NAME))
        # Many programs write a manifest.json, so a broken one is ours only beside a layout.
        if own and (own.manifest or folder == top or names & set(LAYOUTS)):
            found.roots.append(own)
            root, within, inside_place = own, "", False
        if not inside_place and (layout := _layout_of(folder, names)):
            name = str(relative) if folder != top else way[0].name
            found.places.append(Place(folder, name, layout, root if within == layout else None))
            inside_place = True
        for name in sorted(filter(is_folder.__getitem__, names), reverse=True):
            child, real = folder / name, (folder / name).resolve()
            looping = any(passed.is_relative_to(real) for passed in way)
            if name.startswith(".") or name.endswith(PARTIAL) or name == "lost+found" or looping:
                continue
            if os.access(child, os.R_OK | os.X_OK):
                pending.append((child, [*way, real], root, within or name, inside_place))
            else:
                found.closed.append(child)
    return found


def find_sequences(path: Path) -> list[Stored]:
    """Every KITTI sequence in or below a folder.

    The tracking layout's sequences share their folder, so one is named by its scans' folder.
    """
    tracking = path.name.isdecimal() and path.parent.name in ("velodyne", "image_02")
    found = []
    for place in discover(path.parent.parent if tracking else path).places:
        root, manifest = place.root, place.root.manifest if place.root else None
        for reader in place.readers():
            own = reader.folder
            if isinstance(reader, TrackingReader):
                own = own / "velodyne" / reader.sequence
            if tracking and own.name != path.name:
                continue
            if manifest and reader.deskewed is not False:
                simulated = manifest.simulator is not None or manifest.campaign is not None
                reader.deskewed = True if simulated else manifest.deskewed
            # That layout has its own order of points and its own clock.
            joinable = root and not root.part.parts and reader.layout != "kitti_carla"
            drive = root.drive_of(reader.layout, reader.number) if root and joinable else None
            found.append(Stored(reader, own, root, drive))
    return found


def _tell_of_rig(reader: KittiReader, rig: dict[str, Any]) -> None:
    """Gives a reader what a recording's manifest says of the rig, and its files cannot."""
    # It may be of an earlier form, or edited.
    with suppress(KeyError, TypeError, AttributeError, ZeroDivisionError):
        sensors, shown = rig["sensors"], rig["kitti"]
        reader.has_lidar = bool(shown["lidar"])
        reader.scans_repeat = sensors.get(shown["lidar"], {}).get("model") not in PATTERNS
        if sensors[shown["left"]]["rate_hz"]:
            rate_hz = sensors[shown["lidar"]]["rotation_hz"] if shown["lidar"] else _FRAMES_HZ
            reader.uneven_period_s = 1 / rate_hz


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Asks the disk only about what is no plain file."""
    return not entry.is_file(follow_symlinks=False) and os.path.isdir(entry)


def _root_at(folder: Path, name: str) -> Root | None:
    try:
        manifest = load_manifest(folder)
    except KittiCarlaError as error:
        return Root(folder, name, None, str(error))
    except OSError as error:
        return Root(folder, name, None, f"{folder / NAME} cannot be read ({error.strerror}).")
    return Root(folder, name, manifest) if manifest else None


def root_above(folder: Path) -> Root | None:
    """The dataset of which the folder is a layout, or a part of one."""
    for parent in folder.parents:
        if root := _root_at(parent, NAME):
            root.part = folder.relative_to(parent)
            if root.part.parts[0] in (root.manifest.layouts if root.manifest else LAYOUTS):
                return root
    return None


def _sequences(tracking: Path) -> list[str]:
    places = ("velodyne", "image_02", "label_02", "calib")
    names = {path.stem for place in places for path in (tracking / place).glob("[0-9]*")}
    return sorted(name for name in names if name.isdecimal())


def _layout_of(folder: Path, names: set[str]) -> str | None:
    """The layout of the data that lies right in this folder."""
    real = folder.resolve()
    if BODY in names:
        return "euroc"
    if "velodyne_points" in names or (folder / "oxts/data").is_dir():
        return "raw"
    if any(folder.glob("frames/frame_*.ply")):
        return "kitti_carla"
    nested = names & {"label_02", "image_02"} or any(folder.glob("velodyne/[0-9]*/*.bin"))
    if nested and _sequences(folder):
        return "tracking"
    part = real.name in ("training", "testing")
    if names & {"label_2", "calib"} or (part and names & {"velodyne", "image_2"}):
        # Many object datasets keep an empty testing folder for the detectors' sake.
        filled = any(folder.glob("*/*.*"))
        return "object" if filled and (part or names & {"label_2", "velodyne", "image_2"}) else None
    if "velodyne" in names or {"calib.txt", "times.txt"} <= names:
        return "odometry"
    if VERSION in names or (real.name == "nuscenes" and "samples" in names):
        return "nuscenes"
    # Any other bag is an input. A campaign has one of ours in each numbered folder.
    named = (real.parent.name if real.name.isdecimal() else real.name) == "rosbag"
    return "rosbag" if len(names & {"drive.mcap", METADATA}) >= (1 if named else 2) else None
