"""Driving, walking, traffic lights and repeatability."""

import hashlib

import carla
import numpy as np
import pytest
from embedded_stage import PAPER_LIDAR, Stage, at, pixels, xyz
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from kitti_carla_ros.embedded.names import TOWNS

FILES = ["Town01", "Town02", "Town03", "Town05", "Town06"]
FILES += ["with-signals/Town01", "with-signals/Town10HD"]


def drive(stage, ticks, count):
    """Everyone keeps to a lane and to its surface. Returns the ego's headings."""
    spread = np.linspace(0, len(stage.spawn_points) - 1, count).astype(int)
    vehicles = [stage.ego(index) for index in spread]
    stage.tick()
    stage.autopilot(vehicles)
    headings, travelled = [], np.zeros(count)
    for _ in range(ticks // 20):
        for _ in range(20):
            stage.tick()
        headings.append(vehicles[0].get_transform().rotation.yaw)
        travelled += [vehicle.get_velocity().length() for vehicle in vehicles]
        for location in (vehicle.get_location() for vehicle in vehicles):
            offset = xyz(location) - xyz(stage.map.get_waypoint(location).transform.location)
            assert np.hypot(*offset[:2]) < 2.5 and abs(offset[2]) < 0.4
    assert np.median(travelled) > 2 * ticks / 20
    return np.unwrap(headings, period=360)


@pytest.mark.parametrize("town", TOWNS)
def test_a_generated_town_is_closed_and_turns_the_ego_within_8_s(embedded_port, town):
    with Stage(embedded_port, town) as stage:
        assert stage.map.name == f"Embedded/Maps/{town}"
        assert f"/Embedded/Maps/{town}" in stage.client.get_available_maps()
        assert len(stage.spawn_points) > 120
        for waypoint in stage.map.generate_waypoints(8.0):
            onward = waypoint.next(8.0)
            assert onward
            for following in onward:
                assert following.transform.location.distance(waypoint.transform.location) < 14
        headings = drive(stage, 160, 20)
        assert abs(headings[-1] - headings[0]) > 70


@pytest.mark.parametrize("name", FILES)
def test_carlas_own_road_networks_can_be_driven(embedded_port, data_dir, name):
    opendrive = (data_dir / "towns" / f"{name}.xodr").read_text()
    with Stage(embedded_port, opendrive=opendrive) as stage:
        assert stage.map.name == "Embedded/Maps/OpenDriveMap"
        assert len(stage.spawn_points) > 60
        for point in stage.spawn_points:
            waypoint = stage.map.get_waypoint(point.location)
            assert np.cos(np.radians(waypoint.transform.rotation.yaw - point.rotation.yaw)) > 0.99
            for _ in range(20):
                waypoint = waypoint.next(25.0)[-1]
        drive(stage, 160, 12)


def test_rates_integrate_to_the_pose_on_a_hill(embedded_port):
    with Stage(embedded_port, "embedded-hills", step=0.001) as stage:
        slopes = [stage.map.get_waypoint(p.location).transform for p in stage.spawn_points]
        ego = stage.ego(int(np.argmax([slope.get_forward_vector().z for slope in slopes])))
        states = []
        for tick in range(2500):
            if tick % 500 == 1:  # A weave over the centre line, clear of the kerbs.
                steer = 0.02 if tick // 500 % 2 else -0.03
                ego.apply_control(carla.VehicleControl(0.6, steer, manual_gear_shift=True, gear=1))
            stage.tick()
            states.append(stage.world.get_snapshot().find(ego.id))
    poses = np.array([state.get_transform().get_matrix() for state in states])
    velocity = np.array([xyz(state.get_velocity()) for state in states])
    spin = np.radians([xyz(state.get_angular_velocity()) for state in states])
    centres = poses[:, :3, 3] + poses[:, :3, :3] @ (0.45, 0, 0.35)  # of mass
    path = centres[0] + cumulative_trapezoid(velocity, dx=0.001, axis=0, initial=0)
    assert np.abs(path - centres).max() < 1e-4
    assert poses[-1, 2, 3] - poses[0, 2, 3] > 0.2
    turned = Rotation.from_matrix(poses[0, :3, :3])
    for step in Rotation.from_rotvec((spin[1:] + spin[:-1]) * 0.0005):
        turned = step * turned
    assert (turned.inv() * Rotation.from_matrix(poses[-1, :3, :3])).magnitude() < 1e-5
    assert np.all(np.abs(spin).max(axis=0) > 0.005)
    jerk = np.diff(velocity, 2, axis=0) / 0.001**2
    assert np.abs(jerk).max() < 100


@pytest.mark.parametrize("step", [0.001, 0.1])
def test_actors_rest_until_told_to_move(embedded_port, step):
    with Stage(embedded_port, step=step) as stage:
        ego, walker = stage.ego(), stage.spawn("walker.pedestrian.0001", stage.ahead(0, 6, 1.2))
        assert stage.world.try_spawn_actor(stage.library[0], stage.ahead(900)) is not None
        with pytest.raises(RuntimeError, match="collision"):
            stage.spawn("vehicle.audi.a2", stage.ahead(3, yaw=40))
        stage.tick()
        start = [actor.get_transform() for actor in (ego, walker)]
        assert start[1].location.z == pytest.approx(0.14 + walker.bounding_box.extent.z, abs=1e-4)
        for _ in range(10):
            stage.tick()
        assert [actor.get_transform() for actor in (ego, walker)] == start
        forward = start[0].get_forward_vector()
        stage.client.apply_batch_sync([carla.command.ApplyTargetVelocity(ego, forward * 10)])
        walker.apply_control(carla.WalkerControl(forward, 1.5))
        for _ in range(round(1 / step)):
            stage.tick()
        assert ego.get_location().distance(start[0].location) == pytest.approx(9.97, abs=0.02)
        # As in Unreal, it gains half its speed a second, in whole float32 steps of its position:
        # here 8 of 2^-10 cm in each of 100 substeps. At a step of 1 ms it never starts.
        speed = 100 * 8 * 2**-10 if step > 0.001 else 0
        assert xyz(walker.get_velocity()) == pytest.approx(speed * xyz(forward), abs=0.01)
        ego.set_simulate_physics(False)
        ego.set_transform(at(5, 6, 7))
        stage.tick()
        assert ego.get_transform() == at(5, 6, 7)


def test_a_red_light_shows_and_holds_traffic_until_green(embedded_port):
    def lamp(image):
        blue, green, red, _ = pixels(image).astype(int).T
        lit = ((red > 200) & (green < 70)).sum(), ((green > 220) & (red < 70) & (blue < 150)).sum()
        return "red" if lit[0] > lit[1] else "green" if lit[1] else "none"

    with Stage(embedded_port) as stage:
        ego = stage.ego()
        lens = {"fov": 40, "sensor_tick": 14, "exposure_mode": "manual"}
        camera = stage.listen("camera.rgb", stage.ahead(0, z=4), **lens)
        for _ in range(220):
            stage.tick()
        stage.autopilot([])  # Seeding resets the lights, so this one is red from 13 s to 45 s.
        for tick in range(1000):
            if tick == 270:
                ego.set_autopilot(True, stage.manager.get_port())
            stage.tick()
            if tick == 890:
                assert ego.is_at_traffic_light()
                assert ego.get_traffic_light_state() == carla.TrafficLightState.Red
                assert ego.get_velocity().length() == 0
                assert 10 < ego.get_location().distance(stage.spawn_points[0].location) < 14.5
        assert ego.get_location().distance(stage.spawn_points[0].location) > 25
        assert [lamp(camera()) for _ in range(3)] == ["green", "green", "red"]


def test_a_drive_does_not_depend_on_the_length_of_the_warm_up(embedded_port):
    def digest(warm_up_ticks):
        with Stage(embedded_port, "embedded-hills", step=0.01) as stage:
            stage.start_manager()
            stage.world.set_weather(carla.WeatherParameters.HardRainNoon)
            vehicles = [stage.ego(index) for index in range(8)]
            walker = stage.spawn("walker.pedestrian.0002", stage.ahead(12, 3.4, 1))
            lens = {"image_size_x": 160, "image_size_y": 120, "sensor_tick": 0.1}
            lens["exposure_mode"] = "manual"  # or it would still be adapting
            camera = stage.listen("camera.rgb", at(z=1.7), vehicles[0], **lens)
            lidar = stage.listen("lidar.ray_cast", at(z=1.8), vehicles[0], **PAPER_LIDAR)
            digests = []
            for tick in range(-warm_up_ticks, 150):
                if tick == 0:
                    stage.autopilot(vehicles)
                    walker.apply_control(carla.WalkerControl(carla.Vector3D(0, 1, 0), 1.2))
                stage.tick()
                for data in [lidar()] if tick % 10 else [lidar(), camera()]:
                    if tick >= 0:
                        content = hashlib.sha256(data.raw_data).hexdigest()
                        digests.append((tick, type(data), str(data.transform), content))
            assert vehicles[0].get_velocity().length() > 2
            return digests

    assert digest(10) == digest(130)
