import math

import numpy as np
import pytest
from layout_scenes import CALIBRATION

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, read_calibration
from kitti_carla_ros.datasets.kitti.images import read_image
from kitti_carla_ros.datasets.kitti.labels import (
    Label,
    label_from_box,
    labels_text,
    read_labels,
    with_projection,
    wrap_angle,
)
from kitti_carla_ros.datasets.kitti.scans import read_scan

RIG = KittiCalibration.of(CALIBRATION)
SIZE = CALIBRATION.image_size_wh


def test_a_car_ahead_on_the_left_has_the_label_worked_out_by_hand():
    label = label_from_box("Car", (10.3, 2, -1.05, 4, 2, 1.5, 0), RIG, SIZE)
    assert label.location_cam0 == pytest.approx((-2, 1.7, 10))
    assert label.size_hwl == (1.5, 2, 4)
    assert label.rotation_y == pytest.approx(-math.pi / 2)
    assert label.alpha == pytest.approx(-math.pi / 2 + math.atan(0.2))
    f = CALIBRATION.P_left[0, 0]
    by_hand = (159.5 - f * 3 / 8, 99.5 + f * 0.2 / 12, 159.5 - f / 12, 99.5 + f * 1.7 / 8)
    assert label.box_2d == pytest.approx(by_hand)
    assert label.truncated == pytest.approx(0)


@pytest.mark.parametrize("yaw", np.arange(-3, 3.1, 0.75))
def test_a_box_survives_its_line(tmp_path, yaw):
    box = (20, -3, -1, 4.2, 1.8, 1.5, yaw)
    (tmp_path / "a.txt").write_text(label_from_box("Car", box, RIG, SIZE, score=0.25).line(6))
    (label,) = read_labels(tmp_path / "a.txt")
    assert label.box_lidar(RIG) == pytest.approx(box, abs=1e-5)
    assert label.score == 0.25


def test_a_lorry_that_reaches_behind_the_camera_stays_on_its_own_side():
    label = label_from_box("Truck", (2, 2.5, 0, 12, 2.4, 3.4, 0), RIG, SIZE)
    assert label.box_2d[0] == 0
    assert label.box_2d[2] == pytest.approx(159.5 - CALIBRATION.P_left[0, 0] * 1.3 / 7.7)
    assert label.truncated > 0.9


@pytest.mark.parametrize("x, y", [(-10, 0), (5, 30)])
def test_a_box_outside_the_image_has_no_label(x, y):
    assert label_from_box("Car", (x, y, -1, 4, 2, 1.5, 0), RIG, SIZE) is None


def test_labels_read_alike_however_they_were_saved(tmp_path):
    labels = [Label("DontCare", box_2d=(1, 2, 3, 4)), Label("Car", 0.5, 1, 0.25, (1, 2, 3, 4))]
    text = labels_text(labels)
    (tmp_path / "a.txt").write_bytes(("\ufeff" + text + "\n").replace("\n", " \r\n").encode())
    assert read_labels(tmp_path / "a.txt") == labels[::-1]


def test_a_bad_line_is_named(tmp_path):
    (tmp_path / "a.txt").write_text("\nCar 0 0 0\n")
    with pytest.raises(KittiCarlaError, match="line 2"):
        read_labels(tmp_path / "a.txt")


def test_a_cut_scan_is_refused(tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(40))
    with pytest.raises(KittiCarlaError, match="cut short"):
        read_scan(tmp_path / "a.bin")


def test_every_spelling_of_a_calibration_reads_alike(tmp_path):
    tracking = RIG.object_text().replace("R0_rect:", "R_rect")
    tracking = tracking.replace("velo_to_cam:", "velo_cam").replace("imu_to_velo:", "imu_velo")
    for text in (RIG.object_text(), RIG.odometry_text(), tracking.replace("\n", "  \r\n")):
        (tmp_path / "calib.txt").write_text(text)
        read = read_calibration(tmp_path / "calib.txt")
        assert np.allclose(read.T_cam0_lidar, RIG.T_cam0_lidar)
        assert np.allclose(read.P_right, RIG.P_right)
    assert np.allclose(read.T_lidar_imu, RIG.T_lidar_imu)


def test_real_raw_and_object_calibrations_of_one_day_agree(data_dir):
    raw = read_calibration(data_dir / "kitti_raw/2011_09_26")
    other = read_calibration(data_dir / "kitti_object/training/calib/000001.txt")
    assert np.allclose(raw.T_cam0_lidar, other.T_cam0_lidar)
    assert np.allclose(raw.P_left, other.P_left)


def test_real_labels_follow_from_their_3d_boxes(data_dir):
    folder = data_dir / "kitti_object/training"
    # Each day has its own focal length and image size.
    sizes = {
        read_calibration(folder / f"calib/{p.stem}.txt").P_left[0, 0]: read_image(p).shape[1::-1]
        for p in (folder / "image_2").iterdir()
    }
    alpha, truncation, edges = [], [], {"Car": [], "Pedestrian": []}
    for path in (folder / "label_2").iterdir():
        P = read_calibration(folder / "calib" / path.name).P_left
        for real in (label for label in read_labels(path) if label.type != "DontCare"):
            ours = with_projection(real, P, sizes.get(P[0, 0], (1242, 375)))
            alpha.append(abs(wrap_angle(ours.alpha - real.alpha)))
            truncation.append(abs(ours.truncated - real.truncated))
            edges.get(real.type, []).extend(np.abs(np.subtract(ours.box_2d, real.box_2d)))
    assert len(alpha) == 58
    assert round(max(alpha), 3) <= 0.033
    assert max(truncation) <= 0.02
    assert np.median(edges["Car"]) <= 0.5
    assert np.median(edges["Pedestrian"]) <= 10
