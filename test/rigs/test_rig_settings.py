from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.core.beams import beam_groups
from kitti_carla_ros.core.distortion import Distorter
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.rectification import View
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.ros.rviz import rviz_arguments
from kitti_carla_ros.sensors.imu import IdealImu, ImuErrors, ImuSettings
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.sensors.lidar_models import LIDAR_MODELS
from kitti_carla_ros.settings.drive import Settings, load_settings
from kitti_carla_ros.settings.rig import roundings
from kitti_carla_ros.system.yaml_models import read_yaml

RIGS = sorted((Path(__file__).parents[2] / "config/rigs").glob("*.yaml"))
TOP = "sensors:\n  top: {type: lidar, position_m: [0, 0, 2]}\n"
CAMERA = "type: camera, position_m: [0, 0, 2]"


@pytest.mark.parametrize("path", RIGS, ids=lambda path: path.stem)
def test_a_shipped_rig_survives_being_stored(path):
    loaded = load_settings(path)
    assert Settings.model_validate_json(loaded.model_dump_json()) == loaded
    assert type(loaded.rig).model_validate_json(loaded.rig.model_dump_json()) == loaded.rig


def test_the_short_form_is_the_rig_of_four_sensors():
    camera = {"type": "camera", "fov_deg": 72}
    spelt_out = {
        "velodyne": {"type": "lidar", "position_m": [0, 0, 1.8]},
        "left": camera | {"position_m": [0.3, 0, 1.7], "frame": "camera_left"},
        "right": camera | {"position_m": [0.3, -0.5, 1.7], "frame": "camera_right"},
        "imu": {"type": "imu", "frame": "imu_link"},
    }
    assert Settings(sensors=spelt_out).rig == Settings().rig


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensors: [top]", "NAME: {type: lidar"),
        ("sensors: {top: {position_m: [0, 0, 2]}}", "top needs a type"),
        ("sensors: {top: {type: lidar}}", "top needs a position_m"),
        ("sensors: {Top-1: {type: lidar}}", "cannot name a topic"),
        (f"sensors: {{c: {{{CAMERA}, enabled: false}}}}", "neither a LiDAR nor"),
        (TOP.replace("lidar,", "lidar, modell: x,"), "in top, modell is not a setting"),
        (TOP.replace("lidar,", "lidar, model: velodyne-vlp-16,"), "Did you mean velodyne-vlp16?"),
        (TOP.replace("lidar,", "lidar, elevations_deg: [1, 1, 2],"), "one angle twice"),
        (TOP.replace("lidar,", "lidar, elevations_deg: [1, 2], channels: 3,"), "decides channels"),
        (TOP.replace("lidar,", "lidar, columns: 900, points_per_second: 5,"), "disagree"),
        (TOP + "lidar: {channels: 32}", "sensors replaces lidar"),
        (TOP + "  b: {type: lidar, position_m: [0, 0, 3], rotation_hz: 20}", "one rotation_hz"),
        (TOP + "  b: {type: imu, frame: top}", "the frame top is used twice"),
        (TOP + f"  c_depth: {{{CAMERA}}}", "choose another"),
        (TOP + f"  c: {{{CAMERA}, fx: 900, fov_deg: 70}}", "not both"),
        (TOP + f"  c: {{{CAMERA}, distortion: [0.1]}}", "plumb_bob has 5 coefficients"),
        (TOP + f"  c: {{{CAMERA}, width: 640, cx: 960}}", "outside the image"),
        (TOP + f"  c: {{{CAMERA}}}\nkitti: {{left: d}}", "kitti.left: the rig has no such"),
        (TOP + f"  left: {{{CAMERA}}}\n  right: {{{CAMERA}}}", "no stereo pair"),
        (TOP + "layouts: object", "add a camera to sensors"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_rig_names_cause_and_cure(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(KittiCarlaError) as error:
        load_settings(tmp_path / "bad.yaml")
    assert message in str(error.value)


def test_any_key_overrides_a_model():
    lidar = LidarSettings(model="Velodyne-VLP16", range_m=30, rotation_hz=20)
    assert (lidar.channels, lidar.range_m, lidar.columns_per_s / 20) == (16, 30, 904)
    assert LidarSettings(model="ouster-os1-64", points_per_second=64_000).columns_per_s == 1000
    even = Settings(lidar={"model": "hesai-pandar64", "channels": 8}, imu={"rate_hz": 400})
    assert even.sensors["velodyne"].groups == ((14.882, -24.897, tuple(range(7, -1, -1)), 0.0),)
    told = "\n".join(roundings(even.sensors, even.timing))
    assert "not those of the hesai-pandar64" in told
    assert even.rig.imus["imu"].rate_hz == 400
    assert not roundings(Settings().sensors, Settings().timing)


@pytest.mark.parametrize("name", LIDAR_MODELS)
def test_a_lidar_model_survives_being_written_as_a_settings_file(tmp_path, name):
    asked = Settings(lidar={"model": name})
    (tmp_path / "settings.json").write_text(asked.model_dump_json())
    assert load_settings(tmp_path / "settings.json") == asked


def cast_deg(groups):
    """By ring."""
    cast = {}
    for upper, lower, rings, _ in groups:
        assert len(rings) > 1 and not cast.keys() & set(rings) - {-1}
        cast |= dict(zip(rings, np.linspace(upper, lower, len(rings)), strict=True))
    return [cast[ring] for ring in sorted(cast.keys() - {-1})]


@pytest.mark.parametrize("name", LIDAR_MODELS)
def test_a_models_beams_need_few_lidars(name):
    lidar = LidarSettings(model=name)
    np.testing.assert_allclose(cast_deg(lidar.groups), sorted(lidar.elevations_deg), atol=0.05)
    assert len(lidar.groups) <= 6


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sets(st.integers(-9000, 9000), min_size=2, max_size=24), st.sampled_from([0, 0.05, 1]))
def test_any_table_is_cast_within_its_tolerance(hundredths, tolerance_deg):
    table = tuple(value / 100 for value in hundredths)
    groups = beam_groups(table, tolerance_deg)
    error_deg = np.abs(np.subtract(cast_deg(groups), sorted(table))).max()
    assert error_deg == pytest.approx(max(group.error_deg for group in groups), abs=1e-9)
    assert error_deg <= tolerance_deg + 1e-8


@pytest.mark.parametrize(
    ("model", "D"),
    [("plumb_bob", [-0.3, 0.09, 0.003, -0.002, 0]), ("equidistant", [0.1, -0.05, 0.01, 0])],
)
def test_distortion_is_opencvs_to_a_twentieth_of_a_pixel(model, D):
    K, none = np.array([[230.0, 0, 165], [0, 222, 115], [0, 0, 1]]), np.zeros(3)
    distorter = Distorter(View(np.eye(4), K, (320, 240), model, np.array(D)))
    width, height = distorter.pinhole.size_wh
    ramps = np.meshgrid(np.arange(width, dtype="f4"), np.arange(height, dtype="f4"))
    rendered = np.stack([*map(distorter, ramps), np.ones((240, 320))], axis=2).reshape(1, -1, 3)
    rays = rendered @ np.linalg.inv(distorter.pinhole.K).T
    lens = cv2.fisheye if model == "equidistant" else cv2
    pixels = lens.projectPoints(rays, none, none, K, np.array(D))[0].reshape(240, 320, 2)
    assert distorter.black_share == 0
    np.testing.assert_allclose(pixels, np.dstack(np.meshgrid(range(320), range(240))), atol=0.05)


@pytest.mark.parametrize(
    ("model", "fov_deg", "warned"),
    [("equidistant", 100, False), ("equidistant", 150, True), ("plumb_bob", 140, True)],
)
def test_a_very_wide_rendering_is_warned_of(model, fov_deg, warned):
    lens = {"width": 160, "height": 120, "fov_deg": fov_deg, "distortion_model": model}
    sensors = {
        "top": {"type": "lidar", "position_m": [0, 0, 2]},
        "wide": {"type": "camera", "position_m": [0, 0, 1.8]} | lens,
    }
    view = Settings(sensors=sensors).rig.geometry.cameras["wide"]
    assert any("coarse models" in line for line in Distorter(view).check("wide")) == warned


def spinning(imu, seconds, rate=2.0):
    """The readings of a vehicle that turns on the spot."""
    model, period_ns = IdealImu(imu), imu.model.period_ns
    stamps_ns = np.arange(0, seconds * 10**9 + 1, period_ns)
    quats = Rotation.from_euler("z", rate * stamps_ns[:, None] / 1e9).as_quat().tolist()
    motions = (Motion((0, 0, 0), tuple(quat), (0, 0, 0), (0, 0, rate)) for quat in quats)
    return [one for some in map(model.until, stamps_ns.tolist(), motions) for one in some]


def test_an_imu_feels_its_lever_arm_in_its_own_axes():
    last = spinning(ImuSettings(position_m=(1.5, 0, 1), rpy_deg=(180, 0, 90)), 1)[-1]
    # Its y points forward and its z down; 1.5 m at 2 rad/s pulls inwards by 6 m/s^2.
    np.testing.assert_allclose(last.values, [[0, 0, -2], [0, -6, -9.81]], atol=1e-3)


def test_noise_and_bias_walk_follow_kalibrs_model():
    imu = ImuSettings(rate_hz=100, gyroscope_noise_density=0.002, gyroscope_random_walk=0.05)
    errors = ImuErrors(imu.model, [0])
    pairs = [(errors.add(one.values)[0], errors.bias[0]) for one in spinning(imu, 60, rate=0)]
    gyro, bias = np.swapaxes(pairs, 0, 1)
    assert (gyro - bias).std() == pytest.approx(0.002 / 0.1, rel=0.03)
    assert np.diff(bias, axis=0).std() == pytest.approx(0.05 * 0.1, rel=0.03)


def test_rviz_shows_every_sensor_of_the_rig(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    arguments = rviz_arguments(
        "record.rviz", load_settings(RIGS[0]).rig, partial(full_name, "/car")
    )
    displays = read_yaml(arguments[1])["Visualization Manager"]["Displays"]
    shown = {d["Topic"]["Value"]: d["Enabled"] for d in displays if "Topic" in d}
    assert shown["/kitti/top/points_colour"] and shown["/kitti/nose/points_colour"]
    assert shown["/kitti/camera/front/overlay"] and "/kitti/camera/rear/image_raw" in shown
    assert not [topic for topic in shown if "velodyne" in topic or "/left/" in topic]
    assert "/kitti/nose/points:=/car/nose/points" in arguments


def test_a_rigs_rays_are_limited_in_all():
    lidar = {"type": "lidar", "position_m": [0, 0, 2], "channels": 128, "columns": 15_000}
    assert load_settings({"sensors": dict.fromkeys("ab", lidar)}).rig.rays["a"] == 1_920_000
    with pytest.raises(KittiCarlaError, match="cast 5760000 rays a sweep"):
        load_settings({"sensors": dict.fromkeys("abc", lidar)})


def test_an_os1_is_as_wide_as_real_units_and_a_stored_table_stays():
    assert LidarSettings(model="ouster-os1-128").upper_fov_deg == 21.4
    table = np.linspace(22.5, -22.5, 64).round(4).tolist()
    stored = {
        "elevations_deg": table,
        "upper_fov_deg": 22.5,
        "lower_fov_deg": -22.5,
        "channels": 64,
    }
    assert list(LidarSettings(model="ouster-os1-64", **stored).elevations_deg) == table
