"""What snapshots leave unsaid about another client's actors: true velocities, and who is hidden."""

import math
from bisect import bisect_left
from contextlib import suppress

import carla

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.simulator.attached.manager import STEP_NS
from kitti_carla_ros.simulator.axes import vector_of

_LATE_TICKS = 5  # for which a sweep may wait on a camera or radar with a rate of its own
_SPAN_NS = 1.5 * STEP_NS  # what has not moved for this long stands
_FASTEST_MPS = 70.0  # anything faster was put somewhere else
_HIDDEN_M = 10.0  # ScenarioRunner keeps its actors 50 to 500 m under the road until their turn
_STILL: Vector = (0.0, 0.0, 0.0)


class TheirActors:
    def __init__(self, town: carla.Map, timing: Timing) -> None:
        self._town, self._tick_s = town, timing.tick_ns / 1e9
        self._span = max(1, round(_SPAN_NS / timing.tick_ns))
        # An image's objects are asked for up to a sweep after its tick, and some ticks more. By
        # then the world may be another sweep ahead.
        self._kept = 3 * self._span + 2 * timing.ticks_per_sweep + _LATE_TICKS + 3
        self._recent: dict[int, carla.WorldSnapshot] = {}  # by frame
        self._first_frame = 0
        self._hidden: dict[int, tuple[float, bool]] = {}  # and at which height that was found

    def see(self, snapshot: carla.WorldSnapshot) -> None:
        """Call it once a frame, in order."""
        self._first_frame = self._first_frame or snapshot.frame
        self._recent[snapshot.frame] = snapshot
        self._recent.pop(snapshot.frame - self._kept, None)

    def velocity_of(self, actor_id: int, frame: int) -> Vector:
        """The mean velocity over about the last 0.1 s, for an actor that reports none.

        The server knows none for what a client moves by setting its place. A hybrid Traffic
        Manager does that in jumps, so the time is measured from one arrival to another.
        """
        now = frame - self._first_frame
        last = self._arrival(actor_id, now)
        first = self._arrival(actor_id, max(0, last - self._span))
        start, end = self._place(actor_id, first), self._place(actor_id, last)
        if start is None or end is None or first == last or now - last == self._span:
            return _STILL
        seconds = (last - first) * self._tick_s
        x, y, z = ((b - a) / seconds for a, b in zip(start, end, strict=True))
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

    def _arrival(self, actor_id: int, index: int) -> int:
        """Since which recent snapshot the actor has been where it is in this one, within a span."""
        place, earliest = self._place(actor_id, index), max(0, index - self._span)
        return bisect_left(
            range(index), True, earliest, key=lambda i: self._place(actor_id, i) == place
        )

    def _place(self, actor_id: int, index: int) -> Vector | None:
        state = self._recent[self._first_frame + index].find(actor_id)
        return None if state is None else vector_of(state.get_transform().location)
