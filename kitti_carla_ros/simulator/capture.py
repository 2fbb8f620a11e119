"""A sweep's images and objects, as they were at the camera instant."""

import dataclasses
from typing import NamedTuple

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix
from kitti_carla_ros.core.objects import Visibility
from kitti_carla_ros.core.rectification import Rectifier, View
from kitti_carla_ros.core.sample import split_stream, stream_name
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.core.visibility import measure_visibility
from kitti_carla_ros.recorded.records import FrameRecord
from kitti_carla_ros.simulator.collisions import Collisions
from kitti_carla_ros.simulator.images import classes_of, depth_of, instances_of, rgb_of
from kitti_carla_ros.simulator.sensors import camera_streams
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.truth import Truth, boxes_of

_MAX_SWEEPS_WITHOUT_IMAGES = 5


class Capture(NamedTuple):
    record: FrameRecord
    images: dict[str, Array]


class TickState(NamedTuple):
    snapshot: carla.WorldSnapshot
    motion: Motion


class Capturer:
    """Turns the server's images into the rig's, and finds the objects that go with them."""

    def __init__(
        self, session: Session, truth: Truth, collisions: Collisions, class_table: Array
    ) -> None:
        self._collisions = collisions
        self._rig, self._timing = session.rig, session.settings.timing
        self._distorters, self._truth, self._classes = session.distorters, truth, class_table
        self._streams = camera_streams(self._rig)
        self._sweeps_without_images = 0
        self._left = self._rig.kitti.left
        if (kitti := self._rig.geometry.kitti).cameras:
            rendered = self._distorters[self._left].pinhole
            self._to_kitti = Rectifier(rendered, kitti.rectifier("left").target)

    def capture(
        self, sweep: int, states: list[TickState], raw: dict[str, carla.Image], seam_deg: float
    ) -> Capture:
        """`states` are of the sweep's ticks so far."""
        timing, left_depth = self._timing, stream_name(self._left, "depth")
        missing = [stream for stream in self._streams if stream not in raw]
        self._sweeps_without_images = self._sweeps_without_images + 1 if missing else 0
        if self._sweeps_without_images == _MAX_SWEEPS_WITHOUT_IMAGES:
            raise KittiCarlaError(
                f"the server has stopped sending {missing[0]} images. Look at its log, or raise "
                "simulation.image_timeout_s if it is merely slow."
            )
        ticks = {stream: image.frame - states[0].snapshot.frame for stream, image in raw.items()}
        rendered = self._decoded(raw, {stream: states[tick] for stream, tick in ticks.items()})

        camera_tick = ticks.get(self._left, timing.camera_tick)
        snapshot, motion = states[camera_tick]
        objects, actor_ids = self._truth.objects(snapshot, motion.position_map)
        if objects and left_depth in rendered:
            visibility = self._visibility(rendered[left_depth], states[ticks[left_depth]])
            objects = [
                dataclasses.replace(item, visibility=visibility.get(item.instance))
                for item in objects
            ]

        published = {}
        for stream in self._rig.streams:
            camera, kind = split_stream(stream)
            if stream in rendered:
                published[stream] = self._distorters[camera](rendered[stream], kind)
        start_ns = START_NS + sweep * timing.sweep_ns
        stamps_ns = {s: start_ns + timing.tick_offset_ns(tick) for s, tick in ticks.items()}
        camera_ns = start_ns + timing.tick_offset_ns(camera_tick)
        record = FrameRecord(
            sweep=sweep,
            camera_ns=camera_ns,
            image_stamps_ns={stream: stamps_ns[stream] for stream in published},
            missing=missing,
            seam_deg=seam_deg,
            objects=objects,
            occlusion_ns=stamps_ns.get(left_depth),
            collisions=self._collisions.begun(
                snapshot.frame, camera_ns, motion, objects, actor_ids
            ),
        )
        return Capture(record, published)

    def _decoded(
        self, raw: dict[str, carla.Image], states: dict[str, TickState]
    ) -> dict[str, Array]:
        """The rendered pinholes' images as arrays."""
        images = {s: depth_of(image) for s, image in raw.items() if split_stream(s)[1] == "depth"}
        for stream, image in raw.items():
            camera, kind = split_stream(stream)
            if not kind:
                images[stream] = rgb_of(image)
            elif kind == "semantic":
                images[stream] = classes_of(image, self._classes)
            elif kind == "instance" and (depth := stream_name(camera, "depth")) in images:
                images[stream] = self._instances(camera, image, images[depth], states[stream])
        return images

    def _T_map_optical(self, view: View, motion: Motion) -> Array:
        T_map_base = pose_matrix(motion.position_map, motion.quat_xyzw)
        return np.asarray(T_map_base @ self._rig.geometry.T_base_optical(view))

    def _visibility(self, depth_m: Array, state: TickState) -> dict[int, Visibility | None]:
        """How much of each instance KITTI's left image shows.

        `state` is of the depth image's own tick, which may have slipped.
        """
        objects, _ = self._truth.objects(state.snapshot, state.motion.position_map)
        if not objects:
            return {}
        boxes, view = boxes_of(objects), self._to_kitti.target
        T_cam_box = invert(boxes.T_box_map @ self._T_map_optical(view, state.motion))
        depth_m = self._to_kitti(depth_m, "depth")
        measured = measure_visibility(depth_m, view.K, T_cam_box, 2 * boxes.halves_m)
        return {item.instance: found for item, found in zip(objects, measured, strict=True)}

    def _instances(
        self, camera: str, image: carla.Image, depth_m: Array, state: TickState
    ) -> Array:
        objects, actor_ids = self._truth.objects(state.snapshot, state.motion.position_map)
        view = self._distorters[camera].pinhole
        T_map_optical = self._T_map_optical(view, state.motion)
        return instances_of(
            image, self._classes, depth_m, view.K, T_map_optical, boxes_of(objects), actor_ids
        )
