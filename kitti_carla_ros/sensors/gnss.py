"""A GNSS receiver at base_link: the true position with white noise and a constant bias."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geodesy import wgs84_of
from kitti_carla_ros.core.sample import FIX_ROW
from kitti_carla_ros.core.topics import GNSS
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Topic
from kitti_carla_ros.system.yaml_models import Model

GNSS_TOPIC = Topic("sensor_msgs/msg/NavSatFix", False, FIX_ROW, cdr.decode_fix)


class GnssSettings(Model):
    noise_m: float = Field(default=0.0, ge=0)
    bias_m: float = Field(default=0.0, ge=0)

    def encoder(self, frame: str, seed: int) -> Encoder:
        """A function that gives one fix on WGS 84 at the end of each sweep."""
        from kitti_carla_ros.bags.messages import encode_fix

        random = np.random.default_rng([seed, 3])
        bias_m, variances_m2 = random.normal(0, self.bias_m, 3), np.full(3, self.noise_m**2)

        def encode(seen: Observation) -> Iterator[Message]:
            if seen.ends_sweep:
                error_m = bias_m + random.normal(0, self.noise_m, 3)
                geodetic = np.array(wgs84_of(error_m + seen.motion.position_map))
                yield GNSS, encode_fix(seen.stamp_ns, frame, geodetic, variances_m2, known=True)

        return encode
