"""`open_dataset`, against known geometry, pykitti and the files themselves."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pykitti
import pytest
from layout_scenes import CALIBRATION, WALL_X_M, sample, scan, thing, true_lidar_poses, write
from plyfile import PlyData
from rosbags.highlevel import AnyReader
from small_datasets import BAG, convert, found, halve

from kitti_carla_ros import KittiCarlaError, convert_bag, open_dataset
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.geometry import transform_points
from kitti_carla_ros.detection.samples import find_samples

LAYOUTS = ["odometry", "raw", "tracking", "object", "kitti_carla"]
SAMPLES = [sample(index, [thing(5)]) for index in range(4)]
T_BASE_LIDAR = CALIBRATION.T_base_lidar


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A turn towards a wall, past one car, in every layout and without a manifest."""
    write(folder := tmp_path_factory.mktemp("scene"), SAMPLES, "all")
    return folder


def wall_error_m(points_lidar, frame):
    """How far the points beyond the road's end lie from the wall."""
    one = SAMPLES[frame]
    T_map_lidar = one.trajectory.at(one.stamp_ns)[0] @ T_BASE_LIDAR
    x = transform_points(T_map_lidar, points_lidar)[:, 0]
    assert (x > 55).sum() == 500
    return np.abs(x[x > 55] - WALL_X_M).max()


