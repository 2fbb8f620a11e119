"""A sweep's images and radar scans, and its objects as they were at the camera instant."""

import dataclasses
from typing import NamedTuple

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix
from kitti_carla_ros.core.objects import TrueLight, TrueObject, Visibility
from kitti_carla_ros.core.rectification import Rectifier, View, remap
from kitti_carla_ros.core.rolling_shutter import rolling_maps
from kitti_carla_ros.core.sample import Series, split_stream, stream_name
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.core.visibility import measure_visibility
from kitti_carla_ros.recorded.records import FrameRecord
from kitti_carla_ros.sensors.sampling import velocity_at
from kitti_carla_ros.simulator.axes import vector_of
from kitti_carla_ros.simulator.collisions import Collisions
from kitti_carla_ros.simulator.images import classes_of, depth_of, instances_of, rgb_of
from kitti_carla_ros.simulator.radar import radar_points
from kitti_carla_ros.simulator.sensors import Firing
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.truth import Truth, boxes_of

_MAX_SWEEPS_WITHOUT_IMAGES = 5
_SKIN_M, _LIFT_M = 0.05, (0, 0, 0.2)  # of the ego's box, to hold its body and not the road


class Capture(NamedTuple):
    record: FrameRecord
    taken: dict[str, Series]  # by image stream or radar

    @property
    def images(self) -> dict[str, Array]:
        """Each stream's image that is nearest to the frame."""
        return {
            stream: self.taken[stream][ns] for stream, ns in self.record.image_stamps_ns.items()
        }


class TickState(NamedTuple):
    snapshot: carla.WorldSnapshot
    motion: Motion


@dataclasses.dataclass
class OpenSweep:
    """What is known of a sweep whose images are still awaited."""

    number: int
    first_frame: int
    truth: Truth  # as of the cameras' tick, once that has come
    seam_deg: float
    states: list[TickState] = dataclasses.field(default_factory=list)  # of its ticks so far
    lights: list[TrueLight] = dataclasses.field(default_factory=list)

    def state_at(self, frame: int) -> TickState:
        return self.states[frame - self.first_frame]


