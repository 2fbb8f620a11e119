"""A file that a command writes is whole or absent, also when two race for its name."""

import os

import pytest
from layout_scenes import foreign, write
from plyfile import PlyData
from small_datasets import convert, found

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.datasets.files import whole_file, write_whole
from kitti_carla_ros.viewing.world_map import WorldMap


def test_of_two_maps_for_one_file_the_first_to_finish_keeps_it(tmp_path, monkeypatch, capsys):
    write(tmp_path, [foreign(index) for index in range(3)], "odometry")
    vertices = WorldMap._vertices

    def overtaken(world, frame):
        if frame == 2:
            assert main(["map", str(tmp_path), "--every", "3"]) == 0
        return vertices(world, frame)

    monkeypatch.setattr(WorldMap, "_vertices", overtaken)
    assert main(["map", str(tmp_path)]) == 1
    assert "nothing is overwritten" in capsys.readouterr().err
    assert len(PlyData.read(tmp_path / "map.ply")["vertex"].data) == 2000
    assert sorted(os.listdir(tmp_path)) == ["map.ply", "odometry"]


def test_two_writers_that_may_overwrite_do_not_mix(tmp_path):
    with whole_file(path := tmp_path / "report.html") as partial, partial.open("wb", 0) as file:
        file.write(b"the ")
        write_whole(path, b"a quicker page")
        file.write(b"slow one")
        assert path.read_bytes() == b"a quicker page"
    assert path.read_bytes() == b"the slow one" and os.listdir(tmp_path) == [path.name]


def test_a_file_system_without_links_overwrites_nothing_either(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    path = tmp_path / "model.onnx"
    with pytest.raises(KittiCarlaError, match="exists"), whole_file(path, False) as partial:
        partial.write_bytes(b"second")
        write_whole(path, b"first", overwrite=False)
    assert path.read_bytes() == b"first" and os.listdir(tmp_path) == [path.name]


def test_a_conversion_removes_what_a_killed_one_left_and_no_other_commands_file(tmp_path):
    (tmp_path / "manifest.json.0123abcd.partial").touch()
    convert(tmp_path, "odometry")
    (tmp_path / "odometry/sequences/00/velodyne/000001.bin.0123abcd.partial").touch()
    (running := tmp_path / "map.ply.0123abcd.partial").touch()
    assert "interrupted run" in found(tmp_path)[0]
    convert(tmp_path, "odometry")
    assert list(tmp_path.rglob("*.partial")) == [running] and not found(tmp_path)
