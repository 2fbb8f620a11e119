"""nuScenes' layout: every LiDAR and camera, boxes all round, tracks and point labels."""

import bisect
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, quat_xyzw_of, transform_points
from kitti_carla_ros.core.rectification import Rectifier, undistorted
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.visibility import count_rays
from kitti_carla_ros.datasets.files import PARTIAL, Files, files_in, place, write_whole
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.annotation import PADDING_M
from kitti_carla_ros.datasets.layout import DrivePart, Layout
from kitti_carla_ros.datasets.nuscenes import recipes, tables, taxonomy
from kitti_carla_ros.datasets.nuscenes.map_mask import MapMask
from kitti_carla_ros.datasets.nuscenes.scene_names import scene_name
from kitti_carla_ros.datasets.nuscenes.tables import (
    TEST_VERSION,
    VERSION,
    Channel,
    DriveTables,
    Row,
)
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.splits import GUARD_M
from kitti_carla_ros.system.spool import Spool

_JPEG_QUALITY = 95
# Every drive starts at the same time, and detectors sort all samples by theirs.
_SEQUENCE_US = 24 * 3600 * 10**6
_PAVED = np.isin(np.arange(256), (PointClass.ROAD, PointClass.ROAD_LINE, PointClass.SIDEWALK))
_SHARED_TABLES = ("category", "attribute", "visibility", "sensor")


class Writer(Layout):
    needs_lidar = needs_poses = holds_any_rig = True
    bytes_a_point = 21
    bytes_an_image_byte = 0.2

    def __init__(self, files: Files, rig: Rig, export: Export) -> None:
        super().__init__(files, rig, export)
        # The devkit and the detectors look for a LIDAR_TOP in every sample.
        top = "top" if "top" in rig.lidars else rig.kitti.lidar
        self._lidars = {
            name: Channel("LIDAR_TOP" if name == top else f"LIDAR_{name.upper()}", T_base_lidar)
            for name, T_base_lidar in rig.lidars.items()
        }
        # nuScenes has no field for distortion.
        self._rectifiers = {
            n: Rectifier(view, undistorted(view)) for n, view in rig.cameras.items()
        }
        channels = {name: f"CAM_{name.upper()}" for name in rig.cameras}
        front = recipes.front_camera(rig)
        # A dataset that has the camera under its own name keeps that.
        if front and not files.was_written(f"nuscenes/samples/{channels[front]}"):
            channels[front] = "CAM_FRONT"
        self._cameras = {
            name: Channel(channels[name], rig.T_base_optical(view), view.K, view.size_wh)
            for name, view in ((name, own.target) for name, own in self._rectifiers.items())
        }
        self._channels = [*self._lidars.values(), *self._cameras.values()]
        self._data = {channel.name: Spool(tables.DATA) for channel in self._channels}
        self._boxes, self._mask = Spool(tables.BOX), MapMask()
        self._labelled = False

    def add(self, frame: Frame) -> None:
        if frame.T_map_base is None:
            raise KittiCarlaError("the nuscenes layout needs poses; drop it, or see --poses.")
        sample, put = frame.sample, self._files.put
        key_frame = frame.index % self._export.object_stride == 0
        self._labelled = frame.sweep.classes is not None
        for name in frame.sweeps:
            channel = self._lidars[name]
            path, stamp_us = self._add_record(frame, channel, sample.stamp_ns, key_frame)
            put(path, partial(_scan, frame, name))
            if key_frame and self._labelled:
                path = f"nuscenes/{tables.labels_file(self._export.sequence, channel, stamp_us)}"
                put(path, partial(_point_labels, frame, name))
                paved = frame.deskewed(name)[_PAVED[frame.sweeps[name].classes]]
                self._mask.add(transform_points(frame.T_map_base @ channel.T_base_sensor, paved))
        for name, channel in self._cameras.items():
            if name in sample.images:
                path, _ = self._add_record(frame, channel, frame.image_stamp_ns(name), key_frame)
                put(path, partial(_jpeg, self._rectifiers[name], sample.images[name]))
        if key_frame:
            self._add_boxes(frame)

    def finish(self) -> list[str]:
        export, append = self._export, self._files.append
        data = [(channel, self._data[channel.name].rows()) for channel in self._channels]
        positions_map = data[0][1]["position_map"]
        origin_map = self._mask.origin_map(positions_map)
        drive = DriveTables(
            export.sequence,
            data,
            self._boxes.rows(),
            export.object_stride,
            export.val_share,
            origin_map,
        )
        versions = {VERSION: drive.tables(self._labelled), TEST_VERSION: drive.test_tables()}
        for version, its_tables in versions.items():
            for table, rows in its_tables.items():
                for text in tables.json_pieces(rows):
                    append(f"nuscenes/{version}/{table}.json", text)
        append(f"nuscenes/{VERSION}/splits.json", tables.splits_text(drive.names()))
        append(
            f"nuscenes/maps/{tables.log_name(export.sequence)}.png", self._mask.png(positions_map)
        )
        remarks = [
            f"nuscenes: {channel.name} lacks {lacking} of {len(positions_map)} frames."
            for channel, rows in data
            if (lacking := len(positions_map) - len(rows))
        ]
        if drive.train_meets_val:
            remarks.append(
                f"nuscenes: the drive is too short to keep train {GUARD_M:.0f} m away from val, so "
                "they show the same things; record more frames, or validate on another drive."
            )
        if drive.left_out:
            remarks.append(
                f"nuscenes: {drive.left_out} key frames lie within {GUARD_M:.0f} m of the val "
                "scene, and are only sweeps."
            )
        if not self._mask.fits(positions_map):
            remarks.append(
                "nuscenes: the drive spans over 100 square km, which is too much for the devkit's "
                "map, so that is left blank; render with underlay_map=False."
            )
        if not self._labelled:
            remarks.append("nuscenes: there are no true objects, so no boxes or point labels.")
        elif "train" in drive.scenes:
            remarks += recipes.class_remarks(drive.categories("train"))
        remarks += recipes.camera_remarks({own.name: own.size_wh for own in self._cameras.values()})
        return remarks

    @classmethod
    def merge(cls, folder: Path, parts: Sequence[DrivePart]) -> dict[str, Any]:
        """Joins the tables, and names each drive's scene after the drive's split."""
        names: dict[str, list[str]] = {"train": [], "val": []}
        for part in parts:
            part.entry["scene"] = scene_name(part.split, len(names[part.split]))
            names[part.split].append(part.entry["scene"])
            for path in files_in(part.folder):
                if path.suffix != ".json" or (
                    part is parts[0] and path.parent.name == TEST_VERSION
                ):
                    place(path, folder / path.relative_to(part.folder))
        write_whole(folder / VERSION / "splits.json", tables.splits_text(names).encode())
        for table in {path.stem for path in (parts[0].folder / VERSION).iterdir()} - {"splits"}:
            growing = folder / VERSION / f"{table}.json{PARTIAL}"
            with growing.open("w") as file:
                file.writelines(tables.json_pieces(_joined(table, parts)))
            growing.replace(growing.with_suffix(""))
        return {}

    def _add_record(
        self, frame: Frame, channel: Channel, stamp_ns: int, key: bool
    ) -> tuple[str, int]:
        """Records a sensor's file for the sample_data table. Returns its path and its time."""
        trajectory, sequence = frame.sample.trajectory, self._export.sequence
        assert trajectory is not None
        # A right image may be stamped a few milliseconds outside a bag's poses.
        T_map_base = trajectory.at(np.clip(stamp_ns, *trajectory.stamps_ns[[0, -1]]))[0]
        stamp_us = stamp_ns // 1000 + sequence * _SEQUENCE_US
        self._data[channel.name].append(
            frame.index, stamp_us, T_map_base[:3, 3], quat_xyzw_of(T_map_base)
        )
        return f"nuscenes/{tables.data_file(sequence, channel, stamp_us, key)}", stamp_us

    def _add_boxes(self, frame: Frame) -> None:
        """Records a box for each object, if a LiDAR hits it, and the box holds a point."""
        hit = np.zeros(2**16, bool)
        for sweep in frame.sweeps.values():
            hit[0 if sweep.instances is None else sweep.instances] = True
        if not (things := [thing for thing in frame.sample.objects or () if hit[thing.instance]]):
            return
        T_box_base = invert(np.array([thing.T_map_box for thing in things])) @ frame.T_map_base
        sizes_lwh = np.array([thing.size_lwh for thing in things]) + 2 * PADDING_M
        counts = np.zeros((len(things), 3), int)
        for name, T_base_lidar in self._rig.lidars.items():
            counts += count_rays(frame.deskewed(name), T_box_base @ T_base_lidar, sizes_lwh / 2)
        for thing, size_lwh, (rays, blocked, inside) in zip(things, sizes_lwh, counts, strict=True):
            if inside:
                self._boxes.append(
                    frame.index // self._export.object_stride,
                    thing.instance,
                    taxonomy.category_of(thing),
                    taxonomy.attribute_of(thing),
                    1 + bisect.bisect(taxonomy.VISIBLE_SHARES, 1 - blocked / rays),
                    inside,
                    size_lwh,
                    thing.centre_map,
                    thing.quat_xyzw,
                )


