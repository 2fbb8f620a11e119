"""Ticking ahead of the slices, and what the server is spared."""

import itertools
import math
import threading
import time

import numpy as np
import pytest
from staging import stage

from kitti_carla_ros.doctor.sparing import Trace, compare
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.simulator.far_traffic import physics_radius_m
from kitti_carla_ros.system.ahead import ahead

TRAFFIC = {
    "vehicles": 30,
    "pedestrians": 20,
    "ego": {"speed_kmh": 30, "obey_lights": False},
    "cameras": {"width": 64, "height": 48},
    "lidar": {"channels": 16, "columns": 500, "range_m": 40},
    "simulation": {"step_s": 0.01, "settle_s": 0.2},
}
TINY = {"cameras": {"width": 32, "height": 24}, "lidar": {"channels": 2, "columns": 100}}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("lead", [1, 2, 11, 101])
def test_items_come_in_order_and_then_their_error(lead):
    def failing():
        yield from range(33)
        raise ValueError("the 34th")

    items = ahead(failing(), lead)
    assert list(itertools.islice(items, 33)) == list(range(33))
    with pytest.raises(ValueError, match="the 34th"):
        next(items)
    assert list(ahead(range(250), lead)) == list(range(250))


def test_the_lead_is_bounded_and_closing_ends_the_thread():
    made, threads = [], set(threading.enumerate())
    items = ahead((made.append(n) for n in itertools.count()), 20)
    next(items)
    wait_until(lambda: len(made) == 20)
    time.sleep(0.1)
    assert len(made) == 20
    items.close()
    assert set(threading.enumerate()) <= threads and len(made) == 20


def drive(address, sweeps, run_ahead):
    with stage(address, **TRAFFIC) as staged:
        staged.slices = staged.drive.slices(run_ahead=run_ahead)
        return staged.samples(sweeps)


@pytest.fixture(scope="module")
def in_traffic(carla_address):
    return drive(carla_address, 40, run_ahead=False)


def test_ticking_ahead_gives_the_same_drive(carla_address, in_traffic):
    for own, other in zip(drive(carla_address, 40, run_ahead=True), in_traffic, strict=True):
        assert own.objects == other.objects and own.lights == other.lights
        assert np.array_equal(own.trajectory.T_map_base, other.trajectory.T_map_base)
        assert np.array_equal(own.images["left"], other.images["left"])
        assert np.array_equal(*(s.sweeps["velodyne"].slice_points for s in (own, other)))


def test_the_world_ticks_on_while_its_slices_wait_and_its_warnings_wait_too(carla_address):
    with stage(carla_address, **TINY) as staged:
        scene, session, ticks = staged.drive.scene, staged.session, []

        def commands(tick, snapshot):
            ticks.append(tick)
            session.warn(str(tick))
            return []

        scene.commands = commands
        next(slices := staged.drive.slices(run_ahead=True))
        wait_until(lambda: len(ticks) >= 10)
        time.sleep(0.2)
        assert ticks == list(range(1, 11)) and session.warnings == ["1", "2"]
        assert next(part for part in slices if part.capture).capture.record.warnings[:2] == [
            "1",
            "2",
        ]


def test_far_vehicles_lose_their_physics_and_keep_true_velocities(in_traffic):
    errors_mps = []
    for before, after in zip(in_traffic[5:], in_traffic[7:], strict=False):
        ego_map, places = (
            after.trajectory.T_map_base[0, :3, 3],
            {o.instance: o for o in before.objects},
        )
        for item in (o for o in after.objects if o.instance in places and o.kind == "car"):
            moved_mps = np.subtract(item.centre_map, places[item.instance].centre_map) / 0.2
            if math.dist(item.centre_map, ego_map) > 55 and np.linalg.norm(moved_mps) > 2:
                errors_mps.append(np.linalg.norm(moved_mps - item.velocity_map))
    assert len(errors_mps) > 100 and max(errors_mps) < 1e-6


@pytest.mark.parametrize("spared", [True, False])
def test_only_far_vehicles_are_moved_without_physics(carla_address, spared):
    simulation = TRAFFIC["simulation"] | {"spare_server": spared}
    with stage(carla_address, **TRAFFIC | {"simulation": simulation}) as staged:
        *_, before, last = staged.samples(12)
        world, ego = staged.session.world, staged.drive.scene.ego.get_location()
        vehicles = world.get_actors().filter("vehicle.*")
        speeds = {v.get_location().distance(ego): v.get_velocity().length() for v in vehicles}
    far = [speed for away_m, speed in speeds.items() if away_m > 52]
    assert len(far) > 5 and any(far) != spared
    assert any(speed for away_m, speed in speeds.items() if 1 < away_m < 48)
    moved = {o.centre_map for o in last.objects} - {o.centre_map for o in before.objects}
    assert len(moved) > 20 + len(far) / 2


@pytest.mark.parametrize(
    ("changes", "radius_m"),
    [
        ({}, 90),
        ({"simulation": {"step_s": 0.01}, "lidar": {"range_m": 120}}, 130),
        ({"sensors": {"left": {"fov_deg": 20}}}, 696 / math.tan(math.radians(10)) * 1.5 / 16),
        ({"simulation": {"spare_server": False}}, math.inf),
        # The Traffic Manager's steps would not be 50 ms.
        ({"simulation": {"step_s": 0.02}}, math.inf),
        ({"simulation": {"tick_every_step": True}}, math.inf),
    ],
)
def test_physics_reach_as_far_as_any_sensor_resolves(changes, radius_m):
    assert physics_radius_m(load_settings(changes)) == pytest.approx(radius_m)


@pytest.mark.parametrize(
    ("simulation", "drawn"),
    [({}, 3), ({"spare_server": False}, 30), ({"draw_spectator": False}, 0)],
)
def test_on_how_many_ticks_of_three_sweeps_the_spectator_is_drawn(carla_address, simulation, drawn):
    with stage(carla_address, **TINY, simulation={"step_s": 0.01} | simulation) as staged:
        world, resting = staged.session.world, []

        def commands(tick, snapshot):
            resting.append(world.get_settings().no_rendering_mode)
            return []

        staged.drive.scene.commands = commands
        staged.samples(3)
    assert resting[:30].count(False) == drawn
    assert not world.get_settings().no_rendering_mode


@pytest.mark.parametrize(
    ("change", "level"),
    [
        ({}, "ok"),
        ({"places_map": {0: (0, 0, 0), 1: (5, 0.3, 0)}}, "PROBLEM"),
        ({"points": 900}, "PROBLEM"),
        ({"images": {"left": (100, 7)}}, "PROBLEM"),
        ({"images": {"left": (90, 10)}}, "PROBLEM"),
        ({"images": {}}, "PROBLEM"),
    ],
)
def test_the_doctor_tells_what_sparing_gains_and_changes(change, level):
    spared, plain = Trace(load_settings()), Trace(load_settings())
    data = {"places_map": {0: (0, 0, 0), 1: (5, 0, 0)}, "near": {0, 1}, "points": 1000}
    vars(plain).update(data, images={"left": (100, 10)}, sweeps_s=[2.0])
    vars(spared).update(vars(plain) | {"sweeps_s": [1.25]} | change)
    speed, same = compare(spared, plain)
    assert "80 ticks/s with simulation.spare_server, and 50 without: 1.60 times" in speed.text
    assert same.level == level and ("spare_server: false" in same.cure) == (level != "ok")
