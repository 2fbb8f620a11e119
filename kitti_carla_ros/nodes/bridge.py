"""The bridge: ticks CARLA and publishes what its sensors see."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.recording.records import EndRecord, Outcome, StartRecord
from kitti_carla_ros.recording.source import EMBEDDED_NOTICE
from kitti_carla_ros.ros.backpressure import Producer, claim_domain, require_no_other_clock
from kitti_carla_ros.ros.commands import Commands
from kitti_carla_ros.ros.launching.specs import is_on
from kitti_carla_ros.ros.outputs import Outputs
from kitti_carla_ros.ros.pacing import Pacer
from kitti_carla_ros.ros.runtime import Runtime, drive_settings, run_node
from kitti_carla_ros.ros.sensor_feed import SensorFeed
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.driver import CommandDriver
from kitti_carla_ros.simulator.run import SimulationRun, Slice
from kitti_carla_ros.simulator.server import choose_server, embedded_server
from kitti_carla_ros.simulator.session import Session, weather_named
from kitti_carla_ros.simulator.speed import slow_server_advice
from kitti_carla_ros.simulator.ticker import Stopped
from kitti_carla_ros.system.stopping import launcher_failure

log = logging.getLogger("kitti_carla_ros.nodes.bridge")


class Bridge:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings = runtime, settings
        consumers = runtime.parameter("consumers", "accumulator,recorder").replace(",", " ").split()
        self._producer = Producer(runtime, runtime.parameter("run") or uuid.uuid4().hex, consumers)
        self._frames = None if is_on("endless", runtime.parameter("endless")) else settings.frames
        self._pacer = Pacer(runtime, self._producer, settings, settings.timing)
        self._commands = None
        if settings.control == "topic":
            self._commands = Commands(runtime, self._pacer.wait, bool(settings.live.lockstep_topic))

    def run(self) -> None:
        weather_named(self._settings.weather)
        address = choose_server(self._settings)
        with ExitStack() as cleanup:
            address = address or cleanup.enter_context(embedded_server())
            # Before the world is touched, so that a recorder that refuses its folder costs nothing.
            if not self._producer.wait_for_consumers():
                return
            session = Session(address, self._settings)
            cleanup.callback(session.close)
            try:
                reason = self._drive(session, cleanup)
            except Stopped:
                failure = launcher_failure()
                outcome: Outcome = "failed" if failure else "interrupted"
                self._producer.end(self._end(outcome, failure or "stopped by a signal"))
            except Exception as error:
                reason = str(error)
                if isinstance(error, RuntimeError):  # all that the CARLA client ever raises
                    reason = f"the server at {address} failed ({error}). Its own log says why."
                self._producer.end_at_once(self._end("failed", reason))
                if isinstance(error, RuntimeError):
                    raise KittiCarlaError(reason) from error
                raise
            else:
                self._producer.end(self._end("complete", reason))

    def _drive(self, session: Session, cleanup: ExitStack) -> str:
        """Returns why it ended before all its frames, if it did."""
        runtime, pacer = self._runtime, self._pacer
        log.info("Opening the world on %s.", session.address)
        simulator = session.open_world()
        if simulator.name == "embedded":
            log.warning(EMBEDDED_NOTICE)
        log.info("Warming up in %s.", simulator.town)
        drive = SimulationRun(
            session,
            lambda: runtime.interrupted,
            lambda why: self._abort(session, why),
            self._frames is None,
        )
        cleanup.callback(drive.close)
        if self._frames and (advice := slow_server_advice(self._settings, drive.ticks_per_s)):
            log.info(advice)
        require_no_other_clock(runtime)
        planned = drive.scene.planned
        start = StartRecord(
            run=self._producer.run,
            settings=self._settings,
            rig=session.rig,
            simulator=simulator,
            warnings=session.warnings,
            ticks_per_s=drive.ticks_per_s,
            weather=session.weather,
            town_plan=drive.scene.town_plan(),
            route=planned.file
            if planned and self._frames and self._settings.control == "auto"
            else None,
        )
        feed = SensorFeed(cleanup.enter_context(closing(Outputs(runtime.node, start))), start)
        self._producer.start(start)
        self._before_sweep(drive)
        slices = drive.slices()
        for part in slices:
            pacer.before_slice()
            feed.publish(part)
            pacer.sweeps_lacking_images += bool(part.capture and part.capture.record.missing)
            if part.ends_sweep:
                pacer.sweeps += 1
                whole = pacer.sweeps - pacer.sweeps_lacking_images == self._frames
                if whole or drive.scene.ending:
                    break
                self._before_sweep(drive)
        self._publish_last_readings(slices, feed)
        pacer.wait_for_last_answer()
        if whole:
            return ""
        log.warning("The drive ends after %d sweeps: %s.", pacer.sweeps, drive.scene.ending)
        return drive.scene.ending

    def _before_sweep(self, drive: SimulationRun) -> None:
        if not self._pacer.before_sweep():
            raise Stopped
        if self._commands and (twist := self._commands.before_sweep(self._pacer.sweeps)):
            assert isinstance(drive.scene.driver, CommandDriver)
            drive.scene.driver.command(*twist)

    def _publish_last_readings(self, slices: Iterator[Slice], feed: SensorFeed) -> None:
        """An inertial estimator answers a sweep only once it has a reading from after its end."""
        end_ns = START_NS + self._pacer.sweeps * self._settings.sweep_ns
        for part in slices:
            feed.publish_imus(part)
            if part.ends_sweep or min(feed.latest_readings_ns.values(), default=end_ns) >= end_ns:
                return

    def _end(self, outcome: Outcome, reason: str) -> EndRecord:
        return EndRecord(
            run=self._producer.run, outcome=outcome, reason=reason, sweeps=self._pacer.sweeps
        )

    def _abort(self, session: Session, reason: str) -> None:
        """Ends the drive and exits, from the watchdog's thread: the main one is stuck in the
        client, and cannot be freed.
        """
        try:
            log.error("error: %s", reason)
            self._producer.end_at_once(self._end("failed", reason))
            session.rescue()
        finally:
            os._exit(1)


def _work(runtime: Runtime) -> int:
    settings = drive_settings(runtime)
    with claim_domain(runtime):
        Bridge(runtime, settings).run()
    return 0


def main() -> None:
    run_node("bridge", _work, sends_sweeps=True)


if __name__ == "__main__":
    main()
