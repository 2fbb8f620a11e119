"""Streaming and replay, as commands with a user's node beside them."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from drives import Run, record, scans_in, small, write_settings
from live_graph import FRAMES, eventually, latest, stamp_ms
from rosbags.rosbag2 import Reader

from kitti_carla_ros import convert_bag
from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.cdr import points_of
from kitti_carla_ros.bags.naming import TopicSpec
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.bags.writing import BagWriter
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.ros.runtime import message_class, transient_local_qos
from kitti_carla_ros.system.share import share_file
from kitti_carla_ros.system.yaml_models import read_yaml

POINTS = "sensor_msgs/PointCloud2", "/kitti/velodyne/points"


@pytest.fixture(scope="module")
def short_drive(tmp_path_factory):
    """No longer than what the player and the accumulator hold."""
    return record(tmp_path_factory.mktemp("short") / "drive", small(frames=12))


def assert_are_the_scans(clouds, drive):
    for cloud in clouds:
        scan = np.fromfile(scans_in(drive)[(stamp_ms(cloud) - 1050) // 100], "<f4").reshape(-1, 4)
        points = points_of(cloud)
        published = np.column_stack([points[name] for name in ("x", "y", "z", "intensity")])
        np.testing.assert_array_equal(*(p[np.lexsort(p.T)] for p in (published, scan)))


def test_a_stream_is_paced_paused_stepped_and_ended_by_ctrl_c(tmp_path, graph, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    config = write_settings(tmp_path / "settings.yaml", small(frames=2))
    clouds = graph.collect(*POINTS)
    reports = graph.collect("diagnostic_msgs/DiagnosticArray", "/diagnostics")
    flags = "--config", config, "--real-time-factor", 0.5, "--publish-tf", "false"
    with Run(tmp_path / "log", "stream", *flags) as run:
        run.until(lambda: len(clouds) > 10)
        assert graph.node.count_publishers("/tf") == 0 < graph.node.count_publishers("/tf_static")
        paused_at = int(graph.call("/kitti/pause").message.split()[2])

        def rests_at(sweeps):
            run.until(lambda: latest(reports, "bridge").get("real_time_factor") == "0.000")
            report = latest(reports, "bridge")
            assert (report["paused"], report["sweeps"]) == ("True", str(sweeps))
            run.until(lambda: stamp_ms(clouds[-1]) == 950 + 100 * sweeps)

        rests_at(paused_at)
        assert graph.call("/kitti/step").success and graph.call("/kitti/step").success
        run.until(lambda: latest(reports, "bridge")["sweeps"] == str(paused_at + 2))
        rests_at(paused_at + 2)
        resumed = time.monotonic()
        graph.call("/kitti/resume")
        run.until(lambda: stamp_ms(clouds[-1]) >= 950 + 100 * (paused_at + 12))
        # A lower bound, which no load can break: 1 s of drive at half speed, less the catch-up.
        assert time.monotonic() - resumed > 1.8
        run.ctrl_c()
        assert run.wait() == 0 and not run.strays(), run.output
    assert latest(reports, "accumulator")["lost_sweeps"] == "0"
    assert set(np.diff([stamp_ms(cloud) for cloud in clouds])) == {100}
    assert not os.listdir()


def test_a_replay_gives_every_recorded_sweep(rig_drive, tmp_path, graph):
    clouds = graph.collect(POINTS[0], "/car/velodyne/points")
    images = graph.collect(
        "sensor_msgs/Image", "/car/camera/right/image_raw", transient_local_qos(100)
    )
    with Run(tmp_path / "log", "replay", rig_drive, "--namespace", "car") as run:
        assert run.wait() == 0, run.output
    eventually(lambda: len(clouds) == len(images) == FRAMES)
    assert_are_the_scans(clouds, rig_drive)


def test_a_degraded_replay_gives_the_scans_of_that_conversion(short_drive, tmp_path, graph):
    faults = {"range_noise_m": 0.1, "time_offset_s": 0.01, "mount_error": {"rpy_deg": [0, 2, 0]}}
    file = write_settings(tmp_path / "faults.yaml", {"sensors": {"velodyne": faults}})
    convert_bag(short_drive / "bag", tmp_path / "out", degrade=file)
    clouds = graph.collect(*POINTS)
    with Run(tmp_path / "log", "replay", short_drive, "--degrade", file) as run:
        assert run.wait() == 0, run.output
    eventually(lambda: len(clouds) == 11)
    assert_are_the_scans(clouds, tmp_path / "out")


def test_a_bag_of_format_1_replays(tmp_path, graph):
    formats, clouds = Path(__file__).parents[1] / "formats", graph.collect(*POINTS)
    with Run(tmp_path / "log", "replay", formats / "bag_1", "--real-time-factor", 0.1) as run:
        assert run.wait() == 0, run.output
    eventually(lambda: len(clouds) == 2)
    points = np.frombuffer(clouds[1].data, "<f4").reshape(clouds[1].width, -1)
    scan = np.fromfile(formats / "scan_1.bin", "<f4").reshape(-1, 4)
    np.testing.assert_allclose(np.sort(points[:, :3], 0), np.sort(scan[:, :3], 0), atol=1e-5)


def play(drive, graph, run, keep=lambda topic, log_ns: True):
    """As rosbag2's player with the QoS file that we ship, but at once, which is its worst case."""
    overrides = read_yaml(share_file("config/bag_play_qos.yaml"))
    with Reader(drive / "bag") as bag:
        publishers = {}
        for connection in bag.connections:
            latched = connection.ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"
            depth = overrides.get(connection.topic, {"depth": 10})["depth"]
            publishers[connection.topic] = graph.node.create_publisher(
                message_class(connection.msgtype),
                connection.topic,
                transient_local_qos(depth) if latched else 10,
            )
        assert set(overrides) < set(publishers)
        run.until(publishers["/kitti/recording"].get_subscription_count)
        for connection, log_ns, data in sorted(bag.messages(), key=lambda message: message[1]):
            if keep(connection.topic, log_ns):
                publishers[connection.topic].publish(bytes(data))


