"""Which upright boxes overlap. A box is a row of its middle, its half sizes and its heading."""

import math

from kitti_carla_ros.embedded.jit import Array, kernel
from kitti_carla_ros.embedded.world.bodies import OTHER, VEHICLE

Box = tuple[float, float, float, float, float, float, float]


@kernel
def _box_of(body: Array) -> Box:
    at, half = body["position"], body["extent"]
    return at[0], at[1], at[2] + body["centre_z"], half[0], half[1], half[2], body["angles"][1]


@kernel
def _overlap(a: Box, b: Box) -> bool:
    dx, dy, furthest = b[0] - a[0], b[1] - a[1], a[3] + a[4] + b[3] + b[4]
    if abs(dx) > furthest or abs(dy) > furthest or abs(b[2] - a[2]) >= a[5] + b[5]:
        return False
    for axis in a[6], a[6] + math.pi / 2, b[6], b[6] + math.pi / 2:
        reach = a[3] * abs(math.cos(a[6] - axis)) + a[4] * abs(math.sin(a[6] - axis))
        reach += b[3] * abs(math.cos(b[6] - axis)) + b[4] * abs(math.sin(b[6] - axis))
        if abs(dx * math.cos(axis) + dy * math.sin(axis)) >= reach:
            return False
    return True


@kernel
def first_touched(body: Array, boxes: Array) -> int:
    """The first of the boxes that the body overlaps, or -1."""
    own = _box_of(body)
    furthest = own[3] + own[4]
    for i in range(len(boxes)):
        if abs(boxes[i, 0] - own[0]) < furthest + boxes[i, 3] + boxes[i, 4]:
            b = boxes[i]
            if _overlap(own, (b[0], b[1], b[2], b[3], b[4], b[5], b[6])):
                return i
    return -1


@kernel
def touched_actor(body: Array, bodies: Array, walkers_too: bool) -> int:
    """The id of the first other actor that the body overlaps, or 0."""
    own = _box_of(body)
    for other in bodies:
        solid = other["kind"] == VEHICLE or (walkers_too and other["kind"] != OTHER)
        if solid and other["id"] != body["id"] and _overlap(own, _box_of(other)):
            return int(other["id"])
    return 0
