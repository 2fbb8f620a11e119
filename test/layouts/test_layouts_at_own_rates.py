"""Sensors with their own rates, or absent, in the layouts: known answers, by outside readers."""

import dataclasses
import json
import shutil

import cv2
import numpy as np
import pytest
from in_process import record_here
from layout_scenes import CALIBRATION, MS, sample, thing
from rosbags.highlevel import AnyReader

from kitti_carla_ros import open_dataset
from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import pose_matrix
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import FIX_ROW, RADAR_POINT, WHEEL_ROW, Readings
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.writer import DatasetWriter
from kitti_carla_ros.viewing.world_map import WorldMap

FRAMES, SPEED_MPS, TURN_RADPS = 12, 10.0, 0.2  # as in `turning`
RADAR_XYZ, RADAR_YAW = (2.0, 0.5, 0.5), 0.4
CAR = thing(at=(25.0, 3.0))
# A post, and three points within the car's box, which come on at 5 m/s.
TARGETS_MAP = np.array([[30, -6, 1], [23, 3, 0.5], [24, 3.5, 0.5], [25, 2.5, 1]], float)
TARGETS_MPS = np.array([[0, 0, 0], *[[-5, 0, 0]] * 3], float)


def rig_of(left_hz=None, right_hz=None, radar_hz=None):
    rates_hz = {"left": left_hz, "right": right_hz, "radar_front": radar_hz}
    quat_xyzw = (0, 0, np.sin(RADAR_YAW / 2), np.cos(RADAR_YAW / 2))
    return dataclasses.replace(
        Rig.of_calibration(CALIBRATION),
        radars={"radar_front": pose_matrix(RADAR_XYZ, quat_xyzw)},
        wheels={"wheels": np.eye(4)},
        gnss_name="antenna",
        T_base_gnss=pose_matrix((-1, 0, 1.5)),
        frame_ids={"radar_front": "bumper", "wheels": "axle", "antenna": "roof"},
        frames_hz=10.0,
        rates_hz={name: rate for name, rate in rates_hz.items() if rate},
    )


def stamps_ms(rate_hz):
    every = np.rint(1050 + np.arange(200) * 1000 / (rate_hz or 10)).astype(int)
    return every[every < 1000 + 100 * FRAMES].tolist()


def ego_at(ms):
    """Its place and its heading, as complex numbers."""
    heading = np.exp(1j * TURN_RADPS * (ms / 1000 - 1))
    return SPEED_MPS / TURN_RADPS * 1j * (1 - heading), heading


def seen_from_radar(ms, later_s=0.0):
    place, heading = ego_at(ms + 1000 * later_s)
    x, y, z = (TARGETS_MAP + later_s * TARGETS_MPS).T
    flat = ((x + 1j * y - place) / heading - complex(*RADAR_XYZ[:2])) * np.exp(-1j * RADAR_YAW)
    return np.c_[flat.real, flat.imag, z - RADAR_XYZ[2]]


def radar_scan(ms):
    """Velocities are the ranges' differences, and so owe nothing to the layout's arithmetic."""
    before, after = (np.linalg.norm(seen_from_radar(ms, s), axis=1) for s in (-1e-4, 1e-4))
    rows = np.c_[seen_from_radar(ms), (after - before) / 2e-4].astype("<f4")
    return rows.view(RADAR_POINT).ravel()[: 0 if ms == 1050 else None]


