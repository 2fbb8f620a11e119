"""Ways of a real CARLA server that the embedded one shares, by default or as a fault."""

import carla
import numpy as np
import pytest
from drives import server
from scipy.spatial.transform import Rotation
from staging import actor_in, outside_m, stage

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.geometry import transform_points
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.driving.follower import OBSTACLE
from kitti_carla_ros.simulator import sensors
from kitti_carla_ros.simulator.axes import vector_of

LIGHT = {"cameras": {"enabled": False}, "lidar": {"channels": 16, "points_per_second": 160_000}}
DRIVING = LIGHT | {"ego": {"speed_kmh": 30, "obey_lights": False}}
TINY_IMAGES = {"width": 64, "height": 48}


def client_of(address):
    client = carla.Client("127.0.0.1", int(address.split(":")[1]))
    client.set_timeout(60)
    return client


def path_of(samples):
    return np.array([sample.trajectory.T_map_base[0] for sample in samples])


@pytest.mark.simulator
@pytest.mark.parametrize("step_s", [0.001, 0.01])
def test_pedestrians_walk_on_the_ground_as_their_labels_say(carla_address, step_s):
    with stage(carla_address, **LIGHT, pedestrians=12, simulation={"step_s": step_s}) as staged:
        samples = staged.samples(15)
    tracks = zip(*([o for o in s.objects if o.kind == "pedestrian"] for s in samples), strict=True)
    walked_m = []
    for track in tracks:
        centres, velocities = (
            np.array([getattr(o, name) for o in track]) for name in ("centre_map", "velocity_map")
        )
        moves = np.diff(centres, axis=0)
        np.testing.assert_allclose(moves, (velocities[1:] + velocities[:-1]) * 0.05, atol=0.002)
        walked_m.append(np.linalg.norm(moves, axis=1).sum())
        assert -0.05 < centres[-1, 2] - track[-1].size_lwh[2] / 2 < 0.3
    assert len(walked_m) == 12 and np.median(walked_m) > 1.2 and not staged.session.warnings


@pytest.mark.parametrize(("model", "height_m"), [("0002", 1.86), ("0009", 1.25), ("0011", 1.2)])
def test_a_pedestrians_box_is_its_body_and_not_its_capsule(carla_address, model, height_m):
    with stage(carla_address, cameras={"enabled": False}) as staged:
        walker = staged.put(f"*.{model}", "pedestrian", staged.ahead(7, yaw_deg=90, lift_m=1.2))
        assert walker.bounding_box.extent.x <= 0.25
        walker.apply_control(carla.WalkerControl(carla.Vector3D(1, 0, 0), 1.5))
        samples = staged.samples(12)[2:]
    for sample in samples:
        item, frame = actor_in(sample), Frame(0, sample, staged.session.rig.geometry)
        own = sample.sweeps["velodyne"].instances == item.instance
        points_map = transform_points(frame.T_map_lidar, frame.deskewed_lidar[own])
        assert own.sum() > 50 and outside_m(item, points_map).max() < 0.04
    assert item.size_lwh == pytest.approx(np.array([0.45, 0.35, 1]) * height_m)


@pytest.mark.parametrize("step_s", [0.001, 0.01])
def test_exposure_has_adapted_by_the_first_frame(carla_address, step_s):
    simulation = {"step_s": step_s, "settle_s": 0}
    with stage(carla_address, cameras=TINY_IMAGES, simulation=simulation) as staged:
        first = staged.samples(1)[0].images["left"]
        manual = staged.session.blueprints.find("sensor.camera.rgb")
        settings = {"exposure_mode": "manual", "image_size_x": 64, "image_size_y": 48, "fov": 72}
        for name, value in settings.items():
            manual.set_attribute(name, str(value))
        at = carla.Transform(carla.Location(0.3, 0, 1.7))
        means = []
        camera = staged.session.spawn(manual, at, staged.drive.scene.ego)
        staged.session.listen(camera, lambda image: means.append(mean_of(image)))
        while not means:
            staged.samples(1)
    assert first.mean() == pytest.approx(means[0], rel=0.01)


def mean_of(image):
    return np.frombuffer(image.raw_data, np.uint8).reshape(-1, 4)[:, :3].mean()


@pytest.fixture(scope="module")
def plain_path(carla_address):
    with stage(carla_address, **DRIVING) as staged:
        return path_of(staged.samples(20))


def test_a_large_maps_moving_origin_is_followed(plain_path):
    with server("moving-origin=100") as address, stage(address, **DRIVING) as staged:
        np.testing.assert_allclose(path_of(staged.samples(20)), plain_path, atol=1e-3)
    (warning,) = staged.session.warnings
    assert "large maps" in warning and "parked" in warning


def test_a_build_that_merges_tick_requests_gives_the_same_drive(plain_path):
    with server("collapsed-cues") as address, stage(address, **DRIVING) as staged:
        np.testing.assert_array_equal(path_of(staged.samples(20)), plain_path)


def test_tick_requests_that_a_server_saved_up_change_nothing_and_none_are_left(plain_path):
    with server("slow-ticks=2") as address:
        client = client_of(address)
        for _ in range(300):
            client.apply_batch([], True)
        with stage(address, **DRIVING) as staged:
            np.testing.assert_array_equal(path_of(staged.samples(20)), plain_path)
        world = client_of(address).get_world()
        frame = world.apply_settings(carla.WorldSettings(synchronous_mode=True))
        assert world.tick() == frame + 1


