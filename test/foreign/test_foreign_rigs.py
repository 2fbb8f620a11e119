"""Every LiDAR and camera of a foreign bag gets the same trials, and a vehicle's rig calibrates."""

import json
import re
import shutil

import numpy as np
import pytest
from drives import kitti_digests, write_settings
from foreign_bags import Recording, packed, xyz
from foreign_room import (
    BARREL,
    EPOCH_NS,
    LARGE_K,
    SWEEP_NS,
    T_BASE_LEFT,
    T_BASE_LIDAR,
    T_BASE_REAR,
    T_LEFT_RIGHT,
    WALLS,
    Converted,
    T_room_base,
    add_camera,
    add_lidar,
    add_photographs,
    dense_drive,
    drive,
    picture,
    rigid,
    sweep,
)
from PIL import Image
from rosbags.highlevel import AnyReader

from kitti_carla_ros import KittiCarlaError, convert_bag

inv = np.linalg.inv
T_BASE_BACK = rigid(rpy_deg=(0, 0, 180)) @ T_BASE_LEFT


class NuScenes:
    def __init__(self, bag, folder, **options):
        self.root = folder / "out/nuscenes"
        path = bag.write_mcap(folder / "in.mcap")
        manifest = convert_bag(path, folder / "out", layouts="nuscenes", val_share=0, **options)
        self.plan = "\n".join(manifest["plan"])
        sensors, mounts = (
            json.loads((self.root / f"v1.0-trainval/{name}.json").read_text())
            for name in ("sensor", "calibrated_sensor")
        )
        channels = {row["token"]: row["channel"] for row in sensors}
        self.mounts = {channels[row["sensor_token"]]: row for row in mounts}

    def files(self, channel):
        return sorted(self.root.glob(f"samples/{channel}/*"))

    def scans(self, channel):
        return [np.fromfile(path, "<f4").reshape(-1, 5) for path in self.files(channel)]

    def wall_error_m(self, channel, T_base_lidar):
        stamp_ns = 1000 * int(re.search(r"__(\d+)\.", self.files(channel)[1].name)[1])
        T = T_room_base(stamp_ns - EPOCH_NS) @ T_base_lidar
        points_room = self.scans(channel)[1][:, :3] @ T[:3, :3].T + T[:3, 3]
        return np.abs(points_room[:, None] - WALLS).min(axis=(1, 2)).max()


@pytest.mark.parametrize("first, second", [(False, True), (True, False)])
def test_each_lidar_is_deskewed_once(first, second, tmp_path):
    bag = add_lidar(dense_drive(deskewed=first), T_BASE_REAR, deskewed=second)
    result = NuScenes(bag, tmp_path)
    assert result.wall_error_m("LIDAR_TOP", T_BASE_LIDAR) < 1e-3
    assert result.wall_error_m("LIDAR_REAR", T_BASE_REAR) < 1e-3


def test_a_lidar_on_a_clock_of_its_own_is_tried_too(tmp_path):
    bag = add_lidar(dense_drive(), T_BASE_REAR, deskewed=True, ahead_ns=-37 * 10**9)
    assert NuScenes(bag, tmp_path).wall_error_m("LIDAR_REAR", T_BASE_REAR) < 1e-3


def test_a_lidar_with_a_wrong_mount_is_left_out_unless_the_poses_are_named(tmp_path):
    bag = add_lidar(dense_drive(), T_BASE_REAR, stated=rigid((-2, 0, 0.5)))
    result = NuScenes(bag, tmp_path)
    assert [*result.mounts] == ["LIDAR_TOP"]
    assert re.search("'/rear/points' is not used: .*do not align.*--rig", result.plan)
    shutil.rmtree(tmp_path / "out")
    named = NuScenes(bag, tmp_path, pose_topic="/odom")
    assert "LIDAR_REAR" in named.mounts and "warning: its poses do not align" in named.plan


def test_the_highest_lidar_is_the_top_one_and_kitti_still_asks(tmp_path):
    bag = add_lidar(dense_drive(), T_BASE_REAR, name="bumper")
    result = NuScenes(bag, tmp_path)
    assert result.mounts["LIDAR_TOP"]["translation"] == pytest.approx(T_BASE_LIDAR[:3, 3])
    assert "'/points' paces the frames, and is LIDAR_TOP" in result.plan
    with pytest.raises(KittiCarlaError, match="Choose one with --lidar-topic"):
        convert_bag(tmp_path / "in.mcap", tmp_path / "both", layouts="odometry,nuscenes")


