"""One round of each measurement. Product and baseline run back to back, on the same input."""

import functools
import json
import shutil
import signal
import subprocess
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from watched import KITTI_CARLA, Usage, record, script, timed

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.simulator.server import embedded_server
from kitti_carla_ros.system.child import start_child
from kitti_carla_ros.system.share import share_file
from kitti_carla_ros.system.yaml_models import merged, read_yaml

Changes = dict[str, Any]  # to the default settings
Figures = dict[str, Any]  # "value" is the one that has a target
# Of real time: below what the pipeline reaches on two cores, so that no queue builds up.
DELAY_PACE = 0.5
_BARE_FRAMES, _SCRIPT_FRAMES = 100, 12  # their rates are steady by then
_SLOW_SERVER = ["--canned", "--fault", "slow-ticks=15"]
_POINT_TOLERANCE_M = 1e-4  # the script interpolates its poses linearly


def _with(*layers: Changes) -> Changes:
    return functools.reduce(merged, layers, {})


class Bench:
    def __init__(
        self, folder: Path, canned_server: str, config: Path | None = None, tree: Path | None = None
    ) -> None:
        """`config` holds settings that replace the defaults in every measurement.

        `tree` holds another commit to measure. The baselines and the canned servers stay today's.
        """
        self.peak_mb: dict[str, float] = defaultdict(float)
        self._folder, self._tree = folder, tree
        self._run = folder / "run"
        canned = {"vehicles": 50, "cyclists": 0, "pedestrians": 0, "simulation": {"settle_s": 0.2}}
        own = read_yaml(config) if config else {}
        # Each adds further changes.
        self._default = partial(_with, own)
        self._embedded = partial(self._default, {"carla": "embedded"})
        self._canned = partial(_with, canned, own, {"carla": canned_server})

    def warm_caches(self) -> None:
        """Compiles every kernel that a timed run uses."""
        changes = self._embedded({"frames": 2, "simulation": {"settle_s": 0.1}})
        record(self._run, changes, self._tree)
        shutil.rmtree(self._run)

    def pipeline_vs_bare(self, frames: int) -> Figures:
        return self._against_bare(self._canned({"frames": frames, "layouts": "none"}))

    def slow_server_vs_bare(self, frames: int) -> Figures:
        """A default recording, on a server that takes as long for a tick as a real one."""
        with embedded_server(_SLOW_SERVER) as address:
            return self._against_bare(self._default({"carla": str(address), "frames": frames}))

    def quick_vs_bare(self, frames: int) -> Figures:
        """The same with quick.yaml."""
        quick = read_yaml(share_file("config/quick.yaml"))
        with embedded_server(_SLOW_SERVER) as address:
            on_it = {"carla": str(address), "frames": frames}
            return self._against_bare(self._default(quick, on_it))

    def coarse_vs_fine(self, frames: int) -> Figures:
        """Frames a second at a step of 10 ms over those at 1 ms, on that slow server."""
        with embedded_server(_SLOW_SERVER) as address:
            on_it = partial(self._default, {"carla": str(address)})
            fine = on_it({"frames": frames, "simulation": {"step_s": 0.001}})
            coarse = on_it({"frames": 5 * frames, "simulation": {"step_s": 0.01}})
            slow, quick = (own["frames"] / self._record(own).seconds for own in (fine, coarse))
        return {"value": quick / slow, "frames/s at 10 ms": quick, "frames/s at 1 ms": slow}

    def _against_bare(self, changes: Changes) -> Figures:
        settings, usage = load_settings(changes), self._record(changes)
        ticks, fewer = settings.timing.ticks_per_sweep, min(settings.frames, _BARE_FRAMES)
        ours = settings.frames * ticks / usage.seconds
        bare = fewer * ticks / self._client_loop("bare", _with(changes, {"frames": fewer}))
        cpu = {
            f"{name} CPU us a tick": seconds / settings.frames / ticks * 1e6
            for name, seconds in _nodes_cpu_s(usage).items()
        }
        return {"value": ours / bare, "ticks/s": ours, "bare ticks/s": bare} | cpu

    def end_to_end_vs_script(self, frames: int) -> Figures:
        ours = frames / self._record(self._canned({"frames": frames})).seconds
        fewer = min(frames, _SCRIPT_FRAMES)
        theirs = fewer / self._client_loop("script", self._canned({"frames": fewer}))
        return {"value": ours / theirs, "frames/s": ours, "script frames/s": theirs}

    def convert_vs_script(self, frames: int) -> Figures:
        """Both are timed as commands, start-up included, on a bag of really rendered frames."""
        bag, ours, theirs = self._folder / "source/bag", self._run / "ours", self._run / "theirs"
        if not bag.exists():
            record(bag.parent, self._embedded({"frames": frames, "layouts": "none"}), self._tree)
        convert = [*KITTI_CARLA, "convert", str(bag), "--out", str(ours), "--layouts", "odometry"]
        usage = self._noted(timed(convert, "convert", self._tree))
        plain = timed(script("plain_convert.py", bag, theirs), "script")
        if not self._tree:  # the script follows today's files
            require_same_files(ours / "odometry", theirs / "odometry")
        shutil.rmtree(self._run)
        return {
            "value": plain.seconds / usage.seconds,
            "frames/s": frames / usage.seconds,
            "script frames/s": frames / plain.seconds,
        }

    def embedded_real_time(self, frames: int) -> Figures:
        return self._real_time(self._embedded({"frames": frames}))

    def lidar_only_real_time(self, frames: int) -> Figures:
        changes = {"frames": frames, "cameras": {"enabled": False}}
        return self._real_time(self._embedded(changes))

    def sweep_delay_p99_ms(self, frames: int) -> Figures:
        """While the canned server's full rig is recorded into the bag."""
        live = {"real_time_factor": DELAY_PACE}
        changes = self._canned({"frames": frames, "layouts": "none", "live": live})
        command = script("sweep_delay.py", self._config(changes))
        with start_child(command, signal.SIGKILL, stdout=subprocess.PIPE) as subscriber:
            try:
                usage = self._record(changes)
                by_sweep = json.loads(subscriber.communicate(timeout=30)[0])
            finally:
                subscriber.kill()
        # The drive waits for no outside node, so discovery may find this one some sweeps late.
        delays_ms, first = list(by_sweep.values()), min(map(int, by_sweep))
        if lost := [sweep for sweep in range(first, frames) if str(sweep) not in by_sweep]:
            raise KittiCarlaError(f"the subscriber lost the sweeps {lost}.")
        return {
            "value": float(np.percentile(delays_ms, 99)),
            "p99 ms after the first second": float(np.percentile(delays_ms[10:] or delays_ms, 99)),
            "median ms": float(np.median(delays_ms)),
            "first sweep heard": first,
            "pace asked": DELAY_PACE,
            "pace kept": frames * load_settings(changes).sweep_ns / 1e9 / usage.seconds,
        }

    def _real_time(self, changes: Changes) -> Figures:
        settings = load_settings(changes)
        usage, simulated_s = self._record(changes), settings.frames * settings.sweep_ns / 1e9
        cpu = {
            f"{n} CPU ms a frame": s / settings.frames * 1e3 for n, s in _nodes_cpu_s(usage).items()
        }
        cpu["three nodes' CPU ms a frame"] = sum(cpu[n] for n in cpu if not n.startswith("server"))
        whole = {"with start-up": simulated_s / usage.whole_seconds}
        return {"value": simulated_s / usage.seconds} | whole | cpu

    def _record(self, changes: Changes) -> Usage:
        usage, _ = record(self._run, changes, self._tree)
        shutil.rmtree(self._run)
        return self._noted(usage)

    def _noted(self, usage: Usage) -> Usage:
        for name, megabytes in usage.peak_mb.items():
            self.peak_mb[name] = max(self.peak_mb[name], megabytes)
        return usage

    def _client_loop(self, kind: str, changes: Changes) -> float:
        plain = _with(changes, {"simulation": {"spare_server": False}})
        command = script("client_loops.py", kind, self._config(plain), self._run)
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        if kind == "script":
            shutil.rmtree(self._run)
        return float(output.splitlines()[-1])

    def _config(self, changes: Changes) -> Path:
        path = self._folder / "baseline.yaml"
        path.write_text(json.dumps(changes))
        return path


