"""Each point's own time, and what a coarse step changes."""

import itertools

import carla
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, Slerp
from staging import actor_in, outside_m, stage

from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.geometry import transform_points
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.simulator.stepping import steps

ELEVATIONS = np.radians(np.linspace(-24.8, 2, 64))
BUILDINGS = carla.CityObjectLabel.Buildings
FAST = carla.Vector3D(50 / 3.6, 0, 0)
DRIVE = {"ego": {"speed_kmh": 30, "obey_lights": False}, "cameras": {"enabled": False}}


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    step_ns=st.sampled_from([100_000, 625_000, 1_000_000, 2_500_000, 10_000_000, 100_000_000]),
    columns_per_s=st.floats(2000, 40_000),
)
def test_columns_fill_the_sweep_and_the_camera_is_at_its_middle(step_ns, columns_per_s):
    timing = Timing.of(step_ns, 100_000_000 // step_ns).with_rate(columns_per_s)
    offsets_ns = timing.column_offsets_ns
    assert 0 <= offsets_ns[0] < timing.column_ns and offsets_ns[-1] < timing.sweep_ns
    np.testing.assert_allclose(np.diff(offsets_ns), 1e8 / len(offsets_ns), atol=1)
    assert timing.tick_offset_ns(timing.camera_tick) == 50_000_000
    assert timing.tick_ns >= 500_000 and timing.slice_ns <= 1_250_000


@pytest.fixture(scope="module", params=[0.001, 0.01])
def drive(request, carla_address):
    """7 s with a turn. The step, the samples, the rig and the buildings' boxes."""
    with stage(carla_address, **DRIVE, simulation={"step_s": request.param}) as staged:
        boxes = [
            item.bounding_box for item in staged.session.world.get_environment_objects(BUILDINGS)
        ]
        return request.param, staged.samples(70), staged.session.rig.geometry, boxes


def test_there_are_2000_times_a_sweep_and_a_pose_each_millisecond(drive):
    _, samples, *_ = drive
    for sample in samples[::10]:
        sweep = sample.sweeps["velodyne"]
        assert len(np.unique(sweep.instant)) == 2000 and (np.diff(sweep.instant) >= 0).all()
        assert set(np.diff(sweep.stamps_ns)) == {50_000}
        assert set(np.diff(sample.trajectory.stamps_ns)) == {1_000_000}
        x, y, _ = sweep.points.T
        far = np.hypot(x, y) > 15
        turned_deg = 180 - np.degrees(np.arctan2(y, x))
        error_deg = (turned_deg - 3600 * sweep.seconds_after(sweep.stamps_ns[0]) + 180) % 360 - 180
        assert np.abs(error_deg[far]).max() < 0.5


def test_deskewed_points_lie_on_the_road_and_the_walls(drive):
    """The town's own description of them, which the drive has no say in."""
    _, samples, rig, boxes = drive
    on_walls = 0
    for sample in samples[20::5]:
        frame, classes = Frame(0, sample, rig), sample.sweeps["velodyne"].classes
        points_map = transform_points(frame.T_map_lidar, frame.deskewed_lidar)
        assert np.abs(points_map[classes == PointClass.ROAD, 2]).max() < 0.002
        walls = points_map[classes == PointClass.BUILDING] * (1, -1, 1)
        gaps_m = []
        for box in boxes:
            yaw, at, half = np.radians(box.rotation.yaw), box.location, box.extent
            dx, dy = walls[:, 0] - at.x, walls[:, 1] - at.y
            along, across = dx * np.cos(yaw) + dy * np.sin(yaw), dy * np.cos(yaw) - dx * np.sin(yaw)
            gaps_m.append(np.maximum(np.abs(along) - half.x, np.abs(across) - half.y))
        off_m = np.abs(gaps_m).min(axis=0)
        on_walls += len(off_m)
        assert off_m.max() < 0.01
    assert on_walls > 50_000


def test_the_viewpoint_is_off_by_half_a_coarse_step_at_most(drive):
    """Then a point is no longer exactly on its ring's cone."""
    step_s, samples, *_ = drive
    sample = max(samples, key=lambda s: s.trajectory.velocity_base[:, 0].min())
    x, y, z = sample.sweeps["velodyne"].points.T
    elevation = ELEVATIONS[sample.sweeps["velodyne"].ring]
    off_cone_m = np.abs(z * np.cos(elevation) - np.hypot(x, y) * np.sin(elevation))
    speed_mps = sample.trajectory.velocity_base[:, 0].max()
    # The ego slows for the turn before it is up to speed.
    assert speed_mps > 6.5 and off_cone_m.max() < speed_mps * max(step_s / 2, 0.001)


def on_object(sample, rig, item):
    """The object's points in the map frame, and their seconds after the frame."""
    frame, sweep = Frame(0, sample, rig), sample.sweeps["velodyne"]
    own = sweep.instances == item.instance
    points_map = transform_points(frame.T_map_lidar, frame.deskewed_lidar[own])
    return points_map, sweep.seconds_after(sample.stamp_ns)[own]


def sweeps_of_a_truck(address, step_s, steer):
    with stage(address, cameras={"enabled": False}, simulation={"step_s": step_s}) as staged:
        at = staged.ahead(12, left_m=5, yaw_deg=90)
        truck = staged.put("vehicle.carlamotors.firetruck", "truck", at)
        truck.enable_constant_velocity(FAST)
        truck.apply_control(carla.VehicleControl(steer=steer))
        return staged.samples(8)[1:], staged.session.rig.geometry


@pytest.mark.parametrize("step_s", [0.001, 0.01, 0.1])
def test_points_of_a_moving_object_are_where_it_was_at_their_own_times(carla_address, step_s):
    samples, rig = sweeps_of_a_truck(carla_address, step_s, steer=0)
    worst_m = []
    for sample, item in zip(samples, map(actor_in, samples), strict=True):
        points_map, late_s = on_object(sample, rig, item)
        worst_m.append(outside_m(item, points_map - np.outer(late_s, item.velocity_map)).max())
    assert max(worst_m) < 0.005


def test_points_of_a_turning_object_turn_with_it(carla_address):
    """Against its box between the frames, by interpolation."""
    samples, rig = sweeps_of_a_truck(carla_address, 0.01, steer=-0.15)
    items, times_s = list(map(actor_in, samples)), np.arange(len(samples)) / 10
    turns = Rotation.from_quat([item.quat_xyzw for item in items])
    assert (turns[-1] * turns[-2].inv()).magnitude() > 0.03
    centres, turned = CubicSpline(times_s, [i.centre_map for i in items]), Slerp(times_s, turns)
    for n in range(3, len(samples) - 1):
        points_map, late_s = on_object(samples[n], rig, items[n])
        at_s = times_s[n] + late_s
        points_box = turned(at_s).inv().apply(points_map - centres(at_s))
        assert (np.abs(points_box) - np.array(items[n].size_lwh) / 2).max() < 0.005


def test_walkers_are_carried_on_between_the_ticks_that_put_them_in_place(carla_address):
    few_rays = {"channels": 2, "columns": 100}
    with stage(carla_address, pedestrians=10, cameras={"enabled": False}, lidar=few_rays) as staged:
        run, ids = (
            staged.drive,
            [w.id for w in staged.session.world.get_actors().filter("walker.*")],
        )
        world = steps(staged.session, run.scene, run._sensors, run._ticker)
        ticks = [step.truth.movers(step.snapshot, ids) for step in itertools.islice(world, 51, 60)]
    stated = np.array([movers["position"] for movers in ticks])
    carried = stated + [movers["velocity"] * movers["lag_s"][:, None] for movers in ticks]
    a_tick_m = ticks[0]["velocity"] * 0.01
    assert np.abs(np.diff(stated, axis=0) - a_tick_m).max() > 0.008
    assert np.abs(np.diff(carried, axis=0) - a_tick_m).max() < 1e-4
