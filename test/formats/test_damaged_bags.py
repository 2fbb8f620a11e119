"""Whatever happens to our own bag, the result is the right data, a listed gap or a refusal."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from drives import record, small

from kitti_carla_ros import KittiCarlaError, convert_bag
from kitti_carla_ros.check.folder import check_folder

FRAMES = 6
SEQUENCE = "odometry/sequences/00"


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "compressed"])
def drive(request, tmp_path_factory):
    settings = small(frames=FRAMES, bag={"compress": request.param})
    return record(tmp_path_factory.mktemp("drive") / "out", settings)


def damaged(data, random):
    # The file's two ends hold its structure, and would seldom be hit by chance.
    places = random.integers([0, 0, len(data) - 4000], [len(data), 4000, len(data)])
    at, size = random.choice(places, p=(0.6, 0.1, 0.3)), random.choice([1, 512, 65536])
    before, hit, after = data[:at], data[at : at + size], data[at + size :]
    flipped = bytes([hit[0] ^ 1 << random.integers(8)]) + hit[1:]
    instead = (flipped, bytes(len(hit)), random.bytes(len(hit)), b"", hit + hit)
    kind = random.integers(len(instead) + 1)
    return before + instead[kind] + after if kind < len(instead) else before


def frames_of(out):
    """Each frame's scan, images and point labels."""
    folders = ("velodyne", "image_2", "image_3", "labels")
    streams = [sorted((out / SEQUENCE / name).iterdir()) for name in folders]
    return [tuple(map(Path.read_bytes, paths)) for paths in zip(*streams, strict=True)]


def test_random_damage_is_never_silent(drive, tmp_path):
    data, right = (drive / "bag/bag.mcap").read_bytes(), frames_of(drive)
    poses = (drive / "odometry/poses/00.txt").read_text().splitlines()
    endings = set()
    for seed in range(60):
        bag, out = tmp_path / "bag.mcap", tmp_path / "out"
        shutil.rmtree(out, ignore_errors=True)
        bag.write_bytes(damaged(data, np.random.default_rng(seed)))
        try:
            manifest = convert_bag(bag, out)
        except KittiCarlaError:
            endings.add("refused")
            continue
        found = frames_of(out)
        assert found == right[: len(found)], seed
        assert (out / "odometry/poses/00.txt").read_text().splitlines() == poses[: len(found)], seed
        assert len(found) == FRAMES or manifest["gaps"] or manifest["outcome"] != "complete", seed
        endings.add("whole" if len(found) == FRAMES else "shorter")
    assert endings == {"refused", "whole", "shorter"}


def test_half_a_bag_and_the_whole_one_never_share_a_folder(drive, tmp_path):
    data, half = (drive / "bag/bag.mcap").read_bytes(), tmp_path / "half.mcap"
    half.write_bytes(data[: len(data) * 2 // 3])
    assert 0 < convert_bag(half, tmp_path / "out")["frames_written"] < FRAMES
    for layouts in ("odometry", "raw"):
        with pytest.raises(KittiCarlaError, match="cut off"):
            convert_bag(drive / "bag", tmp_path / "out", layouts=layouts)


def faults_of(folder):
    found = (finding for log in check_folder(folder).logs for finding in log.problems)
    return "\n".join(finding.text for finding in found if finding.level == "fault")


@pytest.mark.parametrize("lost", ["velodyne/*", "image_3/*", "labels/000005.*", "poses.txt"])
def test_lost_files_are_found_and_restored(drive, tmp_path, lost):
    out = shutil.copytree(drive, tmp_path / "out")
    for path in list((out / SEQUENCE).glob(lost)):
        path.unlink()
    assert "restores lost files" in faults_of(out)
    convert_bag(out / "bag", out)
    assert not faults_of(out) and frames_of(out) == frames_of(drive)


@pytest.mark.parametrize("file", ["velodyne/000004.bin", "image_2/000001.png"])
def test_one_changed_byte_in_a_dataset_is_found(drive, tmp_path, file):
    path = shutil.copytree(drive, tmp_path / "out") / SEQUENCE / file
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    assert "has changed since it was written" in faults_of(tmp_path / "out")
