"""A GNSS receiver: its antenna's true position, with white noise and a constant bias."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geodesy import map_of, wgs84_of
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.quaternions import rotate
from kitti_carla_ros.core.sample import FIX_ROW
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Sensor, Topic
from kitti_carla_ros.sensors.sampling import MotionSampler

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig


class GnssSettings(Sensor):
    ERRORS = ("noise_m", "bias_m")

    type: Literal["gnss"] = "gnss"
    rate_hz: float | None = Field(default=None, ge=0.01, le=1000)  # None: as each sweep ends
    noise_m: float = Field(default=0.0, ge=0)
    bias_m: float = Field(default=0.0, ge=0)

    def rounded(self, timing: Timing) -> dict[str, Any]:
        return {"frame": self.frame}  # without one, `Rig.gnss_frame` decides

    def topics(self, name: str) -> dict[str, Topic]:
        return {name: Topic("sensor_msgs/msg/NavSatFix", self.rate_hz, FIX_ROW, cdr.decode_fix)}

    def errors(self, seed: Sequence[int]) -> Callable[[Array], Array]:
        """A function that adds the errors to `FIX_ROW`s."""
        error_m = self._error_m(seed)

        def add(rows: Array) -> Array:
            rows = rows.copy()
            rows["geodetic"] = [wgs84_of(map_of(fix) + error_m()) for fix in rows["geodetic"]]
            rows["variances_m2"] += self.noise_m**2
            return rows

        return lambda rows: add(rows) if len(rows) else rows

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        from kitti_carla_ros.bags.messages import encode_fix

        frame, variances_m2 = rig.gnss_frame, np.full(3, self.noise_m**2)
        error_m, sampler = self._error_m([seed, 3]), self.rate_hz and MotionSampler(self.rate_hz)

        def encode(seen: Observation) -> Iterator[Message]:
            now = seen.stamp_ns, seen.motion
            for stamp_ns, motion in sampler.until(*now) if sampler else [now] * seen.ends_sweep:
                antenna_map = np.add(motion.position_map, rotate(motion.quat_xyzw, self.position_m))
                geodetic = np.array(wgs84_of(error_m() + antenna_map))
                yield name, encode_fix(stamp_ns, frame, geodetic, variances_m2, known=True)

        return encode

    def _error_m(self, seed: Sequence[int]) -> Callable[[], Array]:
        """A function that draws each fix's error: east, north and up."""
        random = np.random.default_rng(seed)
        bias_m = random.normal(0, self.bias_m, 3)
        return lambda: bias_m + random.normal(0, self.noise_m, 3)
