"""Planning, on CARLA's own road networks and ours. It needs no server."""

import carla
import numpy as np
import pytest
from scipy.spatial import KDTree

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import pose_matrix
from kitti_carla_ros.datasets.loop_closures import loop_closure_lines
from kitti_carla_ros.embedded.world.town import Town as EmbeddedTown
from kitti_carla_ros.settings.drive import Settings, load_settings
from kitti_carla_ros.simulator.roads import Town
from kitti_carla_ros.simulator.session import weather_named


class Map:
    """A map from a file has no spawn points, so it gets the embedded server's."""

    def __init__(self, town):
        self.network = carla.Map("a", town.opendrive)
        self.get_topology = self.network.get_topology
        self.generate_waypoints = self.network.generate_waypoints
        self.get_spawn_points = lambda: [
            carla.Transform(carla.Location(*at), carla.Rotation(yaw=np.degrees(yaw)))
            for at, yaw in town.spawn_points
        ]


@pytest.fixture(scope="module")
def city():
    return Town(Map(EmbeddedTown.generated("embedded-city")), "embedded-city")


def planned(town, **settings):
    return town.plan(Settings(**settings), False, None)


def from_text(town, folder, text):
    (folder / "route.yaml").write_text(text)
    return planned(town, route=str(folder / "route.yaml"))


@pytest.mark.parametrize("name", ["Town01", "Town03", "Town05", "Town06"])
def test_routes_in_carlas_towns_are_smooth_on_lanes_and_repeat(data_dir, tmp_path, name):
    text = (data_dir / f"towns/{name}.xodr").read_text()
    roads = Map(EmbeddedTown.from_opendrive(name, text))
    town = Town(roads, name)
    for changes in ({"frames": 5000}, {"route": "loop", "route_length_m": 1500, "spawn_point": 9}):
        route, _, file = planned(town, **changes)
        assert route.length_m == pytest.approx(1500 if route.closed else 4400, rel=0.3)
        points = route.points_map[route.indices(0, len(route.points_map) + route.closed)]
        steps = np.diff(points[:, :2] @ (1, 1j))
        assert np.abs(steps).max() < 1.6
        assert np.abs(np.angle(steps[3:] / steps[:-3])).max() < np.radians(90)
        for x, y, z in points[::25].tolist():
            assert roads.network.get_waypoint(carla.Location(x, -y, z), False)
        again = from_text(town, tmp_path, file.text()).route
        assert again.closed == route.closed and abs(again.length_m - route.length_m) <= 2
        assert KDTree(route.points_map).query(again.points_map)[0].max() < 1.1


def test_only_its_own_seed_changes_a_route(city):
    loop = planned(city, route="loop").file
    assert planned(city, route="loop", seed=5, vehicles=0, ego={"speed_kmh": 70}).file == loop
    assert planned(city, route="loop", route_seed=1).file != loop
    short = planned(city, frames=300, seed=1).file.waypoints[:-1]
    assert planned(city, frames=3000, route_seed=1).file.waypoints[: len(short)] == short
    assert planned(city, frames=300, seed=2).file.waypoints[: len(short)] != short


def test_spawn_points_and_bare_waypoints_in_either_axes(city, tmp_path):
    spots = [city.spawn_point(index).location for index in (3, 40, 90)]
    by_number = from_text(city, tmp_path, "spawn_points: [3, 40, 90]\nloop: true").route
    for axes, sign in (("map", -1), ("carla", 1)):
        typed = f"axes: {axes}\nloop: yes\nwaypoints: {[[s.x, sign * s.y] for s in spots]}"
        route = from_text(city, tmp_path, typed).route
        np.testing.assert_allclose(route.points_map, by_number.points_map, atol=0.01)
    assert KDTree(by_number.points_map[:, :2]).query([(s.x, -s.y) for s in spots])[0].max() < 0.6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spawn_points: [3]", "two or more"),
        ("spawn_points: [3, 9999]", "there is no spawn point 9999"),
        ("spawn_points: [3, 3]", "under 10 m"),
        ("spawn_points: [3]\nwaypoints: [[50, 100]]", "point 2 of the route"),
        ("spawn_points: [3, 9]\ntown: Town03", "is for Town03"),
        ("waypoint: [[0, 0], [5, 5]]", "Did you mean waypoints?"),
    ],
)
def test_a_bad_route_names_cause_and_cure(city, tmp_path, text, message):
    with pytest.raises(KittiCarlaError, match=message):
        from_text(city, tmp_path, text)