def picture(ms):
    return np.full((200, 320, 3), 30 + (ms - 1000) // 6, np.uint8)


def samples_of(rig):
    for index in range(FRAMES):
        plain, series, nearest = sample(index, [CAR]), {}, {}
        for name in ("left", "right", "radar_front"):
            every, make = stamps_ms(rig.rates_hz.get(name)), radar_scan if "_" in name else picture
            series[name] = {ms * MS: make(ms) for ms in every if ms // 100 == 10 + index}
            nearest[name] = min(every, key=lambda ms: abs(ms * MS - plain.stamp_ns)) * MS
        del nearest["radar_front"]
        yield dataclasses.replace(
            plain,
            stamp_ns=nearest["left"] if series["left"] else plain.stamp_ns,
            images={name: picture(ns // MS) for name, ns in nearest.items()},
            image_stamps_ns=nearest,
            radar_series={"radar_front": series.pop("radar_front")},
            image_series=series,
        )


def write(folder, rig, samples, layouts, readings=None, **options):
    writer = DatasetWriter(folder, rig, Export(layouts=layouts, val_share=0, **options))
    for one in samples:
        writer.add(one)
    return "\n".join(writer.finish(readings))


def devkit(folder):
    nuscenes = pytest.importorskip("nuscenes")
    return nuscenes.NuScenes("v1.0-trainval", str(folder / "nuscenes"), verbose=False)


def chain(nusc, channel):
    """A channel's records, by following their links."""
    (row,) = (r for r in nusc.sample_data if r["channel"] == channel and not r["prev"])
    rows = [row]
    while rows[-1]["next"]:
        rows.append(nusc.get("sample_data", rows[-1]["next"]))
        assert rows[-1]["prev"] == rows[-2]["token"]
    return rows


def test_a_bag_has_every_measurement_of_every_sensor(tmp_path):
    rig = rig_of(25, 4, 13)
    wheels = np.array([(1100 * MS, (10, 0.2), (1, 2, 0.5), (0.01, 0.02))], WHEEL_ROW)
    fixes = np.array([(1200 * MS, (49, 8.4, 3), (1, 1, 1))], FIX_ROW)
    write(tmp_path, rig, samples_of(rig), "rosbag", Readings({}, fixes, {"wheels": wheels}))
    found = {}
    with AnyReader([tmp_path / "rosbag"]) as bag:
        for connection, ns, data in bag.messages():
            message = bag.deserialize(data, connection.msgtype)
            found.setdefault(connection.topic.removeprefix("/kitti/"), {})[ns // MS] = message
        assert bag.topics["/kitti/camera/right/image_raw"].msgcount == 5
    for camera, rate_hz in (("left", 25), ("right", 4)):
        images = found[f"camera/{camera}/image_raw"]
        assert [*images] == [*found[f"camera/{camera}/camera_info"]] == stamps_ms(rate_hz)
        assert all(image.data[0] == picture(ms)[0, 0, 0] for ms, image in images.items())
    assert [*found["radar_front/points"]] == stamps_ms(13)
    for ms, cloud in found["radar_front/points"].items():
        assert [field.name for field in cloud.fields] == ["x", "y", "z", "velocity"]
        assert cloud.header.frame_id == "bumper" and bytes(cloud.data) == radar_scan(ms).tobytes()
    odometry, fix = found["wheels/odometry"][1100], found["antenna"][1200]
    assert (odometry.child_frame_id, odometry.twist.twist.linear.x) == ("axle", 10)
    assert (fix.header.frame_id, fix.longitude) == ("roof", 8.4)
    links = {link.child_frame_id for link in found["/tf_static"][1000].transforms}
    assert {"bumper", "axle", "roof"} <= links


@pytest.mark.parametrize(
    ("stride", "rates_hz"), [(3, (25, 4, 13)), (1, (15, 4, 7)), (5, (5, 2, 3))]
)
def test_nuscenes_has_every_measurement_and_the_nearest_as_key_frame(tmp_path, stride, rates_hz):
    rig = rig_of(*rates_hz)
    remarks = write(tmp_path, rig, samples_of(rig), "nuscenes", object_stride=stride)
    nusc = devkit(tmp_path)
    origin = complex(*nusc.ego_pose[0]["translation"][:2]) - ego_at(1050)[0]
    for channel, rate_hz in zip(("CAM_FRONT", "CAM_RIGHT", "RADAR_FRONT"), rates_hz, strict=True):
        rows = chain(nusc, channel)
        assert [row["timestamp"] // 1000 for row in rows] == stamps_ms(rate_hz)
        for row in rows:
            place = complex(*nusc.get("ego_pose", row["ego_pose_token"])["translation"][:2])
            assert abs(place - origin - ego_at(row["timestamp"] / 1000)[0]) < 1e-6
            assert row["filename"].startswith("samples" if row["is_key_frame"] else "sweeps")
        keys = [row for row in rows if row["is_key_frame"]]
        assert len({row["sample_token"] for row in keys}) == len(keys)
        assert len(keys) == min(len(rows), len(nusc.sample))
        assert (f"{channel} lacks" in remarks) == (len(rows) < len(nusc.sample))
        for key in keys:
            sample_us = nusc.get("sample", key["sample_token"])["timestamp"]
            # The nearest may be another sample's.
            free_us = [row["timestamp"] for row in rows if row is key or not row["is_key_frame"]]
            apart_us = abs(key["timestamp"] - sample_us)
            assert apart_us == min(abs(us - sample_us) for us in free_us) <= 0.6e6 / rate_hz
    assert check_folder(tmp_path).count("fault") == 0


def test_the_devkit_reads_a_radars_points_and_velocities(tmp_path):
    rig = rig_of(radar_hz=13)
    write(tmp_path, rig, samples_of(rig), "nuscenes", object_stride=4)
    nusc = devkit(tmp_path)
    from nuscenes.utils.data_classes import RadarPointCloud

    paths = {r["timestamp"] // 1000: r["filename"] for r in chain(nusc, "RADAR_FRONT")}
    clouds = {ms: RadarPointCloud.from_file(f"{nusc.dataroot}/{p}") for ms, p in paths.items()}
    assert clouds.pop(1050).nbr_points() == 0
    for ms, cloud in clouds.items():
        points, rows = seen_from_radar(ms), cloud.points.T
        rays = points / np.linalg.norm(points, axis=1, keepdims=True)
        own = TARGETS_MPS[:, 0] / ego_at(ms)[1] * np.exp(-1j * RADAR_YAW)
        radial = own.real * rays[:, 0] + own.imag * rays[:, 1]
        np.testing.assert_allclose(rows[:, :3], points, atol=1e-5)
        relative = radar_scan(ms)["velocity"]
        np.testing.assert_allclose(rows[:, 6:8], relative[:, None] * rays[:, :2], atol=1e-4)
        np.testing.assert_allclose(rows[:, 8:10], radial[:, None] * rays[:, :2], atol=1e-4)
        assert rows[:, 3].tolist() == [1, 2, 2, 2]  # stationary, and oncoming
    assert [box["num_radar_pts"] for box in nusc.sample_annotation] == [0, 3, 3]
    cut = tmp_path / "nuscenes" / paths[1127]
    cut.write_bytes(cut.read_bytes()[:-5])
    (problem,) = check_folder(tmp_path).logs[0].problems
    assert problem.level == "fault" and cut.name in problem.text


def test_a_slow_cameras_repeats_are_listed_and_never_labelled_as_objects(tmp_path):
    rig = rig_of(4, 4)
    remarks = write(tmp_path, rig, samples_of(rig), "odometry,raw,object", object_stride=4)
    assert "In 7 frames, first in frame 1, the camera took no image" in remarks
    repeats = np.loadtxt(tmp_path / "odometry/sequences/00/repeated_images.txt").tolist()
    assert repeats[:3] == [[1, -0.1], [2, 0.05], [4, 0.1]]
    raw = open_dataset(tmp_path, layout="raw")
    own_ms = [raw.reader.image_stamps_ns(frame)["left"] // MS for frame in range(5)]
    assert own_ms == [1050, 1050, 1300, 1300, 1550]
    shades = [one.images["left"][0, 0, 0] for one in open_dataset(tmp_path, layout="object")]
    assert shades == [picture(ms)[0, 0, 0] for ms in (1050, 1550, 1800)]


def test_a_sample_may_lack_any_sensor(tmp_path):
    rig = rig_of()
    samples = list(samples_of(rig))
    for frame in (0, 4):
        samples[frame] = dataclasses.replace(samples[frame], sweeps={})
    samples[2] = dataclasses.replace(samples[2], images={}, image_series={}, radar_series={})
    remarks = write(tmp_path, rig, samples, "all,nuscenes,rosbag", object_stride=2)
    assert "In 2 frames, first in frame 0, the LiDAR gave nothing" in remarks
    assert "In 1 frames, first in frame 2, a camera gave nothing" in remarks
    assert "one time" not in remarks and "2 key frames lack LIDAR_TOP" in remarks
    for layout in ("odometry", "raw", "tracking"):
        dataset = open_dataset(tmp_path, layout=layout)
        assert [n for n, one in enumerate(dataset) if not len(one.deskewed().points)] == [0, 4]
        assert [n for n, one in enumerate(dataset) if not one.images["right"].any()] == [2]
    assert open_dataset(tmp_path, layout="odometry")[1].sweeps["velodyne"].classes is not None
    paths = sorted((tmp_path / "object/training/image_2").iterdir())
    shades = [picture(1050 + 100 * frame)[0, 0, 0] for frame in (1, 3, 5, 6, 8, 10)]
    assert [cv2.imread(str(path))[0, 0, 0] for path in paths] == shades
    nusc = devkit(tmp_path)
    assert [one["timestamp"] // 1000 for one in nusc.sample] == [1250, 1650, 1850, 2050]
    assert [len(one["data"]) for one in nusc.sample] == [1, 4, 4, 4]
    assert len(chain(nusc, "CAM_FRONT")) == 11


@pytest.fixture(scope="module")
def without_lidar(tmp_path_factory):
    camera = {"type": "camera", "position_m": [0.3, 0, 1.7], "width": 160, "height": 120}
    settings = {"carla": "embedded", "frames": 8, "simulation": {"step_s": 0.01}}
    settings |= {"vehicles": 0, "cyclists": 0, "pedestrians": 0, "layouts": "odometry,raw,euroc"}
    settings["sensors"] = {"front": camera | {"rate_hz": 12}, "imu": {"type": "imu"}}
    return record_here(tmp_path_factory.mktemp("without_lidar") / "out", settings)


def test_a_rig_without_a_lidar_is_opened_and_has_no_map(without_lidar):
    assert not list(without_lidar.rglob("velodyne*"))
    for layout in ("odometry", "raw"):
        dataset = open_dataset(without_lidar, layout=layout)
        assert len(dataset) == 8 and dataset[3].sweeps == dataset.rig.lidars == {}
        assert dataset[3].images["left"].shape == (120, 160, 3)
        left = dataset.rig.T_base_optical(dataset.rig.cameras["left"])
        np.testing.assert_allclose(left[:3, 3], (0.3, 0, 1.7), atol=1e-6)
    with pytest.raises(KittiCarlaError, match="has no LiDAR scans"):
        WorldMap(without_lidar, None, 1)


def test_check_takes_uneven_times_from_such_a_camera_alone(without_lidar, tmp_path):
    def problems(folder):
        return [own.text for log in check_folder(folder).logs for own in log.problems]

    logs = check_folder(without_lidar).logs
    assert "euroc/00" in [log.name for log in logs] and not any(log.problems for log in logs)
    copy = shutil.copytree(without_lidar, tmp_path / "copy")
    path = copy / "odometry/sequences/00/times.txt"
    times_s = np.loadtxt(path)
    assert np.diff(times_s).max() > 0.155
    alone = shutil.copytree(copy / "odometry", tmp_path / "alone")
    assert ["frames were dropped" in text for text in problems(alone)] == [True]
    np.savetxt(path, times_s + 0.14 * (np.arange(8) > 4))
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"degradation": {"sensors": {}}}))
    on_purpose, gap = problems(copy)
    assert "may be on purpose" in on_purpose and "1 gap, the first before frame 5" in gap


def test_a_layout_names_what_a_rig_lacks_and_what_it_keeps_whole():
    rig = rig_of(20, 20)
    blind = dataclasses.replace(rig, lidars={}, kitti=dataclasses.replace(rig.kitti, lidar=""))
    lacks = {n: layout_named(n).lacks(blind) for n in ("odometry", "raw", "rosbag", "nuscenes")}
    assert lacks == {"odometry": "", "raw": "", "rosbag": "", "nuscenes": "a LiDAR"}
    bare = blind.without_cameras(["left", "right"])
    assert layout_named("object").lacks(bare) == "a LiDAR and a left camera"
    assert layout_named("odometry").holds(rig) == {"velodyne"}
    assert {"left", "right_depth"} <= layout_named("odometry").holds(rig_of(5, 5))
    assert layout_named("rosbag").holds(blind) == {"left", "right", "radar_front"}
