"""What must hold on any server. `pytest --carla HOST:PORT` runs these against a real one."""

import itertools

import carla
import numpy as np
import pytest
from drives import manifest_of, record, scans_in, server
from staging import actor_in, stage

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.geometry import pose_matrix, project, transform_points
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.simulator.axes import (
    carla_level_transform,
    carla_transform,
    quat_of,
    spin_of,
    vector_of,
    waypoint_of,
    yaw_deg_of,
)
from kitti_carla_ros.simulator.stepping import steps

TINY = {"cameras": {"width": 16, "height": 16}, "lidar": {"channels": 2, "points_per_second": 800}}


def test_axes_mirror_the_clients_own_transform():
    mirror = np.diag([1.0, -1, 1, 1])
    for values in np.random.default_rng(0).uniform(-170, 170, (50, 6)).tolist():
        theirs = carla.Transform(carla.Location(*values[:3]), carla.Rotation(*values[3:]))
        ours = pose_matrix(vector_of(theirs.location), quat_of(theirs.rotation))
        np.testing.assert_allclose(ours, mirror @ theirs.get_matrix() @ mirror, atol=1e-5)
        back = carla_transform(vector_of(theirs.location), quat_of(theirs.rotation))
        np.testing.assert_allclose(back.get_matrix(), theirs.get_matrix(), atol=1e-5)


def test_ahead_and_to_the_left_is_a_negative_y_and_yaw_in_carla():
    at = carla_level_transform((1, 2, 3), 90)
    assert (at.location.x, at.location.y, at.location.z, at.rotation.yaw) == (1, -2, 3, -90)
    assert vector_of(at.get_forward_vector()) == pytest.approx((0, 1, 0), abs=1e-6)
    assert yaw_deg_of(at.rotation) == 90
    assert waypoint_of([1, -2, 3, -90]) == [1, 2, 3, 90] and waypoint_of([1, -2]) == [1, 2]


def test_turning_right_is_a_negative_spin():
    assert spin_of(carla.Vector3D(0, 0, 180)) == pytest.approx((0, 0, -np.pi))


@pytest.mark.simulator
@pytest.mark.parametrize("step_s", [0.00025, 0.001, 0.01, 0.02, 0.1])
def test_a_sweep_is_one_turn_with_no_gap_or_overlap(carla_address, step_s):
    # Below -10 degrees and beyond the ego's body, every ray meets the ground.
    lidar = {"position_m": [0, 0, 3], "upper_fov_deg": -10}
    with stage(carla_address, simulation={"step_s": step_s}, lidar=lidar) as staged:
        for sample in staged.samples(2):
            x, y, _ = sample.sweeps["velodyne"].points[sample.sweeps["velodyne"].ring == 63].T
            clockwise_deg = -np.degrees(np.unwrap(np.arctan2(y, x)))
            assert len(x) == 2000
            np.testing.assert_allclose(np.diff(clockwise_deg), 0.18, atol=0.01)
            assert abs(abs(clockwise_deg[0]) - 180) < 0.05, "the seam is at the rear"
            assert (sample.stamp_ns - START_NS) % 100_000_000 == 50_000_000


@pytest.mark.simulator
def test_left_is_left_and_the_lidar_lands_on_it_in_both_images(carla_address):
    with stage(carla_address, cameras={"semantic": True}) as staged:
        staged.put("vehicle.audi.tt", "car", staged.ahead(10, left_m=3))
        sample = staged.samples(8)[-1]
    calibration, sweep = staged.session.rig.geometry.kitti.calibration, sample.sweeps["velodyne"]
    points = sweep.points[sweep.instances == actor_in(sample).instance]
    assert len(points) > 200 and (points[:, 1] > 0).all()
    points_cam0 = transform_points(calibration.T_cam0_lidar, points)
    for side, P in (("left", calibration.P_left), ("right", calibration.P_right)):
        u, v = project(P, points_cam0)[0].round().astype(int).T
        assert (u < 348).all()
        assert (sample.images[f"{side}_semantic"][v, u] == PointClass.CAR).mean() > 0.9


