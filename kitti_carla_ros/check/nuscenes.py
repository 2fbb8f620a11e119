"""Checks a nuScenes folder: its tables parse, their tokens resolve, and their files are whole."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import png

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.structure import verified_image
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.scans import MAX_SCAN_BYTES
from kitti_carla_ros.datasets.nuscenes.radar import is_whole_pcd
from kitti_carla_ros.datasets.nuscenes.tables import TEST_VERSION, VERSION, Row
from kitti_carla_ros.system.limited import read_limited

_MAX_TABLE_BYTES = 4_000_000_000
_POINT_BYTES = 20
# For each table, the keys that hold tokens, and the table in which those are.
_LINKS: dict[str, dict[str, str]] = {
    **{table: {} for table in ("attribute", "category", "ego_pose", "log", "sensor", "visibility")},
    "calibrated_sensor": {"sensor_token": "sensor"},
    "instance": {
        "category_token": "category",
        "first_annotation_token": "sample_annotation",
        "last_annotation_token": "sample_annotation",
    },
    "map": {"log_tokens": "log"},
    "sample": {"scene_token": "scene", "prev": "sample", "next": "sample"},
    "sample_annotation": {
        "sample_token": "sample",
        "instance_token": "instance",
        "visibility_token": "visibility",
        "attribute_tokens": "attribute",
        "prev": "sample_annotation",
        "next": "sample_annotation",
    },
    "sample_data": {
        "sample_token": "sample",
        "ego_pose_token": "ego_pose",
        "calibrated_sensor_token": "calibrated_sensor",
        "prev": "sample_data",
        "next": "sample_data",
    },
    "scene": {"log_token": "log", "first_sample_token": "sample", "last_sample_token": "sample"},
    "lidarseg": {"sample_data_token": "sample_data"},  # last, since it needs the scans' sizes
}
_MAY_BE_BLANK = ("prev", "next", "visibility_token")
_MAY_BE_EMPTY = ("instance", "sample_annotation")
# Keys that must name every row of the table that they point to.
_COVERING = (("sample_data", "sample_token"), ("map", "log_tokens"), ("scene", "log_token"))


def check_nuscenes(folder: Path, log: Log, cure: str) -> None:
    _Checker(folder, VERSION, log, cure).run()
    # Only ours, which has splits.json: nuScenes' own test tables often come without their files.
    if (folder / TEST_VERSION).is_dir() and (folder / VERSION / "splits.json").exists():
        _Checker(folder, TEST_VERSION, log, cure).run()


class _Checker:
    """Reads one table at a time, and keeps only its tokens."""

    def __init__(self, folder: Path, version: str, log: Log, cure: str) -> None:
        self._folder, self._version, self._log, self._cure = folder, version, log, cure
        self._tokens: dict[str, set[str]] = {}  # of each table that could be read
        self._linked: dict[tuple[str, str], set[str]] = defaultdict(set)  # by table and key
        self._points: dict[str, int] = {}  # of each whole scan, by its token
        self._scenes: set[str] = set()
        self._labels: set[Path] = set()
        self._files = 0

    def run(self) -> None:
        log, labels = self._log, set(self._folder.glob(f"lidarseg/{self._version}/*.bin"))
        for table in _LINKS:
            if table != "lidarseg" or labels or self._path(table).exists():
                with log.checking("tables", self._cure):
                    self._read(table)
        with log.checking("tables", self._cure):
            self._check_links()
            if "lidarseg" in self._tokens and (unlisted := labels - self._labels):
                self._fault("lidarseg", f"has no row for {min(unlisted).name}")
            if "scene" in self._tokens and self._path("splits").exists():
                self._check_splits()
            log.passed(
                f"{counted(sum(map(len, self._tokens.values())), 'row')} whose tokens resolve"
            )
        with log.checking("files"):
            if "sample_data" in self._tokens:
                log.passed(counted(self._files, "whole file"))
            else:
                log.skipped("the table that lists them has a fault")

    def _path(self, table: str) -> Path:
        return self._folder / self._version / f"{table}.json"

    def _fault(self, table: str, text: str) -> None:
        self._log.fault(self._path(table), f"{text}.")

    def _load(self, table: str) -> Any:
        path = self._path(table)
        try:
            return json.loads(read_limited(path, _MAX_TABLE_BYTES, "a table"))
        except (ValueError, RecursionError) as error:
            raise KittiCarlaError(f"{path}: is empty, cut short or damaged ({error}).") from None

    def _read(self, table: str) -> None:
        rows, path = self._load(table), self._path(table)
        if not isinstance(rows, list) or not (rows or table in _MAY_BE_EMPTY):
            raise KittiCarlaError(f"{path}: holds no rows.")
        try:
            tokens = {row["token"] for row in rows}
            for row in rows:
                self._note(table, row)
        except (KeyError, TypeError) as error:
            raise KittiCarlaError(
                f"{path}: has a row with a lost or wrong field ({error})."
            ) from None
        if len(tokens) != len(rows):
            raise KittiCarlaError(f"{path}: gives two rows the same token.")
        self._tokens[table] = tokens

    def _note(self, table: str, row: Row) -> None:
        for key in _LINKS[table]:
            if row[key] or key not in _MAY_BE_BLANK:
                self._linked[table, key].update(row[key] if key.endswith("s") else [row[key]])
        if table == "scene":
            self._scenes.add(row["name"])
        elif table in ("sample_data", "lidarseg", "map"):
            with self._log.checking("files", self._cure):
                self._check_file(table, row, self._folder / row["filename"])

    def _check_file(self, table: str, row: Row, path: Path) -> None:
        self._files += 1
        if table == "lidarseg":
            self._labels.add(path)
        log, size = self._log, path.stat().st_size
        if table == "map":
            _verify_mask(path)
        elif table == "lidarseg":
            if size != (points := self._points.get(row["sample_data_token"], size)):
                log.fault(path, f"has {size} labels for {points} points: one of the two is cut.")
        elif path.suffix == ".jpg":
            if (size_wh := verified_image(path)[0]) != (row["width"], row["height"]):
                log.fault(path, f"is {size_wh[0]}x{size_wh[1]}, and its row says otherwise.")
        elif path.suffix == ".pcd":
            if not is_whole_pcd(read_limited(path, MAX_SCAN_BYTES, "a scan")):
                log.fault(path, "has fewer points than its header states: it is cut or damaged.")
        elif path.name.endswith(".pcd.bin"):
            if size % _POINT_BYTES:
                log.fault(path, "is not a whole number of 20-byte points: it is cut short.")
            elif size:
                self._points[row["token"]] = size // _POINT_BYTES
            else:  # a second LiDAR may well face nothing
                report = log.fault if path.parent.name == "LIDAR_TOP" else log.warn
                report(path, "is empty: the LiDAR gave nothing, or the disk was full.")

    def _check_links(self) -> None:
        for table, links in _LINKS.items():
            for key, other in links.items():
                if table not in self._tokens or other not in self._tokens:
                    continue
                linked, tokens = self._linked[table, key], self._tokens[other]
                if lost := linked - tokens:
                    self._fault(
                        other,
                        f"lacks {counted(len(lost), 'row')} that {key} in {table}.json names: rows "
                        "were lost here, or tokens changed there",
                    )
                elif (table, key) in _COVERING and (unused := tokens - linked):
                    self._fault(
                        table, f"has nothing for {counted(len(unused), 'row')} of {other}.json"
                    )

    def _check_splits(self) -> None:
        splits = self._load("splits")
        if not isinstance(splits, dict) or not all(isinstance(v, list) for v in splits.values()):
            self._fault("splits", "does not give each split a list of scenes")
        elif lost := {str(name) for names in splits.values() for name in names} - self._scenes:
            self._fault("splits", f"names {min(lost)}, which is not in scene.json")


def _verify_mask(path: Path) -> None:
    """Tests the PNG's checksums alone, since a long drive's mask is a gigabyte of pixels."""
    try:
        with path.open("rb") as file:
            for _ in png.Reader(file=file).chunks():
                pass
    except (png.Error, EOFError):
        raise KittiCarlaError(f"{path}: is not a whole PNG: it is damaged or cut short.") from None
