"""The score's arithmetic, and the inertial sensors', on motion that is known in closed form."""

import json

import numpy as np
import pymap3d
import pytest
from evo.tools import file_interface
from live_motion import integrated_error_m, motion_at, pose_at
from scipy.spatial.transform import Rotation

from kitti_carla_ros.bags.cdr import decode_fix
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, invert, pose_matrix, quat_xyzw_of
from kitti_carla_ros.metrics.odometry import distances_m
from kitti_carla_ros.metrics.odometry_score import REACH_NS, Score, T_base_of
from kitti_carla_ros.sensors.base import Observation
from kitti_carla_ros.sensors.gnss import GnssSettings
from kitti_carla_ros.sensors.imu import IdealImu, ImuErrors
from kitti_carla_ros.settings.drive import Settings

T_BASE_BODY = pose_matrix((1.0, -0.5, 1.7)) @ T_BODY_OPTICAL
T_ORIGIN_MAP = pose_matrix((40, -7, 3), Rotation.from_euler("xyz", (0.3, 0.2, 2)).as_quat())
STILL = (0, 0, 0, 0, 0, 0, 1)


def flat(T):
    return [*T[:3, 3], *quat_xyzw_of(T)]


@pytest.fixture(scope="module")
def truth():
    return {ms * 10**6: flat(pose_at(ms / 1000)) for ms in range(0, 20_000, 10)}


def scored(truth, T_base_body=T_BASE_BODY, late_ns=0, until_s=19):
    score = Score()
    for stamp_ns in range(95_000_000, until_s * 10**9, 100_000_000):
        estimate = T_ORIGIN_MAP @ pose_at(stamp_ns / 1e9) @ T_BASE_BODY
        score.add_estimate(stamp_ns + late_ns, flat(estimate))
    for stamp_ns, pose in truth.items():
        score.add_truth(stamp_ns, pose)
    return score, score.pair(T_base_body)


def test_the_truth_in_another_frame_and_between_ticks_scores_zero(truth):
    score, path = scored(truth)
    figures = score.figures()
    assert figures["distance_m"] > 200 and figures["poses"] == 190
    assert max(figures[k] for k in ("translation_percent", "rotation_deg_per_100m", "ate_m")) < 1e-3
    np.testing.assert_allclose(path[-1][1], pose_at(path[-1][0] / 1e9), atol=1e-3)


@pytest.mark.parametrize("mistake", [{"late_ns": -90_000_000}, {"T_base_body": T_BODY_OPTICAL}])
def test_the_wrong_instant_or_frame_would_show(truth, mistake):
    assert scored(truth, **mistake)[0].figures()["translation_percent"] > 0.1


def test_evo_reads_both_forms_alike(truth, tmp_path):
    score, _ = scored(truth, late_ns=50_000_000)
    score.write(tmp_path, None, {}, "")
    for name, poses in zip(("truth", "estimate"), score.trajectories(), strict=True):
        tum = file_interface.read_tum_trajectory_file(tmp_path / f"{name}_tum.txt")
        kitti = file_interface.read_kitti_poses_file(tmp_path / f"{name}_kitti.txt")
        np.testing.assert_allclose([tum.poses_se3, kitti.poses_se3], [poses, poses], atol=1e-8)
        assert tum.timestamps[0] == 0.145 and np.allclose(poses[0], np.eye(4))


@pytest.mark.parametrize(
    ("deskew", "bound", "words"),
    [("own", False, "itself"), ("exact", True, "UPPER BOUND"), (None, None, "left to the estim")],
)
def test_a_result_says_who_de_skewed_and_how_it_aligned(truth, tmp_path, deskew, bound, words):
    said = scored(truth, until_s=20)[0].write(tmp_path, deskew, {}, "")
    assert words in said and "aligned at the first pose" in said and "partial" not in said
    known = {"deskew": deskew, "upper_bound": bound, "alignment": "first_pose", "partial": False}
    assert json.loads((tmp_path / "score.json").read_text()).items() >= known.items()


def test_an_estimator_that_died_is_marked_partial(truth, tmp_path):
    score, _ = scored(truth, until_s=5)
    said, stored = score.write(tmp_path, "own", {}, ""), (tmp_path / "score.json").read_text()
    way_m = distances_m(np.array([pose_at(ms / 1000) for ms in range(0, 20_000, 100)]))
    assert json.loads(stored)["coverage"] == pytest.approx(way_m[50] / way_m[-1], abs=0.01)
    assert json.loads(stored)["partial"] and "(partial: " in said


