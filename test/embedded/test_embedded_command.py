"""The `sim` command: its refusals, its end, and the faults that it reproduces."""

import queue
import signal
import subprocess
import time

import carla
import numpy as np
import pytest
from embedded_stage import COMMAND, PAPER_LIDAR, Stage, at, points, serving

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.embedded.protocol.server import SILENCE_AFTER_LOAD_S
from kitti_carla_ros.embedded.world.opendrive import to_opendrive
from kitti_carla_ros.embedded.world.town_plans import layout

TINY = {"image_size_x": 16, "image_size_y": 12, "sensor_tick": 0.1}
SEMANTIC = "lidar.ray_cast_semantic"


def faulty(*faults):
    return serving(*(f"--fault={fault}" for fault in faults))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "gremlins"], "choose from late-images"),
        (["--fault", "vanish"], "write vanish=N"),
        (["--fault", "seam-drift=2"], "write seam-drift"),
        (["--town", "Town01"], "embedded-city"),
        (["--port", "70000"], "0 to 65535"),
    ],
)
def test_bad_arguments_are_refused_with_the_cure(capsys, arguments, message):
    assert main(["sim", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_taken_port_is_refused(embedded_port):
    result = subprocess.run(
        [*COMMAND, "--port", str(embedded_port)], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "choose another" in result.stderr


def test_bad_requests_are_refused_and_the_server_carries_on(embedded_port):
    with Stage(embedded_port) as stage:
        for opendrive in "<OpenDRIVE><road", "<OpenDRIVE/>":
            with pytest.raises(RuntimeError):
                stage.client.generate_opendrive_world(opendrive)
        with pytest.raises(RuntimeError):
            stage.client.load_world("Town01")
        with pytest.raises(RuntimeError, match="image_size_x"):
            stage.spawn("sensor.camera.rgb", at(), image_size_x=0)
        ego = stage.ego()
        results = stage.client.apply_batch_sync([carla.command.DestroyActor(ego)] * 2)
        assert [result.has_error() for result in results] == [False, True]
        stage.ego()
        asked = time.monotonic()
        world = stage.client.reload_world()  # returns at the new world's first frame
        assert time.monotonic() - asked >= SILENCE_AFTER_LOAD_S
        assert not world.get_settings().synchronous_mode
        assert world.wait_for_tick().frame < world.wait_for_tick().frame
        assert len(world.get_actors().filter("vehicle.*")) == 0


def test_a_file_saved_on_windows_is_served_canned_until_ctrl_c(tmp_path):
    opendrive, path = to_opendrive(layout("embedded-highway")[0]), tmp_path / "ring.xodr"
    path.write_text(opendrive, encoding="utf-8-sig", newline="\r\n")
    with serving("--town", str(path), "--canned") as server:
        with Stage(server.port, "ring", step=0.1) as stage:
            assert (stage.map.name, stage.map.to_opendrive()) == ("Embedded/Maps/ring", opendrive)
            ego = stage.ego()
            ego.apply_control(carla.VehicleControl(throttle=1))
            for name, attributes in (SEMANTIC, {}), ("camera.rgb", TINY):
                sensor = stage.listen(name, at(z=1.8), ego, **attributes)
                frames = [stage.world.tick() for _ in range(5)]
                data = [sensor() for _ in frames]
                assert [item.frame for item in data] == frames
                assert data[0].transform != data[-1].transform
                assert bytes(data[0].raw_data) == bytes(data[-1].raw_data)
                assert len(set(bytes(data[0].raw_data))) > 20
        server.send_signal(signal.SIGINT)
        assert (server.wait(), server.stdout.read()) == (0, "")


def test_images_slip_double_and_go_missing():
    faults = "slipping-tick", "doubled-images", "absent-image=2", "late-images"
    with faulty(*faults) as server, Stage(server.port, "embedded-highway", step=0.01) as stage:
        names = "rgb", "rgb", "depth"
        cameras = [stage.listen(f"camera.{name}", at(z=9), **TINY) for name in names]
        first, *_ = (stage.world.tick() for _ in range(65))
        expected = [0, 10, 20, 31, 40, 49, 60]
        for camera, frames in zip(cameras, (expected, [0, *expected[2:]], expected), strict=True):
            assert [camera().frame - first for _ in frames * 2] == sorted(frames * 2)


def test_late_images_overtake_each_other():
    with faulty("late-images") as server, Stage(server.port, "embedded-highway", 0.1) as stage:
        arrivals = queue.Queue()
        for number in range(4):
            stage.sensors.append(stage.spawn("sensor.camera.depth", at(z=9), **TINY))
            stage.sensors[-1].listen(lambda image, n=number: arrivals.put((image.frame, n)))
        stage.listen(SEMANTIC, at(z=9))
        for _ in range(5):
            stage.world.tick()
        order = [arrivals.get(timeout=60) for _ in range(20)]
        assert len(set(order)) == 20
        assert order != sorted(order, key=lambda arrival: arrival[0])


def test_a_lidar_that_starts_late_drifts_and_misses_things():
    faults = ["late-listen", "lost-first-frame", "seam-drift", "zero-width-bikes"]
    faults += ["lidar-misses-walkers", "lidar-misses-buildings", "version=0.9.15"]
    with faulty(*faults) as server, Stage(server.port, step=0.05) as stage:
        assert stage.client.get_server_version() == "0.9.15"
        stage.spawn("walker.pedestrian.0001", stage.ahead(6, z=1))
        bike = stage.spawn("vehicle.bh.crossbike", stage.ahead(-6))
        assert bike.bounding_box.extent.y == 0
        lidar = stage.listen(SEMANTIC, stage.ahead(0, z=1.5), **PAPER_LIDAR)
        camera = stage.listen("camera.semantic_segmentation", stage.ahead(0, z=1.5))
        first, *_ = (stage.world.tick() for _ in range(5))
        halves = lidar(), lidar()
        assert halves[0].frame - first in (2, 3)
        assert np.degrees(halves[0].horizontal_angle) == pytest.approx(360 - 0.36, abs=1e-3)
        tags = set(np.concatenate([points(half)["tag"] for half in halves]))
        assert 19 in tags and not tags & {3, 12}
        assert {3, 12} <= set(bytes(camera().raw_data)[2::4])


HANGING_CLIENT = """
import sys
from embedded_stage import Stage
stage = Stage(int(sys.argv[1]), "embedded-highway")
stage.autopilot([stage.ego()])
while True:
    print("tick", stage.world.tick(), flush=True)
"""


def test_a_hung_traffic_manager_leaves_the_server_answering_until_it_vanishes(request):
    with faulty("hung-traffic-manager=3", "vanish=2000") as server:
        command = [COMMAND[0], "-c", HANGING_CLIENT, str(server.port)]
        folder = request.path.parent
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as driver:
            try:
                ticks = (line for line in driver.stdout if line.startswith("tick"))
                next(ticks), next(ticks)
                with pytest.raises(subprocess.TimeoutExpired):
                    driver.wait(0.5)
                rescuer = carla.Client("127.0.0.1", server.port)
                assert rescuer.get_world().get_settings().synchronous_mode
            finally:
                driver.kill()
            assert list(ticks) == []
        for _ in range(2000):
            rescuer.apply_batch([], True)
        assert server.wait(60) == 1
