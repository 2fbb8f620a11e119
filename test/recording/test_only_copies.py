"""A bag goes only once every sensor is somewhere else."""

import numpy as np
import pymap3d
import pytest
from drives import manifest_of, record, small, start_recording

from kitti_carla_ros import convert_bag
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.yaml_models import read_yaml

CAMERA = {"type": "camera", "position_m": [0.3, 0, 1.7], "width": 64, "height": 48}
SENSORS = {
    "top": {"type": "lidar", "channels": 16, "columns": 200, "position_m": [0, 0, 1.9]},
    "nose": {"type": "lidar", "channels": 4, "columns": 100, "position_m": [2.6, 0, 0.9]},
    "front": CAMERA | {"instance": True},
    "rear": CAMERA | {"rpy_deg": [0, 0, 180]},
}


@pytest.mark.parametrize(
    ("layouts", "left"),
    [
        ("odometry", ["nose", "rear"]),
        ("kitti_carla", ["nose", "rear", "front_instance"]),
        ("rosbag", ["front_instance"]),
        ("motion", ["top", "nose", "front", "rear", "front_instance"]),
        ("object,nuscenes", []),
    ],
)
def test_what_no_layout_holds_is_known_before_the_drive(layouts, left):
    settings = Settings(sensors=SENSORS, layouts=layouts, bag={"keep": False})
    assert settings.only_in_bag == left and settings.drops_bag == (not left)


def test_a_bag_with_an_only_copy_stays_and_says_why(tmp_path):
    settings = {k: v for k, v in small(frames=2).items() if k not in ("lidar", "cameras")}
    with start_recording(tmp_path / "out", settings | {"sensors": SENSORS}, "--drop-bag") as run:
        assert run.wait() == 0, run.output
    assert run.output.index("only copy of nose, rear") < run.output.index("Warming up")
    assert (tmp_path / "out/bag/bag.mcap").exists()
    assert any("only copy" in remark for remark in manifest_of(tmp_path / "out")["remarks"])


def test_poses_imu_and_gnss_outlive_the_bag(tmp_path):
    settings = small(imu={"gyroscope_noise_density": 1e-3}, gnss={"noise_m": 2.0})
    dropped = record(tmp_path / "dropped", settings, "--drop-bag")
    convert_bag(record(tmp_path / "kept", settings) / "bag", tmp_path / "again", layouts="raw")
    assert not (dropped / "bag").exists()
    motion, raw = dropped / "motion/00", next(tmp_path.glob("again/raw/*/*_sync"))
    for name in ("gnss/data.csv", "imu/imu/data.csv", "imu/imu/true_bias.csv"):
        assert (motion / name).read_bytes() == (raw / name).read_bytes()

    truth = np.loadtxt(motion / "ground_truth.txt")
    assert np.allclose(truth[:, 0], 1 + np.arange(1001) / 1000)
    assert np.allclose(np.loadtxt(motion / "frames.txt"), 1.05 + np.arange(10) / 10)
    assert read_yaml(motion / "mounts.yaml")["T_base_velodyne"][2][3] == 1.8
    fixes = np.loadtxt(motion / "gnss/data.csv", delimiter=",")
    errors_m = (
        np.transpose(pymap3d.geodetic2enu(*fixes[:, 1:4].T, 49, 8.4, 0)) - truth[99::100, 1:4]
    )
    assert 1 < errors_m.std() < 3 and (fixes[:, 4:] == 4).all()