def test_a_beam_keeps_its_ring_while_others_hit_nothing(tmp_path):
    """In the second frame, the first LiDAR's lowest and highest beams have no return."""
    bag = drive(2)
    bag.messages = [message for message in bag.messages if message[0] != "/points"]
    bag.static("base_link", "rear", T_BASE_LIDAR)
    for index in range(2):
        points, offsets_ns = sweep(index)
        beams = np.resize(np.array([3, 2, 1, 0], "u2"), len(points))  # counted downwards
        cloud = packed(xyz(points) | {"t": offsets_ns.astype("u4"), "ring": beams})
        bag.cloud(EPOCH_NS + index * SWEEP_NS, cloud[np.isin(beams, (1, 2))] if index else cloud)
        bag.cloud(EPOCH_NS + index * SWEEP_NS, cloud, "/rear/points", "rear")
    scans = NuScenes(bag, tmp_path, lidar_topic="/points", merge_lidars=True).scans("LIDAR_TOP")
    assert scans[0][:, 4].tolist() == [0, 1, 2, 3] * 200 + [4, 5, 6, 7] * 200
    assert scans[1][:, 4].tolist() == [1, 2] * 200 + [4, 5, 6, 7] * 200


@pytest.mark.parametrize("flags", [{}, {"left_topic": "/left/image_raw"}])
def test_each_camera_is_rectified_once(flags, tmp_path):
    """CameraInfo calls all distorted, and the pair at the back is not."""
    bag = add_photographs(dense_drive(), "left", BARREL, BARREL)
    for side, T in (("back_left", T_BASE_BACK), ("back_right", T_BASE_BACK @ T_LEFT_RIGHT)):
        add_photographs(bag, side, None, BARREL, T_base_camera=T)
    result = NuScenes(bag, tmp_path, **flags)
    (tmp_path / "true").mkdir()
    true = dense_drive()
    add_photographs(true, "left")
    for side, T in (("back_left", T_BASE_BACK), ("back_right", T_BASE_BACK @ T_LEFT_RIGHT)):
        add_photographs(true, side, T_base_camera=T)
    pinholes = NuScenes(true, tmp_path / "true")
    for channel, most in (("CAM_FRONT", 5), ("CAM_BACK_LEFT", 0), ("CAM_BACK_RIGHT", 0)):
        np.testing.assert_allclose(result.mounts[channel]["camera_intrinsic"], LARGE_K)
        ours, theirs = (np.asarray(Image.open(r.files(channel)[0])) for r in (result, pinholes))
        assert np.abs(ours.astype(int) - theirs).mean() <= most


def test_each_camera_has_its_own_bit_depth(tmp_path):
    bag, grey = add_camera(add_camera(drive(1)), [], 0, "back", T_BASE_BACK), np.full((64, 96), 200)
    bag.image("/back/image_raw", EPOCH_NS + 50_000_000, grey.astype("u2") << 4, "mono16")
    result = NuScenes(bag, tmp_path, left_topic="/left/image_raw")
    assert (np.asarray(Image.open(result.files("CAM_BACK")[0])) == 200).all()


def test_the_rosbag_has_legal_names_and_images_as_they_were_taken(tmp_path):
    bag = add_photographs(dense_drive(), "cam0", BARREL, BARREL)
    for topic in ("/imu1", "/gnss/imu"):
        bag.imu(EPOCH_NS, (0.0, 0.0, 0.0), (0.0, 0.0, 9.81), topic=topic, frame="base_link")
    convert_bag(bag.write_mcap(tmp_path / "in.mcap"), tmp_path / "out", layouts="rosbag")
    with AnyReader([tmp_path / "out/rosbag"]) as reader:
        last = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    frames = {t: message.header.frame_id for t, message in last.items() if t != "/tf_static"}
    assert frames == {
        "/kitti/velodyne/points_raw": "velodyne",
        "/kitti/camera/cam0/image_raw": "camera_cam0_optical",
        "/kitti/camera/cam0/camera_info": "camera_cam0_optical",
        "/kitti/imu1": "imu1_link",
        "/kitti/imu_gnss": "imu_gnss_link",
        "/kitti/ground_truth/odometry": "odom",
    }
    assert {k.child_frame_id for k in last["/tf_static"].transforms} > {*frames.values()} - {"odom"}
    assert last["/kitti/camera/cam0/camera_info"].d.tolist() == BARREL.tolist()
    taken = [data for topic, _, _, data in bag.messages if topic == "/cam0/image_raw"][-1]
    assert last["/kitti/camera/cam0/image_raw"].data.tobytes() in taken


