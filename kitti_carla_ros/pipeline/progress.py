"""What a drive tells its user as it runs, and at its end."""

import logging
import math
from pathlib import Path
from typing import Any

from kitti_carla_ros.recorded.records import StartRecord
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.progress import time_left

log = logging.getLogger(__name__)

_EVERY_S = 3.0


class Progress:
    def __init__(self, start: StartRecord) -> None:
        self._settings, self._has_lidar = start.settings, bool(start.rig.lidars)
        places = [place[:2] for place in start.route.waypoints] if start.route else []
        lap_m = sum(map(math.dist, places, places[1:] + places[:1]))
        self._expected = start.settings.frames_expected(lap_m)
        self._began = self._shown = awake_s()

    def update(self, frames: int) -> None:
        now = awake_s()
        if frames and now - self._shown > _EVERY_S:
            self._shown = now
            total = max(self._expected, frames)
            of = f"about {total}" if self._settings.laps else total
            left = time_left(now - self._began, frames, total)
            log.info("Frame %d of %s, %s, %s left", frames, of, self._rate(frames), left)

    def summary(self, folder: Path, manifest: dict[str, Any]) -> str:
        frames, settings = manifest["frames_written"], self._settings
        outcome = f"Recording {manifest['outcome']}" + (
            f": {manifest['reason']}" if manifest["reason"] else "."
        )
        lines = [
            outcome,
            f"{frames} frames of {settings.timing.slices_per_sweep} slices "
            f"over {manifest['distance_m']:.0f} m "
            f"in {awake_s() - self._began:.1f} s ({self._rate(frames)})",
            f"{len(manifest['gaps'])} gaps, {len(manifest['camera_slips'])} images off mid-sweep",
            *[
                f"viewpoint error of the {settings.simulation.step_s * 1000:g} ms step: "
                f"up to {manifest['skew_error_m'] * 1000:.0f} mm"
            ]
            * self._has_lidar,
            *(
                f"{name}: {folder / name}"
                for name in ("bag", *manifest["layouts"], "route.png")
                if (folder / name).exists() and frames
            ),
            *manifest["remarks"],
            *manifest["warnings"],
        ]
        return "\n  ".join(lines)

    def _rate(self, frames: int) -> str:
        settings, per_second = self._settings, frames / (awake_s() - self._began)
        factor = per_second * settings.sweep_ns / 1e9
        return (
            f"{per_second * settings.timing.ticks_per_sweep:.0f} ticks/s, {factor:.2f} x real time"
        )
