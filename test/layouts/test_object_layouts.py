import json
from functools import partial

import numpy as np
import pytest
from layout_scenes import foreign, sample, scan, thing, turning, write

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.objects import Visibility
from kitti_carla_ros.datasets.splits import split_by_stretch

straight = partial(turning, turn=1e-4)


def rows(path):
    return [line.split(" ") for line in path.read_text().splitlines()]


def label_rows(folder, index=0):
    return rows(folder / f"object/training/label_2/{index:06d}.txt")


def inside_as_a_detector_decodes_it(folder, words, points):
    """From the devkit's description alone, with the calibration read by line number."""
    calib = [np.array(row[1:], float) for row in rows(folder / "object/training/calib/000000.txt")]
    Tr = calib[4].reshape(3, 3) @ calib[5].reshape(3, 4)
    height, width, length, *bottom, rotation_y = map(float, words[8:])
    x, y, z = (points[:, :3] - np.linalg.solve(Tr[:, :3], bottom - Tr[:, 3])).T
    yaw = -rotation_y - np.pi / 2
    along, across = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
    return (abs(along) <= length / 2) & (abs(across) <= width / 2) & (z >= 0) & (z <= height)


@pytest.mark.parametrize("yaw", np.radians(np.arange(10, 360, 45)))
@pytest.mark.parametrize("roll, pitch", [(0, 0), (0.05, -0.12)])
def test_every_point_of_an_object_lies_in_its_box(tmp_path, yaw, roll, pitch):
    car = thing(7, at=(14, 3), rpy=(roll, pitch, yaw))
    motion = partial(turning, tilt=(-roll / 2, pitch / -3))
    write(tmp_path, [sample(0, [car], motion)], "object,odometry")
    own = np.fromfile(tmp_path / "odometry/sequences/00/labels/000000.label", "<u4") >> 16 == 7
    points = scan(tmp_path / "object/training/velodyne/000000.bin")[own]
    (words,) = label_rows(tmp_path)
    assert len(points) == 200
    assert inside_as_a_detector_decodes_it(tmp_path, words, points).all()
    if not pitch:
        assert words[8:11] == ["1.5100", "1.8100", "4.4100"]


@pytest.mark.parametrize(
    "blocked, own, expected",
    [
        (15, 60, ["Car", "0"]),
        (16, 60, ["Car", "1"]),
        (50, 30, ["Car", "1"]),
        (51, 30, ["Car", "2"]),
        (85, 9, ["Car", "2"]),
        (86, 1, ["DontCare", "-1"]),
        (95, 0, None),
    ],
)
def test_occlusion_follows_the_visible_share(tmp_path, blocked, own, expected):
    write(tmp_path, [sample(0, [thing(visibility=Visibility(100, blocked, own))])], "object")
    assert [[w[0], w[2]] for w in label_rows(tmp_path)] == ([expected] if expected else [])


@pytest.mark.parametrize(("own_px", "expected"), [(70, ["DontCare"]), (0, [])])
def test_a_parked_car_that_stops_no_ray_gets_no_box(tmp_path, own_px, expected):
    """Some of CARLA's are only drawn, and it still lists those that a user has hidden."""
    parked = thing(scenery=True, visibility=Visibility(100, 0, own_px))
    write(tmp_path, [sample(0, [parked], unhit=[1])], "object,nuscenes")
    assert [w[0] for w in label_rows(tmp_path)] == expected
    assert json.loads(next(tmp_path.glob("nuscenes/*val/sample_annotation.json")).read_text()) == []


def test_every_visible_vehicle_has_a_box_or_a_region_and_regions_come_last(tmp_path):
    things = [
        thing(1, at=(90, 0)),
        thing(2, at=(12, 4), scenery=True),
        thing(3, "bus", at=(30, -4)),
        thing(4, "bicycle", at=(10, -2)),
        thing(5, "bicycle", at=(10, -4), scenery=True),
        thing(6, "motorcycle", at=(20, 0)),
        thing(7, "van", at=(40, 0), visibility=None),
        thing(8, at=(-12, 0), visibility=None),
    ]
    write(tmp_path, [sample(0, things, unhit=[1])], "object")
    found = label_rows(tmp_path)
    assert [w[0] for w in found] == ["Car", "Truck", "Cyclist", "Misc", "Misc", "Van", "DontCare"]
    assert found[5][2] == "3"
    assert found[6][8:] == ["-1", "-1", "-1", "-1000", "-1000", "-1000", "-10"]


