"""Mounts the rig so that the cameras fire at mid-sweep, and pairs its data by frame number."""

import math
import statistics
import time

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import split_stream, stream_name
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.simulator.axes import carla_transform
from kitti_carla_ros.simulator.lidars import Lidars
from kitti_carla_ros.simulator.mounting import CONNECT_S, mount
from kitti_carla_ros.simulator.mounts import require_outside
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox, Ticker
from kitti_carla_ros.simulator.versions import stamps_images_late
from kitti_carla_ros.system.clock import awake_s

_BLUEPRINTS = {
    "": "sensor.camera.rgb",
    "depth": "sensor.camera.depth",
    "semantic": "sensor.camera.semantic_segmentation",
    "instance": "sensor.camera.instance_segmentation",
}
_PHASE_SWEEPS = 4  # enough to outvote a lost first image and a slipped one
_EXPOSURE_S = 2.0
_RENDER_S = 2.0
_LATEST_HEADER_TICKS = 3  # Unreal's render thread is at most two frames behind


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
        self.lidars = Lidars(session, ticker, ego)
        require_outside(session.rig, ego, self.lidars.probe, session.warn)
        self._inboxes = {name: self._mount_camera(name) for name in camera_streams(session.rig)}
        self._images: dict[str, dict[int, carla.Image]] = {name: {} for name in self._inboxes}
        self._warm_up()
        # The cameras' phase cannot be chosen or foretold, so it is learnt and the LiDAR follows.
        sweep_phase = self._camera_phase() - self._camera_tick if self._inboxes else 0
        self.lidars.start(sweep_phase)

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
        time.sleep(CONNECT_S)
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
        return mount(self._session, self._ego, _BLUEPRINTS[kind], at, attributes)[1]
