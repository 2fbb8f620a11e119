"""Mounts the rig so that the cameras fire at mid-sweep, and pairs its data by frame number."""

import math
import statistics
import time

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.rig import Cameras
from kitti_carla_ros.simulator.axes import mount_at
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox, Ticker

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


def camera_streams(cameras: Cameras) -> tuple[str, ...]:
    """Those that are published, and the depth images that occlusion and instances are found in."""
    probed = cameras.sides if cameras.instance else cameras.sides[:1]
    return tuple(dict.fromkeys([*cameras.streams, *(f"{side}_depth" for side in probed)]))


class Sensors:
    """On return from the constructor, the next frame is the first slice of a sweep."""

    def __init__(self, session: Session, ticker: Ticker, ego: carla.Actor) -> None:
        self._session, self._ticker, self._ego = session, ticker, ego
        self._settings = settings = session.settings
        self._slices = settings.slices_per_sweep
        self._inboxes = {
            name: self._mount_camera(name) for name in camera_streams(settings.cameras)
        }
        self._images: dict[str, dict[int, carla.Image]] = {name: {} for name in self._inboxes}
        # The cameras' phase cannot be chosen or foretold, so it is learnt and the LiDAR follows.
        sweep_phase = self._camera_phase() - settings.camera_slice if self._inboxes else 0
        self._lidar = self._mount_lidar_in_phase(sweep_phase)

    def lidar(self, frame: int) -> carla.SemanticLidarMeasurement:
        return self._ticker.message_of(frame, self._lidar, "LiDAR data")

    def images(self, first_frame: int, ticks: int, *, wait: bool) -> dict[str, carla.Image] | None:
        """The images taken in the first `ticks` of the sweep that starts at `first_frame`.

        None while some are still due. With `wait`, those that came before the timeout.
        """
        frames = range(first_frame, first_frame + ticks)
        middle = first_frame + self._settings.camera_slice
        deadline = time.monotonic() + (self._settings.simulation.image_timeout_s if wait else 0)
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

    def _collect(self, name: str, from_frame: int, deadline: float) -> bool:
        """Empties a camera's inbox, and waits until it has delivered `from_frame` or later."""
        inbox, images = self._inboxes[name], self._images[name]
        while not inbox.empty() or max(images, default=-1) < from_frame:
            left_s = deadline - time.monotonic() if inbox.empty() else 1.0
            if (image := self._ticker.receive(inbox, left_s)) is None:
                return False
            # The image itself, because its `raw_data` does not keep the pixels alive.
            images[image.frame] = image
        return True

    def _camera_phase(self) -> int:
        time.sleep(_CONNECT_S)
        self._ticker.advance(_PHASE_SWEEPS * self._slices + 2)
        deadline = time.monotonic() + self._settings.simulation.timeout_s
        for name in self._inboxes:
            if not self._collect(name, self._ticker.frame - self._slices - 2, deadline):
                raise KittiCarlaError(
                    f"the server sends no {name} image. It must be able to render (no -nullrhi); "
                    "or set cameras.enabled to false."
                )
        frames = sorted(self._images["left"])[1 - _PHASE_SWEEPS :]
        half = self._slices // 2
        slips = [(frame - frames[-1] + half) % self._slices - half for frame in frames]
        return frames[-1] + statistics.median_low(slips)

    def _mount_lidar_in_phase(self, sweep_phase: int) -> Inbox:
        """A LiDAR starts turning when its listener connects, which can take a tick or two."""
        ticker, slices, delay = self._ticker, self._slices, 0
        delays = []
        for attempt in range(1, _ATTEMPTS + 1):
            ticker.advance((sweep_phase - delay - 1 - ticker.frame) % slices)
            due = ticker.frame + 1 + delay
            sensor, inbox = self._mount_lidar()
            time.sleep(_CONNECT_S * attempt)
            ticker.advance(delay + _PROBE_TICKS)
            measurement = ticker.message_within(ticker.frame, inbox, _PROBE_TIMEOUT_S)
            if measurement is None:
                self._session.remove_sensor(sensor)
                continue
            angle = measurement.horizontal_angle
            late = (ticker.frame + 1 - due - round(angle / math.tau * slices)) % slices
            if late == 0:
                # Always the same age at the first kept slice, so that its seam has drifted alike.
                ticker.advance(-_PROBE_TICKS % slices)
                return inbox
            self._session.remove_sensor(sensor)
            # The commonest, not the latest, which would forever miss a delay that alternates.
            delays.append((delay + late) % slices)
            delay = statistics.mode(delays)
        raise KittiCarlaError(
            "the LiDAR could not be brought in phase with the cameras, because its stream "
            "connects at erratic times. Check the network and the load on the server."
        )

    def _mount_lidar(self) -> tuple[carla.Sensor, Inbox]:
        lidar = self._settings.lidar
        attributes = {
            "channels": lidar.channels,
            "range": lidar.range_m,
            "rotation_frequency": lidar.rotation_hz,
            "points_per_second": lidar.points_per_second,
            "upper_fov": lidar.upper_fov_deg,
            "lower_fov": lidar.lower_fov_deg,
        }
        return self._mount("sensor.lidar.ray_cast_semantic", lidar.position_m, attributes)

    def _mount_camera(self, stream: str) -> Inbox:
        cameras = self._settings.cameras
        side, _, kind = stream.partition("_")
        attributes = {
            "image_size_x": cameras.width,
            "image_size_y": cameras.height,
            "fov": cameras.fov_deg,
            "sensor_tick": self._settings.sweep_ns / 1e9 if self._slices > 1 else 0,
        }
        x, y, z = cameras.T_base_camera(side)[:3, 3].tolist()
        return self._mount(_BLUEPRINTS[kind], (x, y, z), attributes)[1]

    def _mount(
        self, name: str, position_base: Vector, attributes: dict[str, float]
    ) -> tuple[carla.Sensor, Inbox]:
        blueprint = self._session.blueprints.find(name)
        ideal = {key: value for key, value in _IDEAL_CAMERA.items() if blueprint.has_attribute(key)}
        for key, value in (ideal | attributes).items():
            blueprint.set_attribute(key, str(value))
        sensor = self._session.spawn(blueprint, mount_at(position_base), self._ego)
        if sensor is None:
            raise KittiCarlaError(f"the server refused to spawn {name}; its own log says why.")
        inbox = Inbox()
        self._session.listen(sensor, inbox.put)
        return sensor, inbox
