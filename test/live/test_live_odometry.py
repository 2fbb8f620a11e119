"""Estimators on our sweeps and IMU, and the scorer on theirs."""

import json
import time

import numpy as np
import pytest
from drives import Run, record, small, write_settings
from live_graph import FRAMES, stamp_ms, type_named
from live_motion import integrated_error_m
from scipy.linalg import expm, logm

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.ros.displays import pose_message
from kitti_carla_ros.ros.runtime import header_at, transient_local_qos

TRUTH = "/kitti/ground_truth/odometry"
SWEEPS = 160


@pytest.fixture(scope="module")
def long_drive(tmp_path_factory):
    """Over 100 m, the least that has a drift. benchmarks/odometry_experiment.py goes further."""
    settings = small(
        frames=SWEEPS,
        layouts="none",
        lidar={"channels": 64, "points_per_second": 640_000},
        cameras={"enabled": False},
        ego={"speed_kmh": 45, "obey_lights": False},
    )
    return record(tmp_path_factory.mktemp("long") / "drive", settings)


def motions_of(drive):
    rows = (cdr.decode_odometry(m.data) for m in open_bag(drive / "bag").messages([TRUTH]))
    return {ns // 10**6: Motion(v[:3], v[3:7], v[7:10], v[10:]) for ns, v in rows}


def test_the_recorded_imu_stays_within_10_cm_for_5_s(long_drive):
    bag, truth = open_bag(long_drive / "bag"), motions_of(long_drive)
    imu = [bag.decode("/kitti/imu", message.data) for message in bag.messages(["/kitti/imu"])]
    for start_ms in range(1000, 12_000, 2000):
        readings = [
            [(v.x, v.y, v.z) for v in (reading.angular_velocity, reading.linear_acceleration)]
            for reading in imu
            if start_ms < stamp_ms(reading) < start_ms + 5000
        ]
        end = truth[start_ms + 5000].position_map
        assert integrated_error_m(truth[start_ms], readings, 0.005, end) < 0.1


def test_kiss_icp_is_scored_live_over_dds(long_drive, tmp_path, graph, capsys):
    pytest.importorskip("kiss_icp")
    drifts = graph.collect("std_msgs/Float64", "/kitti/estimate/drift_percent")
    out = tmp_path / "score"
    with Run(tmp_path / "log", "odometry", "--bag", long_drive, "--out", out) as run:
        assert run.wait() == 0, run.output
    score = json.loads((out / "score.json").read_text())
    assert (score["poses"], score["sweeps"], score["skipped"]) == (SWEEPS, SWEEPS, {})
    assert score["translation_percent"] < 1 and 0 < drifts[-1].data < 1
    files = [str(out / f"{name}_kitti.txt") for name in ("truth", "estimate")]
    assert main(["evaluate", "odometry", *files, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    for name in ("translation_percent", "rotation_deg_per_100m", "ate_m"):
        assert figures[name] == pytest.approx(score[name], rel=1e-4)


def test_rko_lio_tracks_the_raw_sweeps_and_the_imu(long_drive):
    pytest.importorskip("rko_lio")
    from odometry_experiment import run_estimators

    figures = run_estimators(long_drive / "bag", ["rko_lio"])["rko_lio"].figures()
    assert figures["poses"] == SWEEPS and figures["translation_percent"] < 1


@pytest.mark.parametrize(("deskew", "after_ns"), [("exact", 0), ("own", 90e6), ("none", 45e6)])
def test_kiss_icps_pose_is_stamped_with_the_instant_it_means(deskew, after_ns):
    pytest.importorskip("kiss_icp")
    from kitti_carla_ros.core.sweep import RAW_POINT
    from kitti_carla_ros.estimators.kiss_odometry import KissOdometry

    points = np.zeros(10, RAW_POINT)
    points["x"], points["time"] = np.arange(5, 15), np.arange(10) / 100
    assert KissOdometry(deskew).register(10**9, points)[0] == 10**9 + after_ns


class Oracle:
    """Answers as upstream's KISS-ICP does, with the sweep's start on the pose at its end."""

    def __init__(self, graph, drive, frame, delay_s=0.0, clock_ms=0):
        self._truth, self._frame = motions_of(drive), frame
        self._delay_s, self._clock_ms = delay_s, clock_ms
        self._odometry = type_named("nav_msgs/Odometry")
        topic = "/kitti/velodyne/points_raw"
        # With room for two sweeps, it would miss most of them if nobody waited.
        graph.node.create_subscription(type_named("sensor_msgs/PointCloud2"), topic, self._on, 2)
        self._publisher = graph.node.create_publisher(self._odometry, "/mine", 10)

    def _pose_at(self, ms):
        """Between two true poses, or beyond the last two."""
        before = min(int(ms), max(self._truth) - 1)
        first, second = (pose_matrix(*self._truth[before + n][:2]) for n in (0, 1))
        return first @ expm((ms - before) * logm(np.linalg.inv(first) @ second).real)

    def _on(self, cloud):
        from sensor_msgs_py.point_cloud2 import read_points

        time.sleep(self._delay_s)
        last_ms = round(1000 * float(read_points(cloud)["time"].max()), 3)
        T_map_base = self._pose_at(stamp_ms(cloud) + last_ms)
        T_base_body = pose_matrix((0.3, -0.5, 1.7)) @ T_BODY_OPTICAL
        T = pose_matrix((5, 6, 7), (0.5, 0.5, 0.5, 0.5)) @ T_map_base @ T_base_body
        header = header_at((stamp_ms(cloud) + self._clock_ms) * 10**6, "my_odom")
        estimate = self._odometry(header=header, child_frame_id=self._frame)
        estimate.pose.pose = pose_message(T[:3, 3], quat_xyzw_of(T))
        self._publisher.publish(estimate)


def scoring(drive, tmp_path, *flags):
    words = "--bag", drive, "--out", tmp_path / "score", "--estimate", "/mine", "--pose-at", "end"
    return Run(tmp_path / "log", "odometry", *words, *flags)


def test_the_truth_in_a_users_frame_and_at_another_instant_scores_zero(long_drive, tmp_path, graph):
    Oracle(graph, long_drive, "my_lens")
    message, link = type_named("tf2_msgs/TFMessage"), type_named("geometry_msgs/TransformStamped")
    mine = link(header=header_at(0, "velodyne"), child_frame_id="my_lens")
    at, turn = mine.transform.translation, mine.transform.rotation
    (at.x, at.y, at.z), (turn.x, turn.y, turn.z, turn.w) = (0.3, -0.5, -0.1), (-0.5, 0.5, -0.5, 0.5)
    false_rig = link(header=header_at(0, "base_link"), child_frame_id="velodyne")
    static = graph.node.create_publisher(message, "/tf_static", transient_local_qos(1))
    static.publish(message(transforms=[mine, false_rig]))
    with scoring(long_drive, tmp_path) as run:
        assert run.wait() == 0, run.output
    score = json.loads((tmp_path / "score/score.json").read_text())
    assert score["distance_m"] > 100 and score["body_frame"] == "my_lens"
    assert max(score[k] for k in ("translation_percent", "rotation_deg_per_100m", "ate_m")) < 1e-5


def test_in_lock_step_a_slow_estimator_sees_every_sweep(rig_drive, tmp_path, graph):
    Oracle(graph, rig_drive, "body", delay_s=0.15)
    with scoring(rig_drive, tmp_path, "--body-frame", "camera_right_optical") as run:
        assert run.wait() == 0, run.output
    score = json.loads((tmp_path / "score/score.json").read_text())
    # Within a millisecond the oracle moves on an arc, and the scorer on its chord.
    assert score["poses"] == FRAMES and score["ate_m"] < 1e-7


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        ({"frame": "body"}, "`body_frame`"),
        ({"frame": "velodyne", "clock_ms": 1_800_000_000_000}, "use_sim_time"),
    ],
)
def test_poses_that_cannot_be_scored_fail_the_run(rig_drive, tmp_path, graph, oracle, message):
    Oracle(graph, rig_drive, **oracle)
    with scoring(rig_drive, tmp_path) as run:
        assert run.wait() == 1 and message in run.output, run.output
    assert not (tmp_path / "score/score.json").exists()


def test_ctrl_c_ends_a_live_drive_with_its_score(tmp_path, graph):
    pytest.importorskip("kiss_icp")
    paths = graph.collect("nav_msgs/Path", "/kitti/estimate/path")
    config = write_settings(tmp_path / "settings.yaml", small(cameras={"enabled": False}))
    flags = "--config", config, "--out", tmp_path / "score", "--deskew", "own"
    with Run(tmp_path / "log", "odometry", *flags) as run:
        run.until(lambda: paths and len(paths[-1].poses) > 12)
        run.ctrl_c()
        assert run.wait() == 0 and not run.strays(), run.output
    stamps_s = np.loadtxt(tmp_path / "score/estimate_tum.txt")[:, 0]
    np.testing.assert_allclose(stamps_s[:13], 1.0999 + np.arange(13) / 10)