def _joined(table: str, parts: Sequence[DrivePart]) -> Iterator[Row]:
    """All drives' rows of a table. A row that they share comes once."""
    shared = set()
    for part in parts:
        for row in json.loads((part.folder / VERSION / f"{table}.json").read_bytes()):
            if row["token"] not in shared:
                yield row | {"name": part.entry["scene"]} if table == "scene" else row
            if table in _SHARED_TABLES:
                shared.add(row["token"])


def _scan(frame: Frame, lidar: str) -> bytes:
    """x, y, z, intensity from 0 to 255, and ring."""
    sweep = frame.sweeps[lidar]
    scan = np.empty((len(sweep.intensity), 5), "<f4")
    scan[:, :3], scan[:, 3] = frame.deskewed(lidar), np.rint(255 * sweep.intensity)
    scan[:, 4] = 0 if sweep.ring is None else sweep.ring
    return scan.tobytes()


def _point_labels(frame: Frame, lidar: str) -> bytes:
    return taxonomy.point_categories(frame.sweeps[lidar], frame.sample.objects or ()).tobytes()


def _jpeg(rectifier: Rectifier, image: Array) -> bytes:
    code = cv2.COLOR_RGB2BGR if image.ndim == 3 else cv2.COLOR_GRAY2BGR
    bgr = cv2.cvtColor(rectifier(image), code)
    return bytes(cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1].tobytes())