def test_kittis_files_are_the_same_whichever_sensors_are_read(tmp_path):
    bag = add_lidar(dense_drive(), T_BASE_REAR, ahead_ns=20_000_000)
    add_camera(add_camera(bag, range(4)), range(4), 10_000_000, "back", T_BASE_BACK)
    flags = {"lidar_topic": "/points", "left_topic": "/left/image_raw"}
    alone = Converted(bag, tmp_path / "alone", layouts="odometry,object", **flags)
    beside = Converted(bag, tmp_path / "beside", layouts="odometry,object,nuscenes", **flags)
    assert kitti_digests(alone.root).items() < kitti_digests(beside.root).items()
    assert alone.manifest["source"] == beside.manifest["source"]


def bare_bag(lidar_frames, cameras):
    """No TF and no CameraInfo."""
    bag = Recording()
    for name, frame in lidar_frames.items():
        bag.cloud(EPOCH_NS, packed(xyz(sweep(0)[0])), f"/{name}/points", frame)
    for topic, pixels in cameras.items():
        bag.image(topic, EPOCH_NS, pixels, frame=topic.split("/")[1])
    return bag


def test_the_rig_that_record_takes_calibrates_a_bag_and_chooses_kittis_sensors(tmp_path):
    lens = {"type": "camera", "width": 96, "height": 64, "fx": 70, "fy": 71, "cx": 40, "cy": 30}
    sensors = {
        "nose": {"type": "lidar", "position_m": [2, 0, 1]},
        "roof": {"type": "lidar", "position_m": [0, 0, 2], "frame": "os_sensor"},
        "rear": lens | {"position_m": [-1, 0, 1], "rpy_deg": [0, 0, 180]},
        "front": lens | {"position_m": [1, 0, 2]},
        "imu": {"type": "imu"},
    }
    settings = {"sensors": sensors, "kitti": {"lidar": "roof", "left": "front"}}
    rig = write_settings(tmp_path / "rig.yaml", settings)
    cameras = {"/cam_front/image_raw": picture(1), "/cam_rear/image_raw": picture(2)}
    bag = bare_bag({"nose": "vlp", "ouster": "os_sensor"}, cameras)
    result = Converted(bag, tmp_path, rig=rig)
    assert "roof is '/ouster/points'" in result.plan and "imu is not used" in result.plan
    np.testing.assert_allclose(result.pixels_of(np.array([[11.0, 1, 2]])), [[33, 15.8]])
    np.testing.assert_array_equal(Image.open(result.files("image_2")[0]), picture(1))

    sensors["front"]["position_m"] = [1.1, 0, 2]
    with pytest.raises(KittiCarlaError, match="other choices"):
        Converted(bag, tmp_path, rig=write_settings(rig, settings))
    del sensors["roof"]["frame"]
    with pytest.raises(KittiCarlaError, match=r"is the rig's roof\? Set its `frame`.*'os_sensor'"):
        Converted(bag, tmp_path / "unmatched", rig=write_settings(rig, settings))


@pytest.mark.parametrize("name", ["example", "config/rigs/example.yaml"])
def test_a_shipped_rig_is_found_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bag = bare_bag({"top": "a", "nose": "b"}, {"/front/image": np.zeros((720, 1280, 3), "u1")})
    result = Converted(bag, tmp_path, rig=name)
    np.testing.assert_allclose(result.Tr[:3, 3], [0, -0.2, -0.3], atol=1e-9)
    small = bare_bag({"top": "a"}, {"/front/image": picture()})
    with pytest.raises(KittiCarlaError, match=r"is for images of \(1280, 720\)"):
        Converted(small, tmp_path / "small", rig=name)