def test_poses_on_another_clock_get_no_score(truth, tmp_path):
    with pytest.raises(KittiCarlaError, match=r"clocks disagree.* \+1\.00\d s .*Mend it"):
        scored(truth, late_ns=-(10**9))[0].write(tmp_path, None, {}, "Mend it.")
    assert (tmp_path / "estimate_tum.txt").exists() and not (tmp_path / "score.json").exists()


def test_what_cannot_be_scored_is_counted():
    score = Score()
    for stamp_ns in (100, 200, 300):
        score.add_truth(stamp_ns, STILL)
    for stamp_ns in (50, 1_800_000_000 * 10**9, 150, 150, 300, 301):
        score.add_estimate(stamp_ns, STILL)
    score.add_estimate(400, (np.nan, *STILL[1:]))
    score.add_estimate(400, (0,) * 7)
    score.pair(np.eye(4))
    score.finish()
    assert score.stamps_ns == [150, 300]
    assert score.skipped == {
        "stamped outside the drive": 3,
        "not after the one before": 1,
        "not a pose": 2,
    }


def test_an_endless_drive_forgets_only_what_is_out_of_reach():
    score = Score()
    for stamp_ns in range(0, 10 * REACH_NS + 1, REACH_NS // 4):
        score.add_truth(stamp_ns, STILL)
    for stamp_ns in (REACH_NS, 9 * REACH_NS):
        score.add_estimate(stamp_ns, STILL)
    assert [stamp_ns for stamp_ns, _ in score.pair(np.eye(4))] == [9 * REACH_NS]


def test_frames_are_found_above_and_below_base_link():
    links = {
        "base_link": ("footprint", T_ORIGIN_MAP),
        "lens": ("base_link", T_BASE_BODY),
        "a": ("b", np.eye(4)),
        "b": ("a", np.eye(4)),
    }
    np.testing.assert_allclose(T_base_of("lens", links), T_BASE_BODY, atol=1e-12)
    np.testing.assert_allclose(T_base_of("footprint", links), invert(T_ORIGIN_MAP), atol=1e-12)
    assert T_base_of("a", links) is None and T_base_of("body", links) is None


def readings(settings, motion_of, ticks):
    imu = settings.rig.imus["imu"]
    ideal, errors = IdealImu(imu), ImuErrors(imu.model, [settings.sensor_seed])
    found = (ideal.until(ms * 10**6, motion_of(ms / 1000)) for ms in range(ticks + 1))
    return [errors.add(reading.values) for some in found for reading in some]


def test_the_imu_integrates_back_to_the_motion():
    found = readings(Settings(), motion_at, 5000)
    assert len(found) == 1000
    assert integrated_error_m(motion_at(0), found, 0.005, motion_at(5).position_map) < 0.005


def test_noise_and_bias_are_as_set_and_seeded():
    imu = {"accel_noise_mps2": 0.1, "gyro_noise_radps": 0.01, "accel_bias_mps2": 1.0}
    parked = motion_at(0)._replace(quat_xyzw=STILL[3:], velocity_base=(0, 0, 0))
    clean = np.array(readings(Settings(), lambda _: parked, 50))
    np.testing.assert_allclose(clean, np.broadcast_to([(0, 0, 0), (0, 0, 9.81)], clean.shape))
    first, again, other = (
        np.array(readings(Settings(imu=imu, seed=seed), lambda _: parked, 5000)) - clean[0]
        for seed in (1, 1, 2)
    )
    np.testing.assert_allclose(first.std(axis=0), [[0.01] * 3, [0.1] * 3], rtol=0.1)
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert (
        np.abs(first[:, 0].mean(axis=0)).max() < 0.002 < 0.1 < abs(first[:, 1].mean(axis=0)).max()
    )


def test_gnss_is_the_position_with_the_noise_asked_for():
    motion = motion_at(3)

    def fixes(noise_m, count):
        encode = GnssSettings(noise_m=noise_m).encoder("gnss", Settings().rig.geometry, 0)
        seen = Observation(0, motion, {}, {}, ends_sweep=True)
        return np.array([decode_fix(data)[1] for _ in range(count) for _, data in encode(seen)])

    (exact,) = fixes(0, 1)
    assert pymap3d.geodetic2enu(*exact, 49, 8.4, 0) == pytest.approx(motion.position_map, abs=1e-6)
    errors = fixes(2.0, 1000) - exact
    metres_per_unit = (111_319, 111_319 * np.cos(np.radians(49)), 1)
    np.testing.assert_allclose((errors * metres_per_unit).std(axis=0), 2, rtol=0.1)
