"""Mounts the rig so that the cameras fire at mid-sweep, and pairs its data by frame number."""

import math
import statistics
import time
from typing import Any, NamedTuple

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import split_stream, stream_name
from kitti_carla_ros.sensors.base import Triggered
from kitti_carla_ros.sensors.radar import RadarSettings
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.simulator.arrivals import SLIP_TICKS, Arrivals
from kitti_carla_ros.simulator.axes import carla_transform
from kitti_carla_ros.simulator.lidars import Lidars
from kitti_carla_ros.simulator.mounting import CONNECT_S, SEMANTIC_LIDAR, mount
from kitti_carla_ros.simulator.mounts import require_outside
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox, Ticker
from kitti_carla_ros.simulator.versions import stamps_images_late
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.progress import progress

_BLUEPRINTS = {
    "": "sensor.camera.rgb",
    "depth": "sensor.camera.depth",
    "semantic": "sensor.camera.semantic_segmentation",
    "instance": "sensor.camera.instance_segmentation",
}
_PHASE_FIRINGS = 4  # enough to outvote a lost first image and a slipped one
_EXPOSURE_S = 2.0
_RENDER_S = 2.0
_LOOK_NS = 10_000_000
_LATEST_HEADER_TICKS = 3  # Unreal's render thread is at most two frames behind


class Firing(NamedTuple):
    """One image of a stream, or one scan of a radar."""

    frame: int
    message: Any  # None if the server has lost it
    depth: Any  # the same camera's depth image of that firing, if there is one


def camera_streams(rig: RigSettings) -> tuple[str, ...]:
    """The streams to render: those published, and depth for occlusion, instances and shutters."""
    probed = [n for n, c in rig.cameras.items() if c.instance or c.readout_s or n == rig.kitti.left]
    return tuple(dict.fromkeys([*rig.streams, *(stream_name(name, "depth") for name in probed)]))


