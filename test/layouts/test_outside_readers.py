"""A recorded drive, opened by the readers that users have."""

import numpy as np
import pykitti
import pymap3d
import pytest
import trackeval
from plyfile import PlyData

from kitti_carla_ros.bags.reading import open_bag

FRAMES = 20


@pytest.fixture(scope="module")
def odometry(recording):
    return pykitti.odometry(str(recording / "odometry"), "00")


@pytest.fixture(scope="module")
def raw(recording):
    return pykitti.raw(str(recording / "raw"), "1970_01_01", "0000")


def test_pykitti_finds_one_drive_in_three_layouts(recording, odometry, raw):
    tracking = pykitti.tracking(str(recording / "tracking/training"), "0000")
    assert len(odometry) == len(raw) == len(tracking.velo_files) == FRAMES
    assert raw.calib.b_rgb == odometry.calib.b_rgb == pytest.approx(0.5)
    assert np.allclose(raw.calib.T_cam2_velo, odometry.calib.T_cam2_velo)
    assert [t - raw.timestamps[0] for t in raw.timestamps] == odometry.timestamps
    assert np.array_equal(tracking.get_velo(7), odometry.get_velo(7))
    assert np.array_equal(raw.get_velo(7)[:, 3], odometry.get_velo(7)[:, 3])
    assert raw.get_rgb(7) == odometry.get_rgb(7) == tracking.get_rgb(7)


def test_oxts_gives_back_the_poses_within_a_millimetre(odometry, raw):
    T_imu_cam0 = np.linalg.inv(raw.calib.T_cam0_imu)
    poses = np.array([record.T_w_imu for record in raw.oxts]) @ T_imu_cam0
    assert np.linalg.norm(odometry.poses[-1][:3, 3]) > 1
    assert np.abs(np.linalg.inv(poses[0]) @ poses - odometry.poses).max() < 1e-3


def test_azimuth_and_the_stamp_files_date_a_raw_point_within_its_slice(recording, raw):
    (folder,) = recording.glob("raw/*/*/velodyne_points")
    start, middle, end = (
        np.datetime64((folder / f"timestamps{part}.txt").read_text().splitlines()[5], "ns")
        for part in ("_start", "", "_end")
    )
    x, y = raw.get_velo(5)[:, :2].T.astype(float)
    share = 0.5 - np.arctan2(y, x) / (2 * np.pi)
    by_azimuth_s = ((start - middle).astype(int) + share * (end - start).astype(int)) / 1e9
    late_s = by_azimuth_s - np.fromfile(folder / "times/0000000005.bin", "<f4")
    ply = PlyData.read(recording / "kitti_carla/Town01/frames/frame_0005.ply")["vertex"]
    slice_s = 0.1 / len(np.unique(ply["timestamp"]))
    off_the_seam = np.abs(share - 0.5) < 0.499
    assert -2e-5 < late_s[off_the_seam].min() < late_s[off_the_seam].max() < slice_s + 2e-5


def test_pykitti_parses_the_tracks(recording):
    from pykitti.tracking import KittiTrackingLabels

    path = recording / "tracking/training/label_02/0000.txt"
    ids = {line.split()[1] for line in path.read_text().splitlines()} - {"-1"}
    assert KittiTrackingLabels(str(path), split_on_reappear=False).max_objects == len(ids) > 0


def test_trackeval_scores_the_truth_as_perfect_and_sees_a_changed_id(recording, tmp_path):
    folder = recording / "tracking/training"
    rows = [line.split() for line in (folder / "label_02/0000.txt").read_text().splitlines()]
    rows = [row for row in rows if row[2] != "DontCare"]
    renamed = [[f, str(int(i) + 70_000 * (int(f) % 2)), *rest] for f, i, *rest in rows]
    for name, tracks in (("same", rows), ("renamed", renamed)):
        (tmp_path / name / "data").mkdir(parents=True)
        (tmp_path / name / "data/0000.txt").write_text(
            "".join(" ".join(r) + " 1\n" for r in tracks)
        )
    dataset = trackeval.datasets.Kitti2DBox({"GT_FOLDER": folder, "TRACKERS_FOLDER": tmp_path})
    same, changed = (
        trackeval.metrics.CLEAR().eval_sequence(
            dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data(name, "0000"), "car")
        )
        for name in ("same", "renamed")
    )
    assert same["CLR_TP"] > 0
    assert same["MOTA"] == 1
    assert changed["IDSW"] > 0


def test_oxts_and_the_gnss_topic_agree(recording, raw):
    bag = open_bag(recording / "bag")
    fixes = [bag.decode("/kitti/gnss", message.data) for message in bag.messages(["/kitti/gnss"])]
    # Each has its own earth: a fix lies on WGS 84, and OXTS on the sphere of KITTI's projection.
    of_fixes = [
        pymap3d.geodetic2enu(f.latitude, f.longitude, f.altitude, 49, 8.4, 0) for f in fixes
    ]
    origin = raw.oxts[0].packet._replace(lat=49, lon=8.4, alt=0)
    origin_m, *of_oxts = (
        pykitti.utils.pose_from_oxts_packet(packet, np.cos(np.radians(49)))[1]
        for packet in (origin, *(record.packet for record in raw.oxts))
    )
    # A fix is taken at a sweep's end, about midway between two frames.
    between = (np.array(of_oxts[:-1]) + of_oxts[1:]) / 2 - origin_m
    assert np.linalg.norm(between[-1] - between[0]) > 1
    np.testing.assert_allclose(of_fixes[:-1], between, atol=0.015)
