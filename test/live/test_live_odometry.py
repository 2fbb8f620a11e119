"""Estimators on our sweeps and IMU, and the scorer on theirs."""

import json
import time

import numpy as np
import pytest
from drives import Run, small, write_settings
from in_process import record_here
from live_graph import FRAMES, stamp_ms, type_named
from live_motion import integrated_error_m
from scipy.linalg import expm, logm

from kitti_carla_ros import convert_bag
from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.cdr import points_of
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.bags.writing import BagWriter
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.recorded.source import find_start
from kitti_carla_ros.recorded.topics import RECORDING_SPEC, data_topics
from kitti_carla_ros.ros.displays import pose_message
from kitti_carla_ros.ros.runtime import header_at, transient_local_qos
from kitti_carla_ros.settings.arguments import options_of, settings_of, with_pacing

TRUTH = "/kitti/ground_truth/odometry"
SWEEPS = 160


@pytest.fixture(scope="module")
def long_drive(tmp_path_factory):
    """Over 100 m, the least that has a drift."""
    settings = small(
        frames=SWEEPS,
        layouts="none",
        lidar={"channels": 64, "points_per_second": 640_000},
        cameras={"enabled": False},
        ego={"speed_kmh": 45, "obey_lights": False},
    )
    return record_here(tmp_path_factory.mktemp("long") / "drive", settings)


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
    with Run(tmp_path / "log", "odometry", "--bag", long_drive, "--out", out, "--lockstep") as run:
        assert run.wait() == 0, run.output
    score = json.loads((out / "score.json").read_text())
    assert (score["poses"], score["sweeps"], score["skipped"]) == (SWEEPS, SWEEPS, {})
    assert score["translation_percent"] < 1 and 0 < drifts[-1].data < 1
    assert (score["deskew"], score["upper_bound"], score["partial"]) == ("own", False, False)
    assert "de-skewed the sweeps itself" in run.output and "/tf" not in run.output
    for files in (
        (out / "truth_kitti.txt", out / "estimate_kitti.txt"),
        (long_drive, out / "estimate_tum.txt"),
    ):
        assert main(["evaluate", "odometry", *map(str, files), "--json"]) == 0
        figures = json.loads(capsys.readouterr().out)
        for name in ("translation_percent", "rotation_deg_per_100m", "ate_m"):
            assert figures[name] == pytest.approx(score[name], rel=1e-4)