def test_the_twist_is_base_links_and_has_no_phantom_yaw_rate():
    with server("phantom-yaw-rate") as address, stage(address, **DRIVING) as staged:
        trajectories = [sample.trajectory for sample in staged.samples(70)]
    errors = []
    for trajectory in trajectories:
        T, R = trajectory.T_map_base[:91], trajectory.T_map_base[:91, :3, :3]
        velocity = np.einsum("nij,nj->ni", R, trajectory.velocity_base[:91])
        spin = trajectory.angular_velocity_base[:91]
        turned = Rotation.from_matrix(R[0].T @ R[-1]).as_rotvec()
        moved, rotated = ((v[1:] + v[:-1]).sum(axis=0) * 0.0005 for v in (velocity, spin))
        errors.append([np.linalg.norm(moved - T[-1, :3, 3] + T[0, :3, 3]), (rotated - turned)[2]])
    assert max(abs(t.angular_velocity_base[0, 2]) for t in trajectories) > 0.4, "it turned"
    speed_error_mps, rate_error_radps = np.abs(errors).max(axis=0) / 0.09
    assert speed_error_mps < 0.02 and rate_error_radps < np.radians(0.1)
    assert staged.drive.ego.centre_of_mass.offset_base[0] == pytest.approx(0.45, abs=0.01)


@pytest.mark.parametrize(("holding", "right"), [(True, True), (False, False)])
def test_an_image_is_not_dated_late_by_a_server_before_0_9_16(monkeypatch, holding, right):
    if not holding:
        monkeypatch.setattr(sensors, "stamps_images_late", lambda version: False)
    cameras = {"width": 348, "height": 256, "depth": True, "instance": True}
    with (
        server("late-headers", "version=e4421b431") as address,
        stage(address, cameras=cameras, simulation={"trust_version": True}) as staged,
    ):
        at = staged.ahead(9, left_m=3, yaw_deg=90)
        car = staged.put("vehicle.audi.tt", "car", at)
        car.set_target_velocity(at.get_forward_vector() * 20)
        sample = staged.samples(3)[-1]
    item, P = actor_in(sample), staged.session.rig.geometry.kitti.calibration.P_left
    v, u = np.nonzero(sample.images["left_instance"] == item.instance)
    rays = np.column_stack([(u - P[0, 2]) / P[0, 0], (v - P[1, 2]) / P[1, 1], np.ones(len(u))])
    frame = Frame(0, sample, staged.session.rig.geometry)
    T_map_cam0 = frame.T_map_lidar @ np.linalg.inv(
        staged.session.rig.geometry.kitti.calibration.T_cam0_lidar
    )
    points_map = transform_points(T_map_cam0, rays * sample.images["left_depth"][v, u, None])
    # One tick later, the car is 0.2 m away.
    assert len(u) > 1000 and (outside_m(item, points_map).max() < 0.03) == right


def test_a_parked_car_of_several_meshes_is_one_object(carla_address):
    with stage(carla_address, cameras={"enabled": False}) as staged:
        listed = staged.session.world.get_environment_objects(carla.CityObjectLabel.Car)
        boxes = staged.drive.truth.scenery_near((0, 0, 0), 1e6)
    assert boxes.instances.tolist() == list(range(1, len(listed)))
    assert boxes.halves_m[:, 0].min() > 1.5


def test_the_spectator_follows_the_ego(carla_address):
    with stage(carla_address, **DRIVING) as staged:
        staged.samples(30)
        spectator, ego = staged.session.world.get_spectator(), staged.drive.scene.ego
        assert 7 < spectator.get_location().distance(ego.get_location()) < 11
        assert staged.session.world.get_settings().no_rendering_mode


def test_traffic_is_not_put_down_before_a_fast_car_or_near_a_crossing(carla_address):
    with stage(carla_address, **LIGHT, vehicles=1) as staged:
        recycler, ego = staged.drive.scene.traffic._recycler, staged.drive.scene.ego.get_transform()
        lanes, here = recycler.lanes, np.array(vector_of(ego.location))
        ring = lanes.free_in_ring(ego, (90, 110), here[None], 0, None, np.random.default_rng(0))
        actors, on_foot = np.zeros(2, OBSTACLE), np.array([False, True])
        actors["id"], ahead_m = (-1, -2), []
        for index in ring[:60]:  # a car has strayed, and a pedestrian crosses where it might go
            actors["position"] = here + np.array([1000, 0, 0]), lanes.points_map[index]
            if (to := dict(recycler.moves(ego, actors, on_foot, on_foot)).get(-1)) is not None:
                offset = lanes.points_map[index] - lanes.points_map[to]
                forward = vector_of(lanes.waypoints[to].transform.get_forward_vector())
                ahead_m += [offset @ forward] if np.linalg.norm(offset) < 40 else []
    assert ahead_m and max(ahead_m) < -5
    random, fast = np.random.default_rng(0), lanes.points_map[:1]
    chosen = lanes.free_in_ring(ego, (0, 1e4), fast, np.array([45]), None, random)
    assert np.linalg.norm(lanes.points_map[chosen] - fast, axis=1).min() > 57


def test_a_step_below_unreals_shortest_keeps_its_slices(carla_address):
    with stage(carla_address, **DRIVING, simulation={"step_s": 0.00025, "settle_s": 0}) as staged:
        sample = staged.samples(1)[0]
        assert staged.session.world.get_settings().fixed_delta_seconds == pytest.approx(0.0005)
    assert set(np.diff(sample.trajectory.stamps_ns)) == {250_000}
    assert (sample.sweeps["velodyne"].classes == PointClass.ROAD).sum() > 1000
