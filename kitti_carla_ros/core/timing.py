"""When things happen within a sweep. Offsets are nanoseconds after the sweep's start.

tick    one step of the server, which casts a fan of rays from one pose
slice   the points and the pose that are published together: 1 ms, or less at a finer step
column  the rays that all channels fire at one instant
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kitti_carla_ros.core.geometry import Array

# tf2 reads time zero as "latest", and rko_lio mistakes small stamps for relative times.
START_NS = 1_000_000_000
_SLICE_NS = 1_000_000
_SHORTEST_TICK_NS = 500_000  # Unreal raises a shorter step to this, and does not say so


def slice_ns_of(step_ns: int) -> int:
    """How long the slices of a step are: as near to 1 ms as divides it."""
    most = max(1, round(step_ns / _SLICE_NS))
    return step_ns // next(n for n in range(most, 0, -1) if step_ns % n == 0)


@dataclass(frozen=True)
class Timing:
    sweep_ns: int
    tick_ns: int
    slice_ns: int
    columns_per_tick: int

    @classmethod
    def of(cls, step_ns: int, steps_per_sweep: int) -> "Timing":
        """The timing of a step. A long one is split into slices, and short ones share a tick."""
        fewest = math.ceil(_SHORTEST_TICK_NS / step_ns)
        steps = next(n for n in range(fewest, steps_per_sweep + 1) if steps_per_sweep % n == 0)
        return cls(step_ns * steps_per_sweep, step_ns * steps, slice_ns_of(step_ns), 1)

    def with_rate(self, columns_per_s: float) -> "Timing":
        """A copy for a LiDAR of that rate, which CARLA rounds to whole columns a tick."""
        return replace(self, columns_per_tick=math.floor(columns_per_s * self.tick_ns / 1e9 + 0.5))

    @cached_property
    def ticks_per_sweep(self) -> int:
        return self.sweep_ns // self.tick_ns

    @cached_property
    def slices_per_tick(self) -> int:
        return self.tick_ns // self.slice_ns

    @cached_property
    def slices_per_sweep(self) -> int:
        return self.sweep_ns // self.slice_ns

    @cached_property
    def columns_per_sweep(self) -> int:
        return self.columns_per_tick * self.ticks_per_sweep

    @cached_property
    def column_ns(self) -> float:
        return self.tick_ns / self.columns_per_tick

    @cached_property
    def camera_tick(self) -> int:
        """The tick of a sweep on which the cameras fire."""
        return self.ticks_per_sweep // 2

    @cached_property
    def camera_offset_ns(self) -> int:
        """When the LiDAR looks straight ahead, as in KITTI."""
        return self.slices_per_sweep // 2 * self.slice_ns

    @cached_property
    def lead_slices(self) -> int:
        """How many of a fan's slices come before its tick. Half, to stay close to the true pose."""
        return self.slices_per_tick // 2

    def tick_offset_ns(self, tick: int) -> int:
        return self.camera_offset_ns + (tick - self.camera_tick) * self.tick_ns

    @cached_property
    def first_fan_offset_ns(self) -> int:
        """Negative where the fan of a sweep's first tick begins in the sweep before."""
        return self.tick_offset_ns(0) - self.lead_slices * self.slice_ns

    @cached_property
    def column_offsets_ns(self) -> Array:
        """When each column of a sweep fires."""
        skipped = -(self.first_fan_offset_ns * self.columns_per_tick // self.tick_ns)
        after_fan_ns = (skipped + np.arange(self.columns_per_sweep)) * self.column_ns
        return np.asarray(self.first_fan_offset_ns + np.rint(after_fan_ns).astype(np.int64))
