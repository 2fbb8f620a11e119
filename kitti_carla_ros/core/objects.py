"""True objects, traffic lights and collisions."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kitti_carla_ros.core.geometry import Array, pose_matrix, transform_points

Kind = Literal["car", "van", "truck", "bus", "tram", "motorcycle", "bicycle", "pedestrian"]
LightState = Literal["red", "yellow", "green", "off"]
Vector = tuple[float, float, float]

# Corner i lies on the positive side of x, y and z by bits 2, 1 and 0 of i.
UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
BOX_EDGES = [(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]


@dataclass(frozen=True)
class Visibility:
    """How much of a box the left image shows, in pixels counted against its depth image."""

    box_px: int  # their ray meets the box
    blocked_px: int  # of those, the ones that show something in front of the box
    own_px: int  # of those, the ones that show a surface inside the box, above the ground

    @property
    def visible_share(self) -> float:
        return 1.0 - self.blocked_px / self.box_px if self.box_px else 0.0


@dataclass(frozen=True)
class TrueObject:
    instance: int  # 1 to 65535, stable over a drive, and the `instance` of its points
    kind: Kind
    scenery: bool  # part of the map: parked, and a two-wheeler has no rider
    centre_map: Vector
    quat_xyzw: tuple[float, float, float, float]  # box axes: x forward, y left, z up
    size_lwh: Vector
    velocity_map: Vector
    visibility: Visibility | None = None  # None outside the left image, or with no cameras

    @property
    def T_map_box(self) -> Array:
        return pose_matrix(self.centre_map, self.quat_xyzw)

    def corners_map(self) -> Array:
        return transform_points(self.T_map_box, UNIT_CORNERS * self.size_lwh)


@dataclass(frozen=True)
class TrueLight:
    id: str  # in the town's OpenDRIVE file
    state: LightState
    position_map: Vector  # of its mast's foot
    for_ego: bool  # it is the next on a route that we drive


@dataclass(frozen=True)
class Collision:
    """The beginning of a contact."""

    stamp_ns: int
    instances: tuple[int, int]  # 0 for the ego, and for what has no box
    kinds: tuple[str, str]  # a `Kind`, "ego", or CARLA's name for a thing
