"""Copies people, and small things that are not people, to other places in their scan.

In a simulated town people are on the sidewalk and posts are beside it. A network that is shown
only that goes by the place, and takes a real sidewalk's bollards for children.
"""

import cmath
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.encoding import PEDESTRIAN
from kitti_carla_ros.detection.ground import LEVEL_Z_M
from kitti_carla_ros.detection.occupancy import cell_of, is_raised, occupancy, places_of, takes_room

_WIDEST_CELLS, _LEAST_POINTS = 6, 10
_PEOPLE_SHARE, _BESIDE_SHARE, _HALF_HIDDEN_SHARE = 0.25, 0.3, 0.3
_BESIDE_M, _WIDTH_FACTORS = (0.6, 1.0), (0.9, 1.35)
_CLEAR_M = 0.2  # between a copy's middle and the circle round a box


class _Thing(NamedTuple):
    points: Array
    middle: complex
    box: Array | None  # a person's


def with_copies(
    points_level: Array,
    boxes_level: Array,
    classes: Array,
    in_view: Callable[[Array], Array],
    tries: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The points with the copies, and the copied people's boxes.

    A copy is turned about the LiDAR, so that it keeps the density and the side that it shows.
    """
    raised = points_level.compress(is_raised(points_level), axis=0)
    places = places_of(raised)
    cells, occupied = cell_of(places), occupancy(places[takes_room(raised)])
    taken = [(complex(*box[:2]), box[3] / 2 + _CLEAR_M) for box in boxes_level]

    def is_free(place: complex) -> bool:
        seen = in_view(np.array([[place.real, place.imag, 0]]))[0]
        return bool(seen) and all(abs(place - other) > room_m for other, room_m in taken)

    people = []
    for box in boxes_level[classes == PEDESTRIAN]:
        own = (raised[:, 0] - box[0]) ** 2 + (raised[:, 1] - box[1]) ** 2 < (box[3] / 2) ** 2
        people.append(_Thing(raised[own], complex(*box[:2]), box))
    others = [thing for thing in _small_things(raised, cells, occupied) if is_free(thing.middle)]
    crowded = cv2.dilate(occupied, np.ones((3, 3), np.uint8))
    parts, new_boxes = [points_level], []
    for _ in range(tries):
        things = people if rng.random() < _PEOPLE_SHARE else others
        if not things or len((thing := things[rng.integers(len(things))]).points) < _LEAST_POINTS:
            continue
        angle = rng.uniform(-math.pi / 2, math.pi / 2) - cmath.phase(thing.middle)
        if rng.random() < _BESIDE_SHARE:
            angle = rng.choice((-1, 1)) * rng.uniform(*_BESIDE_M) / max(abs(thing.middle), 1)
        place = thing.middle * cmath.rect(1, angle)
        if is_free(place) and not crowded[cell_of(np.array(place))]:
            copy = _turned(thing, angle, rng)
            parts.append(copy.points)
            new_boxes += [] if copy.box is None else [copy.box]
            taken.append((place, _BESIDE_M[0]))
    return np.concatenate(parts), np.array(new_boxes).reshape(-1, 7)


def _small_things(raised: Array, cells: tuple[Array, Array], occupied: Array) -> list[_Thing]:
    """Whatever stands by itself and is at most about as wide as a person, with what is above it."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(occupied)
    small = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) <= _WIDEST_CELLS
    owners = numbers[cells]
    small &= np.bincount(owners, minlength=len(small)) >= _LEAST_POINTS
    kept = np.flatnonzero(small[owners])
    raised, owners = raised.take(kept, axis=0), owners.take(kept)
    found = (raised[owners == number] for number in np.flatnonzero(small))
    return [_Thing(points, complex(*points[:, :2].mean(axis=0)), None) for points in found]


def _turned(thing: _Thing, angle: float, rng: np.random.Generator) -> _Thing:
    """A copy that is stouter or slimmer. Some that are not people show only their top."""
    points, box, turn = thing.points.copy(), thing.box, cmath.rect(1, angle)
    factor, middle = rng.uniform(*_WIDTH_FACTORS), thing.middle * turn
    places = middle + (places_of(points) - thing.middle) * factor * turn
    points[:, 0], points[:, 1] = places.real, places.imag
    if box is not None:
        box = np.r_[
            middle.real, middle.imag, box[2], box[3:5] * factor**0.5, box[5], box[6] + angle
        ]
    elif rng.random() < _HALF_HIDDEN_SHARE:
        points = points[points[:, 2] > LEVEL_Z_M + rng.uniform(0.4, 1.3)]
    return _Thing(points, middle, box)