class Capturer:
    """Turns the server's images and rays into the rig's, and finds the objects for them."""

    def __init__(
        self, session: Session, ego: carla.Actor, collisions: Collisions, class_table: Array
    ) -> None:
        box = ego.bounding_box
        centre_m, halves_m = np.add(vector_of(box.location), _LIFT_M), np.abs(vector_of(box.extent))
        self._A_body_base = np.c_[np.eye(3), -centre_m] / (halves_m + _SKIN_M)[:, None]
        self._collisions = collisions
        self._rig, self._timing = session.rig, session.settings.timing
        self._distorters, self._classes = session.distorters, class_table
        self._sweeps_without_images = 0
        self._left = self._rig.kitti.left
        if (kitti := self._rig.geometry.kitti).cameras:
            rendered = self._distorters[self._left].pinhole
            self._to_kitti = Rectifier(rendered, kitti.rectifier("left").target)

    def capture(self, sweep: OpenSweep, firings: dict[str, list[Firing]]) -> Capture:
        timing, rig = self._timing, self._rig
        start_ns = START_NS + sweep.number * timing.sweep_ns

        def stamp_ns(frame: int) -> int:
            return start_ns + timing.tick_offset_ns(frame - sweep.first_frame)

        usable = {s: [own for own in firings[s] if self._is_whole(s, own)] for s in firings}
        missing = self._missing(firings, usable)
        frame = sweep.first_frame + timing.camera_tick
        frame = left.frame if (left := _nearest(usable.get(self._left, []), frame)) else frame
        snapshot, motion = sweep.state_at(frame)
        objects, actor_ids = sweep.truth.objects(snapshot, motion.position_map)
        depth = _nearest(usable.get(stream_name(self._left, "depth"), []), frame)
        if objects and depth:
            visibility = self._visibility(sweep, depth, objects if depth.frame == frame else None)
            objects = [
                dataclasses.replace(item, visibility=visibility.get(item.instance))
                for item in objects
            ]
        taken: dict[str, Series] = {
            stream: {
                stamp_ns(own.frame): self._measured(sweep, stream, own) for own in usable[stream]
            }
            for stream in (*rig.streams, *rig.radars)
        }
        nearest = {stream: _nearest(usable[stream], frame) for stream in rig.streams}
        record = FrameRecord(
            sweep=sweep.number,
            camera_ns=stamp_ns(frame),
            image_stamps_ns={stream: stamp_ns(own.frame) for stream, own in nearest.items() if own},
            series_ns={
                stream: list(series)
                for stream, series in taken.items()
                if stream in rig.radars or rig.cameras[split_stream(stream)[0]].rate_hz
            },
            missing=missing,
            seam_deg=sweep.seam_deg,
            objects=objects,
            occlusion_ns=stamp_ns(depth.frame) if depth else None,
            lights=sweep.lights,
            collisions=self._collisions.begun(frame, stamp_ns(frame), motion, objects, actor_ids),
        )
        return Capture(record, taken)

    def _is_whole(self, stream: str, firing: Firing) -> bool:
        """Whether it has come, with the depth image that it is made from."""
        name, kind = split_stream(stream)
        camera = self._rig.cameras.get(name)
        needs_depth = camera is not None and (kind == "instance" or bool(camera.readout_s))
        return firing.message is not None and not (needs_depth and firing.depth is None)

    def _missing(
        self, firings: dict[str, list[Firing]], usable: dict[str, list[Firing]]
    ) -> list[str]:
        missing = [stream for stream in firings if len(usable[stream]) < len(firings[stream])]
        if missing or all(firings.values()):  # a slow camera says nothing in most sweeps
            self._sweeps_without_images = self._sweeps_without_images + 1 if missing else 0
        if self._sweeps_without_images == _MAX_SWEEPS_WITHOUT_IMAGES:
            raise KittiCarlaError(
                f"the server has stopped sending {missing[0]} images. Look at its log, or raise "
                "simulation.image_timeout_s if it is merely slow."
            )
        return missing

    def _measured(self, sweep: OpenSweep, stream: str, firing: Firing) -> Array:
        """A radar's points, or an image through the camera's lens and shutter."""
        state, (name, kind) = sweep.state_at(firing.frame), split_stream(stream)
        if radar := self._rig.radars.get(stream):
            return radar_points(radar, firing.message, *state, sweep.truth)
        camera, distorter = self._rig.cameras[name], self._distorters[name]
        rendered = self._decoded(sweep, stream, firing)
        if not camera.readout_s:
            return distorter(rendered, kind)
        velocity_base = velocity_at(state.motion, camera.position_m)
        T_base_optical = self._rig.geometry.T_base_optical(distorter.pinhole)
        twist_base = np.array([velocity_base, state.motion.angular_velocity_base])
        maps, depth_m = rolling_maps(
            distorter.maps,
            distorter.pinhole.K,
            depth_of(firing.depth),
            twist_base @ T_base_optical[:3, :3],
            camera.readout_s,
            self._A_body_base @ T_base_optical,
        )
        return depth_m if kind == "depth" else remap(rendered, maps, kind)

    def _decoded(self, sweep: OpenSweep, stream: str, firing: Firing) -> Array:
        """The rendered pinhole's image as an array."""
        image, (camera, kind) = firing.message, split_stream(stream)
        if kind == "semantic":
            return classes_of(image, self._classes)
        if kind != "instance":
            return depth_of(image) if kind == "depth" else rgb_of(image)
        snapshot, motion = sweep.state_at(firing.frame)
        objects, actor_ids = sweep.truth.objects(snapshot, motion.position_map)
        view, depth_m = self._distorters[camera].pinhole, depth_of(firing.depth)
        T_map_optical = self._T_map_optical(view, motion)
        return instances_of(
            image, self._classes, depth_m, view.K, T_map_optical, boxes_of(objects), actor_ids
        )

    def _T_map_optical(self, view: View, motion: Motion) -> Array:
        T_map_base = pose_matrix(motion.position_map, motion.quat_xyzw)
        return np.asarray(T_map_base @ self._rig.geometry.T_base_optical(view))

    def _visibility(
        self, sweep: OpenSweep, depth: Firing, objects: list[TrueObject] | None
    ) -> dict[int, Visibility | None]:
        """How much of each instance KITTI's left image shows, at the depth image's own tick.

        `objects` are of that tick, if they are at hand.
        """
        snapshot, motion = sweep.state_at(depth.frame)
        objects = objects or sweep.truth.objects(snapshot, motion.position_map)[0]
        if not objects:
            return {}
        boxes, view = boxes_of(objects), self._to_kitti.target
        T_cam_box = invert(boxes.T_box_map @ self._T_map_optical(view, motion))
        depth_m = self._to_kitti(depth_of(depth.message), "depth")
        measured = measure_visibility(depth_m, view.K, T_cam_box, 2 * boxes.halves_m)
        return {item.instance: found for item, found in zip(objects, measured, strict=True)}


def _nearest(firings: list[Firing], frame: int) -> Firing | None:
    return min(firings, key=lambda firing: abs(firing.frame - frame), default=None)