def test_a_recordings_own_truth_at_sweep_ends_scores_zero(long_drive, tmp_path, capsys, caplog):
    oracle, ends_ms = Truth(long_drive), 1099.9 + 100 * np.arange(SWEEPS)
    T = np.array([oracle.pose_at(ms) for ms in ends_ms]) @ pose_matrix((0, 0, 1.8))
    T = pose_matrix((200, -130, 7), (0.5, 0.5, 0.5, 0.5)) @ T

    def status(times_s, *flags):
        np.savetxt(tmp_path / "tum.txt", np.c_[times_s, T[:, :3, 3], quat_xyzw_of(T)])
        return main(["evaluate", "odometry", str(long_drive), str(tmp_path / "tum.txt"), *flags])

    assert status(ends_ms / 1000, "--json") == 0 and not caplog.text
    figures = json.loads(capsys.readouterr().out)
    assert (figures["poses"], figures["coverage"]) == (SWEEPS, 1)
    assert max(figures[k] for k in ("translation_percent", "ate_m")) < 1e-5
    assert status(np.arange(SWEEPS) / 10) == 1
    assert "Try --time-offset 1.1." in capsys.readouterr().err
    assert status(np.arange(SWEEPS) / 10, "--time-offset", "1.1", "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["poses"] == SWEEPS and figures["translation_percent"] < 0.005


def test_a_file_without_times_has_the_frames_that_the_dataset_has(rig_drive, tmp_path, capsys):
    bag, start = open_bag(rig_drive / "bag"), find_start(open_bag(rig_drive / "bag"))[1]
    specs = data_topics(start.rig, start.timing) | {"recording": RECORDING_SPEC}
    writer = BagWriter(tmp_path / "drive/bag", "/kitti", specs, compress=False)
    for name, log_ns, data in bag.messages([f"/kitti/{topic}" for topic in specs]):
        if not (name.endswith("slices") and cdr.stamp_of(data) == 2_520_000_000):
            writer.write(name.removeprefix("/kitti/"), log_ns, bytes(data))
    writer.close()
    convert_bag(tmp_path / "drive/bag", tmp_path / "made")
    (tmp_path / "made/manifest.json").rename(tmp_path / "drive/manifest.json")
    words = ["evaluate", "odometry", f"{tmp_path}/drive", f"{tmp_path}/made/odometry/poses/00.txt"]
    assert main([*words, "--body-frame", "camera_0", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["poses"] == FRAMES - 1 and figures["ate_m"] < 1e-6 and not figures["partial"]
    assert main(words) == 1 and "pass --body-frame camera_" in capsys.readouterr().err


def test_rko_lio_tracks_the_raw_sweeps_and_the_imu(long_drive, tmp_path):
    pytest.importorskip("rko_lio")
    assert (
        main(["odometry", f"--bag={long_drive}", "--estimator=rko-lio", f"--out={tmp_path}"]) == 0
    )
    figures = json.loads((tmp_path / "score.json").read_text())
    assert figures["poses"] == SWEEPS and figures["translation_percent"] < 1


@pytest.mark.parametrize(("deskew", "after_ns"), [("exact", 0), ("own", 90e6), ("none", 45e6)])
def test_kiss_icps_pose_is_stamped_with_the_instant_it_means(deskew, after_ns):
    pytest.importorskip("kiss_icp")
    from kitti_carla_ros.core.sweep import RAW_POINT
    from kitti_carla_ros.estimators.kiss_odometry import KissOdometry

    points = np.zeros(10, RAW_POINT)
    points["x"], points["time"] = np.arange(5, 15), np.arange(10) / 100
    assert KissOdometry(deskew).register(10**9, points)[0] == 10**9 + after_ns


class Truth:
    def __init__(self, drive):
        self._truth = motions_of(drive)

    def pose_at(self, ms):
        """Between two true poses, or beyond the last two."""
        before = min(int(ms), max(self._truth) - 1)
        first, second = (pose_matrix(*self._truth[before + n][:2]) for n in (0, 1))
        return first @ expm((ms - before) * logm(np.linalg.inv(first) @ second).real)


class Oracle:
    """Answers as upstream's KISS-ICP does, with the sweep's start on the pose at its end."""

    def __init__(self, graph, drive, frame, delay_s=0.0, clock_ms=0, late_ms=0):
        self._truth, self._frame = Truth(drive), frame
        self._delay_s, self._clock_ms, self._late_ms = delay_s, clock_ms, late_ms
        self._odometry = type_named("nav_msgs/Odometry")
        topic = "/kitti/velodyne/points_raw"
        # With room for two sweeps, it would miss most of them if nobody waited.
        graph.node.create_subscription(type_named("sensor_msgs/PointCloud2"), topic, self._on, 2)
        self._publisher = graph.node.create_publisher(self._odometry, "/mine", 10)

    def _on(self, cloud):
        time.sleep(self._delay_s)
        last_ms = round(1000 * float(points_of(cloud)["time"].max()), 3)
        T_map_base = self._truth.pose_at(stamp_ms(cloud) - self._late_ms + last_ms)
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
    transforms = graph.collect("tf2_msgs/TFMessage", "/tf")
    with scoring(rig_drive, tmp_path, "--body-frame", "camera_right_optical") as run:
        assert run.wait() == 0, run.output
    score = json.loads((tmp_path / "score/score.json").read_text())
    # Within a millisecond the oracle moves on an arc, and the scorer on its chord.
    assert score["poses"] == FRAMES and score["ate_m"] < 1e-7
    assert not transforms and score["deskew"] is None


def test_a_degraded_replay_is_scored_on_the_real_mount_and_clock(rig_drive, tmp_path, graph):
    Oracle(graph, rig_drive, "camera_right_optical", late_ms=30)
    wrong = {"mount_error": {"rpy_deg": [0, 3, 0]}}
    sensors = {"velodyne": {"time_offset_s": 0.03}, "left": wrong, "right": wrong}
    faults = write_settings(tmp_path / "faults.yaml", {"sensors": sensors})
    with scoring(rig_drive, tmp_path, "--degrade", faults) as run:
        assert run.wait() == 0, run.output
    score = json.loads((tmp_path / "score/score.json").read_text())
    assert score["poses"] == FRAMES - 1 and score["ate_m"] < 1e-6


def test_an_estimator_that_takes_the_truth_is_told_so(rig_drive, tmp_path, graph):
    Oracle(graph, rig_drive, "camera_right_optical")
    graph.collect("sensor_msgs/PointCloud2", "/kitti/velodyne/points")
    transforms = graph.collect("tf2_msgs/TFMessage", "/tf")
    with scoring(rig_drive, tmp_path, "--publish-tf", "true") as run:
        assert run.wait() == 0, run.output
    assert transforms and "truth was on /tf" in run.output and "UPPER BOUND" in run.output
    assert json.loads((tmp_path / "score/score.json").read_text())["upper_bound"]


@pytest.mark.parametrize(
    ("given", "live", "on_tf"),
    [
        ({}, {}, True),
        ({"estimate": "/mine"}, {"real_time_factor": 1}, False),
        ({"estimate": "/mine", "publish_tf": "true"}, {}, True),
        ({"estimate": "/mine"}, {"publish_tf": True}, True),
    ],
)
def test_the_truth_is_on_tf_for_a_users_estimator_only_if_asked(tmp_path, given, live, on_tf):
    values = {"config": str(write_settings(tmp_path / "settings.yaml", {"live": live})), **given}
    options = options_of(values | {"consumers": "accumulator,scorer"})
    assert with_pacing(settings_of(values), options).live.publish_tf == on_tf


def test_scans_without_times_are_not_said_to_be_de_skewed_by_the_estimator(rig_drive, tmp_path):
    pytest.importorskip("kiss_icp")
    sequence = rig_drive / "odometry/sequences/00"
    assert main(["odometry", "--bag", str(sequence), "--out", str(tmp_path)]) == 0
    score = json.loads((tmp_path / "score.json").read_text())
    assert (score["deskew"], score["upper_bound"]) == ("stored", None)


@pytest.mark.parametrize(("flags", "deskew"), [([], "own"), (["--deskew", "exact"], "exact")])
def test_a_foreign_bags_poses_de_skew_only_if_asked(rig_drive, tmp_path, capsys, flags, deskew):
    pytest.importorskip("kiss_icp")
    convert_bag(rig_drive / "bag", tmp_path, layouts="rosbag")
    words = ["odometry", "--bag", f"{tmp_path}/rosbag", "--out", f"{tmp_path}/score"]
    assert main([*words, *flags]) == 0
    assert json.loads((tmp_path / "score/score.json").read_text())["deskew"] == deskew
    assert ("UPPER BOUND" in "".join(capsys.readouterr())) == (deskew == "exact")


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
    flags = "--config", config, "--out", tmp_path / "score"
    with Run(tmp_path / "log", "odometry", *flags) as run:
        run.until(lambda: paths and len(paths[-1].poses) > 12)
        run.ctrl_c()
        assert run.wait() == 0 and not run.strays(), run.output
    stamps_s = np.loadtxt(tmp_path / "score/estimate_tum.txt")[:, 0]
    np.testing.assert_allclose(stamps_s[:13], 1.0999 + np.arange(13) / 10)
