import numpy as np
import pytest

from kitti_carla_ros.detection.crowns import with_crowns
from kitti_carla_ros.detection.encoding import CAR, CYCLIST, PEDESTRIAN
from kitti_carla_ros.detection.ground import LEVEL_Z_M
from kitti_carla_ros.detection.occupancy import places_of
from kitti_carla_ros.detection.vehicle_changes import Vehicle, remodelled, with_other_vehicles


def box_at(x, y, yaw, lwh=(4.0, 1.6, 1.5)):
    return np.array([x, y, LEVEL_Z_M + lwh[2] / 2, *lwh, yaw])


def filled(box, intensity=0.0):
    """Points all through the box, from a little above its bottom."""
    along, across, up = np.mgrid[-0.5:0.5:21j, -0.5:0.5:9j, 0.2:1:5j].reshape(3, -1)
    places = complex(*box[:2]) + (along * box[3] + 1j * across * box[4]) * np.exp(1j * box[6])
    z = LEVEL_Z_M + up * box[5]
    return np.c_[places.real, places.imag, z, np.full(len(z), intensity)].astype(np.float32)


def in_frame(points, box):
    """As shares of the box's sides, from its centre."""
    local = (places_of(points) - complex(*box[:2])) * np.exp(-1j * box[6])
    return np.c_[local.real, local.imag, points[:, 2] - box[2]] / box[3:6]


def inside(points, box):
    return (np.abs(in_frame(points, box)) < 0.501).all(axis=1)


def in_view(points):
    return np.abs(points[:, 1]) < points[:, 0]


def changed(points, boxes, classes, tries, seed=0):
    rng = np.random.default_rng(seed)
    return with_other_vehicles(points, np.array(boxes), np.array(classes), in_view, tries, rng)


@pytest.mark.parametrize(("kind", "vans"), [(CAR, 0.15), (CYCLIST, 0)])
def test_a_remodelled_vehicle_fills_its_box_and_stands_where_it_stood(kind, vans):
    box, rng = box_at(15, 3, 0.7), np.random.default_rng(0)
    others = [remodelled(Vehicle(filled(box), box, kind), rng) for _ in range(400)]
    for points, new, _ in others:
        shares = in_frame(points, new)
        assert shares.max(axis=0) == pytest.approx([0.5] * 3, abs=1e-4)
        assert shares.min(axis=0)[:2] == pytest.approx([-0.5] * 2, abs=1e-4)
        assert points[:, 2].min() == pytest.approx(LEVEL_Z_M + 0.3)
        assert [*new[:2], new[2] - new[5] / 2, new[6]] == pytest.approx([15, 3, LEVEL_Z_M, 0.7])
    assert np.mean([one.box[5] > 1.7 for one in others]) == pytest.approx(vans, abs=0.05)
    assert np.mean([one.points[:, 3].any() for one in others]) == pytest.approx(0.4, abs=0.07)


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_labelled_and_stand_clear_in_plain_sight(seed):
    boxes = [box_at(20, 0, 1.0), box_at(12, -3, 0, (1.7, 0.6, 1.7)), box_at(8, -6, 0, (0.6,) * 3)]
    wall = filled(box_at(8, 5, np.pi / 2, (4, 0.2, 2)), 2)  # hides from 21 to 41 degrees
    ground = np.mgrid[5:30:0.5, -20:20:0.5].reshape(2, -1).T
    ground = np.c_[ground, np.tile([LEVEL_Z_M + 0.02, 3], (len(ground), 1))].astype(np.float32)
    before = np.concatenate([*map(filled, boxes[:2]), filled(boxes[2], 2), wall, ground])
    kept = before.copy()
    points, after, classes = changed(before, boxes, [CAR, CYCLIST, PEDESTRIAN], 8, seed)
    assert np.array_equal(before, kept)
    assert np.array_equal(points[points[:, 3] == 2], before[before[:, 3] == 2])
    assert np.array_equal(after[2], boxes[2]) and len(after) == len(classes) > 5

    owners = np.array([inside(points, box) for box in after])
    assert (owners[:, points[:, 3] <= 1].sum(axis=0) == 1).all()
    for box, kind, own in list(zip(after, classes, owners, strict=True))[3:]:
        original, middle = boxes[0 if kind == CAR else 1], complex(*box[:2])
        assert own.sum() == len(filled(box)) and in_view(box[None])
        assert abs(middle) == pytest.approx(np.hypot(*original[:2]))
        aspect = original[6] - np.arctan2(original[1], original[0])
        assert box[6] - np.angle(middle) == pytest.approx(aspect)
        assert not 22 < np.angle(middle, deg=True) < 40


def test_side_views_and_places_by_a_wall_are_preferred():
    boxes = [box_at(21, 0, np.pi / 2), box_at(30, -9, -0.3)]
    bearings = np.exp(1j * np.linspace(0.3, 0.5, 100))
    wall = np.c_[22.4 * bearings.real, 22.4 * bearings.imag, np.zeros((100, 2))]
    points = np.concatenate([*map(filled, boxes), wall], dtype=np.float32)
    copies = np.vstack([changed(points, boxes, [CAR] * 2, 1, seed)[1][2:] for seed in range(100)])
    side_on = places_of(copies[np.abs(places_of(copies)) < 25])
    assert 0.75 < len(side_on) / len(copies) < 0.95
    assert np.mean(np.abs(np.angle(side_on) - 0.4) < 0.2) > 0.5  # a quarter of the free places


def test_a_box_with_no_points_stays_and_an_empty_scan_gets_nothing():
    box, nothing = box_at(20, 0, 0), np.zeros((0, 4), np.float32)
    points, boxes, classes = changed(nothing, [box], [CAR], 5)
    assert (len(points), boxes.tolist(), classes.tolist()) == (0, [box.tolist()], [CAR])
    assert len(with_crowns(nothing, 5, np.random.default_rng(0))) == 0


def test_crowns_hang_over_far_things_too_and_take_no_room():
    near, far = filled(box_at(10, 0, 0)), filled(box_at(30, 0, 0))[::9]
    before = np.concatenate([near, far])
    points = with_crowns(before, 100, np.random.default_rng(0))
    leaves = points[len(before) :]
    assert points.dtype == np.float32 and np.array_equal(points[: len(before)], before)
    assert leaves[:, 2].min() >= LEVEL_Z_M + 2 - 1e-6
    for x in 10, 30:
        assert np.mean(np.abs(places_of(leaves) - x) < 4) == pytest.approx(0.5, abs=0.15)
