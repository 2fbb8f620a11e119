"""A sweep's images and objects, as they were at the camera instant."""

import dataclasses
from typing import NamedTuple

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.objects import Visibility
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.core.visibility import measure_visibility
from kitti_carla_ros.recording.records import FrameRecord
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.images import classes_of, depth_of, instances_of, rgb_of
from kitti_carla_ros.simulator.sensors import camera_streams
from kitti_carla_ros.simulator.truth import Truth, boxes_of

_MAX_SWEEPS_WITHOUT_IMAGES = 5


class Capture(NamedTuple):
    record: FrameRecord
    images: dict[str, Array]


class TickState(NamedTuple):
    snapshot: carla.WorldSnapshot
    motion: Motion


class Capturer:
    def __init__(self, settings: Settings, truth: Truth, class_table: Array) -> None:
        self._settings, self._truth, self._classes = settings, truth, class_table
        self._streams = camera_streams(settings.cameras)
        self._sweeps_without_images = 0

    def capture(
        self, sweep: int, states: list[TickState], raw: dict[str, carla.Image], seam_deg: float
    ) -> Capture:
        """`states` are of the sweep's ticks so far."""
        settings, timing = self._settings, self._settings.timing
        missing = [stream for stream in self._streams if stream not in raw]
        self._sweeps_without_images = self._sweeps_without_images + 1 if missing else 0
        if self._sweeps_without_images == _MAX_SWEEPS_WITHOUT_IMAGES:
            raise KittiCarlaError(
                f"the server has stopped sending {missing[0]} images. Look at its log, or raise "
                "simulation.image_timeout_s if it is merely slow."
            )
        ticks = {stream: image.frame - states[0].snapshot.frame for stream, image in raw.items()}
        images = {side: rgb_of(raw[side]) for side in settings.cameras.sides if side in raw}
        images |= {s: depth_of(image) for s, image in raw.items() if s.endswith("_depth")}
        for stream, image in raw.items():
            side, _, kind = stream.partition("_")
            if kind == "semantic":
                images[stream] = classes_of(image, self._classes)
            elif kind == "instance" and f"{side}_depth" in images:
                images[stream] = self._instances(side, image, images, states[ticks[stream]])
        camera_tick = ticks.get("left", timing.camera_tick)
        snapshot, motion = states[camera_tick]
        objects, _ = self._truth.objects(snapshot, motion.position_map)
        if objects and "left_depth" in images:
            visibility = self._visibility(images["left_depth"], states[ticks["left_depth"]])
            objects = [
                dataclasses.replace(item, visibility=visibility.get(item.instance))
                for item in objects
            ]
        published = {s: images[s] for s in settings.cameras.streams if s in images}
        start_ns = START_NS + sweep * timing.sweep_ns
        stamps_ns = {s: start_ns + timing.tick_offset_ns(tick) for s, tick in ticks.items()}
        record = FrameRecord(
            sweep=sweep,
            camera_ns=start_ns + timing.tick_offset_ns(camera_tick),
            image_stamps_ns={stream: stamps_ns[stream] for stream in published},
            missing=missing,
            seam_deg=seam_deg,
            objects=objects,
            occlusion_ns=stamps_ns.get("left_depth"),
        )
        return Capture(record, published)

    def _T_map_optical(self, side: str, motion: Motion) -> Array:
        T_map_base = pose_matrix(motion.position_map, motion.quat_xyzw)
        return np.asarray(T_map_base @ self._settings.cameras.T_base_camera(side) @ T_BODY_OPTICAL)

    def _visibility(self, depth_m: Array, state: TickState) -> dict[int, Visibility | None]:
        """By instance. `state` is of the depth image's own tick, which may have slipped."""
        objects, _ = self._truth.objects(state.snapshot, state.motion.position_map)
        if not objects:
            return {}
        boxes = boxes_of(objects)
        T_cam_box = invert(boxes.T_box_map @ self._T_map_optical("left", state.motion))
        P = self._settings.cameras.projection("left")
        measured = measure_visibility(depth_m, P, T_cam_box, 2 * boxes.halves_m)
        return {item.instance: found for item, found in zip(objects, measured, strict=True)}

    def _instances(
        self, side: str, image: carla.Image, images: dict[str, Array], state: TickState
    ) -> Array:
        objects, actor_ids = self._truth.objects(state.snapshot, state.motion.position_map)
        P, T_map_optical = (
            self._settings.cameras.projection(side),
            self._T_map_optical(side, state.motion),
        )
        depth_m = images[f"{side}_depth"]
        return instances_of(
            image, self._classes, depth_m, P, T_map_optical, boxes_of(objects), actor_ids
        )
