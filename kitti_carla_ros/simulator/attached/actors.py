"""What snapshots leave unsaid about another client's actors: true velocities, and who is hidden."""

import math
from collections import deque
from contextlib import suppress

import carla

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.simulator.attached.manager import STEP_NS
from kitti_carla_ros.simulator.axes import vector_of

_WINDOW_NS = 2 * STEP_NS  # whole steps, since a hybrid Traffic Manager moves far cars in jumps
_FASTEST_MPS = 70.0  # anything faster was put somewhere else
_HIDDEN_M = 10.0  # ScenarioRunner keeps its actors 50 to 500 m under the road until their turn
_STILL: Vector = (0.0, 0.0, 0.0)


class TheirActors:
    def __init__(self, town: carla.Map, timing: Timing) -> None:
        self._town, self._tick_s = town, timing.tick_ns / 1e9
        self._window = max(1, round(_WINDOW_NS / timing.tick_ns))
        # An image's objects are asked for up to a sweep after its tick.
        self._recent: deque[carla.WorldSnapshot] = deque(
            maxlen=self._window + timing.ticks_per_sweep + 1
        )
        self._hidden: dict[int, tuple[float, bool]] = {}  # and at which height that was found

    def see(self, snapshot: carla.WorldSnapshot) -> None:
        """Call it once a frame, in order."""
        self._recent.append(snapshot)

    def velocity_of(self, state: carla.ActorSnapshot, frame: int) -> Vector:
        """The mean velocity over the last 0.1 s, of an actor that reports none.

        The server knows no velocity for what a client moves by setting its place.
        """
        then = self._recent[max(0, frame - self._recent[0].frame - self._window)]
        before = then.find(state.id)
        # One that reported a velocity then has just stopped.
        if before is None or then.frame == frame or any(vector_of(before.get_velocity())):
            return _STILL
        moved = state.get_transform().location - before.get_transform().location
        x, y, z = (m / ((frame - then.frame) * self._tick_s) for m in vector_of(moved))
        return (x, y, z) if math.hypot(x, y, z) < _FASTEST_MPS else _STILL

    def is_hidden(self, state: carla.ActorSnapshot) -> bool:
        """Whether the actor is far below the nearest road."""
        location = state.get_transform().location
        height_m, hidden = self._hidden.get(state.id, (math.inf, False))
        if abs(location.z - height_m) > 1.0:
            with suppress(RuntimeError):  # CARLA's map fails at a few places
                road = self._town.get_waypoint(location)
                hidden = road is not None and road.transform.location.z - location.z > _HIDDEN_M
                self._hidden[state.id] = location.z, hidden
        return hidden
