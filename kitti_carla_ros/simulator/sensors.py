"""Mounts the rig so that the cameras fire at mid-sweep, and pairs its data by frame number."""

import math
import statistics
import time

import carla

from kitti_carla_ros.core.beams import BeamGroup
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.quaternions import Quat, multiply, quat_of_rpy
from kitti_carla_ros.core.sample import split_stream, stream_name
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.simulator.axes import carla_transform
from kitti_carla_ros.simulator.mounts import require_outside
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox, Ticker
from kitti_carla_ros.simulator.versions import stamps_images_late
from kitti_carla_ros.simulator.world import ATTACHED_ROLE, OUR_ROLE
from kitti_carla_ros.system.clock import awake_s

_LIDAR = "sensor.lidar.ray_cast_semantic"
_BLUEPRINTS = {
    "": "sensor.camera.rgb",
    "depth": "sensor.camera.depth",
    "semantic": "sensor.camera.semantic_segmentation",
    "instance": "sensor.camera.instance_segmentation",
}
# A pinhole with a global shutter, which is what the calibration files describe.
_IDEAL_CAMERA = {
    "lens_k": 0,
    "lens_kcube": 0,
    "lens_x_size": 0,
    "lens_y_size": 0,
    "motion_blur_intensity": 0,
    "motion_blur_max_distortion": 0,
    "motion_blur_min_object_screen_size": 0,
    "gamma": 2.2,
    "shutter_speed": 1000,
}
_PHASE_SWEEPS = 4  # enough to outvote a lost first image and a slipped one
_PROBE_TICKS = 6  # after these, a new LiDAR is surely running
_CONNECT_S = 0.1  # `listen` returns before its stream is connected
_PROBE_TIMEOUT_S = 5.0
_ATTEMPTS = 12
_EXPOSURE_S = 2.0
_RENDER_S = 2.0
_LATEST_HEADER_TICKS = 3  # Unreal's render thread is at most two frames behind


def lidar_yaw(timing: Timing) -> float:
    """The yaw added to a LiDAR's mount, so that its sweeps begin exactly at the rear."""
    return -math.tau * timing.first_fan_offset_ns / timing.sweep_ns


def scanner_quat(lidar: LidarSettings, timing: Timing) -> Quat:
    """The orientation in base_link with which CARLA's LiDAR is mounted."""
    return multiply(lidar.quat_xyzw, quat_of_rpy(0, 0, lidar_yaw(timing)))


def camera_streams(rig: RigSettings) -> tuple[str, ...]:
    """The streams to render: the published ones, and depth for occlusion and instances."""
    probed = [name for name, c in rig.cameras.items() if c.instance or name == rig.kitti.left]
    return tuple(dict.fromkeys([*rig.streams, *(stream_name(name, "depth") for name in probed)]))


