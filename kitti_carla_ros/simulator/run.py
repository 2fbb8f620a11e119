"""Runs a drive, and yields its slices in ROS's axes, stamped by counting ticks."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import TrueLight
from kitti_carla_ros.core.quaternions import conjugate, multiply
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.simulator.capture import Capture, Capturer, TickState
from kitti_carla_ros.simulator.ego import EgoTracker, wait_for_ego
from kitti_carla_ros.simulator.identities import ObjectBoxes
from kitti_carla_ros.simulator.monitor import DriveMonitor
from kitti_carla_ros.simulator.scene import Scene
from kitti_carla_ros.simulator.sensors import Sensors
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.slices import SliceMaker
from kitti_carla_ros.simulator.ticker import Ticker

_SWEEP_TRAVEL_M = 25.0  # more than the ego covers in one sweep
_NO_TIMEOUT_S = 20 * 24 * 3600.0


class Slice(NamedTuple):
    stamp_ns: int
    motion: Motion
    points: dict[str, Array]  # by LiDAR, of `SLICE_POINT`
    capture: Capture | None  # on one slice of each sweep: the first that has all its images
    ends_sweep: bool

    def add_to(self, assembler: Assembler) -> None:
        """Hands the slice to an assembler directly, for a drive that uses no topics."""
        position, quat, velocity, spin = self.motion
        for lidar, points in self.points.items():
            assembler.add_slice(lidar, self.stamp_ns, points)
        assembler.add_motion(self.stamp_ns, position + quat + velocity + spin)
        if self.capture:
            record, images = self.capture
            assembler.add_record(record)
            for stream, image in images.items():
                assembler.add_image(stream, record.image_stamps_ns[stream], image)


class _Tick(NamedTuple):
    measurements: dict[str, list[carla.SemanticLidarMeasurement]]
    motion: Motion
    actors: Array
    scenery: ObjectBoxes
    capture: Capture | None


def _extrapolated_back(after: Motion, now: Motion) -> Motion:
    """Extrapolates the motion one tick before the first, where an attached ego may be moving."""
    step = multiply(conjugate(after.quat_xyzw), now.quat_xyzw)
    position = tuple((2 * np.array(now.position_map) - after.position_map).tolist())
    return now._replace(position_map=position, quat_xyzw=multiply(now.quat_xyzw, step))


class SimulationRun:
    def __init__(
        self,
        session: Session,
        stopping: Callable[[], bool],
        on_hang: Callable[[str], None],
        endless: bool = False,
    ) -> None:
        """Populates the session's loaded world and warms it up."""
        self._session = session
        self._settings = settings = session.settings
        self._timing = settings.timing
        self._seam_deg = 0.0
        wait_for_ego(session, stopping)
        self.scene = Scene(session, endless)
        self.truth, ego = self.scene.truth, self.scene.ego
        # Its first tick also waits for the Traffic Manager's thread to become synchronous.
        self._ticker = Ticker(session, stopping, on_hang)
        began, first_frame = time.monotonic(), self._ticker.frame
        self._sensors = Sensors(session, self._ticker, ego)
        self.ticks_per_s = (self._ticker.frame - first_frame) / (time.monotonic() - began)
        if session.guest:
            session.guest.warn_of_unknown_drivers(ego.id)
        self.ego = EgoTracker(session, ego.id)
        self._capturer = Capturer(
            session, self.truth, self.scene.collisions, np.arange(256, dtype=np.uint8)
        )
        rig, seed = session.rig, settings.sensor_seed
        self._makers = {
            name: SliceMaker(rig.lidars[name], timing, [seed, 1, number], ego.id)
            for number, (name, timing) in enumerate(rig.timings(self._timing).items())
        }
        self._monitor = DriveMonitor(settings, session.warn_once)
        self._warnings_recorded = len(session.warnings)

    def slices(self) -> Iterator[Slice]:
        """Yields the drive's slices without end.

        The server works on a later tick while the caller deals with these.
        """
        timing, ticks = self._timing, self._ticks()
        number = timing.first_fan_offset_ns // timing.slice_ns
        tick = next(ticks)
        before: Motion | None = None
        # A tick's points need the next tick's pose.
        for following in ticks:
            motions = (
                before or _extrapolated_back(following.motion, tick.motion),
                tick.motion,
                following.motion,
            )
            made = [
                maker.make(tick.measurements[name], motions, tick.actors, tick.scenery)
                for name, maker in self._makers.items()
            ]
            for index, (motion, _) in enumerate(made[0]):
                if number >= 0:
                    points = {n: own[index][1] for n, own in zip(self._makers, made, strict=True)}
                    capture = tick.capture if index == timing.lead_slices else None
                    last = (number + 1) % timing.slices_per_sweep == 0
                    self._monitor.add_points(points, last)
                    yield Slice(START_NS + number * timing.slice_ns, motion, points, capture, last)
                number += 1
            before, tick = tick.motion, following

    def close(self) -> None:
        self._ticker.close()
        self.scene.signals.favour(None)

    def _ticks(self) -> Iterator[_Tick]:
        commands = self.scene.release()
        # The client's own timeout would count a pause. From here the ticker's watchdog keeps time.
        self._session.client.set_timeout(_NO_TIMEOUT_S)
        self._ticker.request_tick(commands, tick=0)
        for sweep in itertools.count():
            yield from self._ticks_of(sweep)

    def _ticks_of(self, sweep: int) -> Iterator[_Tick]:
        ticker, count, first_frame = self._ticker, self._timing.ticks_per_sweep, self._ticker.frame
        # Only between sweeps, so that no object changes its id within one.
        if self.scene.traffic:
            with ticker.watched():
                self.scene.traffic.begin_sweep()
        states: list[TickState] = []
        captured = False
        for index in range(count):
            snapshot = ticker.snapshot(first_frame + index)
            if index == self._timing.camera_tick:
                self._sensors.wait_for_images_if_misdated()
                lights = self.scene.lights()
            following = sweep * count + index + 1
            with ticker.watched():
                if index in (0, self._timing.camera_tick):
                    self.truth.add_new_actors(snapshot)
                commands = self.scene.commands(following, following % count, snapshot)
            ticker.request_tick(commands, tick=following)
            measurements = self._sensors.lidars.measurements(first_frame + index)
            measurement = measurements[self.ego.lidar][0]
            states.append(TickState(snapshot, self.ego.motion(measurement.transform, snapshot)))
            motion = states[-1].motion
            if index == 0:
                self._follow_seam(measurement.horizontal_angle)
                reach_m = self._session.rig.reach_m + _SWEEP_TRAVEL_M
                scenery = self.truth.scenery_near(motion.position_map, reach_m)
            capture = None
            if not captured and index >= self._timing.camera_tick:
                images = self._sensors.images(first_frame, index + 1, wait=index == count - 1)
                if images is not None:
                    capture, captured = self._capture(sweep, states, images, lights), True
            yield _Tick(measurements, motion, self.truth.actor_table, scenery, capture)

    def _capture(
        self,
        sweep: int,
        states: list[TickState],
        images: dict[str, carla.Image],
        lights: list[TrueLight],
    ) -> Capture:
        capture = self._capturer.capture(sweep, states, images, self._seam_deg)
        capture.record.lights = lights
        self._monitor.add_capture(capture, states[self._timing.camera_tick].motion)
        # The record carries them, so they reach the manifest even if the drive is cut off.
        capture.record.warnings = self._session.warnings[self._warnings_recorded :]
        self._warnings_recorded = len(self._session.warnings)
        return capture

    def _follow_seam(self, angle_after_first_tick: float) -> None:
        """Tracks the angle at which sweeps begin, and raises if a tick was skipped or doubled.

        Sweeps are cut by count, and CARLA's float32 angle never closes a turn exactly.
        """
        tick_deg = 360 / self._timing.ticks_per_sweep
        moved_deg = math.remainder(
            math.degrees(angle_after_first_tick) - tick_deg - self._seam_deg, 360
        )
        if abs(moved_deg) > tick_deg / 2:
            raise KittiCarlaError(
                f"the LiDAR turned {360 + moved_deg:.1f} degrees in one sweep, so the server "
                "skipped or doubled a tick. Make sure that no other client ticks it."
            )
        self._seam_deg += moved_deg