def as_kittis(scene, target):
    """The raw drive without our point times."""
    return shutil.copytree(scene / "raw", target, ignore=shutil.ignore_patterns("times"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_true_points_pixels_and_poses(scene, layout):
    dataset = open_dataset(scene, layout=layout)
    assert [own.frame for own in dataset] == [0, 1, 2, 3] and dataset[-1] == dataset[3:][0]
    own = dataset[2]
    stored = own.sweeps["velodyne"]
    flags = {"odometry": True, "raw": False, "kitti_carla": False}
    assert stored.deskewed is flags.get(layout)
    assert (wall_error_m(stored.points, 2) > 0.05) == (stored.deskewed is False)
    assert wall_error_m(own.deskewed().points, 2) < 2e-3
    assert np.array_equal(own.images["right"], SAMPLES[2].images["right"])
    assert set(dataset.rig.cameras) == {"left", "right"} and "left_depth" not in own.images
    if layout == "object":
        assert own.T_first_lidar is None and own.stamp_ns is None
    else:
        assert np.allclose(own.T_first_lidar, true_lidar_poses(SAMPLES)[2], atol=1e-4)


@pytest.mark.parametrize("layout", ["odometry", "kitti_carla"])
def test_classes_are_semantic_kittis_in_every_layout(scene, layout):
    stored = open_dataset(scene / layout)[1].sweeps["velodyne"]
    assert np.unique(stored.classes, return_counts=True)[1].tolist() == [200, 1500, 500]
    assert set(stored.classes[stored.instances == 5]) == {10} and stored.classes.max() == 50


@pytest.mark.parametrize("layout, instance", [("object", None), ("tracking", 5)])
def test_boxes_are_in_the_lidars_frame(scene, layout, instance):
    own = open_dataset(scene / layout)[3]
    (box,) = own.objects
    T_map_lidar = SAMPLES[3].trajectory.at(SAMPLES[3].stamp_ns)[0] @ T_BASE_LIDAR
    assert np.allclose(transform_points(T_map_lidar, box.centre_lidar), (15, 0, 0.75), atol=1e-3)
    assert box.yaw_lidar == pytest.approx(-0.2 * 0.35, abs=1e-3)
    assert (box.type, box.instance) == ("Car", instance)
    assert np.allclose(box.size_lwh, (4.41, 1.81, 1.51), atol=1e-3)
    points = own.sweeps["velodyne"].points
    car = open_dataset(scene / "odometry")[3].sweeps["velodyne"].instances == 5
    assert box.contains(points)[car].all()


def test_the_choice_among_layouts_and_sequences(tmp_path):
    write(tmp_path, SAMPLES[:2], "tracking,raw", sequence=3)
    assert open_dataset(tmp_path).layout == "raw"
    write(tmp_path, SAMPLES[:3], "tracking,raw", sequence=7)
    with pytest.raises(KittiCarlaError, match=r"holds 2 sequences; name one.*drive_0007_sync"):
        open_dataset(tmp_path)
    with pytest.raises(KittiCarlaError, match="velodyne/0003") as error:
        open_dataset(tmp_path, layout="tracking")
    assert len(open_dataset(str(error.value).split()[-1].rstrip("."))) == 3
    assert len(open_dataset(tmp_path, sequence=3)) == 2
    # Without a manifest, nothing says that two layouts hold one drive.
    assert open_dataset(tmp_path, sequence=3)[0].objects is None
    for choice, words in (
        ({"sequence": 4}, "no sequence 4"),
        ({"layout": "object"}, "no KITTI data of the object layout"),
        ({"layout": "nuscenes"}, "choose from odometry"),
        ({"layout": "bag"}, "no bag"),
    ):
        with pytest.raises(KittiCarlaError, match=words):
            open_dataset(tmp_path, **choice)


@pytest.mark.parametrize(
    "name, damage, read, words",
    [
        ("labels/000001.label", halve, lambda d: d[1].sweeps, "does not fit the 2200 points"),
        ("velodyne/000001.bin", halve, lambda d: d[1].sweeps, "cut short"),
        ("image_2/000001.png", halve, lambda d: d[1].images["left"], "not a whole image"),
        ("times.txt", lambda p: p.write_text("0\n1\n"), lambda d: d[0].stamp_ns, "2 entries for 4"),
        ("calib.txt", Path.unlink, lambda d: d.rig, "calib.txt: is missing"),
    ],
)
def test_damage_is_an_error_when_the_file_is_read(scene, tmp_path, name, damage, read, words):
    folder = shutil.copytree(scene / "odometry/sequences/00", tmp_path / "00")
    damage(folder / name)
    dataset = open_dataset(folder)
    assert len(dataset[0].sweeps["velodyne"].points) == 2200
    with pytest.raises(KittiCarlaError, match=words):
        read(dataset)


def test_object_samples_may_have_any_name(scene, tmp_path):
    folder = shutil.copytree(scene / "object", tmp_path / "object")
    for path in folder.glob("training/*/000001.*"):
        path.rename(path.with_stem("town-a"))
    assert [own.name for own in find_samples(folder)] == ["000000", "000002", "000003", "town-a"]
    last = open_dataset(folder)[-1]
    assert np.array_equal(last.images["left"], SAMPLES[1].images["left"]) and last.objects


def test_the_manifest_tells_whether_a_strangers_scans_are_deskewed(scene, tmp_path):
    drive = as_kittis(scene, tmp_path / "raw")
    convert_bag(drive, tmp_path / "posed", layouts="odometry,object")
    shutil.rmtree(next(drive.glob("*/*/oxts/data")))
    convert_bag(drive, tmp_path / "unposed", layouts="odometry,object")
    for layout in ("odometry", "object"):
        for name, flag in (("posed", True), ("unposed", False)):
            assert open_dataset(tmp_path / name / layout)[0].sweeps["velodyne"].deskewed is flag


def test_a_recordings_layouts_and_bag_make_one_dataset(recording):
    dataset, raw = open_dataset(recording), open_dataset(recording / "raw")
    own, stored = dataset[17], dataset[17].sweeps["velodyne"]
    assert np.array_equal(
        np.c_[stored.points, stored.intensity],
        scan(recording / "odometry/sequences/00/velodyne/000017.bin"),
    )
    assert stored.deskewed and np.ptp(stored.times) == pytest.approx(0.1, abs=1e-3)
    assert own.stamp_ns == raw[17].stamp_ns and own.objects
    for box in own.objects:
        # A moving object stays smeared by its own motion.
        assert box.contains(stored.points, 0.3)[stored.instances == box.instance].all()
    truth, T_base_lidar = dataset.ground_truth, dataset.rig.lidars["velodyne"]
    assert len(truth.stamps_ns) >= 2000
    first, now = truth.at([dataset[0].stamp_ns, own.stamp_ns]) @ T_base_lidar
    assert np.allclose(np.linalg.inv(first) @ now, own.T_first_lidar, atol=1e-6)
    camera = dataset.rig.cameras["left"]
    u, v, depth = camera.K @ transform_points(camera.T_view_lidar, stored.points).T
    u, v = np.rint([u / depth, v / depth]).astype(int)
    seen = (depth > 5) & (u >= 0) & (u < 696) & (v >= 0) & (v < 512)
    assert np.median(np.abs(own.images["left_depth"][v[seen], u[seen]] - depth[seen])) < 0.1
    assert open_dataset(recording / "odometry")[17].objects is None


def test_a_bag_gives_what_its_layouts_hold_in_any_order(recording):
    bag, raw = open_dataset(recording / "bag"), open_dataset(recording, layout="raw")
    assert len(bag) == 20
    for index in (18, 19, 3):
        ours, theirs = (d[index].sweeps["velodyne"] for d in (bag, raw))
        orders = [np.lexsort(own.points.T) for own in (ours, theirs)]
        for field in ("points", "intensity", "times", "classes", "instances"):
            assert np.array_equal(
                getattr(ours, field)[orders[0]], getattr(theirs, field)[orders[1]]
            )
        assert np.array_equal(bag[index].images["left"], raw[index].images["left"])
    true = {box.instance: box for box in pickle.loads(pickle.dumps(bag))[3].objects}
    assert len(true) > len(raw[3].objects) > 0
    for box in raw[3].objects:
        assert np.allclose(box.centre_lidar, true[box.instance].centre_lidar, atol=1e-4)
        assert box.type == true[box.instance].type


@pytest.mark.parametrize("beside", ["bag", "motion"])
def test_the_bag_or_the_motion_layout_adds_the_clock_the_truth_and_the_imu(tmp_path, beside):
    raw = open_dataset(convert(tmp_path / "raw", "raw"))
    out = convert(tmp_path / "out", "odometry" + ",motion" * (beside == "motion"))
    assert open_dataset(out / "odometry")[0].stamp_ns == 0
    if beside == "bag":
        shutil.copytree(BAG, out / "bag")
    dataset = open_dataset(out)
    assert [own.stamp_ns for own in dataset] == [own.stamp_ns for own in raw]
    assert np.allclose(dataset.rig.lidars["velodyne"], raw.rig.lidars["velodyne"])
    assert np.array_equal(dataset.imus["imu"].readings, raw.imus["imu"].readings)
    assert len(dataset.ground_truth.stamps_ns) > 2 * len(dataset)
    assert (dataset[1].objects is None) == (beside == "motion")


def test_a_bag_has_every_sensor_by_name():
    dataset = open_dataset(BAG.with_name("bag_3"))
    assert len(dataset.rig.lidars) == 2 and dataset[0].sweeps.keys() == dataset.rig.lidars.keys()
    assert dataset[0].images.keys() >= dataset.rig.cameras.keys()
    assert all(dataset[-1].deskewed(name).deskewed for name in dataset.rig.lidars)


def test_what_is_not_of_the_same_frames_is_not_joined(tmp_path, caplog):
    out = convert(tmp_path / "out", "odometry,object", object_stride=2)
    assert open_dataset(out)[0].objects is None
    part = convert(tmp_path / "part", "odometry", start=0.05)
    shutil.copytree(BAG, part / "bag")
    assert open_dataset(part).ground_truth is None and "bag is left out" in caplog.text
    out = convert(tmp_path / "other", "odometry,tracking")
    shutil.copytree(out / "odometry/sequences/00", out / "odometry/sequences/07")
    assert [open_dataset(out, sequence=n)[0].objects is None for n in (0, 7)] == [False, True]


def test_the_example_in_the_docs_runs(recording, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    (tmp_path / "town01").symlink_to(recording)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "True (512, 696, 3)\n" in capsys.readouterr().out


def test_real_raw_agrees_with_pykitti(data_dir):
    theirs = pykitti.raw(str(data_dir / "kitti_raw"), "2011_09_26", "0005")
    dataset = open_dataset(data_dir / "kitti_raw")
    (own,) = dataset
    stored = own.sweeps["velodyne"]
    assert np.array_equal(np.c_[stored.points, stored.intensity], theirs.get_velo(0))
    assert np.array_equal(own.images["right"], theirs.get_cam3(0))
    assert np.array_equal(own.images["left_grey"], theirs.get_cam0(0))
    assert np.allclose(dataset.rig.lidars["velodyne"] @ theirs.calib.T_velo_imu, np.eye(4))
    assert np.allclose(dataset.rig.cameras["left"].K, theirs.calib.K_cam2)
    x, y, _ = stored.points.T
    assert stored.deskewed is False and np.abs(stored.times[np.abs(y) < x / 100]).max() < 1e-3
    assert stored.times[y > 1].max() < 1e-3 and stored.times[y < -1].min() > -1e-3
    packet = theirs.oxts[0].packet
    assert dataset.imus["oxts"].readings["gyro"].tolist() == [[packet.wx, packet.wy, packet.wz]]
    assert dataset.gnss.fixes["geodetic"].tolist() == [[packet.lat, packet.lon, packet.alt]]


def test_the_other_real_folders_open(data_dir, caplog):
    objects = open_dataset(data_dir / "kitti_object")
    (pedestrian,) = objects[0].objects
    assert len(objects) == 3 and objects[0].sweeps["velodyne"].deskewed is None
    assert pedestrian.contains(objects[0].sweeps["velodyne"].points).sum() > 300
    assert objects.rig.cameras["left"].size_wh == (1224, 370) and "sample.rig" in caplog.text
    assert objects[1].rig.cameras["left"].size_wh == (1242, 375)
    odometry = open_dataset(data_dir / "kitti_odometry")
    assert odometry[5].T_first_lidar[0, 3] == pytest.approx(4.29, abs=0.02)
    labelled = open_dataset(data_dir / "semantic_kitti_real", sequence=4)[1]
    stored = labelled.sweeps["velodyne"]
    assert np.median(stored.points[stored.classes == 40, 2]) == pytest.approx(-1.73, abs=0.1)
    assert labelled.stamp_ns is None and labelled.T_first_lidar is None


def clouds_in(bag):
    with AnyReader([bag]) as reader:
        wanted = [c for c in reader.connections if c.msgtype.endswith("PointCloud2")]
        for connection, _, data in reader.messages(wanted):
            cloud = reader.deserialize(data, connection.msgtype)
            types = {f.name: ("<u2" if f.name == "ring" else "<f4", f.offset) for f in cloud.fields}
            yield np.ndarray(cloud.width, np.dtype(types), cloud.data, strides=cloud.point_step)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_convert_takes_every_layout(scene, tmp_path, layout):
    manifest = convert_bag(scene / layout, tmp_path, layouts="odometry,rosbag")
    assert (manifest["frames_written"], manifest["poses"]) == (4, layout != "object")
    assert ("no times" in str(manifest["plan"])) == (layout in ("object", "tracking"))
    own = open_dataset(tmp_path)[2]
    assert wall_error_m(own.sweeps["velodyne"].points, 2) < 2e-3
    assert np.array_equal(own.images["left"], SAMPLES[2].images["left"])
    if layout != "object":
        assert np.allclose(own.T_first_lidar, true_lidar_poses(SAMPLES)[2], atol=1e-4)
    assert not found(tmp_path, check="manifest")


def test_convert_refuses_object_samples_of_several_vehicles(data_dir, tmp_path):
    with pytest.raises(KittiCarlaError, match="different calibrations"):
        convert_bag(data_dir / "kitti_object", tmp_path)


@pytest.mark.parametrize("frames", [4, 1])
def test_convert_deskews_kittis_raw_scans_by_their_azimuth(tmp_path, frames):
    write(tmp_path, SAMPLES[:frames], "raw")
    convert_bag(as_kittis(tmp_path, tmp_path / "kitti"), tmp_path / "out")
    # The scene's points lie on whole milliseconds, in which the wall moves by 14 mm.
    points = scan(tmp_path / "out/odometry/sequences/00/velodyne/000000.bin")[:, :3]
    assert wall_error_m(points, 0) < 0.02


def test_real_raw_becomes_a_cloud_in_order_of_time_with_its_rings(data_dir, tmp_path):
    convert_bag(data_dir / "kitti_raw", tmp_path, layouts="rosbag")
    (cloud,) = clouds_in(tmp_path / "rosbag")
    assert (np.diff(cloud["time"]) >= 0).all() and cloud["time"][-1] > 0.1
    elevations = np.degrees(np.arctan2(cloud["z"], np.hypot(cloud["x"], cloud["y"])))
    medians = [np.median(elevations[cloud["ring"] == ring]) for ring in np.unique(cloud["ring"])]
    assert len(medians) == 64 and (np.diff(medians) > 0).all()


def test_our_raw_becomes_the_cloud_that_the_recording_gives(tmp_path):
    out = convert(tmp_path / "out", "raw,rosbag")
    convert_bag(out / "raw", tmp_path / "again", layouts="rosbag")
    bags = (clouds_in(folder / "rosbag") for folder in (tmp_path / "again", out))
    for ours, true in zip(*bags, strict=True):
        assert (np.diff(ours["time"]) >= 0).all()
        rings = [own["ring"][np.lexsort([own["x"], own["y"], own["z"]])] for own in (ours, true)]
        assert np.array_equal(*rings)


@pytest.mark.parametrize("name", ["poses.txt", "image_3", "velodyne/000002.bin", "calib.txt"])
def test_convert_does_not_resume_once_its_input_has_changed(scene, tmp_path, name):
    folder = shutil.copytree(scene / "odometry/sequences/00", tmp_path / "00")
    for _ in range(2):
        convert_bag(folder, tmp_path / "out", layouts="rosbag")
    path = folder / name
    if path.suffix == ".bin":
        (scan(path) * np.float32([1, -1, 1, 1])).tofile(path)
    elif name == "calib.txt":
        path.write_text(re.sub(r"(Tr: \S+ \S+ \S+) \S+", r"\1 0.123", path.read_text()))
    else:
        path.rename(tmp_path / name)
    with pytest.raises(KittiCarlaError, match="its input has changed"):
        convert_bag(folder, tmp_path / "out", layouts="rosbag")


def test_a_bags_folder_stays_a_bag_with_its_output_inside(tmp_path):
    bag = shutil.copytree(BAG, tmp_path / "input")
    for _ in range(2):
        assert "simulator" in convert_bag(bag, bag / "out")


@pytest.mark.parametrize("layout", ["raw", "tracking", "kitti_carla"])
def test_map_takes_every_layout_that_has_poses(scene, tmp_path, layout):
    assert main(["map", str(scene / layout), "--out", str(tmp_path / "map.ply")]) == 0
    vertices = PlyData.read(tmp_path / "map.ply")["vertex"].data
    points = np.column_stack([vertices[axis] for axis in "xyz"])
    T_map_first = SAMPLES[0].trajectory.at(SAMPLES[0].stamp_ns)[0] @ T_BASE_LIDAR
    x = transform_points(T_map_first, points)[:, 0]
    assert (x > 55).sum() == 2000 and np.abs(x[x > 55] - WALL_X_M).max() < 2e-3
