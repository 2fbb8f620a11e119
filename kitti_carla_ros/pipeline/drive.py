"""The bridge's work: a drive on a CARLA server, as a recording's messages."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.pipeline.outlet import Outlet
from kitti_carla_ros.pipeline.progress import Progress
from kitti_carla_ros.recorded.records import EndRecord, Outcome, StartRecord
from kitti_carla_ros.recorded.source import EMBEDDED_NOTICE
from kitti_carla_ros.sensors.base import Message, Observation
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.driver import CommandDriver
from kitti_carla_ros.simulator.ego import EgoLost
from kitti_carla_ros.simulator.run import SimulationRun, Slice
from kitti_carla_ros.simulator.server import choose_server, embedded_server
from kitti_carla_ros.simulator.session import Session, weather_named
from kitti_carla_ros.simulator.speed import slow_server_advice
from kitti_carla_ros.simulator.ticker import Stopped
from kitti_carla_ros.system.stopping import launcher_failure

log = logging.getLogger(__name__)


class Drive:
    def __init__(self, settings: Settings, outlet: Outlet, *, endless: bool = False) -> None:
        self._settings, self._outlet = settings, outlet
        self._endless = endless and not settings.laps
        self._frames = None if endless or settings.laps else settings.frames
        self._sweeps = 0  # sent to their last slice
        self.sweeps_lacking_images = 0

    def run(self) -> None:
        """Drives, and tells the outlet how that ended, whatever happens."""
        weather_named(self._settings.weather)
        address, outlet = choose_server(self._settings), self._outlet
        with ExitStack() as cleanup:
            address = address or cleanup.enter_context(embedded_server())
            # Before the world is touched, so that a recorder that refuses its folder costs nothing.
            if not outlet.ready():
                return
            session = cleanup.enter_context(closing(Session(address, self._settings)))
            try:
                outlet.end(self._ending("complete", self._drive(session, cleanup)))
            except Stopped:
                failure = launcher_failure()
                outcome: Outcome = "failed" if failure else "interrupted"
                outlet.end(self._ending(outcome, failure or "stopped by a signal"))
            except RuntimeError as error:  # all that the CARLA client ever raises
                reason = f"the server at {address} failed ({error}). Its own log says why."
                outlet.end(self._ending("failed", reason), at_once=True)
                raise KittiCarlaError(reason) from error
            except Exception as error:
                outlet.end(self._ending("failed", str(error)), at_once=True)
                raise

    def _drive(self, session: Session, cleanup: ExitStack) -> str:
        """Returns why the drive ended before all its frames, if it did."""
        settings, outlet = self._settings, self._outlet
        log.info("Opening the world on %s.", session.address)
        simulator = session.open_world()
        if simulator.name == "embedded":
            log.warning(EMBEDDED_NOTICE)
        log.info("Warming up in %s.", simulator.town)
        run = SimulationRun(
            session,
            lambda: outlet.interrupted,
            lambda why: self._abort(session, why),
            self._endless,
        )
        cleanup.callback(run.close)
        if not self._endless and (advice := slow_server_advice(settings, run.ticks_per_s)):
            log.info(advice)
        planned = run.scene.planned if not self._endless and settings.control == "auto" else None
        start = StartRecord(
            run=outlet.run,
            settings=settings,
            rig=session.rig,
            simulator=simulator,
            warnings=session.warnings,
            ticks_per_s=run.ticks_per_s,
            weather=session.weather,
            town_plan=run.scene.town_plan(),
            route=planned.file if planned else None,
        )
        encoder = SliceEncoder(start)
        outlet.start(start)
        ending = self._send_sweeps(run, encoder, Progress(start))
        if self._whole:
            return ""
        level = logging.INFO if settings.laps else logging.WARNING
        log.log(level, "The drive ends after %d sweeps: %s.", self._sweeps, ending)
        return ending

    @property
    def _whole(self) -> bool:
        return self._sweeps - self.sweeps_lacking_images == self._frames

    def _send_sweeps(self, run: SimulationRun, encoder: "SliceEncoder", progress: Progress) -> str:
        """Returns what ended the drive, if not the count of its frames."""
        self._before_sweep(run)
        # A controller's command is for the tick after the sweep that it answers.
        slices = run.slices(run_ahead=self._settings.control != "topic")
        try:
            for part in slices:
                self._outlet.send(encoder.messages(part))
                if part.capture and (missing := part.capture.record.missing):
                    self.sweeps_lacking_images += 1
                    log.warning("Sweep %d lacks its %s image.", self._sweeps, " and ".join(missing))
                if part.ends_sweep:
                    self._sweeps += 1
                    if self._whole or run.ending:
                        break
                    if not self._endless:
                        progress.update(self._sweeps - self.sweeps_lacking_images)
                    self._before_sweep(run)
            end_ns = START_NS + self._sweeps * self._settings.sweep_ns
            self._outlet.send(encoder.last_readings(slices, end_ns))
        except EgoLost as lost:
            if not (self._settings.attach and self._sweeps):
                raise KittiCarlaError(
                    f"{lost}. Record a vehicle that stays and drives by its physics: with a hybrid "
                    "Traffic Manager, the one whose role is hero."
                ) from None
            return str(lost)
        return run.ending

    def _before_sweep(self, run: SimulationRun) -> None:
        command = self._outlet.before_sweep(self._sweeps)
        if self._outlet.interrupted:
            raise Stopped
        if command:
            assert isinstance(run.scene.driver, CommandDriver)
            run.scene.driver.command(*command)

    def _ending(self, outcome: Outcome, reason: str) -> EndRecord:
        return EndRecord(run=self._outlet.run, outcome=outcome, reason=reason, sweeps=self._sweeps)

    def _abort(self, session: Session, reason: str) -> None:
        """Ends the drive and exits, from the watchdog's thread.

        The main thread is stuck in the client, and cannot be freed.
        """
        try:
            log.error("error: %s", reason)
            self._outlet.end(self._ending("failed", reason), at_once=True)
            session.rescue()
        finally:
            os._exit(1)


class SliceEncoder:
    """Turns the simulator's slices into every sensor's messages."""

    def __init__(self, start: StartRecord) -> None:
        rig, seed = start.rig, start.settings.sensor_seed
        encoders = {n: sensor.encoder(n, rig.geometry, seed) for n, sensor in rig.enabled.items()}
        self._imus = {topics.imu_topic(name): encoders[name] for name in rig.imus}
        self._lidars = [encoders.pop(name) for name in rig.lidars]
        self._others = list(encoders.values())

    def messages(self, part: Slice) -> Iterator[Message]:
        seen = _observation(part)
        for encode in self._others:
            yield from encode(seen)
        if part.capture:
            yield topics.FRAMES, cdr.encode_string(part.capture.record.model_dump_json())
        # These last, so that whoever has a whole sweep has been sent all the rest.
        yield topics.ODOMETRY, cdr.encode_odometry(part.stamp_ns, part.motion)
        for encode in self._lidars:
            yield from encode(seen)

    def last_readings(self, slices: Iterator[Slice], end_ns: int) -> Iterator[Message]:
        """The IMUs' readings until each has one from after the drive's end.

        An inertial estimator cannot answer the last sweep without it.
        """
        waiting = set(self._imus)
        for part in slices:
            for encode in self._imus.values():
                for topic, data in encode(_observation(part)):
                    yield topic, data
                    waiting -= {topic} if cdr.stamp_of(data) >= end_ns else set()
            if part.ends_sweep or not waiting:
                return


def _observation(part: Slice) -> Observation:
    taken = part.capture.taken if part.capture else {}
    return Observation(part.stamp_ns, part.motion, part.points, taken, part.ends_sweep)
