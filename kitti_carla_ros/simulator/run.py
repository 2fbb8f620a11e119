"""Runs a drive, and yields its slices in ROS's axes, stamped by counting ticks."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.quaternions import conjugate, multiply
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.sensors.sampling import between
from kitti_carla_ros.simulator.capture import Capture, Capturer, OpenSweep, TickState
from kitti_carla_ros.simulator.ego import EgoTracker, wait_for_ego
from kitti_carla_ros.simulator.identities import ObjectBoxes
from kitti_carla_ros.simulator.lidars import Fan
from kitti_carla_ros.simulator.monitor import DriveMonitor
from kitti_carla_ros.simulator.scene import Scene
from kitti_carla_ros.simulator.sensors import Firing, Sensors
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.slices import SliceMaker
from kitti_carla_ros.simulator.stepping import Step, steps
from kitti_carla_ros.simulator.ticker import Ticker
from kitti_carla_ros.system.ahead import ahead

_SWEEP_TRAVEL_M = 25.0  # more than the ego covers in one sweep
_SWITCH_S = 0.0005  # by default, Python lets a busy thread hold up the others for 5 ms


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
            assembler.add_record(self.capture.record)
            for stream, series in self.capture.taken.items():
                for stamp_ns, data in series.items():
                    assembler.add_taken(stream, stamp_ns, data)


class _Tick(NamedTuple):
    step: Step
    measurements: dict[str, list[Fan]]
    motion: Motion
    scenery: ObjectBoxes
    capture: Capture | None = None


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
        self._seam_deg, self._cleanup = 0.0, ExitStack()
        self.ending = ""  # why the drive must end with the latest slice's sweep, if it must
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
            session, ego, self.scene.collisions, np.arange(256, dtype=np.uint8)
        )
        self._makers = {
            name: SliceMaker(session.rig.lidars[name], timing, ego.id)
            for name, timing in session.rig.timings(self._timing).items()
        }
        self._monitor = DriveMonitor(settings, session.warn_once)
        self._warnings_recorded = len(session.warnings)

    def slices(self, *, run_ahead: bool = False) -> Iterator[Slice]:
        """Yields the drive's slices without end. Call it once.

        The world is two ticks ahead of the caller, who may so act on it. With `run_ahead` a thread
        ticks it, and waits for the caller only when that is a whole sweep behind.
        """
        timing, world = self._timing, steps(self._session, self.scene, self._sensors, self._ticker)
        if run_ahead:
            self._cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_S)
            lead = timing.ticks_per_sweep + 1
            world = self._cleanup.enter_context(closing(ahead(world, lead)))
        ticks = self._ticks(world)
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
            movers = partial(tick.step.truth.movers, tick.step.snapshot)
            made = [
                maker.make(tick.measurements[name], motions, movers, tick.scenery)
                for name, maker in self._makers.items()
            ]
            own_motions = [motion for motion, _ in made[0]] if made else self._of_slices(*motions)
            self.ending = following.step.ending
            for index, motion in enumerate(own_motions):
                if number >= 0:
                    points = {n: own[index][1] for n, own in zip(self._makers, made, strict=True)}
                    capture = tick.capture if index == timing.lead_slices else None
                    last = (number + 1) % timing.slices_per_sweep == 0
                    self._monitor.add_points(points, last)
                    yield Slice(START_NS + number * timing.slice_ns, motion, points, capture, last)
                number += 1
            before, tick = tick.motion, following

    def close(self) -> None:
        self._ticker.interrupt()
        self._cleanup.close()
        self._ticker.close()
        self.scene.signals.favour(None)

    def _of_slices(self, before: Motion, now: Motion, after: Motion) -> list[Motion]:
        """The motions of a tick's slices, where no LiDAR's points come with them."""
        count, lead = self._timing.slices_per_tick, self._timing.lead_slices
        shares = ((index - lead) / count for index in range(count))
        return [between(now, after if share > 0 else before, abs(share)) for share in shares]

    def _ticks(self, world: Iterator[Step]) -> Iterator[_Tick]:
        """Every tick, and on one of each sweep its capture.

        Whether an image near a sweep's end belongs to it may be known only some ticks later. Its
        last tick is then held back, and those after it.
        """
        count, held = self._timing.ticks_per_sweep, deque[_Tick]()
        open_sweeps: deque[OpenSweep] = deque()
        for tick in self._measured(world, open_sweeps):
            held.append(tick)
            frame = tick.step.frame
            while open_sweeps and frame >= open_sweeps[0].first_frame + self._timing.camera_tick:
                sweep = open_sweeps[0]
                if (firings := self._sensors.firings(sweep.first_frame, frame)) is None:
                    break
                at = min(sweep.first_frame + count - 1 - frame, 0) - 1
                held[at] = held[at]._replace(capture=self._capture(open_sweeps.popleft(), firings))
            kept = frame - (open_sweeps[0].first_frame + count - 2) if open_sweeps else 0
            while len(held) > max(kept, 0):
                yield held.popleft()

    def _measured(self, world: Iterator[Step], open_sweeps: deque[OpenSweep]) -> Iterator[_Tick]:
        """Each step with its rays and the ego's motion. It adds each sweep to `open_sweeps`."""
        for tick, step in enumerate(world):
            number, index = divmod(tick, self._timing.ticks_per_sweep)
            for warning in step.warnings:
                self._session.warn(warning)
            measurements = self._sensors.lidars.measurements(step.frame)
            measurement = measurements[self.ego.lidar][0] if measurements else None
            header = None if measurement is None else measurement.transform
            motion = self.ego.motion(header, step.snapshot)
            if index == 0:
                if measurement is not None:
                    self._follow_seam(measurement.horizontal_angle)
                sweep = OpenSweep(number, step.frame, step.truth, self._seam_deg)
                open_sweeps.append(sweep)
                reach_m = self._session.rig.reach_m + _SWEEP_TRAVEL_M
                scenery = step.truth.scenery_near(motion.position_map, reach_m)
            if index == self._timing.camera_tick:
                sweep.truth, sweep.lights = step.truth, step.lights
            sweep.states.append(TickState(step.snapshot, motion))
            yield _Tick(step, measurements, motion, scenery)

    def _capture(self, sweep: OpenSweep, firings: dict[str, list[Firing]]) -> Capture:
        capture = self._capturer.capture(sweep, firings)
        self._monitor.add_capture(capture, sweep.states[self._timing.camera_tick].motion)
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
