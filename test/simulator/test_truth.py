"""Boxes and ids, in staged scenes."""

from collections import defaultdict

import numpy as np
import pytest
from drives import server
from staging import actor_in, outside_m, stage

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.geometry import invert, transform_points
from kitti_carla_ros.core.visibility import measure_visibility
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.writer import DatasetWriter


def decoded_excess_m(folder, sample, rig):
    """Writes the object layout, and reads it as the devkit describes it, with none of our readers.

    Returns the actor's label type, and how far each of its points lies outside that label's box.
    """
    writer = DatasetWriter(folder, rig, Export(layouts="object"))
    writer.add(sample)
    writer.finish()
    training = folder / "object/training"
    rows = [line.split() for line in (training / "calib/000000.txt").read_text().splitlines()]
    R0, Tr = np.array(rows[4][1:], float).reshape(3, 3), np.array(rows[5][1:], float).reshape(3, 4)
    scan = np.fromfile(training / "velodyne/000000.bin", np.float32).reshape(-1, 4)
    own = (
        sample.sweeps["velodyne"].instances[Frame(0, sample, rig).order]
        == actor_in(sample).instance
    )
    assert own.sum() > 30
    points = (scan[own, :3] @ Tr[:, :3].T + Tr[:, 3]) @ R0.T
    labels = [line.split() for line in (training / "label_2/000000.txt").read_text().splitlines()]
    label = min(
        labels, key=lambda row: np.linalg.norm(np.array(row[11:14], float) - points.mean(0))
    )
    height, width, length, x, y, z, turn = map(float, label[8:15])
    dx, dy, dz = (points - (x, y - height / 2, z)).T
    along, across = dx * np.cos(turn) - dz * np.sin(turn), dx * np.sin(turn) + dz * np.cos(turn)
    excess = np.abs([along, dy, across]).T - np.array([length, height, width]) / 2
    return label[0], excess.max(axis=1)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("model", "kind", "name", "lift_m"),
    [
        ("vehicle.audi.tt", "car", "Car", 0.3),
        ("vehicle.bh.crossbike", "bicycle", "Cyclist", 0.3),
        ("walker.pedestrian.0001", "pedestrian", "Pedestrian", 1.2),
    ],
)
def test_points_lie_in_the_label_at_eight_headings(
    carla_address, tmp_path, model, kind, name, lift_m
):
    with stage(carla_address) as staged:
        actor = staged.put(model, kind, staged.ahead(9, lift_m=lift_m))
        for yaw_deg in range(10, 360, 45):
            actor.set_transform(staged.ahead(9, 1, yaw_deg, lift_m))
            sample = staged.samples(5)[-1]
            found, excess_m = decoded_excess_m(
                tmp_path / str(yaw_deg), sample, staged.session.rig.geometry
            )
            assert found == name
            assert (excess_m <= 0).mean() >= 0.99, yaw_deg


def send_across(staged, forward_m, speed_mps):
    at = staged.ahead(forward_m, left_m=speed_mps * 0.35, yaw_deg=90)
    car = staged.put("vehicle.audi.tt", "car", at)
    car.set_target_velocity(at.get_forward_vector() * speed_mps)


def test_a_crossing_car_is_off_by_its_own_motion_alone(carla_address, tmp_path):
    ego = {"speed_kmh": 30, "obey_lights": False}
    with stage(carla_address, ego=ego, simulation={"step_s": 0.001}) as staged:
        staged.samples(24)
        send_across(staged, 12, 10)
        sample = staged.samples(4)[-1]
    car, sweep, rig = (
        actor_in(sample),
        sample.sweeps["velodyne"],
        staged.session.rig.geometry,
    )
    assert sample.trajectory.velocity_base[0, 0] > 4 and np.linalg.norm(car.velocity_map) > 8
    frame, own = Frame(0, sample, rig), sweep.instances == car.instance
    late_s = sweep.seconds_after(sample.stamp_ns)[own]
    points_map = transform_points(frame.T_map_lidar, frame.deskewed_lidar[own])
    assert outside_m(car, points_map - np.outer(late_s, car.velocity_map)).max() < 0.005
    _, excess_m = decoded_excess_m(tmp_path, sample, rig)
    assert excess_m.max() <= np.abs(late_s).max() * np.linalg.norm(car.velocity_map)


