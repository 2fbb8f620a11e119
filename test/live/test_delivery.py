"""Full-size sweeps to a best-effort subscriber, in the set-ups that users have."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from drives import Run, record, small
from live_graph import Graph, stamp_ms, type_named
from rclpy.qos import qos_profile_sensor_data

SWEEPS = 12
PROFILE = """<profiles>
  <transport_descriptors><transport_descriptor>
    <transport_id>mine</transport_id>{}
  </transport_descriptor></transport_descriptors>
  <participant profile_name="mine" is_default_profile="true"><rtps>
    <userTransports><transport_id>mine</transport_id></userTransports>
  </rtps></participant>
</profiles>"""
TINY_SEGMENT = "<type>SHM</type><segment_size>524288</segment_size>"


@pytest.fixture(scope="module")
def full_drive(tmp_path_factory):
    lidar = {"channels": 64, "points_per_second": 1_280_000}
    settings = small(frames=SWEEPS, layouts="none", lidar=lidar, cameras={"enabled": False})
    return record(tmp_path_factory.mktemp("full") / "drive", settings)


@pytest.fixture
def docker_shm():
    if not os.environ.get("KITTI_CARLA_TEST_ISOLATED"):
        pytest.skip("needs a mount namespace of its own")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", "/dev/shm"], check=True)
    yield
    subprocess.run(["umount", "--lazy", "/dev/shm"], check=True)


def with_profile(folder, transport):
    (folder / "mine.xml").write_text(PROFILE.format(transport))
    return {"FASTRTPS_DEFAULT_PROFILES_FILE": str(folder / "mine.xml")}


def scored(drive, folder, env=None, skip_ms=None):
    """Against an estimator that subscribes as the usual ones do."""
    with Graph() as graph:
        odometry = type_named("nav_msgs/Odometry")
        publisher = graph.node.create_publisher(odometry, "/mine", 10)

        def answer(cloud):
            if stamp_ms(cloud) != skip_ms:
                publisher.publish(odometry(header=cloud.header, child_frame_id="velodyne"))

        clouds = type_named("sensor_msgs/PointCloud2"), "/kitti/velodyne/points_raw"
        graph.node.create_subscription(*clouds, answer, qos_profile_sensor_data)
        words = "--bag", drive, "--out", folder / "score", "--estimate", "/mine"
        with Run(folder / "log", "odometry", *words, env=env) as run:
            return run.wait(), run.output


def poses_in(folder):
    return json.loads((folder / "score/score.json").read_text())["poses"]


def test_every_sweep_arrives_in_dockers_shared_memory(full_drive, docker_shm, tmp_path):
    status, output = scored(full_drive, tmp_path)
    assert (status, poses_in(tmp_path)) == (0, SWEEPS) and "best-effort" not in output, output


def test_every_sweep_arrives_beside_a_users_profile(full_drive, tmp_path):
    status, output = scored(full_drive, tmp_path, with_profile(tmp_path, "<type>UDPv4</type>"))
    assert (status, poses_in(tmp_path)) == (0, SWEEPS) and "XMLPARSER" not in output, output


def test_where_buffers_are_too_small_a_loss_stops_the_run_with_the_cure(full_drive, tmp_path):
    # The estimator drops one itself, so that the test does not depend on the middleware's luck.
    status, output = scored(full_drive, tmp_path, with_profile(tmp_path, TINY_SEGMENT), 1300)
    assert status == 1 and "user subscribes best-effort, and may lose sweeps" in output, output
    assert "sweeps are being lost" in output and "a segment_size of 11264000" in output


def test_an_estimator_that_skips_is_scored_with_a_warning(full_drive, tmp_path):
    status, output = scored(full_drive, tmp_path, skip_ms=1300)
    assert status == 0 and "no pose for sweep 3" in output, output
    assert f"covers {SWEEPS - 1} poses for {SWEEPS} sweeps" in output


def doctor(folder, *flags, env=None):
    with Run(folder / "log", "doctor", "--out", folder, *flags, env=env) as run:
        return run.wait(), run.output


def test_the_doctor_passes_a_default_container(docker_shm, tmp_path):
    _, output = doctor(tmp_path)
    assert "20 of 20 reliable messages of 2.8 MB" in output and "--shm-size 1g" in output, output
    assert "ok      Middleware" in output and "PROBLEM Shared memory" not in output
    assert not list(Path("/dev/shm").glob("*_el"))


def test_the_doctor_names_a_small_segment_and_a_full_disk(tmp_path):
    (tmp_path / "big.yaml").write_text("bag: {keep_free_gb: 1000000}")
    env = with_profile(tmp_path, TINY_SEGMENT)
    status, output = doctor(tmp_path, "--config", tmp_path / "big.yaml", env=env)
    assert status == 1 and "PROBLEM Shared memory" in output and "PROBLEM Disk" in output, output


def test_the_doctor_survives_a_broken_package(tmp_path):
    (tmp_path / "numba.py").write_text("raise AttributeError('no Tracer')")
    status, output = doctor(tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert status == 1 and "no Tracer" in output and "make install" in output, output
