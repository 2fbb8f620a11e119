"""What the bridge notices during a drive, and `doctor --carla`."""

import itertools

import carla
import numpy as np
import pytest
from drives import Run, manifest_of, server, small, start_recording, write_settings
from staging import stage

from kitti_carla_ros import convert_bag
from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.doctor.server import check_server
from kitti_carla_ros.recorded.records import FrameRecord
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.capture import Capture
from kitti_carla_ros.simulator.monitor import DriveMonitor
from kitti_carla_ros.simulator.speed import slow_server_advice

SUBJECTS = (
    "Velocity",
    "Boxes",
    "Calibration",
    "Start",
    "Unseen walker",
    "Red light",
    "Spared server",
)
SAYINGS = [
    "the pedestrians do not walk",
    "snapshot disagree by 10 cm",
    "all but empty, with only 0 points",
    "the left image is black",
    "the ego has stood for 10 s",
]


def test_each_fault_is_told_once_in_the_log_and_the_manifest(tmp_path):
    faults = "frozen-walkers", "wrong-headers", "blind-lidar", "black-images", "stuck-vehicles"
    with server(*faults) as address:
        settings = small(carla=address, frames=105, simulation={"step_s": 0.05})
        with start_recording(tmp_path / "out", settings) as run:
            assert run.wait() == 0, run.output
    warnings = manifest_of(tmp_path / "out")["warnings"]
    for saying in SAYINGS:
        assert saying in run.output and sum(saying in warning for warning in warnings) == 1
    assert convert_bag(tmp_path / "out/bag", tmp_path / "again")["warnings"] == warnings


def test_blown_out_images_are_noticed():
    with server("blown-images") as address, stage(address, cameras={"width": 64}) as staged:
        staged.samples(1)
    (warning,) = staged.session.warnings
    assert "blown out" in warning


def test_visible_pedestrians_without_points_are_noticed(carla_address):
    with server("lidar-misses-walkers") as faulty:
        for address, count in (carla_address, 0), (faulty, 1):
            with stage(address, cameras={"width": 160, "height": 96}) as staged:
                staged.put("walker.*", "pedestrian", staged.ahead(8, lift_m=1))
                staged.samples(7)
            warnings = staged.session.warnings
            assert len(warnings) == count and all("no LiDAR points" in w for w in warnings)


@pytest.mark.parametrize("weather", ["HardRainNight", "DustStorm"])
def test_night_and_haze_are_no_faults(carla_address, weather):
    with stage(carla_address, weather=weather, cameras={"width": 320, "height": 240}) as staged:
        staged.samples(2)
    assert staged.session.warnings == []


def test_a_town_without_classes_and_a_tipped_ego_are_noticed():
    said = {}
    watch = DriveMonitor(Settings(), said.__setitem__)
    watch.add_points({"velodyne": np.zeros(100_000, SLICE_POINT)}, ends_sweep=True)
    record = FrameRecord(
        sweep=0, camera_ns=0, image_stamps_ns={}, missing=[], seam_deg=0, objects=[]
    )
    on_its_side = Motion((0, 0, 0), (0.5**0.5, 0, 0, 0.5**0.5), (0, 0, 0), (0, 0, 0))
    watch.add_capture(Capture(record, {}), on_its_side)
    assert set(said) == {"classes", "tipped"} and "OpenDRIVE" in said["classes"]


def test_a_slow_server_is_pointed_to_the_quick_way():
    advice = slow_server_advice(Settings(frames=5000), 50)
    assert "2:46:40" in advice and "--config quick" in advice
    assert not slow_server_advice(Settings(), 900)
    assert not slow_server_advice(Settings(simulation={"step_s": 0.01}), 50)


def test_the_doctor_passes_a_good_server_and_writes_its_report(carla_address, tmp_path):
    settings = small(vehicles=30, pedestrians=30, lidar={"points_per_second": 640_000})
    config = write_settings(tmp_path / "settings.yaml", settings)
    flags = "--carla", carla_address, "--config", config, "--out", tmp_path
    with Run(tmp_path / "log", "doctor", *flags) as run:
        run.wait()
    (report,) = tmp_path.glob("doctor_*.md")
    text = report.read_text().partition("ok      Server")[2]
    assert "PROBLEM" not in text and "ticks/s: 10 frames in" in text, run.output
    assert all(f"ok      {name}" in text for name in SUBJECTS)


def problems_of(address):
    findings = check_server(address, Settings.model_validate(small()))
    return " ".join(finding.text for finding in findings if finding.level == "PROBLEM")


def test_the_doctor_takes_a_rig_without_a_lidar_and_with_its_own_rate(carla_address):
    camera = {"type": "camera", "position_m": [0, 0, 2], "width": 64, "height": 48, "rate_hz": 12}
    wanted = small(sensors={"front": camera}, vehicles=0, cyclists=0, pedestrians=0)
    settings = Settings.model_validate({k: wanted[k] for k in wanted.keys() - {"lidar", "cameras"}})
    findings = check_server(carla_address, settings)
    levels = {
        found.subject: found.level
        for found in itertools.takewhile(lambda found: found.subject != "Speed", findings)
    }
    findings.close()
    assert levels["Camera timing"] == "ok" and "PROBLEM" not in levels.values()


def test_the_doctor_finds_a_bad_servers_faults():
    with server(
        "frozen-walkers", "stuck-vehicles", "lidar-misses-buildings", "frozen-limbs"
    ) as address:
        problems = problems_of(address)
    assert "do not walk" in problems and "reached 0 km/h" in problems
    assert "glide in one pose" in problems and "From 0 km/h" in problems


def test_the_doctor_leaves_another_clients_world_alone():
    assert "nothing answers" in problems_of("127.0.0.1:1")
    with server() as address:
        world = carla.Client("127.0.0.1", int(address.split(":")[1])).get_world()
        blueprint = world.get_blueprint_library().find("vehicle.audi.tt")
        car = world.spawn_actor(blueprint, world.get_map().get_spawn_points()[0])
        world.wait_for_tick()
        assert "holds 1 actors" in problems_of(address)
        assert world.wait_for_tick().find(car.id)