def test_a_route_lies_beside_its_settings_and_names_the_town(tmp_path):
    (tmp_path / "way.yaml").write_text("town: embedded-hills\nspawn_points: [1, 2]")
    (tmp_path / "a.yaml").write_text("route: way.yaml")
    settings = load_settings(tmp_path / "a.yaml")
    assert (settings.route, settings.town) == (str(tmp_path / "way.yaml"), "embedded-hills")


def test_loop_closures_are_each_earlier_pass_and_never_a_long_stop():
    angles = np.r_[np.zeros(400), np.arange(0, 2.5, 1 / 200)] * 2 * np.pi
    places = np.c_[40 * np.sin(angles), 0 * angles, 40 * np.cos(angles)]
    poses = pose_matrix(places, np.tile([0, 0, 0, 1], (len(places), 1)))
    rows = np.loadtxt(loop_closure_lines(poses))
    assert rows[0, 0] == 400 + 200 - 4  # 5 m before the lap closes
    assert rows[rows[:, 0] == 850, 1:3].tolist() == [[450, 0], [650, 0]]
    frames, earlier = rows[:, :2].astype(int).T
    np.testing.assert_allclose(rows[:, [7, 11, 15]], places[frames] - places[earlier], atol=1e-6)


def test_weather_by_parameters():
    typed = Settings(weather={"preset": "WetNoon", "fog_density": 40}).weather
    for text in (typed, "wetnoon, Fog_Density = 40"):
        weather, preset = weather_named(text), carla.WeatherParameters.WetNoon
        assert (weather.fog_density, weather.wetness) == (40, preset.wetness)
        assert weather.precipitation_deposits == preset.precipitation_deposits > 0
        assert preset.fog_density < 40
    for text, message in (("fog=3", "fog_density"), ("fog_density=400", "from 0 to 100")):
        with pytest.raises(KittiCarlaError, match=message):
            load_settings(None, {"weather": text})


def test_a_long_stop_with_jitter_is_quick_and_closes_no_loop():
    places = np.random.default_rng(0).normal(0, 0.005, (100_000, 3))
    places[:200, 0] += np.arange(-200, 0)
    poses = pose_matrix(places, np.tile([0, 0, 0, 1], (len(places), 1)))
    assert len(list(loop_closure_lines(poses))) == 1  # the heading


def test_a_leaderboard_route_is_in_carlas_axes_and_suits_its_towns_file(city, tmp_path):
    ours = planned(city, frames=100).route.points_map[[10, 60, 110]]
    points = "".join(f'<waypoint x="{x}" y="{-y}" z="{z}"/>' for x, y, z in ours)
    (tmp_path / "r.xml").write_text(f'<routes><route id="0" town="City">{points}</route></routes>')
    town = Town(Map(EmbeddedTown.generated("embedded-city")), "city.xodr")
    route = planned(town, route=str(tmp_path / "r.xml")).route
    np.testing.assert_allclose(route.points_map[[0, -1]], ours[[0, -1]], atol=1.1)


def test_a_lane_that_the_topology_lacks_can_be_driven(tmp_path):
    lane = '<lane id="{}" type="driving"><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane>'
    text = (
        '<OpenDRIVE><header/><road length="200" id="1" junction="-1"><planView>'
        '<geometry s="0" x="0" y="0" hdg="0" length="200"><line/></geometry></planView><lanes>'
        f'<laneSection s="0"><left>{lane.format(1)}</left><center><lane id="0" type="none"/>'
        f"</center><right>{lane.format(-1)}</right></laneSection></lanes></road></OpenDRIVE>"
    )
    town = Town(Map(EmbeddedTown.from_opendrive("strip", text)), "strip")
    route = from_text(town, tmp_path, "waypoints: [[20, -1.75], [160, -1.75]]").route
    np.testing.assert_allclose(route.points_map[[0, -1], :2], [[20, -1.75], [160, -1.75]], atol=1)