def test_the_box_of_a_fast_car_comes_from_the_images_own_tick():
    cameras = {"depth": True, "instance": True}
    with server("slipping-tick") as address, stage(address, cameras=cameras) as staged:
        at = staged.ahead(9, left_m=1, yaw_deg=90)
        car = staged.put("vehicle.audi.tt", "car", at)
        samples = []
        for _ in range(12):
            car.set_transform(at)
            car.set_target_velocity(at.get_forward_vector() * 20)
            samples += staged.samples(1)
    rig = staged.session.rig.geometry
    assert len({sample.stamp_ns % 100_000_000 for sample in samples[1:]}) > 1, "some slipped"
    for sample in samples[1:]:
        item, P = actor_in(sample), rig.kitti.calibration.P_left
        assert np.linalg.norm(item.velocity_map) > 19
        v, u = np.nonzero(sample.images["left_instance"] == item.instance)
        rays = np.column_stack([(u - P[0, 2]) / P[0, 0], (v - P[1, 2]) / P[1, 1], np.ones(len(u))])
        T_map_cam0 = Frame(0, sample, rig).T_map_lidar @ invert(rig.kitti.calibration.T_cam0_lidar)
        points_map = transform_points(T_map_cam0, rays * sample.images["left_depth"][v, u, None])
        # One tick earlier or later, the car is 0.2 m away.
        assert len(u) > 5000 and outside_m(item, points_map).max() < 0.02


def test_flat_boxes_are_repaired_and_said_so():
    with server("zero-width-bikes") as address, stage(address) as staged:
        staged.put("vehicle.bh.crossbike", "bicycle", staged.ahead(9))
        sample = staged.samples(3)[-1]
    assert min(actor_in(sample).size_lwh) > 0.5
    assert any("Repaired the box of vehicle.bh.crossbike" in w for w in staged.session.warnings)
    classes = sample.sweeps["velodyne"].classes[
        sample.sweeps["velodyne"].instances == actor_in(sample).instance
    ]
    assert set(classes.tolist()) == {PointClass.RIDER, PointClass.BICYCLE}


def test_a_pedestrian_that_the_lidar_misses_raises_a_warning(tmp_path):
    with server("lidar-misses-walkers") as address, stage(address) as staged:
        staged.put("walker.pedestrian.0001", "pedestrian", staged.ahead(9, lift_m=1.2))
        samples = staged.samples(6)
    writer = DatasetWriter(tmp_path, staged.session.rig.geometry, Export(layouts="object"))
    for sample in samples:
        writer.add(sample)
    assert any("pedestrian" in remark and "LiDAR" in remark for remark in writer.finish())


def test_traffic_lives_stays_near_and_keeps_its_ids(carla_address):
    changes = {
        "town": "embedded-suburb",
        "vehicles": 30,
        "cyclists": 6,
        "pedestrians": 30,
        "ego": {"speed_kmh": 40, "obey_lights": False},
        "cameras": {"enabled": False},
        "lidar": {"points_per_second": 160_000},
        "simulation": {"step_s": 0.05},
    }
    with stage(carla_address, **changes) as staged:
        samples = [staged.samples(1)[0] for _ in range(300)]
    tracks, parked_hit = defaultdict(list), set()
    for sample in samples:
        assert len({item.instance for item in sample.objects}) == len(sample.objects)
        for item in sample.objects:
            tracks[item.instance].append(item)
        cars = sample.sweeps["velodyne"].classes == PointClass.CAR
        assert (sample.sweeps["velodyne"].instances[cars] > 0).all(), "parked scenery has ids too"
        parked_hit |= {
            i
            for i in set(sample.sweeps["velodyne"].instances[cars].tolist())
            if tracks[i][0].scenery
        }
    assert len(parked_hit) >= 2
    moved = set()
    for track in tracks.values():
        steps_m = np.linalg.norm(np.diff([item.centre_map for item in track], axis=0), axis=1)
        assert steps_m.max(initial=0) < (3 if not track[0].scenery else 1e-9)
        moved |= {track[0].kind} if steps_m.sum() > 10 else set()
    assert moved >= {"car", "van", "bicycle", "pedestrian"}
    ego_map = [sample.trajectory.T_map_base[0, :3, 3] for sample in samples]
    assert np.linalg.norm(ego_map[-1] - ego_map[0]) > 100
    actors = np.array([[o.centre_map for o in s.objects if not o.scenery] for s in samples])
    assert actors.shape[1] == 66
    near = np.linalg.norm(actors - np.array(ego_map)[:, None], axis=2) < 125
    # Nothing is put down on the ego's route, so some strays have to wait for room.
    assert near[100:].mean() > 0.7


def test_visibility_of_a_box_behind_half_a_wall():
    P = np.array([[100.0, 0, 99.5, 0], [0, 100, 49.5, 0], [0, 0, 1, 0]])
    T_cam_box = np.array([[[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 11], [0, 0, 0, 1.0]]] * 2)
    T_cam_box[1, 2, 3] = -11
    depth_m = np.full((100, 200), 10, np.float32)
    depth_m[:, :100] = 5
    ahead, behind = measure_visibility(depth_m, P, T_cam_box, np.array([[2.0, 4, 2]] * 2))
    # 40 x 20 pixels, of which the lowest row is too near the ground to count as the object.
    assert (ahead.box_px, ahead.blocked_px, ahead.own_px) == (800, 400, 380)
    assert behind is None
