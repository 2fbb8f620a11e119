"""nuScenes' linked tables, made at the end of a drive from each frame's records."""

import bisect
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kitti_carla_ros.core.geometry import Array, quat_xyzw_of
from kitti_carla_ros.datasets.nuscenes.scene_names import official_names
from kitti_carla_ros.datasets.nuscenes.taxonomy import ATTRIBUTES, CATEGORIES, VISIBILITIES
from kitti_carla_ros.datasets.splits import split_by_stretch

VERSION, TEST_VERSION = "v1.0-trainval", "v1.0-test"
_TEST_SCENE = "scene-0077"  # the first of the official test split
TOP = "LIDAR_TOP"  # which the devkit and the detectors look for in every sample
_MODALITIES = {"LIDAR": "lidar", "RADAR": "radar", "CAM": "camera"}
_SUFFIXES = {"lidar": "pcd.bin", "radar": "pcd", "camera": "jpg"}
Row = dict[str, Any]

_POSE = [("position_map", "<f8", 3), ("quat_xyzw", "<f8", 4)]
SWEEP = -1  # in place of a sample's number
# One sensor's file: its frame and its place among that frame's, the sample whose key frame it is,
# and the ego's pose at its instant.
DATA = np.dtype(
    [*((name, "<i4") for name in ("frame", "place", "sample")), ("stamp_us", "<i8"), *_POSE]
)
BOX = np.dtype(
    [
        *((name, "<i4") for name in ("sample", "instance", "category", "attribute")),
        *((name, "<i4") for name in ("visibility", "points", "radar_points")),
        ("size_lwh", "<f8", 3),
        *_POSE,
    ]
)


class Channel(NamedTuple):
    name: str
    T_base_sensor: Array
    K: Array | None = None  # of a camera
    size_wh: tuple[int, int] = (0, 0)

    @property
    def modality(self) -> str:
        return _MODALITIES[self.name.partition("_")[0]]


def log_name(sequence: int) -> str:
    return f"seq{sequence:02d}"


def data_file(sequence: int, channel: Channel, stamp_us: int, key_frame: bool) -> str:
    name = f"{log_name(sequence)}__{channel.name}__{stamp_us}"
    suffix = _SUFFIXES[channel.modality]
    return f"{'samples' if key_frame else 'sweeps'}/{channel.name}/{name}.{suffix}"


def labels_file(sequence: int, channel: Channel, stamp_us: int) -> str:
    return f"lidarseg/{VERSION}/{log_name(sequence)}__{channel.name}__{stamp_us}_lidarseg.bin"


def json_pieces(rows: Iterable[Row]) -> Iterator[str]:
    """A table's text, in pieces."""
    lines, start = map(json.dumps, rows), "[\n"
    while piece := ",\n".join(islice(lines, 1000)):
        yield start + piece
        start = ",\n"
    yield "[]\n" if start == "[\n" else "\n]\n"


def splits_text(names: Mapping[str, list[str]]) -> str:
    """The devkit's file of custom splits."""
    splits = {"all": [*names["train"], *names["val"]], **names}
    return (
        json.dumps({f"kitti_carla_{split}": own for split, own in splits.items()}, indent=1) + "\n"
    )


def _token(*parts: object) -> str:
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()[:32]


def _pose(position: Array, quat_xyzw: Array) -> Row:
    return {"translation": position.tolist(), "rotation": np.roll(quat_xyzw, 1).tolist()}


