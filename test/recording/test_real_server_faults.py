"""The embedded server misbehaves as real ones do, and the data stays right."""

import subprocess
import sys

import carla
import numpy as np
import pytest
from drives import kitti_digests, manifest_of, record, scans_in, server, small, start_recording
from in_process import record_here

from kitti_carla_ros import KittiCarlaError, convert_bag

TOWNS = [
    "Town01",
    "Town02",
    "Town03",
    "Town05",
    "Town06",
    "with-signals/Town01",
    "with-signals/Town10HD",
]
DRIVE = {"frames": 12, "seed": 3, "layouts": "odometry,object"}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, carla_address):
    out = tmp_path_factory.mktemp("clean") / "out"
    return kitti_digests(record_here(out, small(**DRIVE, carla=carla_address)))


def world_at(address):
    client = carla.Client("127.0.0.1", int(address.split(":")[1]))
    client.set_timeout(60)
    return client.get_world()


def assert_left_clean(address):
    world = world_at(address)
    assert not world.get_settings().synchronous_mode
    assert world.get_settings().fixed_delta_seconds is None
    world.wait_for_tick()
    assert not [
        a for a in world.get_actors() if a.type_id.startswith(("vehicle", "sensor", "walker"))
    ]


def test_late_shuffled_doubled_images_and_a_long_warm_up_under_load_change_nothing(
    tmp_path, undisturbed
):
    faults = ("late-images", "doubled-images", "lost-first-frame", "late-listen")
    with (
        server(*faults) as address,
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load,
    ):
        try:
            settings = small(**DRIVE, carla=address, simulation={"settle_s": 0.93})
            out = record_here(tmp_path / "out", settings)
        finally:
            load.kill()
    assert kitti_digests(out) == undisturbed


def test_another_seed_gives_another_drive(tmp_path, undisturbed, carla_address):
    settings = small(**DRIVE, carla=carla_address) | {"seed": 4}
    assert kitti_digests(record_here(tmp_path / "out", settings)) != undisturbed


def test_an_absent_image_drops_its_frame_and_shifts_no_index(tmp_path, undisturbed):
    with server("absent-image=25") as address:
        out = record(
            tmp_path / "out", small(**DRIVE, carla=address, simulation={"image_timeout_s": 2})
        )
    (gap,) = manifest_of(out)["gaps"]
    assert gap["reason"] == "the server sent no right image"
    sweeps = np.round(np.loadtxt(out / "odometry/sequences/00/times.txt") * 10).astype(int).tolist()
    assert sweeps == [s for s in range(13) if s != (gap["stamp_ns"] - 10**9) // 10**8]
    digests = kitti_digests(out)
    for index, sweep in enumerate(sweeps[:-1]):
        for name in ("velodyne/{:06d}.bin", "image_2/{:06d}.png", "image_3/{:06d}.png"):
            path = "odometry/sequences/00/" + name
            assert digests[path.format(index)] == undisturbed[path.format(sweep)]


def test_slipped_images_are_followed_and_listed(tmp_path):
    with server("slipping-tick") as address:
        out = record_here(tmp_path / "out", small(carla=address, frames=20))
    slips = {
        s["frame"]: s["ticks"] for s in manifest_of(out)["camera_slips"] if s["image"] == "left"
    }
    assert 0 < len(slips) < 10
    expected = np.array([0.1 * frame + 0.01 * slips.get(frame, 0) for frame in range(20)])
    np.testing.assert_allclose(
        np.loadtxt(out / "odometry/sequences/00/times.txt"), expected - expected[0]
    )


def test_a_hung_traffic_manager_ends_the_run_and_frees_the_server(tmp_path):
    with server("hung-traffic-manager=20") as address:
        settings = small(carla=address, frames=100, simulation={"timeout_s": 8})
        with start_recording(tmp_path / "out", settings) as run:
            assert run.wait() == 1
        assert_left_clean(address)
    manifest = manifest_of(tmp_path / "out")
    assert manifest["outcome"] == "failed" and "Traffic Manager" in manifest["reason"]
    assert manifest["frames_written"] == len(scans_in(tmp_path / "out")) >= 5


def test_a_dead_server_keeps_what_was_recorded_and_the_bag_that_was_to_go(tmp_path):
    out = tmp_path / "out"
    with start_recording(out, small(frames=5000), "--drop-bag") as run:
        run.until(lambda: len(scans_in(out)) >= 5)
        run.member("sim").kill()
        assert run.wait() == 1 and not run.strays()
    assert "has vanished" in run.output and manifest_of(out)["outcome"] == "failed"
    assert (out / "bag/bag.mcap").exists()
    assert convert_bag(out / "bag", tmp_path / "again")["frames_written"] == len(scans_in(out))


def test_the_next_start_clears_up_after_a_killed_run(tmp_path, undisturbed, caplog):
    with server() as address:
        with start_recording(tmp_path / "killed", small(carla=address, frames=5000)) as run:
            run.until(lambda: scans_in(tmp_path / "killed"))
            with pytest.raises(KittiCarlaError, match="another kitti_carla run is driving"):
                record_here(tmp_path / "second", small(carla=address))
        assert world_at(address).get_settings().synchronous_mode
        assert not run.strays()  # or its lock may outlast it
        record_here(tmp_path / "out", small(**DRIVE, carla=address))
        assert "Clearing up" in caplog.text
        assert_left_clean(address)
    assert kitti_digests(tmp_path / "out") == undisturbed


def test_a_version_mismatch_is_refused(tmp_path):
    with server("version=0.9.15") as address, pytest.raises(KittiCarlaError) as refusal:
        record_here(tmp_path / "out", small(carla=address))
    assert "pip install carla==0.9.15" in str(refusal.value) and not (tmp_path / "out").exists()


@pytest.mark.parametrize("town", TOWNS)
def test_carlas_own_road_networks(tmp_path, data_dir, carla_address, town):
    settings = small(frames=10, simulation={"step_s": 0.001}, lidar={"points_per_second": 320_000})
    place = {"carla": carla_address, "town": str(data_dir / f"towns/{town}.xodr")}
    manifest = manifest_of(record_here(tmp_path / "out", settings | place))
    assert (manifest["frames_written"], manifest["slices"], manifest["gaps"]) == (10, 1000, [])
    assert manifest["distance_m"] > 0.3


@pytest.mark.parametrize("name, least_m", [("fabriksgatan", 15), ("straight_500m", 400)])
def test_other_tools_open_networks_are_driven_to_a_dead_end(
    tmp_path, data_dir, carla_address, name, least_m
):
    """The first has lanes without a road mark."""
    ego = {"speed_kmh": 50, "obey_lights": False}
    cheap = {"cameras": {"width": 32, "height": 32}, "simulation": {"step_s": 0.05}}
    settings = small(frames=2000, vehicles=0, cyclists=0, ego=ego, **cheap)
    place = {"carla": carla_address, "town": str(data_dir / f"towns/other-tools/{name}.xodr")}
    manifest = manifest_of(record_here(tmp_path / "out", settings | place))
    assert (manifest["outcome"], manifest["gaps"]) == ("complete", [])
    assert "dead end" in manifest["reason"] and manifest["distance_m"] > least_m
