"""LiDARs with a limited field, and Livox's patterns."""

from types import SimpleNamespace

import carla
import numpy as np
import pytest
from in_process import record_here
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from staging import actor_in, outside_m, stage

from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.core.classes import PointClass
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.simulator.monitor import DriveMonitor


def lidar(*position_m, **keys):
    return {"type": "lidar", "position_m": position_m, **keys}


AT_REST = (0, 0, 0), (0, 0, 0, 1), (0, 0, 0), (0, 0, 0)
# These look so far down that every ray meets the road.
DOWN = {"rpy_deg": [0, 50, 0], "beam_tolerance_deg": 0.5}
FIELD = {"channels": 4, "upper_fov_deg": -20, "lower_fov_deg": -50, "columns": 600}
RIG = {
    "nose": lidar(3, 0, 1.0, horizontal_fov_deg=120, **FIELD),
    "wide": lidar(0, 0, 9.0, horizontal_fov_deg=270, **FIELD),
    "round": lidar(0, 0, 9.0, **FIELD),
    "avia": lidar(3, 0, 1.5, model="livox-avia", **DOWN),
    "mid": lidar(0, 0, 2.0, model="livox-mid360", rpy_deg=[0, 20, 30], beam_tolerance_deg=0.5),
}


def angles_deg(points):
    x, y, z = points.astype(float).T
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def directions(points):
    return points / np.linalg.norm(points.astype(float), axis=1, keepdims=True)


def in_map(sample, name, sensor):
    """Each point, placed by the pose of its own time."""
    sweep = sample.sweeps[name]
    mount = Rotation.from_euler("xyz", sensor.get("rpy_deg", [0, 0, 0]), degrees=True)
    points_base = mount.apply(sweep.points.astype(float)) + sensor["position_m"]
    poses = sample.trajectory.at(sweep.stamps_ns)[sweep.instant]
    return np.einsum("nij,nj->ni", poses[:, :3, :3], points_base) + poses[:, :3, 3]


@pytest.fixture(scope="module", params=[0.001, 0.01])
def drive(request, carla_address):
    """The step; 5 samples at rest, then 2 at speed; and the buildings' boxes."""
    settings = {"simulation": {"step_s": request.param, "settle_s": 0.5}, "cameras": None}
    with stage(carla_address, sensors=RIG, **settings) as staged:
        world, ego = staged.session.world, staged.drive.scene.ego
        boxes = [
            o.bounding_box for o in world.get_environment_objects(carla.CityObjectLabel.Buildings)
        ]
        resting = staged.samples(5)
        ego.enable_constant_velocity(carla.Vector3D(12, 0, 0))
        moving = staged.samples(3)[1:]
        assert ["pattern is chosen" in line for line in staged.session.warnings] == [True] * 2
    return request.param, resting, moving, boxes


@pytest.mark.parametrize(
    "name, points, column_ns",
    [*((name, 2400, 1e8 / 600) for name in ("nose", "wide", "round")), ("avia", 24_000, 25_000)],
)
def test_every_ray_gives_one_point_with_its_own_time(drive, name, points, column_ns):
    for sample in drive[1]:
        sweep = sample.sweeps[name]
        assert len(np.unique(sweep.points, axis=0)) == len(sweep.points) == points
        assert len(set(zip(sweep.instant, sweep.ring, strict=True))) == points
        np.testing.assert_allclose(np.diff(sweep.stamps_ns), column_ns, atol=1)


@pytest.mark.parametrize("name, half_deg", [("nose", 60), ("wide", 135)])
def test_a_limited_field_is_crossed_once_a_sweep_from_left_to_right(drive, name, half_deg):
    step_s, resting, *_ = drive
    for sample in resting:
        sweep = sample.sweeps[name]
        azimuth_deg, _ = angles_deg(sweep.points)
        assert np.abs(azimuth_deg).max() < half_deg + 0.01 < np.ptp(azimuth_deg) / 2 + 0.3
        early_s = 0.005 if step_s == 0.01 else 0
        expected_deg = -20 * half_deg * (sweep.seconds_after(sample.stamp_ns) + early_s)
        off_deg = (azimuth_deg - expected_deg + half_deg) % (2 * half_deg) - half_deg
        assert np.abs(off_deg).max() < 0.01


