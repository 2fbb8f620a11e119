"""Reads the ego's motion at a sensor's own rate, which need not divide the slices'."""

import math
import operator
from collections.abc import Iterator
from typing import Any

from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.trajectory import Motion


def between(before: Motion, after: Motion, share: float) -> Motion:
    """The motion that share of the way from one to the other, which must be close."""

    def mixed(start: Any, end: Any) -> Any:
        return tuple(a + share * (b - a) for a, b in zip(start, end, strict=True))

    # q and -q are the same rotation, so take the nearer.
    sign = math.copysign(1, sum(map(operator.mul, before.quat_xyzw, after.quat_xyzw)))
    quat = mixed(before.quat_xyzw, [sign * part for part in after.quat_xyzw])
    x, y, z, w = (part / math.hypot(*quat) for part in quat)
    return Motion(*map(mixed, before, after))._replace(quat_xyzw=(x, y, z, w))


def velocity_at(motion: Motion, place_base: Vector) -> Vector:
    """The velocity of a place on the vehicle, in base_link's axes: its own, plus spin x lever."""
    (vx, vy, vz), (wx, wy, wz) = motion.velocity_base, motion.angular_velocity_base
    x, y, z = place_base
    return vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x


class MotionSampler:
    """Gives the motion at even steps from the first slice on."""

    def __init__(self, rate_hz: float) -> None:
        self.period_ns = round(1e9 / rate_hz)
        self._last: tuple[int, Motion] | None = None
        self._due_ns = 0

    def until(self, stamp_ns: int, motion: Motion) -> Iterator[tuple[int, Motion]]:
        """The instants since the slice before, each with its motion. Call it on every slice."""
        if self._last is None:
            self._last, self._due_ns = (stamp_ns, motion), stamp_ns
        (last_ns, last), self._last = self._last, (stamp_ns, motion)
        while (due_ns := self._due_ns) <= stamp_ns:
            self._due_ns += self.period_ns
            if due_ns == stamp_ns:
                yield due_ns, motion
            else:
                yield due_ns, between(last, motion, (due_ns - last_ns) / (stamp_ns - last_ns))