@pytest.mark.simulator
def test_the_ego_never_sees_itself(carla_address):
    with stage(carla_address, lidar={"lower_fov_deg": -60}) as staged:
        sweep = staged.samples(1)[0].sweeps["velodyne"]
    assert (sweep.ring == 0).sum() == 0, "these rays all end on the roof"
    assert np.linalg.norm(sweep.points, axis=1).min() > 1.5


@pytest.mark.simulator
def test_the_server_is_left_as_it_was_found(carla_address):
    host, port = carla_address.split(":")
    client = carla.Client(host, int(port))
    client.set_timeout(60)
    before = client.get_world().get_settings()
    with stage(carla_address, vehicles=3, pedestrians=3) as staged:
        staged.samples(1)
    world = client.get_world()
    world.wait_for_tick()
    assert world.get_settings() == before
    kinds = {actor.type_id.split(".")[0] for actor in world.get_actors()}
    assert not kinds & {"vehicle", "walker", "sensor"}


@pytest.mark.simulator
@pytest.mark.parametrize("tick_every_step", [False, True])
def test_the_autopilot_drives_at_the_speed_it_reports(carla_address, tick_every_step):
    simulation = {"step_s": 0.001, "tick_every_step": tick_every_step}
    ego = {"speed_kmh": 20, "obey_lights": False}
    with stage(carla_address, ego=ego, simulation=simulation, cameras={"enabled": False}) as staged:
        trajectory = staged.samples(25)[-1].trajectory
    moved_m = np.linalg.norm(trajectory.T_map_base[-1, :3, 3] - trajectory.T_map_base[0, :3, 3])
    assert 2 < moved_m / 0.1 < 7
    assert trajectory.velocity_base[:, 0].mean() == pytest.approx(moved_m / 0.1, rel=0.03)


@pytest.mark.simulator
def test_a_recording_passes_the_checker(carla_address, tmp_path):
    from kitti_carla_ros.cli.main import main

    cameras = {"width": 696, "height": 512, "depth": True}
    out = record(tmp_path / "out", {"carla": carla_address, "frames": 10, "cameras": cameras})
    assert len(scans_in(out)) == 10 and manifest_of(out)["camera_slips"] == []
    assert main(["check", str(out)]) == 0


def test_cameras_stay_at_mid_sweep_while_the_seam_drifts_past_a_whole_turn():
    """The fault makes 1,100 sweeps drift as far as 400,000 do on a real server."""
    with (
        server("seam-drift", canned=True) as address,
        stage(address, **TINY, simulation={"step_s": 0.025}) as staged,
    ):
        # Whole ticks: cutting each into its 25 slices takes most of the time, and moves no stamp.
        run = staged.drive
        world = steps(staged.session, run.scene, run._sensors, run._ticker)
        ticks = itertools.islice(run._ticks(world), 1100 * 4)
        records = [tick.capture.record for tick in ticks if tick.capture]
    assert len(records) == 1100
    for sweep, record_ in enumerate(records):
        middle_ns = START_NS + sweep * 100_000_000 + 50_000_000
        assert record_.image_stamps_ns == {"left": middle_ns, "right": middle_ns}
        assert record_.seam_deg == pytest.approx(-0.36 * sweep + records[0].seam_deg, abs=0.2)


def test_slices_hold_exact_hits_whatever_the_noise_and_dropout(carla_address):
    def ranges(**lidar):
        with stage(carla_address, lidar=lidar, cameras={"enabled": False}) as staged:
            return np.linalg.norm(staged.samples(1)[0].sweeps["velodyne"].points, axis=1)

    np.testing.assert_array_equal(ranges(), ranges(range_noise_m=0.02, dropout=0.25))
