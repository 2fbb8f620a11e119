"""Tests a CARLA server with a short drive, which needs no ROS and writes no data."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Gap
from kitti_carla_ros.doctor.assumptions import REPORT_IT, Assumptions
from kitti_carla_ros.doctor.findings import Diagnosis
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.run import SimulationRun
from kitti_carla_ros.simulator.server import parse_address
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.speed import drive_time, slow_server_advice
from kitti_carla_ros.system.yaml_models import merged

_FEWEST_SWEEPS, _MOST_SWEEPS, _WALL_S = 12, 60, 40.0
_PAPER_FRAMES = 5000


def check_server(host: str, wanted: Settings) -> Iterator[Diagnosis]:
    left, depth = wanted.rig.kitti.left, {"depth": True}
    changes: dict[str, object] = {"ego": {"obey_lights": False}}
    if left:
        changes |= {"sensors": {left: depth}} if wanted.sensors else {"cameras": depth}
    settings = Settings.model_validate(merged(wanted.model_dump(), changes))
    try:
        if not (address := parse_address(host)).answers():
            raise KittiCarlaError(f"nothing answers at {address}. Start it: ./CarlaUE4.sh")
        with closing(Session(address, settings)) as session:
            simulator = session.open_world()
            yield Diagnosis(
                "ok", "Server", f"{simulator.name} {simulator.version}, {simulator.town}"
            )
            yield from _drive(session)
    except KittiCarlaError as error:
        yield Diagnosis("PROBLEM", "Server", str(error))
    except RuntimeError as error:  # all that the CARLA client ever raises
        yield Diagnosis("PROBLEM", "Server", f"It failed: {error}", REPORT_IT)


def _drive(session: Session) -> Iterator[Diagnosis]:
    def give_up(reason: str) -> None:
        """Reports a hang and exits.

        It runs on the watchdog's thread, while the main one is stuck in the client.
        """
        print(Diagnosis("PROBLEM", "Server", reason), flush=True)
        session.rescue()
        os._exit(1)

    settings, assumptions = session.settings, Assumptions(session.settings)
    with closing(SimulationRun(session, lambda: False, give_up)) as drive:
        known = len(session.warnings)
        ticks_per_s, gaps = _run(drive, settings, assumptions)
    yield from (Diagnosis("note", "Set-up", warning) for warning in session.warnings[:known])
    yield from (Diagnosis("PROBLEM", "Drive", warning) for warning in session.warnings[known:])
    yield from (Diagnosis("PROBLEM", "Drive", f"A sweep was lost: {gap.reason}.") for gap in gaps)
    yield from assumptions.findings()
    offset = ", ".join(f"{metres:.2f}" for metres in drive.ego.centre_of_mass.offset_base)
    yield Diagnosis("note", "Centre of mass", f"({offset}) m, as far as this drive's turns show.")
    paper = settings.model_copy(update={"frames": _PAPER_FRAMES})
    times = (f"{s.frames:,} frames in {drive_time(s, ticks_per_s)}" for s in (settings, paper))
    advice = slow_server_advice(settings, ticks_per_s)
    yield Diagnosis("note", "Speed", f"{ticks_per_s:.0f} ticks/s: {', '.join(times)}.", advice)


def _run(
    drive: SimulationRun, settings: Settings, assumptions: Assumptions
) -> tuple[float, list[Gap]]:
    """Returns the ticks a second in a typical sweep, and any gaps."""
    assembler, gaps = Assembler(settings.rig.timings(settings.timing), with_images=True), []
    sweeps_s: list[float] = []
    began = time.monotonic()
    for part in drive.slices():
        part.add_to(assembler)
        if not part.ends_sweep:
            continue
        sweeps_s.append(time.monotonic() - began)
        for frame in assembler.ready():
            if isinstance(frame, Gap):
                gaps.append(frame)
            else:
                assumptions.add(frame)
        enough = len(sweeps_s) >= _FEWEST_SWEEPS and sum(sweeps_s) > _WALL_S
        if enough or len(sweeps_s) == _MOST_SWEEPS:
            break
        began = time.monotonic()
    return settings.timing.ticks_per_sweep / statistics.median(sweeps_s), gaps