class Sensors:
    """The rig on the ego. Once it is constructed, the next frame is the first tick of a sweep."""

    def __init__(self, session: Session, ticker: Ticker, ego: carla.Actor) -> None:
        self._session, self._ticker, self._ego = session, ticker, ego
        self._settings = settings = session.settings
        self._ticks = settings.timing.ticks_per_sweep
        self._left = session.rig.kitti.left
        self._camera_tick = settings.timing.camera_tick
        self._late_headers = bool(session.rig.cameras and stamps_images_late(session.version))
        require_outside(session.rig, ego, self._probe, session.warn)
        self._inboxes = {name: self._mount_camera(name) for name in camera_streams(session.rig)}
        self._images: dict[str, dict[int, carla.Image]] = {name: {} for name in self._inboxes}
        self._warm_up()
        # The cameras' phase cannot be chosen or foretold, so it is learnt and the LiDAR follows.
        sweep_phase = self._camera_phase() - self._camera_tick if self._inboxes else 0
        self._lidars = {
            name: [self._mount_lidar_in_phase(lidar, group, sweep_phase) for group in lidar.groups]
            for name, lidar in session.rig.lidars.items()
        }

    def lidars(self, frame: int) -> dict[str, list[carla.SemanticLidarMeasurement]]:
        """Each LiDAR's measurements of that tick: one for each group of its beams."""
        return {
            name: [self._ticker.message_of(frame, inbox, "LiDAR data") for inbox in inboxes]
            for name, inboxes in self._lidars.items()
        }

    def images(self, first_frame: int, ticks: int, *, wait: bool) -> dict[str, carla.Image] | None:
        """The images taken in the first `ticks` of the sweep that starts at `first_frame`.

        None while some are still due. With `wait`, those that came before the timeout.
        """
        frames = range(first_frame, first_frame + ticks)
        middle = first_frame + self._camera_tick
        deadline = awake_s() + (self._settings.simulation.image_timeout_s if wait else 0)
        chosen = {}
        for name, images in self._images.items():
            self._collect(name, first_frame, deadline)
            if mine := [frame for frame in images if frame in frames]:
                chosen[name] = images[min(mine, key=lambda frame: abs(frame - middle))]
            elif not wait:
                return None
        for images in self._images.values():
            for frame in [frame for frame in images if frame < frames.stop]:
                del images[frame]
        return chosen

    def wait_for_images_if_misdated(self) -> None:
        """After a camera tick, waits for its images where the next tick would renumber them."""
        if self._late_headers:
            deadline = awake_s() + _RENDER_S
            for name in self._inboxes:
                self._collect(name, self._ticker.frame - self._ticks // 2, deadline)

    def _collect(self, name: str, from_frame: int, deadline: float) -> bool:
        """Empties a camera's inbox, and waits until it has delivered `from_frame` or later."""
        inbox, images = self._inboxes[name], self._images[name]
        while not inbox.empty() or max(images, default=-1) < from_frame:
            left_s = deadline - awake_s() if inbox.empty() else 1.0
            if (image := self._ticker.receive(inbox, left_s)) is None:
                return False
            # The image itself, because its `raw_data` does not keep the pixels alive.
            images[image.frame] = image
        return True

    def _warm_up(self) -> None:
        """Lets the vehicles come to rest, and the cameras' exposure adapt."""
        settings = self._settings
        seconds = max(settings.simulation.settle_s, _EXPOSURE_S * bool(self._inboxes))
        sweeps = math.ceil(seconds * 1e9 / settings.sweep_ns)
        time.sleep(_CONNECT_S)
        for _ in range(max(sweeps, _PHASE_SWEEPS * bool(self._inboxes))):
            self._ticker.advance(self._ticks)
            for name, images in self._images.items():
                self._collect(name, 0, deadline=0)
                self._images[name] = dict(sorted(images.items())[-_PHASE_SWEEPS:])
        self._ticker.advance(2)

    def _camera_phase(self) -> int:
        """A frame on which the cameras fire."""
        deadline = awake_s() + self._settings.simulation.timeout_s
        for name in self._inboxes:
            if not self._collect(name, self._ticker.frame - self._ticks - 2, deadline):
                raise KittiCarlaError(
                    f"the server sends no {name} image. It must be able to render (no -nullrhi); "
                    "or set cameras.enabled to false."
                )
        frames = sorted(self._images[self._left])[1 - _PHASE_SWEEPS :]
        half = self._ticks // 2
        slips = [(frame - frames[-1] + half) % self._ticks - half for frame in frames]
        phase = frames[-1] + statistics.median_low(slips)
        return self._phase_by_slow_ticks(phase) if self._late_headers else phase

    def _phase_by_slow_ticks(self, late_phase: int) -> int:
        """Finds the phase by ticking slowly, so that no image gets a later tick's number."""
        ticker, ticks = self._ticker, min(_LATEST_HEADER_TICKS + 1, self._ticks)
        ticker.advance((late_phase - ticks - ticker.frame) % self._ticks)
        for _ in range(ticks):
            ticker.advance(1)
            time.sleep(_RENDER_S / ticks)
        deadline = awake_s() + self._settings.simulation.image_timeout_s
        self._collect(self._left, ticker.frame - ticks + 1, deadline)
        return max(self._images[self._left])

    def _mount_lidar_in_phase(
        self, lidar: LidarSettings, group: BeamGroup, sweep_phase: int
    ) -> Inbox:
        """Mounts a LiDAR, again if need be, until its sweep begins at `sweep_phase`.

        It starts turning when its listener connects, which can take a tick or two.
        """
        ticker, ticks, delay = self._ticker, self._ticks, 0
        delays = []
        for attempt in range(1, _ATTEMPTS + 1):
            ticker.advance((sweep_phase - delay - 1 - ticker.frame) % ticks)
            due = ticker.frame + 1 + delay
            sensor, inbox = self._mount_lidar(lidar, group)
            time.sleep(_CONNECT_S * attempt)
            ticker.advance(delay + _PROBE_TICKS)
            measurement = ticker.message_within(ticker.frame, inbox, _PROBE_TIMEOUT_S)
            if measurement is None:
                self._session.remove_sensor(sensor)
                continue
            angle = measurement.horizontal_angle
            late = (ticker.frame + 1 - due - round(angle / math.tau * ticks)) % ticks
            if late == 0:
                # Always the same age at the first kept tick, so that its seam has drifted alike.
                ticker.advance(-_PROBE_TICKS % ticks)
                return inbox
            self._session.remove_sensor(sensor)
            # The commonest, not the latest, which would forever miss a delay that alternates.
            delays.append((delay + late) % ticks)
            delay = statistics.mode(delays)
        raise KittiCarlaError(
            "the LiDAR could not be brought in phase with the cameras, because its stream "
            "connects at erratic times. Check the network and the load on the server."
        )

    def _probe(self, at: carla.Transform, range_m: float) -> set[int]:
        """The actors that a ray down the z axis of `at` meets within the range."""
        rate = round(2e9 / self._settings.timing.tick_ns)
        attributes = {"channels": 2, "upper_fov": -89.99, "lower_fov": -90, "range": range_m}
        sensor, inbox = self._mount(_LIDAR, at, attributes | {"points_per_second": rate})
        for attempt in range(1, _ATTEMPTS + 1):
            time.sleep(_CONNECT_S * attempt)
            self._ticker.advance(_PROBE_TICKS)
            hits = self._ticker.message_within(self._ticker.frame, inbox, _PROBE_TIMEOUT_S)
            if hits is not None:
                self._session.remove_sensor(sensor)
                return {hit.object_idx for hit in hits}
        raise KittiCarlaError("the server sends no LiDAR data. Check the network, and its log.")

    def _mount_lidar(self, lidar: LidarSettings, group: BeamGroup) -> tuple[carla.Sensor, Inbox]:
        timing, channels = self._settings.timing, len(group.rings)
        attributes = {
            "channels": channels,
            "range": lidar.range_m,
            "rotation_frequency": 1e9 / timing.sweep_ns,
            "points_per_second": round((lidar.columns or 0) * channels * 1e9 / timing.sweep_ns),
            "upper_fov": group.upper_deg,
            "lower_fov": group.lower_deg,
        }
        at = carla_transform(lidar.beam_origin_m, scanner_quat(lidar, timing))
        return self._mount(_LIDAR, at, attributes)

    def _mount_camera(self, stream: str) -> Inbox:
        name, kind = split_stream(stream)
        camera, distorter = self._session.rig.cameras[name], self._session.distorters[name]
        attributes = {
            "image_size_x": distorter.pinhole.size_wh[0],
            "image_size_y": distorter.pinhole.size_wh[1],
            "fov": distorter.fov_deg,
            "sensor_tick": self._settings.sweep_ns / 1e9 if self._ticks > 1 else 0,
        }
        if not kind:
            # Exposure adapts by one tick's worth with each image, however rare the images are.
            blueprint = self._session.blueprints.find(_BLUEPRINTS[kind])
            for key in "exposure_speed_up", "exposure_speed_down":
                attributes[key] = blueprint.get_attribute(key).as_float() * self._ticks
        at = carla_transform(camera.position_m, camera.quat_xyzw)
        return self._mount(_BLUEPRINTS[kind], at, attributes)[1]

    def _mount(
        self, name: str, at: carla.Transform, attributes: dict[str, float]
    ) -> tuple[carla.Sensor, Inbox]:
        blueprint = self._session.blueprints.find(name)
        ideal = {key: value for key, value in _IDEAL_CAMERA.items() if blueprint.has_attribute(key)}
        role = ATTACHED_ROLE if self._settings.attach else OUR_ROLE
        for key, value in {**ideal, **attributes, "role_name": role}.items():
            blueprint.set_attribute(key, str(value))
        sensor = self._session.spawn(blueprint, at, self._ego)
        if sensor is None:
            raise KittiCarlaError(f"the server refused to spawn {name}; its own log says why.")
        inbox = Inbox()
        self._session.listen(sensor, inbox.put)
        return sensor, inbox
