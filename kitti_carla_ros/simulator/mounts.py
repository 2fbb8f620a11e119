"""Refuses a LiDAR or camera that is inside the vehicle's body.

A bounding box would also hold the air over the bonnet. So the server's own rays decide: a sensor
is inside if the body hides it from above, from the front, from behind and from both sides.
"""

import math
from collections.abc import Callable

import carla
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import quat_of_rpy, rotate
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.simulator.axes import carla_transform, vector_of

# Each turns a probe's z axis, against which it looks, to one of those five sides.
_QUARTER = math.pi / 2
_TURNS = ((0, 0), (0, _QUARTER), (0, -_QUARTER), (_QUARTER, 0), (-_QUARTER, 0))
_SKIN_M = 0.02  # a sensor may be flush with the body
_CLEAR_M = 0.2

# Mounts a LiDAR that looks down its z axis with that range, and returns the actors that it hits.
Probe = Callable[[carla.Transform, float], set[int]]


def require_outside(rig: RigSettings, ego: carla.Actor, probe: Probe) -> None:
    box = ego.bounding_box
    centre, halves = np.array(vector_of(box.location)), np.abs(vector_of(box.extent))
    for name, sensor in (*rig.lidars.items(), *rig.cameras.items()):
        position = np.array(sensor.position_m)
        if position[2] < centre[2] - halves[2] - _SKIN_M:
            raise KittiCarlaError(
                f"the sensor {name} is below the road. The third number of its position_m is the "
                "height, upwards from the road."
            )
        if (np.abs(position - centre) >= halves).any():
            continue
        for roll, pitch in _TURNS:
            quat = quat_of_rpy(roll, pitch, 0)
            outwards = np.array(rotate(quat, (0, 0, 1)))
            away_m = float(halves @ np.abs(outwards) - (position - centre) @ outwards) + _CLEAR_M
            start: Vector = tuple((position + away_m * outwards).tolist())
            if ego.id not in probe(carla_transform(start, quat), away_m - _SKIN_M):
                break
        else:
            length, width, _ = 2 * halves
            raise KittiCarlaError(
                f"the sensor {name} at {list(sensor.position_m)} is inside the body of "
                f"{ego.type_id}, and would see nothing. That vehicle is {length:.2f} m long and "
                f"{width:.2f} m wide, and its top is at {centre[2] + halves[2]:.2f} m: change the "
                "sensor's position_m, or ego.model."
            )
