"""The one class numbering of points and semantic images, whatever the CARLA version."""

from enum import IntEnum

import numpy as np


class PointClass(IntEnum):
    """The numbers are CARLA's own from 0.9.14 on."""

    UNLABELLED = 0
    ROAD = 1
    SIDEWALK = 2
    BUILDING = 3
    WALL = 4
    FENCE = 5
    POLE = 6
    TRAFFIC_LIGHT = 7
    TRAFFIC_SIGN = 8
    VEGETATION = 9
    TERRAIN = 10
    SKY = 11
    PEDESTRIAN = 12
    RIDER = 13
    CAR = 14
    TRUCK = 15
    BUS = 16
    TRAIN = 17
    MOTORCYCLE = 18
    BICYCLE = 19
    STATIC = 20
    DYNAMIC = 21
    OTHER = 22
    WATER = 23
    ROAD_LINE = 24
    GROUND = 25
    BRIDGE = 26
    RAIL_TRACK = 27
    GUARD_RAIL = 28


# Each class's reflectivity in the intensity model, and its Cityscapes colour.
_LOOKS = {
    PointClass.UNLABELLED: (0.30, (0, 0, 0)),
    PointClass.ROAD: (0.35, (128, 64, 128)),
    PointClass.SIDEWALK: (0.50, (244, 35, 232)),
    PointClass.BUILDING: (0.40, (70, 70, 70)),
    PointClass.WALL: (0.40, (102, 102, 156)),
    PointClass.FENCE: (0.35, (190, 153, 153)),
    PointClass.POLE: (0.40, (153, 153, 153)),
    PointClass.TRAFFIC_LIGHT: (0.35, (250, 170, 30)),
    PointClass.TRAFFIC_SIGN: (0.99, (220, 220, 0)),
    PointClass.VEGETATION: (0.45, (107, 142, 35)),
    PointClass.TERRAIN: (0.55, (152, 251, 152)),
    PointClass.SKY: (0.0, (70, 130, 180)),
    PointClass.PEDESTRIAN: (0.30, (220, 20, 60)),
    PointClass.RIDER: (0.30, (255, 0, 0)),
    PointClass.CAR: (0.20, (0, 0, 142)),
    PointClass.TRUCK: (0.30, (0, 0, 70)),
    PointClass.BUS: (0.30, (0, 60, 100)),
    PointClass.TRAIN: (0.30, (0, 80, 100)),
    PointClass.MOTORCYCLE: (0.25, (0, 0, 230)),
    PointClass.BICYCLE: (0.25, (119, 11, 32)),
    PointClass.STATIC: (0.35, (110, 190, 160)),
    PointClass.DYNAMIC: (0.35, (170, 120, 50)),
    PointClass.OTHER: (0.35, (55, 90, 80)),
    PointClass.WATER: (0.05, (45, 60, 150)),
    PointClass.ROAD_LINE: (0.85, (157, 234, 50)),
    PointClass.GROUND: (0.45, (81, 0, 81)),
    PointClass.BRIDGE: (0.40, (150, 100, 100)),
    PointClass.RAIL_TRACK: (0.35, (230, 150, 140)),
    PointClass.GUARD_RAIL: (0.50, (180, 165, 180)),
}
# Indexed by any uint8; a number that a custom CARLA build adds looks unlabelled.
_ROWS = [_LOOKS[PointClass(i if i < len(PointClass) else 0)] for i in range(256)]
REFLECTIVITY = np.array([row[0] for row in _ROWS], np.float32)
COLOURS_RGB = np.array([row[1] for row in _ROWS], np.uint8)
