"""Gives a scan's cars and cyclists other bodies and paints, and copies some to other places.

Simulated ones are much alike, mostly dark, seen from an end, and have room round them. A network
that is shown only those misses a real one that is bright, tall, side-on or close to a wall.
"""

import cmath
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.encoding import CAR, CYCLIST
from kitti_carla_ros.detection.occupancy import cell_of, is_raised, occupancy, places_of, takes_room

# Factors of the length, width and height: the least, and the most.
_FACTORS = {
    CAR: ((0.9, 0.96, 0.94), (1.08, 1.05, 1.08)),
    CYCLIST: ((0.92, 0.85, 0.94), (1.15, 1.2, 1.12)),
}
_VAN_FACTORS = (1.0, 1.03, 1.15), (1.25, 1.18, 1.45)
_VAN_SHARE, _TALLEST_CAR_M = 0.15, 1.75
_WHEELS_M = 0.4  # what is lower keeps its height
_REPAINTED_SHARE, _PAINTS, _PAINT_DEVIATION = 0.4, (0.1, 0.5), 0.12
_MARGIN_M = 0.15  # mirrors and noise reach beyond a box
_LEAST_POINTS = 20
_END_ON_WEIGHT = 0.2  # being seen from the side adds up to 1
_TURNS, _TURN_RAD, _BEARINGS = 48, 1.0, 720
_MOST_HIDDEN_SHARE = 0.25
_NEIGHBOUR_CELLS, _ALONE_WEIGHT = 9, 0.002  # the share of occupied cells nearby adds to that
# Places all over a footprint, as shares of its length and width.
_FOOTPRINT = np.add.outer(np.linspace(-0.5, 0.5, 25), 1j * np.linspace(-0.5, 0.5, 11)).ravel()


class Vehicle(NamedTuple):
    points: Array
    box: Array
    kind: int

    def turned(self, angle: float) -> "Vehicle":
        """Turned about the LiDAR, so that it keeps the density and the side that it shows."""
        points, box = self.points.copy(), self.box.copy()
        for rows in points, box[None]:
            places = places_of(rows) * cmath.rect(1, angle)
            rows[:, 0], rows[:, 1] = places.real, places.imag
        box[6] += angle
        return Vehicle(points, box, self.kind)


