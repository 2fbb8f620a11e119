"""Scans that are upside down, and real calibration files in another spelling."""

import check_damage as d
import numpy as np
import pytest

from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.check.points import _is_upside_down


def findings(folder, check):
    return [f for log in check_folder(folder).logs for f in log.findings if f.check == check]


@pytest.fixture
def real_objects(data_dir, tmp_path):
    incomplete = ["00000[3-9].txt", "000076.txt", "000[12]??.txt"]
    return d.linked_copy(data_dir / "kitti_object", tmp_path / "object", incomplete)


@pytest.mark.parametrize("factors", [(1, 1, -1, 1), (1, -1, -1, 1)], ids=["mirrored", "rolled"])
def test_real_scans_that_are_upside_down_are_a_fault(factors, real_objects):
    d.scans(lambda scan: scan * factors)(real_objects)
    (found,) = findings(real_objects, "scans")
    assert found.level == "fault" and "upside down" in found.text


def test_real_scans_tell_which_way_is_up(data_dir):
    folders = ("kitti_real_frames", "semantic_kitti_real", "kitti_odometry", "kitti_raw")
    paths = [path for name in folders for path in (data_dir / name).rglob("*.bin")]
    scans = [np.fromfile(path, "<f4").reshape(-1, 4)[:, :3] for path in paths]
    assert not any(map(_is_upside_down, scans))
    assert np.mean([_is_upside_down(scan * (1, 1, -1)) for scan in scans]) > 0.85


@pytest.mark.parametrize("height_m, ceiling_m, half_m", [(0.3, 8, 40), (1.8, 1, 20), (1.5, 1.5, 4)])
def test_a_lidar_that_looks_up_indoors_is_upright(height_m, ceiling_m, half_m):
    random = np.random.default_rng(0)
    azimuth, elevation = random.uniform(0, 7, 20_000), np.radians(random.uniform(-7, 52, 20_000))
    rays = np.c_[np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]
    walls = np.where(rays > 0, (half_m, half_m, ceiling_m), (-half_m, -half_m, -height_m))
    assert not _is_upside_down(rays * (walls / rays).min(axis=1, keepdims=True))


def test_the_imus_line_may_have_any_name(real_objects):
    d.each("*/calib/*", lambda p: p.read_text().replace("Tr_imu", "TR_imu"))(real_objects)
    assert {f.level for f in findings(real_objects, "calibration")} == {"passed"}
    assert {f.level for f in findings(real_objects, "points in boxes")} == {"passed"}


def test_boxes_outside_a_limited_field_need_no_points(real_objects):
    d.scans(lambda scan: scan[np.abs(scan[:, 1]) < 0.15 * scan[:, 0]])(real_objects)
    assert {f.level for f in findings(real_objects, "points in boxes")} == {"passed"}