class DriveTables:
    """A drive is one log. It is one scene, or two where its end is for validation.

    Key frames near that end become sweeps, unless that would leave nothing to train on.
    """

    def __init__(
        self,
        sequence: int,
        data: list[tuple[Channel, Array]],
        boxes: Array,
        val_share: float,
        origin_map: Array,
    ) -> None:
        """`data` has each channel's `DATA` rows. The key frames of `TOP` are the samples."""
        self._sequence, self._data, self._origin_map = sequence, data, origin_map
        top = next(rows for channel, rows in data if channel.name == TOP)
        self._keys = keys = top[top["sample"] != SWEEP]
        every = keys["sample"].tolist()
        train, val = split_by_stretch(every, keys["position_map"], val_share)
        self._first_val = val[0] if val else every[-1] + 1
        before_val = every[: len(every) - len(val)]
        self.train_meets_val = bool(before_val and val and not train)
        spans = {"train": train or before_val, "val": val}
        self._samples = [*spans["train"], *val]
        self._stamps_us = keys["stamp_us"][np.isin(every, self._samples)].tolist()
        self.left_out = len(every) - len(self._samples)
        self._boxes = boxes[np.isin(boxes["sample"], self._samples)]
        self.scenes = {split: samples for split, samples in spans.items() if samples}

    def names(self) -> dict[str, list[str]]:
        official = {split: official_names(split) for split in ("train", "val")}
        return {
            split: [names[self._sequence % len(names)]] * (split in self.scenes)
            for split, names in official.items()
        }

    def test_tables(self) -> dict[str, Iterable[Row]]:
        """A test set of the first frame alone, since mmdetection3d's preparation demands one."""
        sample = self._keys["sample"][0]
        data = [(channel, rows[rows["sample"] == sample]) for channel, rows in self._data]
        first = DriveTables(self._sequence, data, self._boxes[:0], 0, self._origin_map)
        tables = first.tables(labelled=False)
        return tables | {"scene": [row | {"name": _TEST_SCENE} for row in tables["scene"]]}

    def categories(self, split: str) -> set[str]:
        """Those that have a box in the split."""
        boxes = self._boxes[np.isin(self._boxes["sample"], self.scenes.get(split, []))]
        return {CATEGORIES[index] for index in np.unique(boxes["category"])}

    def tables(self, labelled: bool) -> dict[str, Iterable[Row]]:
        log, name = self._drive_token("log"), log_name(self._sequence)
        first_us = int(self._keys["stamp_us"][0])
        date = str(np.datetime64(first_us, "us"))[:10]
        tracks = self._tracks()
        return {
            "category": (
                self._named("category", n) | {"index": i} for i, n in enumerate(CATEGORIES)
            ),
            "attribute": (self._named("attribute", n) for n in ATTRIBUTES),
            "visibility": (
                {"token": str(i), "level": level, "description": ""}
                for i, level in enumerate(VISIBILITIES, 1)
            ),
            "sensor": map(self._sensor, (channel for channel, _ in self._data)),
            "calibrated_sensor": map(self._calibrated, (channel for channel, _ in self._data)),
            "log": [
                {"token": log, "logfile": name, "vehicle": "ego", "date_captured": date}
                | {"location": name}
            ],
            "map": [
                {
                    "token": self._drive_token("map"),
                    "category": "semantic_prior",
                    "log_tokens": [log],
                }
                | {"filename": f"maps/{name}.png"}
            ],
            "scene": map(self._scene, self.scenes),
            "sample": map(self._sample, range(len(self._samples))),
            "ego_pose": (
                {"token": self._data_token(channel, row), "timestamp": int(row["stamp_us"])}
                | _pose(row["position_map"] - self._origin_map, row["quat_xyzw"])
                for channel, rows in self._data
                for row in rows
            ),
            "sample_data": (
                self._sample_data(channel, rows, index)
                for channel, rows in self._data
                for index in range(len(rows))
            ),
            "instance": map(self._instance, tracks),
            "sample_annotation": (row for track in tracks for row in self._annotations(track)),
            **({"lidarseg": self._point_labels()} if labelled else {}),
        }

    def _drive_token(self, *parts: object) -> str:
        """A token that no other sequence has."""
        return _token(self._sequence, *parts)

    def _data_token(self, channel: Channel, row: Array) -> str:
        place = [row["place"]] if row["place"] else []
        return self._drive_token(channel.name, row["frame"], *place)

    def _named(self, table: str, name: str) -> Row:
        return {"token": _token(table, name), "name": name, "description": ""}

    def _sensor(self, channel: Channel) -> Row:
        return {
            "token": _token("sensor", channel.name),
            "channel": channel.name,
            "modality": channel.modality,
        }

    def _calibrated(self, channel: Channel) -> Row:
        return {
            "token": self._drive_token("calibrated", channel.name),
            "sensor_token": _token("sensor", channel.name),
            **_pose(channel.T_base_sensor[:3, 3], quat_xyzw_of(channel.T_base_sensor)),
            "camera_intrinsic": [] if channel.K is None else channel.K.tolist(),
        }

    def _split_of(self, sample: int) -> str:
        return "train" if sample < self._first_val else "val"

    def _sample_of(self, row: Array) -> int:
        """A sweep belongs to the key frame that follows it."""
        if row["sample"] == SWEEP:
            place = bisect.bisect_left(self._stamps_us, int(row["stamp_us"]))
        else:
            place = bisect.bisect_left(self._samples, int(row["sample"]))
        return self._samples[min(place, len(self._samples) - 1)]

    def _scene(self, split: str) -> Row:
        samples = self.scenes[split]
        return {
            "token": self._drive_token("scene", split),
            "log_token": self._drive_token("log"),
            "nbr_samples": len(samples),
            "first_sample_token": self._drive_token("sample", samples[0]),
            "last_sample_token": self._drive_token("sample", samples[-1]),
            "name": self.names()[split][0],
            "description": f"kitti_carla, sequence {self._sequence}",
        }

    def _sample(self, place: int) -> Row:
        samples = self._samples
        sample, split = samples[place], self._split_of(samples[place])
        return {
            "token": self._drive_token("sample", sample),
            "timestamp": self._stamps_us[place],
            "scene_token": self._drive_token("scene", split),
            **{
                key: self._drive_token("sample", samples[other])
                if 0 <= other < len(samples) and self._split_of(samples[other]) == split
                else ""
                for key, other in (("prev", place - 1), ("next", place + 1))
            },
        }

    def _sample_data(self, channel: Channel, rows: Array, index: int) -> Row:
        row = rows[index]
        token, stamp_us = self._data_token(channel, row), int(row["stamp_us"])
        sample = self._sample_of(row)
        split = self._split_of(sample)
        return {
            "token": token,
            "sample_token": self._drive_token("sample", sample),
            "ego_pose_token": token,
            "calibrated_sensor_token": self._drive_token("calibrated", channel.name),
            "timestamp": stamp_us,
            "fileformat": "pcd" if channel.K is None else "jpg",
            "is_key_frame": int(row["sample"]) == sample,
            "width": channel.size_wh[0],
            "height": channel.size_wh[1],
            "filename": data_file(self._sequence, channel, stamp_us, row["sample"] != SWEEP),
            **{
                key: self._data_token(channel, rows[other])
                if 0 <= other < len(rows) and self._split_of(self._sample_of(rows[other])) == split
                else ""
                for key, other in (("prev", index - 1), ("next", index + 1))
            },
        }

    def _point_labels(self) -> Iterator[Row]:
        for channel, rows in self._data:
            for row in rows[rows["sample"] != SWEEP] if channel.modality == "lidar" else ():
                token = self._data_token(channel, row)
                filename = labels_file(self._sequence, channel, int(row["stamp_us"]))
                yield {"token": token, "sample_data_token": token, "filename": filename}

    def _tracks(self) -> list[Array]:
        """For each object and scene, the indices of its boxes in order of time."""
        keys = 2 * self._boxes["instance"] + (self._boxes["sample"] >= self._first_val)
        order = np.argsort(keys, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []

    def _instance(self, track: Array) -> Row:
        return {
            "token": self._drive_token("instance", track[0]),
            "category_token": _token("category", CATEGORIES[self._boxes["category"][track[0]]]),
            "nbr_annotations": len(track),
            "first_annotation_token": self._drive_token("box", track[0]),
            "last_annotation_token": self._drive_token("box", track[-1]),
        }

    def _annotations(self, track: Array) -> Iterator[Row]:
        tokens = ["", *(self._drive_token("box", index) for index in track), ""]
        for place, box in enumerate(self._boxes[track], 1):
            length, width, height = box["size_lwh"].tolist()
            yield {
                "token": tokens[place],
                "sample_token": self._drive_token("sample", box["sample"]),
                "instance_token": self._drive_token("instance", track[0]),
                "visibility_token": str(box["visibility"]),
                "attribute_tokens": [_token("attribute", ATTRIBUTES[box["attribute"]])],
                **_pose(box["position_map"] - self._origin_map, box["quat_xyzw"]),
                "size": [width, length, height],
                "prev": tokens[place - 1],
                "next": tokens[place + 1],
                "num_lidar_pts": int(box["points"]),
                "num_radar_pts": int(box["radar_points"]),
            }
