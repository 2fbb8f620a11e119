"""What every kind of sensor provides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from kitti_carla_ros.bags.cdr import Data
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.quaternions import Quat, quat_of_rpy
from kitti_carla_ros.core.sample import Series
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.system.yaml_models import Model

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig
    from kitti_carla_ros.core.trajectory import Motion

_Metres = Annotated[float, Field(ge=-100, le=100)]
_Degrees = Annotated[float, Field(ge=-360, le=360)]
Position = tuple[_Metres, _Metres, _Metres]  # in base_link: x forward, y left, z up
EVERY_SLICE = math.inf
Message = tuple[str, bytes]  # a topic, and CDR bytes


class Observation(NamedTuple):
    """What the simulator gives for one slice."""

    stamp_ns: int
    motion: Motion
    points: Mapping[str, Array]  # by LiDAR
    taken: Mapping[str, Series]  # once a sweep: its images by stream, and its radars' scans
    ends_sweep: bool


Encoder = Callable[[Observation], Iterable[Message]]


class Topic(NamedTuple):
    msgtype: str
    rate_hz: float | None  # `EVERY_SLICE`, the sensor's own, or None for once a sweep
    # For readings that belong to no one sample: the row that a message becomes, and its fields.
    row: np.dtype[np.void] | None = None
    decode: Callable[[Data], tuple[Any, ...]] | None = None


class Sensor(Model):
    """A sensor on the vehicle. Its mount is the pose of a frame with x forward and z up."""

    # The settings of its noise and other errors, which its `errors` adds to measurements.
    ERRORS: ClassVar[tuple[str, ...]] = ()

    type: str
    position_m: Position = (0.0, 0.0, 0.0)
    rpy_deg: tuple[_Degrees, _Degrees, _Degrees] = (0.0, 0.0, 0.0)
    frame: str = Field(default="", pattern=r"^([A-Za-z_][A-Za-z0-9_/]{0,99})?$")

    @property
    def quat_xyzw(self) -> Quat:
        return quat_of_rpy(*map(math.radians, self.rpy_deg))

    @property
    def T_base_sensor(self) -> Array:
        return pose_matrix(self.position_m, self.quat_xyzw)

    def rounded(self, timing: Timing) -> dict[str, Any]:
        """The settings that the simulator's ticks change, with the values that they get."""
        return {}

    def roundings(self, timing: Timing) -> list[str]:
        """A sentence for each request that the server cannot meet exactly."""
        return []

    def topics(self, name: str) -> dict[str, Topic]:
        """What the bridge publishes for it, and the bag holds."""
        raise NotImplementedError

    def encoder(self, name: str, rig: Rig, seed: int) -> Encoder:
        """A function that gives its messages for each slice of one drive."""
        raise NotImplementedError


class Triggered(Sensor):
    """A sensor that the server fires on some of its ticks: a camera, or a radar."""

    rate_hz: float | None = Field(default=None, ge=1, le=1000)  # None: once a frame, at mid-sweep

    def period_ticks(self, timing: Timing) -> float:
        if self.rate_hz is None:
            return timing.ticks_per_sweep
        return round(1e9 / self.rate_hz / timing.tick_ns, 3)

    def rounded(self, timing: Timing) -> dict[str, Any]:
        return {"rate_hz": None} if self.period_ticks(timing) == timing.ticks_per_sweep else {}

    def roundings(self, timing: Timing) -> list[str]:
        if (ticks := self.period_ticks(timing)) == round(ticks):
            return []
        short_ms, long_ms = ((int(ticks) + more) * timing.tick_ns / 1e6 for more in (0, 1))
        return [
            f"it fires on ticks, so {self.rate_hz:g} Hz is its mean rate, with steps of "
            f"{short_ms:g} and {long_ms:g} ms."
        ]
