from pathlib import Path

import numpy as np
import pytest

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.migrations.settings import SHORT_NAMES
from kitti_carla_ros.settings.arguments import SETTINGS
from kitti_carla_ros.settings.drive import Settings, load_settings
from kitti_carla_ros.system.yaml_models import flattened, read_yaml

CONFIG = Path(__file__).parents[2] / "config"
CLEAN = "town: Town01\nsequence: 8\nlayouts: [odometry, raw]\nsimulation:\n  step_s: 0.002\n"


def test_the_shipped_file_spells_out_every_default():
    assert load_settings(CONFIG / "default.yaml") == Settings()
    spelt_out = flattened(read_yaml(CONFIG / "default.yaml"))
    assert SETTINGS.keys() - SHORT_NAMES.keys() <= spelt_out.keys()


def test_the_default_rig_is_the_papers():
    settings = Settings()
    assert (settings.timing.slices_per_sweep, settings.rig.rays["velodyne"]) == (100, 128_000)
    calibration = settings.rig.geometry.kitti.calibration
    assert calibration.P_left[0, 0] == pytest.approx(957.96, abs=0.01)
    assert calibration.P_right[0, 3] == pytest.approx(-478.98, abs=0.01)
    np.testing.assert_allclose(calibration.T_cam0_lidar[:3, 3], (0, -0.1, -0.3), atol=1e-12)


def test_the_kitti_car_has_the_real_calibration(data_dir):
    from kitti_carla_ros.datasets.kitti.calib import camera_offset, read_calibration

    real = read_calibration(data_dir / "kitti_raw/2011_09_26")
    ours = load_settings(CONFIG / "kitti_car.yaml").rig.geometry.kitti.calibration
    assert ours.P_left[0, 0] == pytest.approx(real.P_left[0, 0], abs=0.1)
    for theirs, mine in ((real.P_left, ours.P_left), (real.P_right, ours.P_right)):
        lidar_in_camera = real.T_cam0_lidar[:3, 3] + camera_offset(theirs)
        np.testing.assert_allclose(
            ours.T_cam0_lidar[:3, 3] + camera_offset(mine), lidar_in_camera, atol=0.01
        )


@pytest.mark.parametrize(
    "typed",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.002", "2e-3").replace(": 8", ": 08").encode(),
        CLEAN.replace("[odometry, raw]", "Raw, odometry  # both").encode(),
        f"---\n{CLEAN}lidar:\n  # channels: 32\n\n\n".encode(),
    ],
)
def test_a_file_as_people_type_it(tmp_path, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "my rig.yaml").write_bytes(typed)
    assert load_settings("~/my rig.yaml") == load_settings(tmp_path / "clean.yaml") != Settings()


def test_flags_override_the_file(tmp_path):
    (tmp_path / "a.yaml").write_text("frames: 5\nlive: {publish_tf: no, real_time_factor: 2}")
    settings = load_settings(
        tmp_path / "a.yaml", {"frames": "7", "live": {"real_time_factor": "1"}}
    )
    assert (settings.frames, settings.live.publish_tf, settings.live.real_time_factor) == (
        7,
        False,
        1,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lidar: {chanels: 32}", "Did you mean lidar.channels?"),
        ("step_s: 0.01", "Did you mean simulation.step_s?"),
        ("layouts: odometery", "Did you mean odometry?"),
        ("simulation: {step_s: 0.003}", "does not divide the frames' period"),
        ("lidar: {points_per_second: 1000}", "raise lidar.points_per_second to at least 64000"),
        ("lidar: {points_per_second: 900000000}", "2000000 rays at most"),
        ("lidar: {upper_fov_deg: -30}", "lower_fov_deg must be below"),
        ("cameras: {width: 100000}", "less than or equal to 8192"),
        ("cameras: {fov_deg: .nan}", "cameras.fov_deg"),
        ("layouts: object\ncameras: {enabled: false}", "set cameras.enabled"),
        ("frames: 1\nframes: 2", "duplicate key"),
        ("frames: yes", "frames: Input should be a valid integer"),
        ("cameras:\n  fov_deg:\n", "cameras.fov_deg: Input should be a valid number"),
        ("frames: 5.5", "frames: Input should be a valid integer"),
        ("ego: {speed_kmh: true}", "write a number, not true"),
        ("seed: 2024-13-45", "bad.yaml"),
        ("imu: {rate_hz: 1.0e-300}", "imu.rate_hz"),
        ("format_version: 3", "upgrade kitti_carla"),
        ("lidar:\n\tchannels: 32", "indented with spaces"),
        ("frames 100", "`key: value`"),
        ("#" * 1_000_001, "1 MB limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_setting_names_cause_and_cure(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(KittiCarlaError) as error:
        load_settings(tmp_path / "bad.yaml")
    assert message in str(error.value)