def test_the_accumulator_follows_a_player_that_never_waits(short_drive, tmp_path, graph):
    clouds = graph.collect(*POINTS)
    with Run(tmp_path / "log", "replay") as run:
        run.until(lambda: graph.node.count_publishers(POINTS[1]))
        play(short_drive, graph, run)
        assert run.wait() == 0, run.output
    eventually(lambda: len(clouds) == len(scans_in(short_drive)))
    assert_are_the_scans(clouds, short_drive)


def test_a_sweep_that_a_player_loses_fails_the_replay(short_drive, tmp_path, graph):
    with Run(tmp_path / "log", "replay") as run:
        play(short_drive, graph, run, lambda topic, ns: ns != 1.25e9 or "slices" not in topic)
        assert run.wait() == 1, run.output
    assert "1 of 12 sweeps were lost" in run.output and "bag_play_qos.yaml" in run.output


def test_a_cut_off_bag_plays_its_whole_sweeps(rig_drive, tmp_path):
    (whole,) = (rig_drive / "bag").glob("*.mcap")
    os.truncate(cut := shutil.copy(whole, tmp_path), whole.stat().st_size // 2)
    with Run(tmp_path / "log", "replay", cut, "--real-time-factor", 0) as run:
        assert run.wait() == 0, run.output
    assert 5 < int(run.output.split("Played ")[1].split()[0]) < FRAMES
    assert "No sweep" not in run.output


def test_a_sweep_whose_poses_outlast_its_slices_is_not_played(rig_drive, tmp_path):
    bag = open_bag(rig_drive / "bag")
    specs = {name: TopicSpec(topic.msgtype, 1) for name, topic in bag.topics.items()}
    writer = BagWriter(tmp_path / "bag", "/", specs, compress=False)
    for topic, log_ns, data in bag.messages(specs):
        if log_ns < (1.495e9 if topic.endswith("slices") else 1.5e9):
            writer.write(topic, log_ns, bytes(data))
    writer.close()
    with Run(tmp_path / "log", "replay", tmp_path / "bag", "--real-time-factor", 0) as run:
        assert run.wait() == 0 and "Played 4 sweeps" in run.output, run.output


def test_a_hole_in_a_bag_is_named(rig_drive, tmp_path):
    bag = open_bag(rig_drive / "bag")
    specs = {name: TopicSpec(topic.msgtype, 1) for name, topic in bag.topics.items()}
    writer = BagWriter(tmp_path / "bag", "/", specs, compress=False)
    for topic, log_ns, data in bag.messages(specs):
        if not (topic.endswith("slices") and 1.5e9 <= cdr.stamp_of(data) < 2.5e9):
            writer.write(topic, log_ns, bytes(data))
    writer.close()
    with Run(tmp_path / "log", "replay", tmp_path / "bag", "--real-time-factor", 0) as run:
        assert run.wait() == 1 and "of sweep 5," in run.output, run.output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stream --real-time-factor -1", "real_time_factor"),
        ("stream --foxglove --foxglove-address 8765", "HOST:PORT"),
        ("odometry --deskew yes", "'own', 'exact' or 'none'"),
        ("odometry --pose-at end", "`pose_at` and `body_frame` describe"),
        ("odometry --estimate /mine --deskew own", "`deskew` is for"),
        ("odometry --estimate /mine --pose-at late", "'stamp', 'middle' or 'end'"),
        ("odometry --bag old --town Town01", "`town` describes a new drive"),
    ],
)
def test_bad_arguments_are_refused_before_any_node_starts(capsys, words, message):
    assert main(words.split()) == 1
    assert message in capsys.readouterr().err
