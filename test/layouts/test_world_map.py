import dataclasses
import tracemalloc

import numpy as np
import pytest
from layout_scenes import foreign, sample, thing, write
from plyfile import PlyData

from kitti_carla_ros.cli.main import main


def vertices(path):
    return PlyData.read(path)["vertex"].data


def test_a_wall_seen_through_a_turn_is_flat_and_coloured_by_class(tmp_path):
    write(tmp_path, [sample(i, [thing(5)]) for i in range(0, 20, 4)], "odometry")
    assert main(["map", str(tmp_path)]) == 0
    points = vertices(tmp_path / "map.ply")
    assert len(points) == 5 * 2200
    wall = points[points["semantic"] == 50]
    # The first camera instant is 0.01 rad into the turn.
    assert np.ptp(wall["x"] * np.cos(0.01) - wall["y"] * np.sin(0.01)) < 1e-3
    car = points[points["instance"] == 5]
    assert set(car[["red", "green", "blue"]].tolist()) == {(0, 0, 142)}


def test_points_behind_the_car_take_their_colour_from_an_earlier_image(tmp_path):
    image = np.zeros((200, 320, 3), np.uint8)
    image[:, :160, 0] = image[:, 160:, 2] = 255
    samples = [dataclasses.replace(foreign(i), images={"left": image}) for i in (0, 30)]
    write(tmp_path, samples, "odometry")
    assert main(["map", str(tmp_path / "odometry/sequences/00"), "--out", f"{tmp_path}/m.ply"]) == 0
    later = vertices(tmp_path / "m.ply")[2000:]
    passed = later[(later["x"] > 12) & (later["x"] < 18) & (later["y"] > 1)]
    never_seen = later[later["x"] < -5]
    assert set(passed[["red", "green", "blue"]].tolist()) == {(255, 0, 0)}
    assert (never_seen["red"] == never_seen["blue"]).all()


def test_memory_does_not_grow_with_the_drive(tmp_path):
    write(tmp_path, [foreign(i) for i in range(60)], "odometry")
    main(["map", str(tmp_path), "--every", "30", "--out", f"{tmp_path}/thin.ply"])
    assert len(vertices(tmp_path / "thin.ply")) == 4000
    tracemalloc.start()
    main(["map", str(tmp_path)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "map.ply").stat().st_size / 4


@pytest.mark.parametrize(
    "poses, words, message",
    [
        (False, [], "has no poses"),
        (True, ["--colour", "class"], "use reflectance"),
        (True, ["--every", "0"], "1 or more"),
        (True, ["--out", "odometry/poses/00.txt"], "nothing is overwritten"),
    ],
)
def test_what_cannot_be_mapped_is_refused(tmp_path, monkeypatch, capsys, poses, words, message):
    write(tmp_path, [foreign(0, poses)], "odometry")
    monkeypatch.chdir(tmp_path)
    assert main(["map", ".", *words]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("map*"))
