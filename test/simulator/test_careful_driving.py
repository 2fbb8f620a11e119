"""Our driver and traffic on a server with CARLA's lights, brakes and gears."""

import csv
import filecmp
import itertools
import json
import re

import carla
import numpy as np
import pytest
from drives import manifest_of, server, small
from in_process import record_here
from staging import stage

from kitti_carla_ros import convert_bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.world.town import Town
from kitti_carla_ros.simulator import driver
from kitti_carla_ros.simulator.vehicles import physics_of

CHEAP = {"cameras": {"enabled": False}, "lidar": {"channels": 2, "points_per_second": 2000}}
COARSE = CHEAP | {"town": "embedded-city"} | {"simulation": {"step_s": 0.05, "settle_s": 0.2}}
Lamp = carla.VehicleLightState


@pytest.fixture(scope="module")
def address():
    with server() as found:
        yield found


def captures(staged, count):
    return itertools.islice((part for part in staged.slices if part.capture), count)


def speeds(staged, sweeps):
    return np.array([part.motion.velocity_base[0] for part in captures(staged, sweeps)])


@pytest.mark.parametrize("model", ["vehicle.tesla.model3", "vehicle.audi.tt"])
def test_the_ego_moves_off_at_once_and_without_a_jolt(address, model):
    ego, fine = {"speed_kmh": 30, "model": model}, {"step_s": 0.001, "settle_s": 0.1}
    with stage(address, **CHEAP, ego=ego, simulation=fine) as staged:
        mps = np.array([p.motion.velocity_base[0] for p in itertools.islice(staged.slices, 1500)])
    assert mps[400] > 0.1 and np.diff(mps).max() * 1000 < 2.6


def test_a_van_speeds_up_without_a_gear_changes_jolt(address):
    ego = {"speed_kmh": 80, "model": "vehicle.mercedes.sprinter", "obey_lights": False}
    rig = {"lidar": CHEAP["lidar"] | {"position_m": [0, 0, 3]}}
    with stage(
        address, **COARSE | rig | {"town": "embedded-highway"}, ego=ego, spawn_point=25
    ) as staged:
        mps = speeds(staged, 160)
    assert mps.max() > 16, "the gearbox would shift at 13.6 m/s"
    assert np.diff(mps).max() * 10 < 2.6


def test_a_parked_car_that_the_ego_hits_is_named(address):
    with stage(address, **COARSE) as staged:
        parked = next(o for o in next(captures(staged, 1)).capture.record.objects if o.scenery)
        x, y, _ = parked.centre_map
        staged.drive.scene.ego.set_location(carla.Location(x, -y, 0.2))
        found = [c for part in captures(staged, 20) for c in part.capture.record.collisions]
    assert [(c.instances, c.kinds) for c in found] == [((0, parked.instance), ("ego", parked.kind))]


def test_a_commanded_crawl_is_held(address):
    with stage(address, **COARSE, control="topic") as staged:
        mps = []
        for part in captures(staged, 40):
            staged.drive.scene.driver.command(0.1, 0)
            mps.append(part.motion.velocity_base[0])
    assert mps[10] > 0.03 and max(mps) < 0.13 and mps[-1] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("error", [0.7, 1.4])
def test_the_ego_stops_gently_at_red_though_its_mass_is_misreported(address, monkeypatch, error):
    def misreported(actor):
        true = physics_of(actor)
        return type(true)(**vars(true) | {"mass_kg": error * true.mass_kg})

    monkeypatch.setattr(driver, "physics_of", misreported)
    ego = {"speed_kmh": 50, "light_priority": False}
    with stage(address, **COARSE, ego=ego, spawn_point=5) as staged:
        lights = list(staged.drive.scene.signals.lights.values())
        lights[0].freeze(True)
        for light in lights:
            light.set_state(carla.TrafficLightState.Red)
        mps = speeds(staged, 220)
        # The server reports the light only while the ego is in its trigger box.
        ego = staged.drive.scene.ego
        assert ego.get_traffic_light_state() == carla.TrafficLightState.Red
        assert ego.get_light_state() & Lamp.Brake
    assert mps.max() > 9 and abs(mps[-1]) < 1e-3 and -np.diff(mps).min() * 10 < 3


def test_a_car_that_waits_through_a_long_red_stays_and_nothing_is_called_stuck(address):
    ego = {"speed_kmh": 30, "light_priority": False}
    with stage(address, **COARSE, ego=ego, vehicles=1, spawn_point=1) as staged:
        (car,) = (
            a
            for a in staged.session.world.get_actors()
            if a.attributes.get("role_name") == "kitti_carla" and a.type_id.startswith("vehicle")
        )
        for ahead_m in -20, 20:  # far enough for the Traffic Manager to plan anew
            speeds(staged, 1)
            car.set_transform(staged.ahead(ahead_m))
        lights = list(staged.drive.scene.signals.lights.values())
        lights[0].freeze(True)
        for light in lights:
            light.set_state(carla.TrafficLightState.Red)
        mps = speeds(staged, 650)
        assert (abs(mps) < 1e-3).sum() > 470 and not staged.session.warnings
        assert car.get_location().distance(staged.drive.scene.ego.get_location()) < 12


def test_priority_shortens_the_wait_at_a_light(address):
    def waited_s(priority):
        with stage(
            address, **COARSE, ego={"speed_kmh": 30, "light_priority": priority}, stand_s=13
        ) as staged:
            return (speeds(staged, 470)[140:] < 0.1).sum() / 10

    # Its red begins after 13 s, and two other roads have their turn.
    assert waited_s(False) > 22 and 3 < waited_s(True) < 16