def with_other_vehicles(
    points_level: Array,
    boxes_level: Array,
    classes: Array,
    in_view: Callable[[Array], Array],
    tries: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """The changed points, boxes and classes. The copies come last."""
    points, boxes = points_level.copy(), boxes_level.copy()
    numbers = np.flatnonzero(is_raised(points))
    raised, originals = points.take(numbers, axis=0), []
    for n in np.flatnonzero(np.isin(classes, list(_FACTORS))):
        if len(own := _within(raised, boxes_level[n], _MARGIN_M)):
            vehicle = Vehicle(raised[own], boxes_level[n], classes[n])
            points[numbers[own]], boxes[n], _ = remodelled(vehicle, rng)
            originals += [vehicle] if len(own) >= _LEAST_POINTS else []
    if not originals:
        return points, boxes, classes

    aspects = [box[6] - math.atan2(box[1], box[0]) for _, box, _ in originals]
    weights = _END_ON_WEIGHT + np.sin(aspects) ** 2
    room, copies, kept = _Room(raised, boxes, in_view), [], np.ones(len(points), bool)
    for n in rng.choice(len(originals), tries, p=weights / weights.sum()):
        if copy := room.place(remodelled(originals[n], rng), rng):
            kept[_within(points, copy.box, 0)] = False  # the ground under it
            copies.append(copy)
    return (
        np.concatenate([points.compress(kept, axis=0), *(copy.points for copy in copies)]),
        np.vstack([boxes, *(copy.box for copy in copies)]),
        np.array([*classes, *(copy.kind for copy in copies)]),
    )


def remodelled(vehicle: Vehicle, rng: np.random.Generator) -> Vehicle:
    """The vehicle at the same place, with another size and outline, and perhaps a bright paint."""
    points, box = vehicle.points.copy(), vehicle.box.copy()
    heading, bottom_m = cmath.rect(1, box[6]), box[2] - box[5] / 2
    local = (places_of(points) - complex(*box[:2])) / heading
    along, across = 2 * local.real / box[3], 2 * local.imag / box[4]
    up = ((points[:, 2] - bottom_m - _WHEELS_M) / max(box[5] - _WHEELS_M, _WHEELS_M)).clip(0, 1)
    # Its top slides, its corners get rounder, and its waist rises or sinks.
    along += rng.uniform(-0.15, 0.15) * up * (1 - along**2).clip(0)
    along *= 1 - rng.uniform(0, 0.1) * (across**2 - 0.3).clip(0, 1)
    points[:, 2] += rng.uniform(-0.12, 0.12) * np.sin(np.pi * up)

    van = vehicle.kind == CAR and box[5] < _TALLEST_CAR_M and rng.random() < _VAN_SHARE
    box[3:6] *= rng.uniform(*(_VAN_FACTORS if van else _FACTORS[vehicle.kind]))
    box[2] = bottom_m + box[5] / 2
    places = complex(*box[:2]) + (along * box[3] + 1j * across * box[4]) / 2 * heading
    points[:, 0], points[:, 1] = places.real, places.imag
    points[:, 2] += up * (box[5] - vehicle.box[5])
    if rng.random() < _REPAINTED_SHARE:
        points[:, 3] = rng.normal(rng.uniform(*_PAINTS), _PAINT_DEVIATION, len(points)).clip(0, 1)
    return Vehicle(points, box, vehicle.kind)


class _Room:
    """Where a scan has room for more vehicles."""

    def __init__(self, raised: Array, boxes: Array, in_view: Callable[[Array], Array]) -> None:
        places = places_of(raised)
        things = places[takes_room(raised)]
        self._in_view = in_view
        self._taken = occupancy(np.concatenate([things, *map(_footprint, boxes)]))
        self._neighbours = cv2.boxFilter(occupancy(places), cv2.CV_32F, (_NEIGHBOUR_CELLS,) * 2)
        self._sight_m = np.full(_BEARINGS, np.inf, np.float32)
        np.minimum.at(self._sight_m, _bearing_of(things), np.abs(things))

    def place(self, vehicle: Vehicle, rng: np.random.Generator) -> Vehicle | None:
        """Turns it to a free place in plain sight, and rather to one with things round it."""
        middle = complex(*vehicle.box[:2])
        turns = np.exp(1j * (rng.uniform(-_TURN_RAD, _TURN_RAD, _TURNS) - cmath.phase(middle)))
        middles, footprints = middle * turns, np.outer(turns, _footprint(vehicle.box))
        some = np.outer(turns, rng.choice(places_of(vehicle.points), _LEAST_POINTS))
        hidden = (self._sight_m[_bearing_of(some)] < np.abs(some)).mean(axis=1)
        cells = cell_of(footprints)
        free = ~self._taken[cells].any(axis=1) & (hidden <= _MOST_HIDDEN_SHARE)
        free &= self._in_view(np.c_[middles.real, middles.imag, np.zeros(_TURNS)])
        if not free.any():
            return None
        weights = free * (_ALONE_WEIGHT + self._neighbours[cells].mean(axis=1, dtype=float))
        n = rng.choice(_TURNS, p=weights / weights.sum())
        self._taken[cell_of(footprints[n])] = 1
        return vehicle.turned(cmath.phase(turns[n]))


def _bearing_of(places: Array) -> Array:
    return np.asarray((np.angle(places) / (2 * np.pi) * _BEARINGS).round().astype(int) % _BEARINGS)


def _footprint(box: Array) -> Array:
    length, width = box[3:5] + 2 * _MARGIN_M
    local = _FOOTPRINT.real * length + 1j * _FOOTPRINT.imag * width
    return np.asarray(complex(*box[:2]) + local * cmath.rect(1, box[6]))


def _within(points: Array, box: Array, margin_m: float) -> Array:
    """The numbers of the points that are in the box or under it."""
    half_l, half_w, half_h = (box[3:6] / 2 + margin_m).tolist()
    near = np.flatnonzero(np.abs(points[:, 0] - float(box[0])) < half_l + half_w)
    some = points.take(near, axis=0)
    local = (places_of(some) - complex(*box[:2])) * cmath.rect(1, -box[6])
    inside = (np.abs(local.real) < half_l) & (np.abs(local.imag) < half_w)
    return np.asarray(near[inside & (some[:, 2] < box[2] + half_h)])
