"""Keeps another client's pedestrians solid for the LiDAR, and walking at their speed.

CARLA's AI walkers are moved by their script, one step of the world for each `wait_for_tick`. They
stand still in every frame that it misses, so the next frame has to wait for it.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import carla

from kitti_carla_ros.core.timing import Timing

# The wait grows with each missed frame, and shrinks so that about one in 200 is missed.
_SHORTEST_WAIT_S, _LONGEST_WAIT_S, _GROWTH, _DECAY = 0.0002, 0.03, 1.5, 0.998
_MISSES_TO_WARN = 20
_WALKING_MPS, _STUCK_NS = 0.3, 1_000_000_000
_COARSE_TICK_NS = 10_000_000


class TheirWalkers:
    def __init__(
        self, world: carla.World, timing: Timing, warn_once: Callable[[str, str], None]
    ) -> None:
        self._world, self._timing, self._warn_once = world, timing, warn_once
        self._steered: list[int] = []  # by an AI controller
        self._before = world.get_snapshot()
        self._stood, self._wait_s, self._misses = False, 0.0, 0
        self._stuck_ns: dict[int, int] = {}

    def see(self, snapshot: carla.WorldSnapshot) -> None:
        """Call it once a frame, in order."""
        if snapshot.frame % self._timing.ticks_per_sweep == 0:
            self._look_after_all()
        if self._steered:
            self._follow_script(snapshot)
        self._before = snapshot

    def wait_for_script(self) -> None:
        if self._steered:
            time.sleep(self._wait_s)

    def _look_after_all(self) -> None:
        actors = self._world.get_actors()
        steered = [w for c in actors.filter("controller.ai.walker") if (w := c.parent) is not None]
        self._steered = [walker.id for walker in steered]
        # Starting a controller turns them off, at any time, and rays then pass through.
        for walker in steered:
            with suppress(RuntimeError):  # it has gone
                walker.set_collisions(True)
        if self._timing.tick_ns < _COARSE_TICK_NS:
            self._warn_of_stuck([w for w in actors.filter("walker.*") if w.id not in self._steered])

    def _follow_script(self, snapshot: carla.WorldSnapshot) -> None:
        moved = any(self._has_moved(i, snapshot) for i in self._steered)
        # Only their walking on shows that they did not mean to stand.
        if moved and self._stood:
            self._misses = self._misses + 1 if self._wait_s > _LONGEST_WAIT_S / _GROWTH else 0
            self._wait_s = min(max(self._wait_s * _GROWTH, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)
        else:
            self._wait_s *= _DECAY
        self._stood = not moved
        if self._misses == _MISSES_TO_WARN:
            self._warn_once(
                "slow script",
                "The script that moves the pedestrians misses ticks, so they walk too slowly; "
                "their labels say how fast. Let its loop call world.wait_for_tick() and no more.",
            )

    def _has_moved(self, walker_id: int, snapshot: carla.WorldSnapshot) -> bool:
        now, before = snapshot.find(walker_id), self._before.find(walker_id)
        if now is None or before is None:
            return False
        return bool(now.get_transform().location != before.get_transform().location)

    def _warn_of_stuck(self, walkers: list[carla.Walker]) -> None:
        """Unreal rounds a walker's first move to nothing if the step is short."""
        latest = self._world.get_snapshot()
        self._stuck_ns = {
            walker.id: self._stuck_ns.get(walker.id, 0) + self._timing.sweep_ns
            for walker in walkers
            if walker.get_control().speed > _WALKING_MPS and not self._has_moved(walker.id, latest)
        }
        if max(self._stuck_ns.values(), default=0) >= _STUCK_NS:
            self._warn_once(
                "stuck walkers",
                "A pedestrian is told to walk, but stands: CARLA cannot start one by WalkerControl "
                "at so short a step. Record with --config quick.",
            )
