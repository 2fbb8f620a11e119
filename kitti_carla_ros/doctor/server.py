"""Tests a CARLA server with a short drive, which needs no ROS and writes no data."""

import itertools
import os
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.doctor.assumptions import Assumptions
from kitti_carla_ros.doctor.findings import REPORT_IT, Diagnosis, judged
from kitti_carla_ros.doctor.red_light import meet_red_light, settings_for_a_light
from kitti_carla_ros.doctor.sparing import SWEEPS, Trace, compare
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.limbs import Limbs
from kitti_carla_ros.simulator.run import SimulationRun
from kitti_carla_ros.simulator.server import Address, embedded_server, parse_address
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.speed import drive_time, slow_server_advice
from kitti_carla_ros.system.progress import progress
from kitti_carla_ros.system.yaml_models import merged

_MOST_SWEEPS, _WALL_S = 60, 40.0
_PAPER_FRAMES = 5000
_FROZEN_M = 0.02


def check_server(host: str, wanted: Settings) -> Iterator[Diagnosis]:
    left, depth = wanted.rig.kitti.left, {"depth": True}
    changes: dict[str, object] = {"ego": {"obey_lights": False}, "stand_s": 0}
    if left:
        changes |= {"sensors": {left: depth}} if wanted.sensors else {"cameras": depth}
    settings = Settings.model_validate(merged(wanted.model_dump(), changes))
    try:
        server = embedded_server() if host == "embedded" else nullcontext(parse_address(host))
        with server as address, TemporaryDirectory() as folder:
            if not address.answers():
                raise KittiCarlaError(f"nothing answers at {address}. Start it: ./CarlaUE4.sh")
            yield from _drives(address, settings, Path(folder) / "route.yaml")
    except KittiCarlaError as error:
        yield Diagnosis("PROBLEM", "Server", str(error))
    except RuntimeError as error:  # all that the CARLA client ever raises
        yield Diagnosis("PROBLEM", "Server", f"It failed: {error}", REPORT_IT)


def _drives(address: Address, settings: Settings, route_path: Path) -> Iterator[Diagnosis]:
    with closing(Session(address, settings)) as session:
        simulator = session.open_world()
        yield Diagnosis("ok", "Server", f"{simulator.name} {simulator.version}, {simulator.town}")
        yield from _drive(session, trace := Trace(settings))
        to_light = None if settings.attach else settings_for_a_light(session, route_path)
    if not settings.attach:
        spared, other = settings.simulation.spare_server, _the_other_way(address, settings)
        yield from compare(trace, other) if spared else compare(other, trace)
    if to_light is None:
        yield Diagnosis(
            "note", "Red light", "None was met. It needs a town with lights, and no attach."
        )
        return
    with closing(Session(address, to_light)) as session:
        session.open_world()
        with _started(session) as drive:
            yield from meet_red_light(drive, to_light)


def _the_other_way(address: Address, settings: Settings) -> Trace:
    """The same drive's start, with `spare_server` the other way."""
    change = {"simulation": {"spare_server": not settings.simulation.spare_server}}
    settings = Settings.model_validate(merged(settings.model_dump(), change))
    with closing(Session(address, settings)) as session:
        session.open_world()
        with _started(session) as drive:
            trace = Trace(settings)
            sweeps = itertools.islice(_sweeps(drive, settings, trace), SWEEPS)
            deque(progress(sweeps, "driving again", SWEEPS, "sweeps"), maxlen=0)
    return trace


def _started(session: Session) -> closing[SimulationRun]:
    def give_up(reason: str) -> None:
        """Reports a hang and exits.

        It runs on the watchdog's thread, while the main one is stuck in the client.
        """
        print(Diagnosis("PROBLEM", "Server", reason), flush=True)
        session.rescue()
        os._exit(1)

    return closing(SimulationRun(session, lambda: False, give_up))


def _drive(session: Session, trace: Trace) -> Iterator[Diagnosis]:
    settings, assumptions = session.settings, Assumptions(session.settings)
    with _started(session) as drive:
        known, limbs = len(session.warnings), Limbs(session, drive.scene.ego)
        gaps, title = [], f"driving for about {_WALL_S:.0f} s"
        for frames in progress(_sweeps(drive, settings, trace), title, None, "sweeps"):
            limbs.look()
            for frame in frames:
                if isinstance(frame, Gap):
                    gaps.append(frame)
                else:
                    assumptions.add(frame)
            count = len(trace.sweeps_s)
            if count == _MOST_SWEEPS or (count >= SWEEPS and sum(trace.sweeps_s) > _WALL_S):
                break
    ticks_per_s = settings.timing.ticks_per_sweep / statistics.median(trace.sweeps_s)
    yield from (Diagnosis("note", "Set-up", warning) for warning in session.warnings[:known])
    yield from (Diagnosis("PROBLEM", "Drive", warning) for warning in session.warnings[known:])
    yield from (Diagnosis("PROBLEM", "Drive", f"A sweep was lost: {gap.reason}.") for gap in gaps)
    yield from assumptions.findings()
    if limbs.moved_m is None:
        yield Diagnosis("note", "Unseen walker", "None walked where no camera looks.")
    else:
        text = f"The limbs of a pedestrian whom no camera sees moved by {limbs.moved_m:.2f} m."
        frozen = limbs.moved_m < _FROZEN_M
        text += " Such pedestrians glide in one pose in the scans." * frozen
        yield judged(not frozen, "Unseen walker", text)
    offset = ", ".join(f"{metres:.2f}" for metres in drive.ego.centre_of_mass.offset_base)
    yield Diagnosis("note", "Centre of mass", f"({offset}) m, as far as this drive's turns show.")
    paper = settings.model_copy(update={"frames": _PAPER_FRAMES, "laps": 0})
    times = (
        f"{s.frames_expected():,} frames in {drive_time(s, ticks_per_s)}" for s in (settings, paper)
    )
    advice = slow_server_advice(settings, ticks_per_s)
    yield Diagnosis("note", "Speed", f"{ticks_per_s:.0f} ticks/s: {', '.join(times)}.", advice)


def _sweeps(drive: SimulationRun, settings: Settings, trace: Trace) -> Iterator[list[Sample | Gap]]:
    """After each sweep, yields the frames that are whole. The caller's time does not count."""
    assembler, began = Assembler.of(settings), time.monotonic()
    for part in drive.slices():
        part.add_to(assembler)
        if part.ends_sweep:
            trace.sweeps_s.append(time.monotonic() - began)
            frames = list(assembler.ready())
            for frame in frames:
                if isinstance(frame, Sample):
                    trace.add(frame)
            yield frames
            began = time.monotonic()
