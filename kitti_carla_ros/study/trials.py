"""The trials of a study. Each is one drive under one condition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.manifest import Manifest, load_manifest
from kitti_carla_ros.datasets.readers.search import Stored, find_sequences, root_above
from kitti_carla_ros.system.config_files import config_file

AS_RECORDED = "as recorded"
_DRIVE_FACTS = {"sequence", "town", "weather", "seed"}


@dataclass(frozen=True)
class Trial:
    condition: str
    path: Path  # a bag, or a KITTI sequence
    degrade: Path | None = None
    drive: Mapping[str, Any] = field(default_factory=dict)  # which one of a campaign
    motion: Path | None = None  # the truth of a drive whose bag was deleted

    @property
    def sequence(self) -> str:
        return f"{self.drive['sequence']:02d}" if self.drive else ""

    @property
    def title(self) -> str:
        return f"{self.condition}, drive {self.sequence}" if self.drive else self.condition


def find_trials(path: Path, degrade: Sequence[str], upper_bounds_only: bool) -> list[Trial]:
    """Each drive in `path` as it is, and then with each file of faults."""
    names = (name for word in degrade for name in _listed(word))
    files = [config_file(name, ["degrade"]) for name in names]
    manifest = load_manifest(path) if path.is_dir() else None
    around = manifest or ((root := root_above(path.resolve())) and root.manifest)
    if around and "degradation" in around.as_dict():
        raise KittiCarlaError(
            f"{path} was converted with --degrade, and its mounts and stamps may be wrong on "
            "purpose. Study the recording itself, with the same --degrade."
        )
    if manifest and manifest.campaign is not None:
        drives = _campaign_drives(path, manifest, upper_bounds_only)
    elif manifest and manifest.simulator and (path / "motion").is_dir() and _lacks_bag(path):
        number = manifest.layouts["motion"].options.get("sequence", 0)
        stored = _stored_sweeps(path / "rosbag", find_sequences(path), ("raw",))
        motion = path / f"motion/{number:02d}"
        drives = [Trial(AS_RECORDED, stored, motion=motion) if stored else Trial(AS_RECORDED, path)]
    else:
        drives = [Trial(AS_RECORDED, path)]
    trials = list(drives)
    for file in files:
        for drive in drives:
            if drive.motion:
                raise KittiCarlaError(
                    f"--degrade needs the bag, and that of {drive.path} was deleted. Record again "
                    "without --drop-bag, or with `keep_bags: true` in a campaign."
                )
            condition = f"{drive.condition} + {file.stem}".removeprefix(f"{AS_RECORDED} + ")
            trials.append(Trial(condition, drive.path, file, drive.drive))
    return trials


def _listed(word: str) -> list[str]:
    return [word] if Path(word).expanduser().is_file() else [n.strip() for n in word.split(",")]


def _lacks_bag(recording: Path) -> bool:
    return not (recording / "bag").is_dir()


def _campaign_drives(root: Path, manifest: Manifest, upper_bounds_only: bool) -> list[Trial]:
    """By their conditions, or by their weathers in a campaign that has none."""
    if manifest.status != "finished":
        raise KittiCarlaError(f"the campaign in {root} is unfinished; run `generate` again.")
    sequences: list[Stored] | None = None
    drives = []
    for entry in manifest.drives:
        name, facts = f"{entry.sequence:02d}", entry.model_dump()
        condition = str(facts.get("condition") or facts["weather"])
        drive = {key: value for key, value in facts.items() if key in _DRIVE_FACTS}
        if (root / "bags" / name).is_dir():
            drives.append(Trial(condition, root / "bags" / name, drive=drive))
            continue
        sequences = find_sequences(root) if sequences is None else sequences
        own = [stored for stored in sequences if stored.drive == entry.sequence]
        layouts = ("raw", "odometry") if upper_bounds_only else ("raw",)
        if not (path := _stored_sweeps(root / "rosbag" / name, own, layouts)):
            deskewed = any(stored.reader.layout == "odometry" for stored in own)
            raise KittiCarlaError(
                f"the bag of drive {name} in {root} was deleted, and no layout holds its sweeps as "
                "measured. Generate it with `keep_bags: true`, or with the layout raw or rosbag."
                + " The truth de-skewed its odometry layout, so `--estimator kiss-icp --deskew "
                "exact` takes that, for an upper bound." * deskewed
            )
        drives.append(Trial(condition, path, drive=drive, motion=root / "motion" / name))
    return drives


def _stored_sweeps(rosbag: Path, sequences: list[Stored], layouts: Sequence[str]) -> Path | None:
    """Where a drive's sweeps are best read from, now that its bag is gone."""
    paths = {stored.reader.layout: stored.path for stored in sequences}
    paths = {layout: paths[layout] for layout in layouts if layout in paths}
    return paths.get("raw") or (rosbag if rosbag.is_dir() else paths.get("odometry"))