def _nodes_cpu_s(usage: Usage) -> dict[str, float]:
    return {name: seconds for name, seconds in usage.cpu_s.items() if name != "launcher"}


def require_same_files(ours: Path, theirs: Path) -> None:
    """The same names, pixels and labels; points and numbers alike to their last digits."""
    names, their_names = (
        {path.relative_to(top) for path in top.rglob("*") if path.is_file()}
        for top in (ours, theirs)
    )
    # The script finds no loop closures. That work counts against `convert` alone.
    names = {name for name in names if name.name != "loop_closures.txt"}
    differing = sorted(names ^ their_names) or [
        name for name in sorted(names) if not _same(ours / name, theirs / name)
    ]
    if differing or not names:
        raise KittiCarlaError(
            f"convert and the plain script differ in {len(differing)} of {len(names)} files, so "
            f"their times cannot be compared: {', '.join(map(str, differing[:5]))}"
        )


def _same(*paths: Path) -> bool:
    if paths[0].suffix == ".label":
        return paths[0].read_bytes() == paths[1].read_bytes()
    if paths[0].suffix == ".png":
        return np.array_equal(np.asarray(Image.open(paths[0])), np.asarray(Image.open(paths[1])))
    if paths[0].suffix == ".bin":
        # The script has no sensor model, and so no intensities.
        a, b = (np.fromfile(path, "<f4").reshape(-1, 4)[:, :3] for path in paths)
        tolerance = _POINT_TOLERANCE_M
    else:
        words = (path.read_text().split() for path in paths)
        (a, b), tolerance = (np.array([w for w in t if ":" not in w], float) for t in words), 1e-8
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance)
