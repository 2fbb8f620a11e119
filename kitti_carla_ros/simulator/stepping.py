"""Steps a drive's world: it answers each tick's state with the next tick's commands.

It does nothing else, as the server is idle from the end of one tick to the request for the next.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import carla

from kitti_carla_ros.core.objects import TrueLight
from kitti_carla_ros.simulator.scene import Scene
from kitti_carla_ros.simulator.sensors import Sensors
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Ticker
from kitti_carla_ros.simulator.truth import Truth

_NO_TIMEOUT_S = 20 * 24 * 3600.0


class Step(NamedTuple):
    """A tick's world. Later ticks change none of it, so another thread may read it at leisure."""

    frame: int
    snapshot: carla.WorldSnapshot
    truth: Truth
    lights: list[TrueLight]  # on the cameras' tick only
    ending: str  # why the drive must end with this sweep, if it must
    warnings: list[str]  # which count only if the drive gets this far


def steps(session: Session, scene: Scene, sensors: Sensors, ticker: Ticker) -> Iterator[Step]:
    """Yields every tick from a sweep's first on, when the next has been asked for."""
    timing, truth = session.settings.timing, scene.truth
    commands = scene.release()
    # The client's own timeout would count a pause. From here the ticker's watchdog keeps time.
    session.client.set_timeout(_NO_TIMEOUT_S)
    ticker.request_tick(commands, tick=0)
    for tick in itertools.count():
        frame, index = ticker.frame, tick % timing.ticks_per_sweep
        with session.holding_warnings() as warnings:
            # Only between sweeps, so that no object changes its id within one.
            if index == 0 and scene.traffic:
                scene.traffic.begin_sweep()
            snapshot = ticker.snapshot(frame)
            sensors.wait_for_images_if_misdated()
            lights = scene.lights() if index == timing.camera_tick else []
            with ticker.watched():
                if index in (0, timing.camera_tick):
                    truth.add_new_actors(snapshot)
                known = truth.frozen()
                commands = scene.commands(tick + 1, snapshot)
            ticker.request_tick(commands, tick=tick + 1)
        if scene.traffic:
            scene.traffic.prepare(tick + 2)
        yield Step(frame, snapshot, known, lights, scene.ending, warnings)
