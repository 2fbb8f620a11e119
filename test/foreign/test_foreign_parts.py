"""--start, --end and --every."""

import numpy as np
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import EPOCH_NS, SWEEP_NS, Converted, add_camera, drive

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.convert import convert_bag
from kitti_carla_ros.core.errors import KittiCarlaError

WRITERS = {
    "mcap": lambda bag, folder: bag.write_mcap(folder / "in.mcap", chunk_size=20_000),
    "sqlite": lambda bag, folder: bag.write_bag(folder / "in"),
    "ros1": lambda bag, folder: bag.write_bag(folder / "in.bag"),
}


def long_drive(folder, container="mcap"):
    bag = drive(80, ros1=container == "ros1")
    # Its static transform is logged at 1 ns; a recorder logs it first.
    bag.messages[0] = (*bag.messages[0][:2], bag.messages[1][2], bag.messages[0][3])
    add_camera(bag, range(80))
    first_ns = bag.messages[0][2]
    bag.messages = [
        (t, kind, max(log_ns, first_ns), data) for t, kind, log_ns, data in bag.messages
    ]
    return WRITERS[container](bag, folder)


@pytest.mark.parametrize("container", WRITERS)
def test_a_part_holds_the_frames_of_the_whole(container, tmp_path):
    path = long_drive(tmp_path, container)
    whole = Converted(path, tmp_path / "whole")
    part = Converted(path, tmp_path / "part", start=4, end=5, every=3)
    assert part.reasons == [] and np.allclose(part.times, [0, 0.3, 0.6, 0.9])
    for index, frame in enumerate(range(40, 50, 3)):
        assert np.array_equal(part.scans[index], whole.scans[frame])
        assert (
            part.files("image_2")[index].read_bytes() == whole.files("image_2")[frame].read_bytes()
        )
    assert part.wall_error_m(40 * SWEEP_NS + SWEEP_NS // 2) < 1e-3


def test_chunks_outside_the_part_are_not_read(tmp_path):
    path = long_drive(tmp_path)
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(KittiCarlaError, match="damaged"):
        list((bag := open_bag(path)).messages(bag.topics))
    assert convert_bag(path, tmp_path / "out", end=1)["frames_written"] == 10


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"start": 100}, "count seconds from the bag's start"),
        ({"start": 3, "end": 2}, "--end must be later"),
        ({"every": 0}, "every"),
    ],
)
def test_a_part_that_is_not_there_is_refused(flags, words, tmp_path):
    with pytest.raises(KittiCarlaError, match=words):
        convert_bag(long_drive(tmp_path), tmp_path / "out", **flags)


def test_another_part_is_not_added_to_a_folder(tmp_path):
    path = long_drive(tmp_path)
    convert_bag(path, tmp_path / "out", end=1)
    with pytest.raises(KittiCarlaError, match="other choices"):
        convert_bag(path, tmp_path / "out", start=1, end=2)


def test_part_of_a_recording(recording, tmp_path):
    flags = {"start": 0.5, "end": 1.5, "every": 4, "layouts": "odometry"}
    manifest = convert_bag(recording / "bag", tmp_path, **flags)
    assert (manifest["frames_written"], manifest["gaps"]) == (3, [])
    for index, frame in enumerate((5, 9, 13)):
        ours, whole = (
            (root / f"odometry/sequences/00/velodyne/{number:06d}.bin").read_bytes()
            for root, number in ((tmp_path, index), (recording, frame))
        )
        assert ours == whole


@pytest.mark.parametrize("usual, peak", [(100, 2000), (0.5, 200), (100, -50)])
def test_every_part_has_the_whole_bags_intensity_scale(usual, peak, tmp_path):
    bag = Recording()
    for index in range(80):
        intensity = np.array([usual, peak if index == 77 else usual], "f4")
        bag.cloud(
            EPOCH_NS + index * SWEEP_NS, packed(xyz(np.eye(3)[:2]) | {"intensity": intensity})
        )
    parts = ({}, {"end": 1}, {"start": 6})
    values = {
        Converted(bag, tmp_path / str(n), **part).scans[0][0, 3] for n, part in enumerate(parts)
    }
    assert len(values) == 1
