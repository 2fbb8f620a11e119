"""Draws a town from above. Matplotlib would take twenty times as long, at the end of each drive."""

import itertools
import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.kitti.images import encode_png
from kitti_carla_ros.driving.route import distances_m
from kitti_carla_ros.recorded.records import TownPlan
from kitti_carla_ros.settings.route_file import RouteFile

Colour = tuple[int, int, int]
_WIDTH, _HEIGHT, _MARGIN = 1540, 1210, 80
_TEXT, _GRID, _LANE, _SPAWN = (0, 0, 0), (236, 236, 236), (200, 200, 200), (80, 80, 80)
_ROUTE, _START, _DRIVEN, _TIE = (31, 119, 180), (44, 160, 44), (255, 127, 14), (235, 170, 170)
_SUBPIXEL_BITS = 4
_NUMBER_SIZE, _DIGIT_PX = 0.32, (7, 10)
# Where a number may stand: how far from its point, and turned how far from the point's right.
_NUMBER_PLACES = list(itertools.product(range(15, 76, 12), (0, 30, -30, 60, -60, 180, 150, -150)))


class _Map:
    """A picture that has room for the given places, with y up."""

    def __init__(self, places_map: Array) -> None:
        self.pixels = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
        low, high = places_map.min(axis=0) - 10, places_map.max(axis=0) + 10
        self._centre_map = (low + high) / 2
        self._half_px = np.array([_WIDTH, _HEIGHT]) / 2 - _MARGIN
        self._px_per_m = float((2 * self._half_px / (high - low)).min())
        self._taken = np.zeros((_HEIGHT, _WIDTH), bool)

    def px_of(self, points_map: ArrayLike) -> Array:
        offsets_m = np.asarray(points_map)[..., :2] - self._centre_map
        return np.asarray(offsets_m * (1, -1) * self._px_per_m + (_WIDTH / 2, _HEIGHT / 2))

    def line(self, points_px: ArrayLike, colour: Colour, width: int) -> None:
        fine = np.rint(np.multiply(points_px, 2**_SUBPIXEL_BITS)).astype(np.int32)
        cv2.polylines(self.pixels, [fine], False, colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def text(self, text: str, middle_px: ArrayLike, size: float, colour: Colour = _TEXT) -> None:
        text = text.encode("ascii", "backslashreplace").decode()  # all that the font has
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)
        self.take(np.asarray(middle_px), (width, height))
        x, y = np.rint(np.add(middle_px, (-width / 2, height / 2))).astype(int).tolist()
        cv2.putText(
            self.pixels, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA
        )

    def take(self, middle_px: Array, size_px: tuple[int, int], *, if_free: bool = False) -> bool:
        """Reserves a rectangle. Returns whether it did."""
        left, top = (
            max(0, round(x - size / 2)) for x, size in zip(middle_px, size_px, strict=True)
        )
        area = self._taken[top : top + size_px[1], left : left + size_px[0]]
        if if_free and area.any():
            return False
        area[:] = True
        return True

    def free_place(self, at_px: Array, yaw_deg: float, digits: int) -> Array | None:
        """The nearest place for a number beside a point, where it covers nothing."""
        for away_px, turn_deg in _NUMBER_PLACES:
            turn = math.radians(yaw_deg + turn_deg)
            middle_px = at_px + away_px * np.array([math.sin(turn), math.cos(turn)])
            if self.take(middle_px, (digits * _DIGIT_PX[0] + 3, _DIGIT_PX[1]), if_free=True):
                return np.asarray(middle_px)
        return None

    def grid(self) -> None:
        """Lines at round coordinates, about 100 pixels apart or more."""
        unit_m = 10 ** math.floor(math.log10(least_m := max(100 / self._px_per_m, 1)))
        step_m = next(n * unit_m for n in (1, 2, 5, 10) if n * unit_m >= least_m)
        low, high = (self._centre_map + side * self._half_px / self._px_per_m for side in (-1, 1))
        for axis, label_px in enumerate([(0, 18), (-35, 0)]):
            for metres in range(math.ceil(low[axis] / step_m) * step_m, int(high[axis]), step_m):
                ends_map = np.array([low, high])
                ends_map[:, axis] = metres
                self.line(ends_px := self.px_of(ends_map), _GRID, 1)
                self.text(str(metres), ends_px[0] + label_px, 0.45)
        caption = "x and y in the map frame (m), whose y is CARLA's -y"
        self.text(caption, (_WIDTH / 2, _HEIGHT - _MARGIN / 3), 0.55)


def town_picture(title: str, plan: TownPlan, route: RouteFile | None, driven_map: Array) -> bytes:
    """A PNG of the lanes and numbered spawn points, with the route and the drive."""
    first = [plan.spawn_points[number] for number in route.spawn_points] if route else []
    planned = [place[:2] for place in (*first, *(route.waypoints if route else ()))]
    route_map = np.reshape(planned + planned[:1] * bool(route and route.loop), (-1, 2))
    driven_map = driven_map[:, :2]
    places = [np.reshape(lane, (-1, 2)) for lane in plan.lanes] + [route_map, driven_map]
    picture = _Map(np.vstack(places) if any(map(len, places)) else np.zeros((1, 2)))
    picture.grid()
    picture.text(title, (_WIDTH / 4, _MARGIN / 2), 0.8)
    for lane in plan.lanes:
        picture.line(picture.px_of(lane), _LANE, 3)
    if len(route_map):
        picture.line(picture.px_of(route_map), _ROUTE, 4)
        picture.line(picture.px_of(route_map[[0, 0]]), _START, 15)
        picture.take(picture.px_of(route_map[0]), (15, 15))
        picture.text(f"planned, {distances_m(route_map)[-1]:,.0f} m", (1000, 40), 0.6, _ROUTE)
        picture.text("start", (1160, 40), 0.6, _START)
    if len(driven_map):
        picture.line(picture.px_of(driven_map), _DRIVEN, 2)
        picture.text(f"driven, {distances_m(driven_map)[-1]:,.0f} m", (1320, 40), 0.6, _DRIVEN)
    _draw_spawn_points(picture, plan)
    return encode_png(picture.pixels)


def _draw_spawn_points(picture: _Map, plan: TownPlan) -> None:
    """Arrows, each tied to its number. A number that finds no room is left out."""
    points = {n: (picture.px_of((x, y)), yaw) for n, (x, y, yaw) in plan.spawn_points.items()}
    for at, _ in points.values():
        picture.take(at, (8, 8))
    places = {n: picture.free_place(*point, len(str(n))) for n, point in points.items()}
    for number, (at, yaw_deg) in points.items():
        if (place := places[number]) is not None:
            picture.line([at, place - 6 * (place - at) / math.dist(place, at)], _TIE, 1)
        cos, sin = np.sin(np.radians([90 - yaw_deg, yaw_deg]))
        ahead, right = np.array([cos, -sin]), np.array([sin, cos])
        picture.line(
            at - 3 * ahead + np.outer((3, 0, -3), right) + np.outer((0, 7, 0), ahead), _SPAWN, 1
        )
    for number, place in places.items():
        if place is not None:
            picture.text(str(number), place, _NUMBER_SIZE)
