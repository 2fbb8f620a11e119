"""A radar, made from rays and true velocities. CARLA's own casts one ray at a 1 ms step."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, model_validator

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.quaternions import conjugate, rotate
from kitti_carla_ros.core.sample import RADAR_POINT
from kitti_carla_ros.core.topics import radar_topic
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Topic, Triggered
from kitti_carla_ros.sensors.sampling import velocity_at

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

MAX_RAYS = 20_000
# A surface that is grazed mirrors the beam away, which is why a radar sees little of the road.
_LEAST_COS_INCIDENCE = 0.15


class RadarSettings(Triggered):
    ERRORS = ("range_noise_m", "azimuth_noise_deg", "velocity_noise_mps", "dropout")

    type: Literal["radar"] = "radar"
    horizontal_fov_deg: float = Field(default=90.0, ge=1, le=180)
    vertical_fov_deg: float = Field(default=8.0, ge=0.1, le=90)
    columns: int = Field(default=120, ge=2)
    channels: int = Field(default=5, ge=2, le=256)
    range_m: float = Field(default=100.0, gt=0, le=1000)
    range_noise_m: float = Field(default=0.0, ge=0, le=10)
    azimuth_noise_deg: float = Field(default=0.0, ge=0, le=10)
    velocity_noise_mps: float = Field(default=0.0, ge=0, le=10)
    dropout: float = Field(default=0.0, ge=0, lt=1)

    def topics(self, name: str) -> dict[str, Topic]:
        return {radar_topic(name): Topic("sensor_msgs/msg/PointCloud2", self.rate_hz)}

    def detections(self, xyz: Array, cos_incidence: Array, velocities: Array, ego: Motion) -> Array:
        """The exact `RADAR_POINT`s of hits. Their places and true velocities are in its axes."""
        range_m = np.linalg.norm(xyz, axis=1)
        own = rotate(conjugate(self.quat_xyzw), velocity_at(ego, self.position_m))
        radial_mps = ((velocities - own) * xyz).sum(axis=1) / range_m.clip(1e-6)
        return _points(np.c_[xyz, radial_mps][cos_incidence >= _LEAST_COS_INCIDENCE])

    def errors(self, seed: Sequence[int]) -> Callable[[int, Array], Array]:
        """A function that adds the errors to the `RADAR_POINT`s of a stamp."""
        noise = self.range_noise_m, np.radians(self.azimuth_noise_deg), self.velocity_noise_mps

        def add(stamp_ns: int, points: Array) -> Array:
            random = np.random.default_rng([*seed, stamp_ns])
            range_m, turn_rad, velocity_mps = random.normal(0, noise, (len(points), 3)).T
            x, y, z, velocity = (points[name].astype(float) for name in RADAR_POINT.names or ())
            scale = (1 + range_m / np.sqrt(x * x + y * y + z * z).clip(1e-6)).clip(0)
            flat = (x + 1j * y) * np.exp(1j * turn_rad) * scale
            rows = np.c_[flat.real, flat.imag, z * scale, velocity + velocity_mps]
            return _points(rows[random.random(len(rows)) >= self.dropout])

        return add

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        with_errors = self.errors([seed, 5, list(rig.radars).index(name)])

        def encode(seen: Observation) -> Iterator[Message]:
            for stamp_ns, exact in seen.taken.get(name, {}).items():
                points = with_errors(stamp_ns, exact)
                yield radar_topic(name), cdr.encode_cloud(stamp_ns, self.frame, points)

        return encode

    @model_validator(mode="after")
    def _possible(self) -> "RadarSettings":
        if self.columns * self.channels > MAX_RAYS:
            raise ValueError(f"a radar may have {MAX_RAYS} rays; give it fewer columns or channels")
        return self


def _points(rows: Array) -> Array:
    return np.ascontiguousarray(rows, "<f4").view(RADAR_POINT).ravel()