def test_at_night_every_vehicle_has_its_lights_on(address):
    with stage(
        address, **COARSE, ego={"speed_kmh": 30}, vehicles=5, weather="ClearNight"
    ) as staged:
        speeds(staged, 10)
        states = staged.session.world.get_vehicles_light_states().values()
        assert len(states) == 6 and all(int(state) & int(Lamp.LowBeam) for state in states)
        assert staged.drive.scene.ego.get_light_state() & (Lamp.LeftBlinker | Lamp.RightBlinker)


def test_no_actor_appears_or_vanishes_where_the_camera_or_the_lidar_sees_it(address):
    traffic = {"vehicles": 30, "pedestrians": 30, "ego": {"speed_kmh": 50, "obey_lights": False}}
    rig = {"lidar": CHEAP["lidar"] | {"range_m": 25}, "cameras": {"width": 320, "height": 96}}
    with stage(address, **COARSE | rig | traffic, spawn_point=5) as staged:
        parts = list(captures(staged, 140))
    frames = [
        {o.instance: o for o in part.capture.record.objects if not o.scenery} for part in parts
    ]
    changes = [
        (item, part)
        for index, (before, after) in enumerate(itertools.pairwise(frames))
        for frame, other, part in ((before, after, parts[index]), (after, before, parts[index + 1]))
        for instance, item in frame.items()
        if instance not in other
    ]
    framed = [item.visibility for item, _ in changes if item.visibility]
    assert len(changes) > 30 and not any(seen.own_px for seen in framed)
    for item, part in changes:
        assert np.linalg.norm(np.subtract(item.centre_map, part.motion.position_map)) > 25 + 3


def test_a_moved_vehicle_does_not_keep_its_last_signs_limit(address, tmp_path):
    sign = '<signals><signal id="s{}" s="{}" t="9" type="274" value="90" orientation="none"/>'
    text = Town.generated("embedded-highway").opendrive
    (tmp_path / "t.xodr").write_text(re.sub("<signals>", sign.format(1, 140), text, count=1))
    with stage(address, **COARSE | {"town": str(tmp_path / "t.xodr")}, vehicles=1) as staged:
        world = staged.session.world
        (car,) = (
            a for a in world.get_actors().filter("vehicle.*") if a.id != staged.drive.scene.ego.id
        )
        speeds(staged, 1)
        car.set_transform(staged.session.map.get_waypoint_xodr(0, -1, 138).transform)
        kmh = [(speeds(staged, 1), 3.6 * car.get_velocity().length())[1] for _ in range(100)]
        assert car.get_speed_limit() == 90 and 25 < max(kmh) < 35


def test_a_second_driver_is_named(address):
    with stage(address, **CHEAP, ego={"speed_kmh": 30}) as staged:
        speeds(staged, 2)
        staged.drive.scene.ego.set_autopilot(True, staged.session.traffic_manager.get_port())
        with pytest.raises(KittiCarlaError, match="another client is driving the ego"):
            speeds(staged, 30)


def test_collisions_and_lights_reach_the_dataset(tmp_path):
    with server() as address:
        client = carla.Client("127.0.0.1", int(address.split(":")[1]))
        client.set_timeout(60)
        world = client.get_world()
        start, library = world.get_map().get_spawn_points()[5], world.get_blueprint_library()

        def put(model, ahead_m, role=""):
            blueprint = library.find(model)
            blueprint.set_attribute("role_name", role)
            place = start.transform(carla.Location(ahead_m, 0, 0.7))
            return world.spawn_actor(blueprint, carla.Transform(place, start.rotation))

        put("vehicle.audi.tt", 0, "hero")
        van = put("vehicle.mercedes.sprinter", 40)
        put("walker.pedestrian.0001", 20)
        world.wait_for_tick()
        light = world.get_actors().filter("traffic.traffic_light")[0]
        light.freeze(True)
        light.set_state(carla.TrafficLightState.Yellow)
        # It backs into the walker and then the ego, as soon as the world ticks at the drive's step.
        settings = world.get_settings()
        settings.synchronous_mode, settings.fixed_delta_seconds = True, 0.01
        world.apply_settings(settings)
        van.enable_constant_velocity(carla.Vector3D(-10, 0, 0))
        flags = {
            "carla": address,
            "attach": True,
            "frames": 45,
            "stand_s": 1,
            "vehicles": 0,
            "cyclists": 0,
        }
        out = record_here(tmp_path / "out", small(**CHEAP, **flags, pedestrians=0))
        mast = np.array(start.get_inverse_matrix()) @ [(at := light.get_location()).x, at.y, 0, 1]
        name = light.get_opendrive_id()
    first, second = manifest_of(out)["collisions"]
    assert (sorted(first["kinds"]), second["kinds"]) == (["pedestrian", "van"], ["ego", "van"])
    # Between the two the van covers 20 m, less half the ego and plus half the walker.
    assert (second["stamp_ns"] - first["stamp_ns"]) / 1e8 == pytest.approx(18.3 - 0.5, abs=0.6)
    assert second["frame"] == (second["stamp_ns"] - 10**9) // 10**8
    assert any("no effect: stand_s" in warning for warning in manifest_of(out)["warnings"])
    assert sum("collision" in warning for warning in manifest_of(out)["warnings"]) == 2
    rows = [row for row in csv.DictReader((out / "traffic_lights.csv").open()) if row["id"] == name]
    assert [(int(row["frame"]), row["state"]) for row in rows] == [(n, "yellow") for n in range(45)]
    assert [float(rows[0][axis]) for axis in "xy"] == pytest.approx([mast[0], -mast[1]], abs=0.05)
    again = convert_bag(out / "bag", tmp_path / "again")
    assert json.loads(json.dumps(again["collisions"])) == [first, second]
    assert filecmp.cmp(out / "traffic_lights.csv", tmp_path / "again/traffic_lights.csv", False)
