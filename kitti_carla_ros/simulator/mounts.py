"""Refuses a LiDAR, camera or radar that is inside the vehicle's body.

A bounding box would also hold the air over the bonnet. So the server's own rays decide: a sensor
is inside if the body hides it from above, from the front, from behind and from both sides.
Glass stops those rays too, so a camera in the upper half, where the windows are, is only warned of.
"""

import logging
import math
from collections.abc import Callable, Iterator

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import quat_of_rpy, rotate
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.simulator.axes import carla_transform, vector_of

log = logging.getLogger(__name__)

# Each turns a probe's z axis, against which it looks, to one of those five sides.
_QUARTER = math.pi / 2
_TURNS = ((0, 0), (0, _QUARTER), (0, -_QUARTER), (_QUARTER, 0), (-_QUARTER, 0))
_SKIN_M = 0.02  # a sensor may be flush with the body
_CLEAR_M = 0.2

# Mounts a LiDAR that looks down its z axis with that range, and returns the actors that it hits.
Probe = Callable[[carla.Transform, float], set[int]]


def require_outside(
    rig: RigSettings, ego: carla.Actor, probe: Probe, warn: Callable[[str], None] = log.warning
) -> None:
    box = ego.bounding_box
    centre, halves = np.array(vector_of(box.location)), np.abs(vector_of(box.extent))
    for name, sensor in (*rig.lidars.items(), *rig.triggered.items()):
        offset = np.array(sensor.position_m) - centre
        if offset[2] < -halves[2] - _SKIN_M:
            raise KittiCarlaError(
                f"the sensor {name} is below the road. The third number of its position_m is the "
                "height, upwards from the road."
            )
        if (np.abs(offset) >= halves).any() or not all(
            ego.id in probe(*ray) for ray in _rays_at(offset, centre, halves)
        ):
            continue
        inside = f"{name} at {list(sensor.position_m)} is inside the body of {ego.type_id}"
        if name in rig.cameras and offset[2] > 0:
            warn(
                f"The camera {inside}, and sees out only through a window. Look at its images; "
                "the embedded server's windows are opaque."
            )
            continue
        length, width, _ = 2 * halves
        raise KittiCarlaError(
            f"the sensor {inside}, and would see nothing. That vehicle is {length:.2f} m long and "
            f"{width:.2f} m wide, and its top is at {centre[2] + halves[2]:.2f} m: change the "
            "sensor's position_m, or ego.model."
        )


def _rays_at(
    offset: Array, centre: Array, halves: Array
) -> Iterator[tuple[carla.Transform, float]]:
    """The probes that look from outside the box at the place `offset` from its centre."""
    for roll, pitch in _TURNS:
        quat = quat_of_rpy(roll, pitch, 0)
        outwards = np.array(rotate(quat, (0, 0, 1)))
        away_m = float(halves @ np.abs(outwards) - offset @ outwards) + _CLEAR_M
        start: Vector = tuple((centre + offset + away_m * outwards).tolist())
        yield carla_transform(start, quat), away_m - _SKIN_M
