"""The picture of a town's spawn points."""

import itertools

import numpy as np

from kitti_carla_ros.recorded.records import TownPlan
from kitti_carla_ros.recorded.town_picture import _Map, town_picture


def test_numbers_on_a_road_of_five_lanes_cover_none_of_each_other(monkeypatch):
    written = {}
    monkeypatch.setattr(
        _Map, "text", lambda _, text, middle, *style: written.update({text: middle})
    )
    places = itertools.product(range(400, 600, 15), np.arange(5) * 3.5)
    points = {number: (x, y, 0) for number, (x, y) in enumerate(places, 101)}
    plan = TownPlan(lanes=[[(0, 0), (1000, 0)]], spawn_points=points)
    town_picture("motorway", plan, None, np.empty((0, 3)))
    for a, b in itertools.combinations((written[str(number)] for number in points), 2):
        assert abs(a[0] - b[0]) >= 21 or abs(a[1] - b[1]) >= 9
