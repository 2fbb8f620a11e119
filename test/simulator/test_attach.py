"""Recording in a world where another client's script runs."""

import itertools
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import carla
import numpy as np
import psutil
import pytest
import their_script
from drives import Run, manifest_of, small, start_recording
from staging import EMPTY_STREET, Stage, stage
from their_script import DRIVING_KMH, HERO_SPAWN_POINT, MANAGER_PORT, VEHICLES, WALKING_MPS

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.datasets.kitti.labels import read_labels
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.simulator.attached import clock
from kitti_carla_ros.simulator.ego import EgoLost
from kitti_carla_ros.simulator.server import parse_address
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.system.loopback import free_port
from kitti_carla_ros.system.yaml_models import merged

ATTACH = {
    "attach": True,
    "traffic_manager_port": MANAGER_PORT,
    "cameras": {"enabled": False},
    "lidar": {"channels": 2, "points_per_second": 2000},
    "simulation": {"settle_s": 0.2},
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A server as users start it, which has a navigation mesh for clients to download."""
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    with pytest.MonkeyPatch.context() as patch, Run(folder / "log", "sim", "--port", port) as run:
        patch.setenv("CARLA_CACHE_DIR", str(folder))
        run.until(lambda: "listening" in run.output)
        carla.Client("127.0.0.1", port).set_files_base_folder(str(folder))
        yield f"127.0.0.1:{port}"


@pytest.fixture
def world(address):
    """The world as the user's script sees it. It is empty at first."""
    client = carla.Client("127.0.0.1", parse_address(address).port)
    client.set_timeout(60)
    yield (world := client.get_world())
    world.apply_settings(carla.WorldSettings())
    world.wait_for_tick()
    theirs = (a for a in world.get_actors() if not a.type_id.startswith(("traffic.", "spectator")))
    client.apply_batch_sync([carla.command.DestroyActor(actor) for actor in theirs])


@pytest.fixture
def script(address, world, tmp_path):
    @contextmanager
    def running(*words, wait=True):
        arguments = Path(their_script.__file__), parse_address(address).port, *words
        with Run(tmp_path / "script.log", *arguments, command=[sys.executable]) as run:
            run.until(lambda: not wait or "spawned" in run.output)
            yield run
            assert run.process.poll() is None, run.output

    return running


def attached(address, **changes):
    return stage(address, **merged(ATTACH, changes))


def spawn(world, model, ahead_m=0.0, role="scenario", lift_m=0.0):
    start = world.get_map().get_spawn_points()[HERO_SPAWN_POINT]
    blueprint = world.get_blueprint_library().filter(model)[0]
    blueprint.set_attribute("role_name", role)
    at = carla.Transform(start.transform(carla.Location(ahead_m, 0, lift_m)), start.rotation)
    return world.spawn_actor(blueprint, at)


def hero_of(world):
    world.wait_for_tick()
    return next(a for a in world.get_actors() if a.attributes.get("role_name") == "hero")


def is_on_autopilot(world, vehicle):
    """Whether a Traffic Manager overrides a pulled hand brake, in a world that ticks itself."""
    vehicle.apply_control(carla.VehicleControl(hand_brake=True))
    for _ in range(10):
        world.wait_for_tick()
    return not vehicle.get_control().hand_brake


def speeds(samples, kind):
    """Each actor's labelled speed in the last sample, and its mean speed since the first."""
    first, last = ({o.instance: o for o in s.objects} for s in (samples[0], samples[-1]))
    seconds = (samples[-1].stamp_ns - samples[0].stamp_ns) / 1e9
    theirs = [o for o in last.values() if o.kind == kind and not o.scenery]
    moved = [np.subtract(o.centre_map, first[o.instance].centre_map) / seconds for o in theirs]
    return np.linalg.norm([[o.velocity_map for o in theirs], moved], axis=2)


def listening_ports():
    return {c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"}


def test_a_hybrid_traffic_manager_is_stepped_every_50_ms_and_handed_back(address, world, script):
    ports = listening_ports()
    with script("vehicles", "hybrid"):
        hero = hero_of(world)
        with attached(address, simulation={"step_s": 0.005}) as staged:
            # It moves far cars by 50 ms of travel in each step, and they report no velocity.
            samples = staged.samples(21)
            assert listening_ports() == ports and staged.session.warnings == []
        moved = speeds(samples, "car")[1]
        labelled = [speeds(pair, "car")[0] for pair in itertools.pairwise(samples)]
        assert len(moved) == VEHICLES - 1
        assert moved.max() == pytest.approx(DRIVING_KMH / 3.6, rel=0.03)  # it slows for bends
        assert np.median(labelled) == pytest.approx(DRIVING_KMH / 3.6, rel=0.02)
        assert not world.get_settings().synchronous_mode and is_on_autopilot(world, hero)


def test_a_synchronous_script_starts_while_we_wait_for_its_hero(address, world, script):
    settings = load_settings(EMPTY_STREET, ATTACH, {"ego_wait_s": 600})
    with closing(Session(parse_address(address), settings)) as session:
        session.open_world()
        with script("vehicles", "synchronous", wait=False):
            staged = Stage(session, settings)
            with closing(staged.drive):
                samples = staged.samples(60)
    # With its first controls kept, a car would stand or race.
    assert np.median(speeds(samples[-5:], "car")[1]) == pytest.approx(DRIVING_KMH / 3.6, rel=0.2)
    assert session.warnings == []


def test_a_script_that_starts_and_ends_during_the_drive_loses_no_frame(address, world, script):
    with attached(address) as staged:
        samples = staged.samples(1)
        with script("vehicles", "synchronous", "walkers", wait=False) as run:
            while "spawned" not in run.output:
                assert run.process.poll() is None, run.output
                samples += staged.samples(1)
            samples += staged.samples(40)
            assert np.median(speeds(samples[-5:], "car")[1]) > 2
        samples += staged.samples(2)
    assert set(np.diff([sample.stamp_ns for sample in samples])) == {100_000_000}
    assert len({len(sample.sweeps["velodyne"].points) for sample in samples[:2]}) == 1


def test_ai_walkers_get_points_and_keep_their_speed_though_their_script_is_slow(
    address, world, script
):
    spawn(world, "vehicle.audi.tt", role="hero")
    lidar = {"channels": 32, "points_per_second": 320_000}
    with (
        script("walkers", "dawdles"),
        attached(address, lidar=lidar, simulation={"step_s": 0.001}) as staged,
    ):
        samples = staged.samples(3)
        # They give way to each other, so the script means them to walk below their top speed.
        meant_mps = np.median(
            [w.get_control().speed for w in world.get_actors().filter("walker.*")]
        )
    assert 0.5 * WALKING_MPS < meant_mps < 1.01 * WALKING_MPS
    assert np.median(speeds(samples, "pedestrian"), axis=1) == pytest.approx(meant_mps, rel=0.1)
    walkers = [o for o in samples[-1].objects if o.kind == "pedestrian"]
    assert (
        np.isin([o.instance for o in walkers], samples[-1].sweeps["velodyne"].instances).sum() > 2
    )
    assert [o.centre_map[2] - o.size_lwh[2] / 2 for o in walkers] == pytest.approx(
        [0.14] * len(walkers), abs=0.05
    )  # on the sidewalk


def test_a_walker_that_cannot_start_at_a_short_step_is_named(address, world):
    with attached(address, simulation={"step_s": 0.002}) as staged:
        spawn(world, "walker.*", lift_m=1).apply_control(carla.WalkerControl(speed=1.4))
        staged.samples(13)
    assert "--config quick" in staged.session.warnings[-1]


def test_the_ego_is_taken_from_its_autopilot_and_handed_back_after_a_failure(
    address, world, script
):
    with script("vehicles"):
        hero = hero_of(world)
        while hero.get_velocity().length() < 2:
            world.wait_for_tick()
        with pytest.raises(KeyboardInterrupt), attached(address, control="topic") as staged:
            staged.samples(20)
            assert hero.get_velocity().length() < 0.01  # nobody has sent a Twist
            raise KeyboardInterrupt
        assert is_on_autopilot(world, hero)

        elsewhere = {"control": "topic", "traffic_manager_port": MANAGER_PORT + 1}
        with (
            pytest.raises(KittiCarlaError, match="as traffic_manager_port"),
            attached(address, **elsewhere),
        ):
            pass

        hero.destroy()
        parked = spawn(world, "vehicle.audi.tt", role="hero")
        parked.set_light_state(carla.VehicleLightState.Fog)
        with attached(address, route="loop", ego={"speed_kmh": 20}) as staged:
            staged.samples(20)
            assert parked.get_velocity().length() > 1
        assert not is_on_autopilot(world, parked)
        assert parked.get_light_state() == carla.VehicleLightState.Fog


def test_a_traffic_manager_on_another_port_is_warned_of(address, script):
    with script("vehicles"), attached(address, traffic_manager_port=MANAGER_PORT + 1) as staged:
        assert "give its port as traffic_manager_port" in staged.session.warnings[0]


def test_their_script_gets_ticks_while_the_drive_pauses(address, world, monkeypatch):
    monkeypatch.setattr(clock, "_BEAT_S", 0.05)
    hero = spawn(world, "vehicle.audi.tt", role="hero")
    hero.enable_constant_velocity(carla.Vector3D(5, 0, 0))
    with attached(address) as staged:
        samples = staged.samples(2)
        for _ in range(15):
            world.wait_for_tick(5)
        samples += staged.samples(4)
    places = [sample.trajectory.at(sample.stamp_ns)[0, :3, 3] for sample in samples]
    assert np.linalg.norm(np.diff(places, axis=0), axis=1) == pytest.approx(0.5, abs=0.01)


def test_a_hidden_actor_has_no_label_and_a_moved_ego_ends_the_drive(address, world):
    hero, van = spawn(world, "vehicle.audi.tt", role="hero"), spawn(world, "*sprinter", 14)
    world.wait_for_tick()
    above = van.get_location()
    van.set_simulate_physics(False)
    van.set_location(above - carla.Location(z=50))
    with attached(address) as staged:
        assert all(item.scenery for item in staged.samples(2)[-1].objects)
        van.set_location(above)
        shown = [o for sample in staged.samples(3) for o in sample.objects if not o.scenery]
        assert {(o.kind, o.velocity_map) for o in shown} == {("van", (0, 0, 0))}
        hero.set_simulate_physics(False)
        with pytest.raises(EgoLost, match="by setting its place"):
            for _ in itertools.islice(staged.slices, 500):
                hero.set_location(hero.get_location() + carla.Location(0.02, 0, 0))


def test_a_scenario_that_removes_the_ego_ends_the_recording_well(address, world, tmp_path):
    world.set_weather(carla.WeatherParameters.HardRainNoon)
    hero, van = spawn(world, "vehicle.audi.tt", role="hero"), spawn(world, "*sprinter", 14)
    out = tmp_path / "out"
    settings = small(vehicles=0, cyclists=0, pedestrians=0, carla=address, frames=9999)
    settings |= {"layouts": "object,odometry"}
    with start_recording(out, settings, "--attach") as run:
        run.until((out / "object/training/label_2/000005.txt").exists)
        hero.destroy()
        assert run.wait() == 0, run.output
    manifest, labels = manifest_of(out), read_labels(out / "object/training/label_2/000005.txt")
    assert manifest["outcome"] == "complete" and "removed the ego" in manifest["reason"]
    assert manifest["weather"]["precipitation"] == 100 and manifest["distance_m"] == 0
    assert [label.location_cam0[2] for label in labels if label.type == "Van"] == pytest.approx(
        [13.7], abs=0.1
    )
    assert not [problem for log in check_folder(out).logs for problem in log.problems]
    world.wait_for_tick()
    left = world.get_actors()
    assert [actor.id for actor in (*left.filter("vehicle.*"), *left.filter("sensor.*"))] == [van.id]
    assert world.get_weather().precipitation == 100 and not world.get_settings().synchronous_mode


def test_without_attach_their_actors_are_not_wiped(address, world):
    spawn(world, "vehicle.audi.tt")
    with pytest.raises(KittiCarlaError, match="1 actors of another client"), stage(address):
        pass


@contextmanager
def ticking(world):
    stop = threading.Event()
    ticker = threading.Thread(
        target=lambda: [world.tick() for _ in iter(lambda: stop.wait(0.001), True)]
    )
    ticker.start()
    try:
        yield
    finally:
        stop.set()
        ticker.join()


def test_a_second_ticker_is_named_and_left_running(address, world):
    own_clock = carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05)
    with attached(address) as staged, ticking(world):
        time.sleep(0.1)
        with pytest.raises(KittiCarlaError, match=r"keeps ticking.*--asynch"):
            staged.samples(1000)
    with attached(address) as staged:
        world.apply_settings(own_clock)
        with pytest.raises(KittiCarlaError, match=r"step to 0\.05 s.*without --sync"):
            staged.samples(2)
    with (
        ticking(world),
        pytest.raises(KittiCarlaError, match="only kitti_carla may tick"),
        attached(address),
    ):
        pass
    settings = world.get_settings()
    assert settings.synchronous_mode and settings.fixed_delta_seconds == 0.05
