import pytest
from staging import stage

from kitti_carla_ros.core.errors import KittiCarlaError

pytestmark = pytest.mark.simulator
SPARSE = {"channels": 8, "points_per_second": 80_000}


@pytest.mark.parametrize(
    ("changes", "sensor"),
    [
        ({"ego": {"model": "vehicle.mercedes.sprinter"}}, "velodyne"),
        ({"cameras": {"position_m": [0, 0.2, 0.6]}}, "left"),
    ],
)
def test_a_sensor_inside_the_body_is_refused(carla_address, changes, sensor):
    refusal = pytest.raises(KittiCarlaError, match=f"sensor {sensor} at .* is inside the body")
    with refusal, stage(carla_address, lidar=SPARSE, **changes):
        pass


def test_a_camera_behind_the_windscreen_is_only_warned_of(carla_address, caplog):
    with stage(carla_address, lidar=SPARSE, cameras={"position_m": [0, 0.2, 1.1]}):
        assert "camera left at [0.0, 0.2, 1.1] is inside" in caplog.text


def test_a_camera_over_the_bonnet_and_a_lidar_on_its_side_are_not(carla_address, caplog):
    lidar = SPARSE | {"position_m": [-2.6, 0, 1.5], "rpy_deg": [0, 90, 0], "upper_fov_deg": 5}
    with stage(carla_address, lidar=lidar, cameras={"position_m": [1.9, 0.2, 1.3]}) as staged:
        sample = staged.samples(2)[0]
    assert "is inside" not in caplog.text
    road = sample.sweeps["velodyne"].points[sample.sweeps["velodyne"].classes == 1]
    assert len(road) > 500 and abs(road[:, 0] - 1.5).max() < 0.05  # its x points down
    assert sample.trajectory.T_map_base[0, 2, 2] > 0.9999