def test_the_avia_draws_a_rosette_in_its_field(drive):
    sweeps = [sample.sweeps["avia"] for sample in drive[1]]
    azimuth_deg, elevation_deg = angles_deg(np.concatenate([sweep.points for sweep in sweeps]))
    assert (np.ptp(azimuth_deg), np.ptp(elevation_deg)) == pytest.approx((70.4, 77.2), abs=1)
    assert np.hypot(azimuth_deg / 35.2, elevation_deg / 38.6).max() < 1.06
    # The prisms of Livox's table turn at 131.6 Hz one way and at 40.8 Hz the other.
    path = (azimuth_deg + 1j * elevation_deg).reshape(-1, 6).mean(axis=1)
    power, hz = np.abs(np.fft.fft(path)), np.fft.fftfreq(len(path), 25e-6)
    peaks_hz = [hz[side][power[side].argmax()] for side in (hz > 0, hz < 0)]
    assert sorted(np.abs(peaks_hz)) == pytest.approx([40.8, 131.6], abs=1)


def test_the_mid_360_spins_fast_and_nods_once_a_frame(drive):
    samples = drive[1]
    sweeps = [sample.sweeps["mid"] for sample in samples]
    assert all(len(s.stamps_ns) == 5000 and set(s.ring) == {0, 1, 2, 3} for s in sweeps)
    azimuth_deg, elevation_deg = angles_deg(np.concatenate([sweep.points for sweep in sweeps]))
    times_s = np.concatenate([sweep.seconds_after(sweeps[0].stamps_ns[0]) for sweep in sweeps])
    assert elevation_deg.min() == pytest.approx(-7, abs=0.01) and elevation_deg.max() < 52.01
    steady = np.exp(1j * (np.radians(azimuth_deg) + 2 * np.pi * 182.41 * times_s))
    assert np.abs(np.angle(steady / steady[0], deg=True)).max() < 0.02
    # The middle of the four lasers in Livox's table, by the time from its lowest point.
    table = np.linspace(0, 0.05, 9), [-4.3, -1.4, 5.4, 12.8, 19.3, 26.5, 35.5, 43.9, 47.4]
    _, column, counts = np.unique(times_s, return_inverse=True, return_counts=True)
    middle_deg = np.interp(np.abs(times_s % 0.1 - 0.05), *table)
    off_deg = np.bincount(column, elevation_deg - middle_deg)[counts == 4] / 4
    assert len(off_deg) > 10_000 and np.abs(off_deg).max() < 1.6


@pytest.mark.parametrize("name, grows", [("avia", True), ("mid", True), ("nose", False)])
def test_only_a_pattern_covers_more_with_each_frame(drive, name, grows):
    rays = [directions(sample.sweeps[name].points) for sample in drive[1]]
    for count in range(1, len(rays)):
        apart_rad, _ = KDTree(np.concatenate(rays[:count])).query(rays[count])
        new = (apart_rad > np.radians(0.01)).mean()
        assert new > 0.5 if grows else new < 0.002


@pytest.mark.parametrize("name", RIG)
def test_points_lie_on_the_road_and_the_walls_at_speed(drive, name):
    *_, moving, boxes = drive
    for sample in moving:
        assert sample.trajectory.velocity_base[:, 0].min() > 10
        points_map, classes = in_map(sample, name, RIG[name]), sample.sweeps[name].classes
        assert np.abs(points_map[classes == PointClass.ROAD, 2]).max() < 0.002
        below_roofs = (classes == PointClass.BUILDING) & (points_map[:, 2] < 2.5)
        walls, gaps_m = points_map[below_roofs] * (1, -1, 1), []
        for box in boxes:
            yaw, at, half = np.radians(box.rotation.yaw), box.location, box.extent
            dx, dy = walls[:, 0] - at.x, walls[:, 1] - at.y
            along, across = dx * np.cos(yaw) + dy * np.sin(yaw), dy * np.cos(yaw) - dx * np.sin(yaw)
            gaps_m.append(np.maximum(np.abs(along) - half.x, np.abs(across) - half.y))
        assert np.abs(gaps_m).min(axis=0).max(initial=0) < 0.01
        assert name != "mid" or len(walls) > 500


