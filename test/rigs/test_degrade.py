"""One recording under faults, compared with the same recording without them."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from drives import manifest_of, small, write_settings
from in_process import record_here
from rosbags.rosbag2 import Reader
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros import convert_bag, open_dataset
from kitti_carla_ros.bags import cdr
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.convert import _possible, open_input, plan_conversion
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sweep import raw_points
from kitti_carla_ros.pipeline.player import Player
from kitti_carla_ros.recorded.degraded_frames import FrameFaults
from kitti_carla_ros.recorded.records import parse_run_record
from kitti_carla_ros.recorded.sensor_model import SensorModel
from kitti_carla_ros.recorded.source import find_start
from kitti_carla_ros.recorded.streams import Streams
from kitti_carla_ros.settings.degradation import load_degradation
from kitti_carla_ros.system.yaml_models import read_yaml

FORMATS = Path(__file__).parents[1] / "formats"
FRAMES = 12
TYPES = get_typestore(Stores.ROS2_JAZZY)
LIDAR = {"type": "lidar", "channels": 16, "points_per_second": 48_000}
CAMERA = {"type": "camera", "width": 96, "height": 64, "rate_hz": 20}
SENSORS = {
    "velodyne": LIDAR | {"position_m": [0, 0, 1.9]},
    "nose": LIDAR | {"position_m": [2.6, 0, 1], "range_noise_m": 0.03, "dropout": 0.2},
    "left": CAMERA | {"position_m": [0.3, 0, 1.7], "depth": True},
    "right": CAMERA | {"position_m": [0.3, -0.5, 1.7]},
    "imu": {"type": "imu", "rate_hz": 500},
    "xsens": {"type": "imu", "rate_hz": 500, "position_m": [0, 0.3, 1]}
    | {"gyroscope_noise_density": 3e-3, "gyro_bias_radps": 0.1},
    "gnss": {"type": "gnss", "rate_hz": 200},
    "wheels": {"type": "wheel_odometry", "rate_hz": 200},
    "radar": {"type": "radar", "position_m": [2.6, 0, 0.8], "rate_hz": 20},
}
NOISE = {
    "velodyne": {"range_noise_m": 0.05, "dropout": 0.3},
    "nose": {"range_noise_m": 0.04, "dropout": 0.5},
    "left": {"noise_levels": 4},
    "imu": {"accelerometer_noise_density": 0.01},
    "xsens": {"gyroscope_noise_density": 4e-3, "gyro_bias_radps": 0.3},
    "gnss": {"noise_m": 2},
    "wheels": {"scale_error": 0.1},
    "radar": {"velocity_noise_mps": 0.5},
}
TOPICS = {
    "velodyne": "velodyne/points_raw",
    "nose": "nose/points_raw",
    "left": "camera/left/image_raw",
    "right": "camera/right/image_raw",
    "imu": "imu",
    "xsens": "xsens",
    "gnss": "gnss",
    "wheels": "wheels/odometry",
    "radar": "radar/points",
}
READ = (*TOPICS.values(), "/tf_static")


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    settings = small(frames=FRAMES, vehicles=0, cyclists=0, pedestrians=0, sensors=SENSORS)
    settings = {key: v for key, v in settings.items() if key not in ("lidar", "cameras")}
    settings["layouts"] = "odometry,rosbag,motion"
    return record_here(tmp_path_factory.mktemp("degrade") / "drive", settings)


@pytest.fixture(scope="module")
def clean(drive):
    return messages_in(drive / "rosbag")


@pytest.fixture(scope="module")
def noisy(drive):
    return degraded(drive, drive.parent / "noisy", NOISE)


def degraded(drive, out, sensors, layouts="odometry,rosbag,motion", seed=0, **flags):
    file = write_settings(out.with_suffix(".yaml"), {"seed": seed, "sensors": sensors})
    convert_bag(drive / "bag", out, layouts=layouts, degrade=file, **flags)
    return out


def messages_in(bag, topics=READ):
    messages = defaultdict(list)
    with Reader(bag) as reader:
        for connection, _, data in reader.messages():
            if (topic := connection.topic.removeprefix("/kitti/")) in topics:
                messages[topic].append(TYPES.deserialize_cdr(data, connection.msgtype))
    return messages


def stamps_ns(messages):
    return np.array([m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for m in messages])


def columns(cloud, *names):
    formats = {2: "u1", 4: "<u2", 7: "<f4"}
    layout = {f.name: (formats[f.datatype], f.offset) for f in cloud.fields}
    rows = cloud.data.reshape(-1, cloud.point_step)
    wanted = ((np.dtype(layout[name][0]), layout[name][1]) for name in names)
    return np.hstack([rows[:, at : at + t.itemsize].copy().view(t) for t, at in wanted]).astype(
        float
    )


def by_ray(clouds):
    """Each point, by its ring and its time in units of 10 microseconds."""
    points = {}
    for cloud, stamp_ns in zip(clouds, stamps_ns(clouds), strict=True):
        for *xyz, ring, time_s in columns(cloud, "x", "y", "z", "ring", "time").tolist():
            points[ring, round(stamp_ns / 1e4 + time_s * 1e5)] = xyz
    return points


def range_errors(exact, measured):
    """The deviation along the rays, and the share that is lost. No point may leave its ray."""
    before, after = (np.array([own[ray] for ray in measured]) for own in (exact, measured))
    ranges_m = [np.linalg.norm(points, axis=1, keepdims=True) for points in (before, after)]
    np.testing.assert_allclose(after / ranges_m[1], before / ranges_m[0], atol=1e-5)
    return np.std(ranges_m[1] - ranges_m[0]), 1 - len(measured) / len(exact)


def table(folder, file):
    return np.loadtxt(folder / "motion/00" / file, delimiter="," if file.endswith("csv") else None)


def test_a_lidars_noise_comes_after_the_bag_and_a_files_adds_to_it(drive, clean, noisy):
    bag = messages_in(drive / "bag", ("velodyne/slices", "nose/slices"))
    worse = messages_in(noisy / "rosbag")
    exact = {lidar: by_ray(bag[f"{lidar}/slices"]) for lidar in ("velodyne", "nose")}
    cases = [
        ("velodyne", worse, 0.05, 0.3),
        ("nose", clean, 0.03, 0.2),
        ("nose", worse, 0.05, 0.6),
    ]
    for lidar, messages, noise_m, lost in cases:
        found = range_errors(exact[lidar], by_ray(messages[TOPICS[lidar]]))
        assert found == pytest.approx((noise_m, lost), rel=0.04)
    stated = manifest_of(noisy)["rig"]["sensors"]["nose"]
    assert (stated["range_noise_m"], stated["dropout"]) == pytest.approx((0.05, 0.6))


def test_a_bag_before_format_6_does_not_get_its_lidars_noise_again(drive):
    _, start = find_start(open_input(drive / "bag"))
    frame = next(plan_conversion(open_input(drive / "bag"), {}, {})[0].frames)
    earlier = SensorModel(start.model_copy(update={"kitti_carla_bag_format": 5})).measure(frame)
    np.testing.assert_array_equal(earlier.sweeps["nose"].points, frame.sweeps["nose"].points)


def test_an_imus_files_and_messages_state_the_errors_that_it_has(drive, clean, noisy):
    # One rigid body has one angular velocity, so the exact IMU is the other's truth.
    true = table(drive, "imu/imu/data.csv")
    measured, bias = (table(noisy, f"imu/xsens/{name}.csv") for name in ("data", "true_bias"))
    error = (measured - bias - true)[:, 1:4]
    assert error.std() == pytest.approx(5e-3 * 500**0.5, rel=0.06)
    assert np.abs(error.mean(axis=0)).max() < 0.02
    assert np.abs(bias - table(drive, "imu/xsens/true_bias.csv"))[0, 1:4].max() > 0.1
    stated = read_yaml(noisy / "motion/00/imu/xsens/imu.yaml")["gyroscope_noise_density"]
    assert stated == pytest.approx(5e-3)

    error = table(noisy, "imu/imu/data.csv") - true
    assert not error[:, :4].any()
    assert error[:, 4:].std() == pytest.approx(0.01 * 500**0.5, rel=0.06)
    reading = messages_in(noisy / "rosbag")["imu"][0]
    assert reading.linear_acceleration_covariance[0] == pytest.approx(0.01**2 * 500)
    assert (clean["imu"][0].orientation_covariance[0], reading.orientation_covariance[0]) == (0, -1)


def test_cameras_gnss_wheels_and_radar_get_their_errors(drive, clean, noisy):
    worse = messages_in(noisy / "rosbag")

    def both(sensor, read):
        return (np.concatenate([read(m) for m in own[TOPICS[sensor]]]) for own in (clean, worse))

    before, after = both("left", lambda image: image.data.astype(float))
    assert (after - before)[(before > 20) & (before < 235)].std() == pytest.approx(4, rel=0.02)
    np.testing.assert_array_equal(*both("right", lambda image: image.data))
    before, after = both("gnss", lambda fix: [fix.altitude])
    assert (after - before).std() == pytest.approx(2, rel=0.15)
    assert worse["gnss"][0].position_covariance[0] == 4
    for read in (lambda m: [m.twist.twist.linear.x], lambda m: [m.pose.pose.position.x]):
        before, after = both("wheels", read)
        assert before.max() > 0.5
        np.testing.assert_allclose(after, 1.1 * before, rtol=1e-3)
    before, after = both("radar", lambda cloud: columns(cloud, "x", "velocity"))
    np.testing.assert_allclose((after - before).std(axis=0), [0, 0.5], atol=0.05)
    for truth in ("poses/00.txt", "sequences/00/depth_2/000005.png"):
        assert (noisy / "odometry" / truth).read_bytes() == (
            drive / "odometry" / truth
        ).read_bytes()


def test_an_outage_costs_no_other_sensor_its_data(drive, clean, tmp_path):
    spans = {name: [0.2, 0.35] for name in TOPICS if name != "xsens"} | {"right": [0.6, 0.8]}
    sensors = {name: {"outages_s": [span]} for name, span in spans.items()}
    out = degraded(drive, tmp_path / "out", sensors, "all,rosbag,motion,euroc,nuscenes")
    worse = messages_in(out / "rosbag")
    for sensor, topic in TOPICS.items():
        before_ns = stamps_ns(clean[topic])
        start_ns, end_ns = (round(1e9 + 1e9 * s) for s in spans.get(sensor, (0, 0)))
        kept = (before_ns < start_ns) | (before_ns >= end_ns)
        assert stamps_ns(worse[topic]).tolist() == before_ns[kept].tolist(), sensor
    assert len(list((out / "euroc/00/mav0/cam0/data").iterdir())) == len(worse[TOPICS["left"]])
    assert len(list(out.glob("nuscenes/s*/LIDAR_TOP/*"))) == FRAMES - 2
    np.testing.assert_array_equal(table(out, "ground_truth.txt"), table(drive, "ground_truth.txt"))

    manifest, shown = manifest_of(out), [0, 1, 4, 5, 8, 9, 10, 11]
    assert [(gap["stamp_ns"] // 10**6, gap["reason"]) for gap in manifest["gaps"]] == [
        (1250, "velodyne has an outage; left has an outage"),
        (1350, "velodyne has an outage"),
        (1650, "right has an outage"),
        (1750, "right has an outage"),
    ]
    dataset, whole = open_dataset(out, layout="odometry"), open_dataset(drive)
    assert manifest["frames_written"] == len(dataset) == len(shown)
    for sample, frame in zip(dataset, shown, strict=True):
        assert sample.stamp_ns == whole[frame].stamp_ns
        np.testing.assert_array_equal(sample.images["left"], whole[frame].images["left"])
    np.testing.assert_allclose(table(out, "frames.txt"), 1.05 + np.array(shown) / 10)


def test_a_lidar_that_never_works_leaves_kitti_nothing_and_the_rest_whole(drive, clean, tmp_path):
    dead = {"velodyne": {"outages_s": [[0, 1000]]}}
    with pytest.raises(KittiCarlaError, match="no frame could be written: velodyne has an outage"):
        degraded(drive, tmp_path / "out", dead, "odometry,rosbag")
    manifest = manifest_of(tmp_path / "out")
    assert (manifest["status"], list(manifest["layouts"])) == ("finished", ["rosbag"])
    worse = messages_in(degraded(drive, tmp_path / "out", dead, "rosbag") / "rosbag")
    assert not worse[TOPICS["velodyne"]]
    assert len(worse[TOPICS["left"]]) == len(clean[TOPICS["left"]])


@pytest.mark.parametrize(("offset_s", "lost"), [(0.03, FRAMES - 1), (-0.1, 0)])
def test_an_offset_shifts_stamps_and_the_deskew_believes_them(
    drive, clean, tmp_path, offset_s, lost
):
    sensors = {name: {"time_offset_s": offset_s} for name in TOPICS if name != "nose"}
    out = degraded(drive, tmp_path / "out", sensors)
    worse = messages_in(out / "rosbag")
    for sensor, topic in TOPICS.items():
        true_ns = np.delete(stamps_ns(clean[topic]), [lost] * (sensor == "velodyne"))
        shifts_ns = set(stamps_ns(worse[topic]) - true_ns)
        assert shifts_ns == {round(offset_s * 1e9) * (sensor in sensors)}, sensor
    for truth in ("ground_truth.txt", "imu/xsens/true_bias.csv"):
        np.testing.assert_array_equal(table(out, truth), table(drive, truth))
    assert [gap["stamp_ns"] for gap in manifest_of(out)["gaps"]] == [1_050_000_000 + lost * 10**8]

    truth, lever = table(drive, "ground_truth.txt"), np.array([0, 0, 1.9])
    turns = Slerp(truth[:, 0], Rotation.from_quat(truth[:, 4:]))

    def place(times_s):
        return np.transpose([np.interp(times_s, truth[:, 0], axis) for axis in truth.T[1:4]])

    raw = columns(clean[TOPICS["velodyne"]][10], "x", "y", "z", "time")
    times_s = 2.0 + raw[:, 3] + offset_s
    points_map = turns(times_s).apply(raw[:, :3] + lever) + place(times_s)
    expected = turns(2.05).inv().apply(points_map - place(2.05)) - lever
    scan = open_dataset(out)[10 - (lost == 0)].sweeps["velodyne"].points
    np.testing.assert_allclose(np.sort(scan, 0), np.sort(expected, 0), atol=1e-4)
    unshifted = open_dataset(drive)[10].sweeps["velodyne"].points
    assert np.abs(scan.mean(axis=0) - unshifted.mean(axis=0))[0] > 0.03


def test_a_wrong_mount_is_stated_and_changes_no_measurement(drive, clean, tmp_path):
    error = {"position_m": [0.1, -0.02, 0], "rpy_deg": [0, 0, 2]}
    sensors = {name: {"mount_error": error} for name in TOPICS if name not in ("gnss", "left")}
    sensors["gnss"] = {"mount_error": {"position_m": error["position_m"]}}
    out = degraded(drive, tmp_path / "out", sensors)
    worse = messages_in(out / "rosbag")
    links = {link.child_frame_id: link.transform for link in worse["/tf_static"][0].transforms}
    for name in sensors:
        at, quat = links[name].translation, links[name].rotation
        real_m = manifest_of(drive)["rig"]["sensors"][name]["position_m"]
        np.testing.assert_allclose([at.x, at.y, at.z], np.add(real_m, [0.1, -0.02, 0]), atol=1e-9)
        assert np.degrees(2 * np.arctan2(quat.z, quat.w)) == pytest.approx(2 * (name != "gnss"))
    assert worse["gnss"][0].header.frame_id == "gnss"
    for name in ("velodyne", "right", "radar"):
        np.testing.assert_array_equal(worse[TOPICS[name]][5].data, clean[TOPICS[name]][5].data)
    for file in ("ground_truth.txt", "imu/imu/data.csv", "gnss/data.csv", "wheels/wheels/data.csv"):
        np.testing.assert_array_equal(table(out, file), table(drive, file))


def test_a_replay_gives_what_a_conversion_gives(drive, tmp_path):
    timing = {"time_offset_s": 0.02, "outages_s": [[0.5, 0.62]]}
    faults = timing | {"mount_error": {"position_m": [0.01, 0.02, 0]}}
    out = degraded(drive, tmp_path / "out", {n: own | faults for n, own in NOISE.items()}, "rosbag")
    bag = open_input(drive / "bag")
    namespace, start = find_start(bag)
    start = start.degraded_by(load_degradation(out.with_suffix(".yaml"), start.rig, 10**8))
    heard = parse_run_record(start.model_dump_json())
    played, streams = defaultdict(list), Streams(heard, with_images=False)

    def send(messages):
        for topic, data in messages:
            played[topic].append(data)
            streams.readers.get(topic, len)(data)

    outlet = SimpleNamespace(run="", interrupted=False, before_sweep=int, send=send, end=repr)
    Player(bag, namespace, start, outlet).run()
    accumulator = FrameFaults(heard.as_recorded, heard.degradation)
    for frame in map(accumulator.measure, accumulator.last(streams.assembler.ready())):
        for name, sweep in frame.sweeps.items():
            cloud = cdr.encode_cloud(int(sweep.stamps_ns[0]), name, raw_points(sweep))
            played[TOPICS[name]].append(cloud)
    converted = defaultdict(list)
    for topic, _, data in (own := open_input(out / "rosbag")).messages(own.topics):
        converted[topic.removeprefix("/kitti/")].append(bytes(data))
    del converted["/tf_static"], converted["ground_truth/odometry"]
    assert converted.keys() >= {*TOPICS.values(), "camera/right/camera_info"}
    for topic, messages in converted.items():
        assert played[topic] == messages, topic
    assert len(played["ground_truth/imu/bias"]) == len(played["ground_truth/xsens/bias"]) > 600


def test_fog_from_a_file_hides_far_returns_and_follows_its_seed(drive, tmp_path):
    def ranges_m(degrade):
        source, _ = plan_conversion(open_input(drive / "bag"), {}, {}, degrade=degrade)
        return np.linalg.norm(next(source.frames).sweeps["velodyne"].points, axis=1)

    reseeded = write_settings(tmp_path / "1.yaml", {"seed": 1, "weather": {"fog_density": 60}})
    clear, fog, again, other = map(ranges_m, (None, "fog", "fog.yaml", reseeded))
    assert (fog > 40).sum() < (clear > 40).sum() / 2
    assert np.array_equal(fog, again) and not np.array_equal(fog, other)


def test_one_folder_holds_one_condition(drive, noisy, tmp_path):
    manifest = manifest_of(noisy)
    assert manifest["degradation"] == {"format_version": 1, "seed": 0, "sensors": NOISE}
    out = Path(shutil.copytree(noisy, tmp_path / "out"))
    for mix in (
        lambda: convert_bag(drive / "bag", out, layouts="raw"),
        lambda: degraded(drive, out, NOISE, "raw", seed=1),
        lambda: degraded(drive, out, NOISE | {"gnss": {"noise_m": 1}}, "raw"),
        lambda: convert_bag(drive / "bag", drive, layouts="raw", degrade="fog"),
    ):
        with pytest.raises(KittiCarlaError, match="never mixes two conditions"):
            mix()
    scan = out / "odometry/sequences/00/velodyne/000007.bin"
    before = scan.read_bytes()
    scan.unlink()
    respelt = dict(reversed(NOISE.items())) | {"gnss": {"bias_m": 0, "noise_m": "2.0"}}
    degraded(drive, out, respelt, "odometry")
    assert scan.read_bytes() == before

    shutil.copytree(drive / "bag", out / "bag")
    assert "bag" not in [reader.layout for reader in open_dataset(out).others]
    with pytest.raises(KittiCarlaError, match="holds clean data"):
        open_dataset(out, layout="bag")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no fault"),
        ("format_version: 2", "upgrade kitti_carla"),
        ("sensor: {}", "Did you mean sensors"),
        ("weather: {fog_density: 101}", "less than or equal to 100"),
        ("sensors: {velodyn: {dropout: 0.1}}", "no sensor velodyn. Did you mean velodyne"),
        ("sensors: {velodyne: 0.1}", "write its faults as"),
        ("sensors: {velodyne: {range_noise: 1}}", "Did you mean range_noise_m"),
        ("sensors: {velodyne: {channels: 8}}", "not a fault of the type lidar"),
        ("sensors: {velodyne: {dropout: 1}}", "velodyne.dropout: .* less than 1"),
        ("sensors: {velodyne: {dropout: }}", "velodyne.dropout: .* valid number"),
        ("sensors: {velodyne: {outages_s: [1, 2]}}", r"as in \[\[10, 12\]\]"),
        ("sensors: {velodyne: {outages_s: [[2, 1]]}}", "does not end after it begins"),
        ("sensors: {xsens: {time_offset_s: 20}}", "less than or equal to 0.5"),
        ("sensors: {xsens: {time_offset_s: 0.2}}", "one frame at most"),
        ("sensors: {front: {mount_error: {position_m: [0, 2, 0]}}}", "less than or equal to 1"),
        ("sensors: {gnss: {noise_m: 1.0e300}}", "may be 1000 at most"),
        ("sensors: {gnss: {mount_error: {rpy_deg: [0, 0, 1]}}}", "leave out rpy_deg"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(tmp_path, text, message):
    (file := tmp_path / "faults.yaml").write_text(text)
    with pytest.raises(KittiCarlaError, match=message):
        convert_bag(FORMATS / "bag_5", tmp_path / "out", degrade=file)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["fog", "noisy", "misaligned"])
def test_the_shipped_files_fit_the_default_rig_in_the_oldest_format(tmp_path, name):
    manifest = convert_bag(FORMATS / "bag_1", tmp_path / "out", layouts="raw", degrade=name)
    assert manifest["frames_written"] == 2 and "degraded" in manifest["source"]


@pytest.mark.parametrize("command", [["convert", "--dry-run"], ["replay"]])
def test_a_second_file_is_not_dropped_in_silence(drive, capsys, command):
    assert main([*command, str(drive / "bag"), "--degrade", "fog", "--degrade", "noisy"]) == 1
    assert "takes one file" in capsys.readouterr().err


def test_an_outage_after_the_end_is_warned_of(drive, tmp_path, capsys):
    (file := tmp_path / "late.yaml").write_text("sensors: {gnss: {outages_s: [[100, 102]]}}")
    assert main(["convert", str(drive / "bag"), "--dry-run", "--degrade", str(file)]) == 0
    assert "the outage of gnss at 100 s has no effect" in "".join(capsys.readouterr())


def test_other_peoples_data_is_refused(drive, tmp_path):
    for foreign in (drive / "rosbag", drive / "odometry"):
        with pytest.raises(KittiCarlaError, match="needs the bag that `record` wrote"):
            convert_bag(foreign, tmp_path / "out", degrade="fog")


@pytest.mark.parametrize(
    ("change", "lack", "left"),
    [
        ({"lidars": {}}, "a LiDAR", {"odometry", "raw"}),
        (
            {"frames_hz": 10, "rates_hz": {"front": 5}},
            "a left camera that is as fast as the frames",
            {"odometry", "raw", "kitti_carla"},
        ),
    ],
)
def test_layouts_that_a_rig_cannot_fill_are_refused_or_left_out_of_all(change, lack, left):
    source, export = plan_conversion(open_input(FORMATS / "bag_5"), {"layouts": "all"}, {})
    source = replace(source, rig=replace(source.rig, **change))
    assert set(_possible(export, {"layouts": "all"}, source).layouts) == left
    assert source.plan[-1].endswith(f"cannot be written without {lack}")
    with pytest.raises(KittiCarlaError, match=f"without {lack}; change --layouts"):
        _possible(export, {"layouts": export.layouts}, source)
