"""The Leaderboard's routes, carla-ros-bridge's objects.json, and lax OpenDRIVE."""

import json

import pytest

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.world.town import Town
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.settings.route_file import read_route

ROUTES = """<?xml version="1.0"?>
<routes>
  <route id="0" town="Town01">
    <weather cloudiness="5"/>
    <waypoint x="1" y="2" z="3" pitch="0" roll="0" yaw="90"/><waypoint x="4" y="5" z="6"/>
  </route>
  <route id="7" town="Town12">
    <waypoints><position x="7" y="8" z="9"/><position x="-1e1" y="11" z="12"/></waypoints>
    <scenarios><scenario><trigger_point x="0" y="0" z="0"/></scenario></scenarios>
  </route>
</routes>"""
AT = {"x": 2, "y": 0.5, "z": 2, "pitch": 20}
LIDAR = {"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"z": 2.4}, "range": 50}


def test_a_leaderboard_route_is_chosen_by_its_id(tmp_path, caplog):
    (path := tmp_path / "routes.xml").write_text(ROUTES)
    old, new = read_route(f"{path}#0"), read_route(f"{path}#7")
    assert (old.axes, old.waypoints) == ("carla", ((1, 2, 3), (4, 5, 6)))
    assert new.waypoints == ((7, 8, 9), (-10, 11, 12))
    assert load_settings({"route": f"{path}#7"}).town == "Town12"
    assert caplog.text.count("no scenario") == caplog.text.count("no weather") == 1
    for name in (path, f"{path}#1"):
        with pytest.raises(KittiCarlaError, match=r"routes 0, 7; choose one, as routes\.xml#0"):
            read_route(name)


@pytest.mark.parametrize(
    "text, words",
    [
        ("<osm/>", "no <route>"),
        (ROUTES[:-3], "not valid XML"),
        (ROUTES.replace('y="5"', ""), "1.1"),
    ],
)
def test_a_faulty_leaderboard_file_is_refused(text, words, tmp_path):
    (tmp_path / "routes.xml").write_text(text)
    with pytest.raises(KittiCarlaError, match=words):
        read_route(tmp_path / "routes.xml#0")


def objects_file(folder, *sensors, others=()):
    ego = {"type": "vehicle.audi.tt", "id": "ego_vehicle", "sensors": sensors}
    (folder / "objects.json").write_text(json.dumps({"objects": [*others, ego]}, indent="\t"))
    return folder / "objects.json"


def test_the_bridges_objects_become_a_rig_and_the_rest_is_named(tmp_path, caplog):
    noise = {f"noise_gyro_stddev_{axis}": 0.01 for axis in "xyz"}
    path = objects_file(
        tmp_path,
        {"type": "sensor.camera.depth", "id": "front_depth", "spawn_point": AT, "fov": 100},
        {"type": "sensor.camera.rgb", "id": "RGB-front", "spawn_point": AT, "fov": 100, "iso": 1},
        {"type": "sensor.camera.semantic_segmentation", "id": "labels", "spawn_point": AT},
        LIDAR | {"noise_stddev": 0.02, "horizontal_fov": 120},
        LIDAR | {"type": "sensor.lidar.ray_cast_semantic", "id": "twin", "horizontal_fov": 120},
        {"type": "sensor.other.imu", "id": "imu"} | noise,
        {"type": "sensor.other.radar", "id": "radar_front"},
        {"type": "sensor.pseudo.tf", "id": "tf"},
        others=[{"type": "sensor.camera.rgb", "id": "mast", "spawn_point": AT}],
    )
    settings = load_settings(path)
    lidar, front, imu, labels = map(settings.sensors.pop, ("lidar", "rgb_front", "imu", "labels"))
    assert not settings.sensors and settings.ego.model == "vehicle.audi.tt"
    assert (lidar.position_m, lidar.range_m, lidar.range_noise_m) == ((0, 0, 2.4), 50, 0.02)
    assert (lidar.channels, lidar.upper_fov_deg, lidar.lower_fov_deg) == (32, 10, -30)
    assert lidar.horizontal_fov_deg == 120
    assert (front.position_m, front.rpy_deg, front.fov_deg) == ((2, 0.5, 2), (0, 20, 0), 100)
    assert (front.kinds, labels.kinds, labels.fov_deg) == (("depth",), ("semantic",), 90)
    assert imu.gyroscope_noise_density == pytest.approx(0.01 / 200**0.5)
    named = "mast (sensor.camera.rgb); radar_front (sensor.other.radar); RGB-front's iso."
    assert caplog.text.strip().endswith(named)


@pytest.mark.parametrize(
    "sensor, words",
    [
        (LIDAR | {"horizontal_fov": 400}, "horizontal_fov"),
        (LIDAR | {"spawn_point": {"Z": 2}}, "spawn_point.Z"),
        ({"type": "sensor.other.obstacle", "id": "a"}, "has no LiDAR"),
        ({"type": "sensor.pseudo.tf", "id": "tf"}, "0 vehicles with sensors"),
    ],
)
def test_objects_that_make_no_rig_are_refused(sensor, words, tmp_path):
    with pytest.raises(KittiCarlaError, match=words):
        load_settings(objects_file(tmp_path, sensor))


def test_objects_need_no_lidar(tmp_path):
    camera = {"type": "sensor.camera.rgb", "id": "front", "spawn_point": AT}
    rig = load_settings(objects_file(tmp_path, camera), {"layouts": ["rosbag"]}).rig
    assert (list(rig.cameras), rig.lidars) == (["front"], {})


def test_what_a_failed_export_leaves_does_not_become_a_default(tmp_path):
    (tmp_path / "objects.json").touch()
    with pytest.raises(KittiCarlaError, match="is empty"):
        load_settings(tmp_path / "objects.json")
    (tmp_path / "route.yaml").write_text("spawn_points: [1, 2]\naxes:")
    with pytest.raises(KittiCarlaError, match="axes is empty"):
        read_route(tmp_path / "route.yaml")


def test_opendrive_that_only_carlas_parser_allows_is_read():
    clean = Town.generated("embedded-city")
    body = clean.opendrive[clean.opendrive.index("<OpenDRIVE") :]
    lax = '<!-- a -- licence -->\n<?xml version="1.0"?>\n' + body.replace('name="', 'name="A & ', 1)
    assert len(Town.from_opendrive("lax", lax).lanes) == len(clean.lanes)