class Sensors:
    """The rig on the ego. Once it is constructed, the next frame is the first tick of a sweep."""

    def __init__(self, session: Session, ticker: Ticker, ego: carla.Actor) -> None:
        self._session, self._ticker, self._ego = session, ticker, ego
        self._settings, rig = session.settings, session.rig
        self._timing = session.settings.timing
        self._ticks_a_look = max(1, _LOOK_NS // self._timing.tick_ns)
        self._cameras = camera_streams(rig)
        self._late_headers = bool(rig.cameras and stamps_images_late(session.version))
        if self._late_headers:
            self._require_one_whole_period()
        # The thread that ticks must leave the images themselves to the other one.
        self._receipts = {stream: Inbox() for stream in self._cameras if self._late_headers}
        self.lidars = Lidars(session, ticker, ego)
        require_outside(rig, ego, self.lidars.probe, session.warn)
        # All between the same two ticks, so that their countdowns begin together.
        self._streams = {stream: self._mount(stream) for stream in (*self._cameras, *rig.radars)}
        self._warm_up()
        # Their phase cannot be chosen or foretold, so it is learnt and the LiDAR follows.
        self.lidars.start(self._phase() - self._timing.camera_tick if self._streams else 0)

    def firings(self, first_frame: int, ticked: int) -> dict[str, list[Firing]] | None:
        """What the cameras and radars took in the sweep that starts at `first_frame`.

        None while some is still due. `ticked` is the latest frame that the server has made.
        """
        sweep = range(first_frame, first_frame + self._timing.ticks_per_sweep)
        # Images trail their tick by many, and to look on each would be a waste.
        if ticked < sweep[-1] and (ticked - first_frame) % self._ticks_a_look:
            return None
        middle, frames = first_frame + self._timing.camera_tick, {}
        deadline = awake_s() + self._settings.simulation.image_timeout_s
        for stream, arrivals in self._streams.items():
            left_s = max(deadline - awake_s(), 0)
            if self._sensor(stream).rate_hz:
                own = arrivals.all_in(sweep, ticked, left_s)
            else:
                own = arrivals.once_in(sweep, middle, ticked, left_s)
            # The frame in flight may have sent its own already, but its state is not known yet.
            if own is None or max(own, default=ticked) > ticked:
                return None
            frames[stream] = own
        firings = {
            stream: [self._firing(stream, frame) for frame in own] for stream, own in frames.items()
        }
        for arrivals in self._streams.values():
            arrivals.forget_before(sweep.stop - SLIP_TICKS)
        return firings

    def wait_for_images_if_misdated(self) -> None:
        """After a camera's tick, waits for its images where the next tick would renumber them."""
        ticker = self._ticker
        for stream, receipts in self._receipts.items():
            if (ticker.frame - self._camera_frame) % (period := self._streams[stream].period_ticks):
                continue
            while (frame := ticker.receive(receipts, _RENDER_S)) is not None:
                if frame >= ticker.frame - period // 2:
                    break

    def _sensor(self, stream: str) -> Triggered:
        return self._session.rig.triggered[split_stream(stream)[0]]

    def _firing(self, stream: str, frame: int) -> Firing:
        depths = self._streams.get(stream_name(split_stream(stream)[0], "depth"))
        message = self._streams[stream].messages.get(frame)
        return Firing(frame, message, depths.nearest(frame) if depths else None)

    def _require_one_whole_period(self) -> None:
        periods = {own.period_ticks(self._timing) for own in self._session.rig.triggered.values()}
        if len(periods) > 1 or periods.pop() % 1:
            raise KittiCarlaError(
                f"CARLA {self._session.version} misdates images unless their tick is known before. "
                "Give all cameras and radars one rate_hz, whose period is a whole number of ticks; "
                "or use 0.9.16."
            )

    def _warm_up(self) -> None:
        """Lets the vehicles come to rest, and the cameras' exposure adapt."""
        settings, ticks = self._settings, self._timing.ticks_per_sweep
        seconds = max(settings.simulation.settle_s, _EXPOSURE_S * bool(self._cameras))
        longest = max((own.period_ticks for own in self._streams.values()), default=0)
        sweeps = max(seconds * 1e9 / settings.sweep_ns, _PHASE_FIRINGS * longest / ticks)
        time.sleep(CONNECT_S)
        for _ in progress(range(math.ceil(sweeps)), "warming up", math.ceil(sweeps), "sweeps"):
            self._ticker.advance(ticks)
            for own in self._streams.values():
                own.collect(0, deadline=0)
                own.forget_before(self._ticker.frame - math.ceil(_PHASE_FIRINGS * own.period_ticks))
        self._ticker.advance(SLIP_TICKS)

    def _phase(self) -> int:
        """A frame on which the cameras fire, and at least those that fire once a sweep."""
        deadline, now = awake_s() + self._settings.simulation.timeout_s, self._ticker.frame
        for stream, own in self._streams.items():
            if not own.collect(now - math.ceil(own.period_ticks) - SLIP_TICKS, deadline):
                raise KittiCarlaError(
                    f"the server sends no {stream} image. It must be able to render (no -nullrhi); "
                    "or set cameras.enabled to false."
                    if stream in self._cameras
                    else f"the server sends no rays for {stream}. Check the network, and its log."
                )
        # A faster one also fires between the others' ticks, so a slower one must lead.
        left, sweep = self._session.rig.kitti.left, self._timing.ticks_per_sweep
        periods = {stream: own.period_ticks for stream, own in self._streams.items()}
        leading = min(periods, key=lambda s: (periods[s] != sweep, -periods[s], s != left))
        own, period = self._streams[leading], periods[leading]
        # Only those that have surely come, so that a run repeats.
        frames = [frame for frame in own.messages if frame < now - period - SLIP_TICKS]
        frames = sorted(frames or own.messages)[1 - _PHASE_FIRINGS :]
        slips = [round(math.remainder(frame - frames[-1], period)) for frame in frames]
        phase = frames[-1] + statistics.median_low(slips)
        if self._late_headers:
            phase = self._phase_by_slow_ticks(own, phase)
        self._camera_frame = phase
        return phase

    def _phase_by_slow_ticks(self, own: Arrivals, late_phase: int) -> int:
        """Finds the phase by ticking slowly, so that no image gets a later tick's number."""
        ticker, period = self._ticker, round(own.period_ticks)
        ticks = min(_LATEST_HEADER_TICKS + 1, period)
        ticker.advance((late_phase - ticks - ticker.frame) % period)
        for _ in range(ticks):
            ticker.advance(1)
            time.sleep(_RENDER_S / ticks)
        own.collect(ticker.frame - ticks + 1, awake_s() + self._settings.simulation.image_timeout_s)
        return own.latest

    def _mount(self, stream: str) -> Arrivals:
        sensor = self._sensor(stream)
        period_ticks = sensor.period_ticks(self._timing)
        period_s = 1 / sensor.rate_hz if sensor.rate_hz else self._settings.sweep_ns / 1e9
        if isinstance(sensor, RadarSettings):
            blueprint, attributes = SEMANTIC_LIDAR, self._radar_attributes(sensor)
        else:
            blueprint = _BLUEPRINTS[split_stream(stream)[1]]
            attributes = self._camera_attributes(stream, period_ticks)
        attributes["sensor_tick"] = period_s if period_ticks > 1 else 0
        at = carla_transform(sensor.position_m, sensor.quat_xyzw)
        receipts = self._receipts.get(stream)
        _, inbox = mount(self._session, self._ego, blueprint, at, attributes, receipts)
        return Arrivals(self._ticker, inbox, period_ticks)

    def _camera_attributes(self, stream: str, period_ticks: float) -> dict[str, float]:
        name, kind = split_stream(stream)
        distorter = self._session.distorters[name]
        attributes: dict[str, float] = {
            "image_size_x": distorter.pinhole.size_wh[0],
            "image_size_y": distorter.pinhole.size_wh[1],
            "fov": distorter.fov_deg,
        }
        if not kind:
            # Exposure adapts by one tick's worth with each image, however rare the images are.
            blueprint = self._session.blueprints.find(_BLUEPRINTS[kind])
            for key in "exposure_speed_up", "exposure_speed_down":
                attributes[key] = blueprint.get_attribute(key).as_float() * period_ticks
        return attributes

    def _radar_attributes(self, radar: RadarSettings) -> dict[str, float]:
        """A LiDAR that crosses its whole field in the one tick on which it fires."""
        ticks_hz = 1e9 / self._timing.tick_ns
        return {
            "channels": radar.channels,
            "range": radar.range_m,
            "rotation_frequency": ticks_hz,
            "points_per_second": round(radar.columns * radar.channels * ticks_hz),
            "horizontal_fov": radar.horizontal_fov_deg,
            "upper_fov": radar.vertical_fov_deg / 2,
            "lower_fov": -radar.vertical_fov_deg / 2,
        }
