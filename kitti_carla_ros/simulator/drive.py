"""A drive: the ticks of a warmed-up world, in ROS axes and with stamps from the frame count."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.objects import TrueObject, Vector
from kitti_carla_ros.core.quaternions import Quat, conjugate, rotate
from kitti_carla_ros.core.records import FrameRecord, Motion
from kitti_carla_ros.core.settings import START_NS
from kitti_carla_ros.core.visibility import measure_visibility
from kitti_carla_ros.simulator.axes import quat_of, spin_of, vector_of
from kitti_carla_ros.simulator.images import classes_of, depth_of, instances_of, rgb_of
from kitti_carla_ros.simulator.sensors import Sensors, camera_streams
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.slices import SliceMaker
from kitti_carla_ros.simulator.ticker import Ticker
from kitti_carla_ros.simulator.traffic import Traffic
from kitti_carla_ros.simulator.truth import Truth, boxes_of
from kitti_carla_ros.simulator.versions import class_table

_MAX_SWEEPS_WITHOUT_IMAGES = 5
_SWEEP_TRAVEL_M = 20.0  # more than the ego covers in one sweep
_Measured = tuple[carla.SemanticLidarMeasurement, carla.WorldSnapshot]


class Capture(NamedTuple):
    record: FrameRecord
    images: dict[str, Array]


class Tick(NamedTuple):
    stamp_ns: int
    motion: Motion
    points: Array  # of `SLICE_POINT`
    capture: Capture | None  # on one tick of each sweep: the first that has all its images
    ends_sweep: bool


class _State(NamedTuple):
    snapshot: carla.WorldSnapshot
    motion: Motion


class Drive:
    def __init__(
        self, session: Session, stopping: Callable[[], bool], on_hang: Callable[[str], None]
    ) -> None:
        """Populates the session's loaded world and warms it up."""
        self._session = session
        self._settings = settings = session.settings
        self._classes = class_table(session.version)
        self._streams = camera_streams(settings.cameras)
        self._sweeps_without_images = 0
        self._seam_deg = 0.0
        self._cued = range(0)  # frames asked for, and not yet fetched
        self.truth = Truth(session)
        self.traffic = Traffic(session, self.truth)
        session.start_traffic_manager()
        # Its first tick also waits for the Traffic Manager's thread to become synchronous.
        self._ticker = Ticker(session, stopping, on_hang)
        self._ticker.advance(round(settings.simulation.settle_s / settings.simulation.step_s))
        self._sensors = Sensors(session, self._ticker, self.traffic.ego)
        self._slices = SliceMaker(settings, self.traffic.ego.id, self._classes)

    def ticks(self) -> Iterator[Tick]:
        """Endless. The server works on the next ticks while the caller deals with this one."""
        self.traffic.release()
        self._cued = self._ticker.cue_ahead(0, self._settings.slices_per_sweep)
        for sweep in itertools.count():
            yield from self._sweep(sweep)

    def _sweep(self, sweep: int) -> Iterator[Tick]:
        settings, truth, first_frame = self._settings, self.truth, self._cued[0]
        count, step_ns = settings.slices_per_sweep, settings.step_ns
        camera_slice, actors = settings.camera_slice, truth.actor_table
        states: list[_State] = []
        captured = False
        for index, (measurement, snapshot) in enumerate(self._measurements(sweep * count, count)):
            last, tick = index == count - 1, sweep * count + index
            transform = measurement.transform
            lidar_in_map = vector_of(transform.location), quat_of(transform.rotation)
            states.append(_State(snapshot, self._motion(*lidar_in_map, snapshot)))
            if index == 0:
                self._follow_seam(measurement.horizontal_angle)
                scenery = truth.scenery_near(
                    lidar_in_map[0], settings.lidar.range_m + _SWEEP_TRAVEL_M
                )
            capture = None
            if not captured and index >= camera_slice:
                images = self._sensors.images(first_frame, index + 1, wait=last)
                if images is not None:
                    capture, captured = self._capture(sweep, first_frame, states, images), True
            if last:
                # Only between sweeps, so that no object changes its id within one.
                self.traffic.update(snapshot)
                self._cued = self._ticker.cue_ahead(tick + 1, count)
            points = self._slices.make(measurement, lidar_in_map, actors, scenery)
            yield Tick(START_NS + tick * step_ns, states[-1].motion, points, capture, last)

    def _measurements(self, first_tick: int, count: int) -> Iterator[_Measured]:
        """One sweep's. The server works on a batch while the one before is given out."""
        ticker, tick, stop = self._ticker, first_tick, first_tick + count
        while tick < stop:
            batch = [(self._sensors.lidar(frame), ticker.snapshot(frame)) for frame in self._cued]
            tick += len(batch)
            if tick < stop:
                self._cued = ticker.cue_ahead(tick, stop - tick)
            yield from batch

    def close(self) -> None:
        self._ticker.close()

    def _motion(self, lidar_map: Vector, quat: Quat, snapshot: carla.WorldSnapshot) -> Motion:
        """The pose comes from the LiDAR's own header: it is the one the rays were cast from."""
        if (ego := snapshot.find(self.traffic.ego.id)) is None:
            raise KittiCarlaError("the ego has vanished; another client may have destroyed it.")
        dx, dy, dz = rotate(quat, self._settings.lidar.position_m)
        back = conjugate(quat)
        return Motion(
            (lidar_map[0] - dx, lidar_map[1] - dy, lidar_map[2] - dz),
            quat,
            rotate(back, vector_of(ego.get_velocity())),
            rotate(back, spin_of(ego.get_angular_velocity())),
        )

    def _follow_seam(self, angle_after_first_slice: float) -> None:
        """Sweeps are cut by count, since CARLA's float32 angle never closes a turn exactly."""
        slice_deg = 360 / self._settings.slices_per_sweep
        moved_deg = math.remainder(
            math.degrees(angle_after_first_slice) - slice_deg - self._seam_deg, 360
        )
        if abs(moved_deg) > slice_deg / 2:
            raise KittiCarlaError(
                f"the LiDAR turned {360 + moved_deg:.1f} degrees in one sweep, so the server "
                "skipped or doubled a tick. Make sure that no other client ticks it."
            )
        self._seam_deg += moved_deg

    def _capture(
        self, sweep: int, first_frame: int, states: list[_State], raw: dict[str, carla.Image]
    ) -> Capture:
        settings = self._settings
        missing = [stream for stream in self._streams if stream not in raw]
        self._sweeps_without_images = self._sweeps_without_images + 1 if missing else 0
        if self._sweeps_without_images == _MAX_SWEEPS_WITHOUT_IMAGES:
            raise KittiCarlaError(
                f"the server has stopped sending {missing[0]} images. Look at its log, or raise "
                "simulation.image_timeout_s if it is merely slow."
            )
        ticks = {stream: image.frame - first_frame for stream, image in raw.items()}
        images = {side: rgb_of(raw[side]) for side in settings.cameras.sides if side in raw}
        images |= {s: depth_of(image) for s, image in raw.items() if s.endswith("_depth")}
        for stream, image in raw.items():
            side, _, kind = stream.partition("_")
            if kind == "semantic":
                images[stream] = classes_of(image, self._classes)
            elif kind == "instance" and f"{side}_depth" in images:
                images[stream] = self._instances(side, image, images, states[ticks[stream]])
        camera_tick = ticks.get("left", settings.camera_slice)
        snapshot, motion = states[camera_tick]
        objects, _ = self.truth.objects(snapshot, motion.position_map)
        if objects and "left_depth" in images:
            objects = self._with_visibility(objects, images["left_depth"], motion)
        published = {s: images[s] for s in settings.cameras.streams if s in images}
        start_ns = START_NS + sweep * settings.sweep_ns
        record = FrameRecord(
            sweep=sweep,
            camera_ns=start_ns + camera_tick * settings.step_ns,
            image_stamps_ns={s: start_ns + ticks[s] * settings.step_ns for s in published},
            missing=missing,
            seam_deg=self._seam_deg,
            objects=objects,
        )
        return Capture(record, published)

    def _T_map_optical(self, side: str, motion: Motion) -> Array:
        T_map_base = pose_matrix(motion.position_map, motion.quat_xyzw)
        return np.asarray(T_map_base @ self._settings.cameras.T_base_camera(side) @ T_BODY_OPTICAL)

    def _with_visibility(
        self, objects: list[TrueObject], depth_m: Array, motion: Motion
    ) -> list[TrueObject]:
        boxes = boxes_of(objects)
        T_cam_box = invert(boxes.T_box_map @ self._T_map_optical("left", motion))
        P = self._settings.cameras.projection("left")
        measured = measure_visibility(depth_m, P, T_cam_box, 2 * boxes.halves_m)
        return [
            dataclasses.replace(item, visibility=visibility) if visibility else item
            for item, visibility in zip(objects, measured, strict=True)
        ]

    def _instances(
        self, side: str, image: carla.Image, images: dict[str, Array], state: _State
    ) -> Array:
        objects, actor_ids = self.truth.objects(state.snapshot, state.motion.position_map)
        P, T_map_optical = (
            self._settings.cameras.projection(side),
            self._T_map_optical(side, state.motion),
        )
        depth_m = images[f"{side}_depth"]
        return instances_of(
            image, self._classes, depth_m, P, T_map_optical, boxes_of(objects), actor_ids
        )