def test_an_avia_alone_sees_a_vehicle_on_both_halves_of_its_swing(carla_address):
    sensor = lidar(3, 0, 1.0, model="livox-avia", beam_tolerance_deg=1)
    with stage(carla_address, sensors={"avia": sensor}, cameras=None) as staged:
        staged.put("vehicle.audi.tt", "car", staged.ahead(18, left_m=5))
        sample = staged.samples(2)[-1]
    car, sweep = actor_in(sample), sample.sweeps["avia"]
    own, points_map = sweep.instances == car.instance, in_map(sample, "avia", sensor)
    assert own.sum() > 50 and outside_m(car, points_map[own]).max() < 0.02
    # No ray that is aimed at the middle of the car's body gets past it.
    T_map_base = sample.trajectory.at(sample.stamp_ns)[0]
    origin = (T_map_base @ (3, 0, 1, 1))[:3]
    aim = directions(np.array([car.centre_map]) - (0, 0, 0.2) - origin)[0]
    aimed = directions(points_map - origin) @ aim > np.cos(np.radians(1.2))
    assert aimed.sum() > 5 and own[aimed].all()


CAMERA = {
    "type": "camera",
    "position_m": [2.5, 0, 1.2],
    "width": 240,
    "height": 160,
    "fov_deg": 110,
}


@pytest.mark.parametrize(
    "keys, left_m, warns",
    [
        ({"horizontal_fov_deg": 30, "columns": 200}, 0, True),
        ({"horizontal_fov_deg": 30, "columns": 200}, 4, False),
        ({"model": "livox-avia", "beam_tolerance_deg": 1}, 0, True),
        ({"model": "livox-avia", "beam_tolerance_deg": 1}, 6, False),
    ],
)
def test_a_pedestrian_is_missed_only_within_the_field(keys, left_m, warns):
    said = {}
    settings = load_settings({"sensors": {"nose": lidar(0, 0, 1.0, **keys), "left": CAMERA}})
    monitor, at_rest = DriveMonitor(settings, said.__setitem__), Motion(*AT_REST)
    walker = SimpleNamespace(
        kind="pedestrian", instance=7, centre_map=(6, left_m, 0.9), velocity_map=(0, 0, 0),
        visibility=SimpleNamespace(visible_share=1),
    )  # fmt: skip
    record = SimpleNamespace(sweep=0, camera_ns=0, objects=[walker])
    for _ in range(6):
        monitor.add_capture(SimpleNamespace(record=record, images={}), at_rest)
        monitor.add_points({"nose": np.ones(5000, SLICE_POINT)}, ends_sweep=True)
    assert list(said) == ["walker points"] * warns


def test_check_expects_no_points_between_a_rosettes_petals(carla_address, tmp_path):
    keys = {"model": "livox-avia", "beam_tolerance_deg": 0.5}
    sensors = {"nose": lidar(2.6, 0, 1.0, **keys), "left": CAMERA | {"depth": True}}
    settings = {"carla": carla_address, "frames": 4, "layouts": ["tracking"], "sensors": sensors}
    settings |= {"vehicles": 0, "cyclists": 0, "pedestrians": 0, "simulation": {"step_s": 0.05}}
    result = check_folder(record_here(tmp_path / "drive", settings))
    levels = {found.check: found.level for log in result.logs for found in log.findings}
    assert not result.count("fault") and levels["LiDAR against depth"] == "passed"


@pytest.mark.parametrize(
    "keys, points, cast",
    [
        ({"model": "Livox-Mid360"}, 20_000, 600_000),
        ({"model": "livox-avia"}, 24_000, 624_000),
        ({"model": "livox-avia", "rotation_hz": 20, "points_per_second": 61_000}, 3000, 78_000),
        ({"model": "velodyne-vlp16", "horizontal_fov_deg": 120}, 600 * 16, 600 * 16),
    ],
)
def test_a_stored_rig_is_the_one_that_ran(keys, points, cast):
    rig = load_settings({"lidar": keys}).rig
    stored = RigSettings.model_validate_json(rig.model_dump_json())
    assert stored.sensors == rig.sensors
    assert (stored.rays["velodyne"], stored.lidars["velodyne"].cast_rays) == (points, cast)


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"horizontal_fov_deg": 0}, "horizontal_fov_deg"),
        ({"horizontal_fov_deg": "wide", "model": "velodyne-vlp16"}, "horizontal_fov_deg"),
        ({"model": "livox-mid-360"}, "livox-mid360"),
        ({"model": "livox-avia", "channels": 64}, "decides channels"),
        ({"model": "livox-mid360", "horizontal_fov_deg": 180}, "decides horizontal_fov_deg"),
        ({"model": "livox-avia", "beam_tolerance_deg": 0}, "from 0.1 to 1"),
        ({"model": "livox-avia", "rotation_hz": 1}, "raise beam_tolerance_deg"),
    ],
)
def test_impossible_fields_are_refused(keys, words):
    with pytest.raises(KittiCarlaError, match=words):
        load_settings({"lidar": keys})