@pytest.mark.parametrize("layout", ["odometry", "object", "tracking", "raw", "kitti_carla"])
def test_a_near_pedestrian_without_points_is_remarked(tmp_path, layout):
    people = [thing(1, "pedestrian", at=(10, 1)), thing(2, "pedestrian", at=(70, 1))]
    fine = write(tmp_path / "a", [sample(0, people, unhit=[2])], layout)
    missed = write(tmp_path / "b", [sample(0, people), sample(1, people, unhit=[1])], layout)
    assert "pedestrian" not in fine
    assert "first in frame 1, the camera sees a pedestrian" in missed


def test_no_split_lists_a_frame_without_an_object(tmp_path):
    samples = [
        sample(0, [thing()]),
        sample(1),
        sample(2, [thing()], unhit=[1]),
        sample(3, [thing()]),
    ]
    remarks = write(tmp_path, samples, "object", val_share=0)
    assert label_rows(tmp_path, 1) == []
    assert (tmp_path / "object/ImageSets/train.txt").read_text() == "000000\n000003\n"
    assert (tmp_path / "object/ImageSets/test.txt").read_text() == "000000\n"
    assert "2 of 4 frames show no object" in remarks


def test_the_stride_thins_the_frames_and_the_split_keeps_its_distance(tmp_path):
    fast = partial(straight, speed=40)
    samples = [sample(i, [thing(at=(4 * i + 20, 0))], fast) for i in range(20)]
    write(tmp_path, samples, "object,odometry", object_stride=2)
    sets = {p.stem: p.read_text().split() for p in (tmp_path / "object/ImageSets").iterdir()}
    assert sets["val"] == ["000008", "000009"]
    assert sets["train"] == [f"{i:06d}" for i in range(5)]
    assert sets["trainval"] == sets["train"] + sets["val"]
    second = tmp_path / "object/training/velodyne/000001.bin"
    twin = tmp_path / "odometry/sequences/00/velodyne/000002.bin"
    assert second.read_bytes() == twin.read_bytes()


def test_a_drive_that_returns_does_not_train_on_where_it_validates():
    there_and_back = np.array([[x, 0, 0] for x in (0, 50, 100, 50, 0)], float)
    assert split_by_stretch(range(5), there_and_back, 0.2) == ([1, 2, 3], [4])


def test_a_drive_too_short_to_split_says_so(tmp_path):
    remarks = write(tmp_path, [sample(i, [thing()]) for i in range(5)], "object")
    assert len(rows(tmp_path / "object/ImageSets/train.txt")) == 5
    assert "val is empty" in remarks


def test_the_plane_is_the_road_under_a_pitched_car(tmp_path):
    write(tmp_path, [sample(0, motion=partial(straight, tilt=(0, 0.03)))], "object")
    plane = np.array(rows(tmp_path / "object/training/planes/000000.txt")[3], float)
    height = 1.7 * np.cos(0.03) - 0.3 * np.sin(0.03)
    assert plane == pytest.approx((0, -np.cos(0.03), -np.sin(0.03), height), abs=1e-4)


def test_tracks_keep_their_ids_and_grade_their_truncation(tmp_path):
    things = [thing(300), thing(9, at=(8, 5.5)), thing(5, at=(90, 0))]
    write(tmp_path, [sample(i, things, straight, [5]) for i in range(2)], "tracking", sequence=3)
    found = rows(tmp_path / "tracking/training/label_02/0003.txt")
    assert [" ".join(w[:4]) for w in found] == [
        *("0 9 Car 2", "0 300 Car 0", "0 -1 DontCare -1"),
        *("1 9 Car 2", "1 300 Car 0", "1 -1 DontCare -1"),
    ]
    assert {len(words) for words in found} == {17}


@pytest.mark.parametrize("layout", ["object", "tracking"])
def test_a_foreign_bag_goes_to_testing_and_needs_a_camera(tmp_path, layout):
    remarks = write(tmp_path, [foreign(0, poses=False, cameras=["left"])], layout)
    assert "under testing" in remarks
    assert len(list((tmp_path / layout / "testing").rglob("*.png"))) == 1
    assert not (tmp_path / layout / "training").exists()
    with pytest.raises(KittiCarlaError, match="needs a left camera"):
        write(tmp_path / "blind", [foreign(0)], layout)
