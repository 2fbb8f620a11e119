"""Other tools' calibration files, time offsets, packets, and every sensor of a bag."""

import json

import numpy as np
import pytest
from foreign_bags import packed, xyz
from foreign_room import (
    EPOCH_NS,
    SIZE_WH,
    SWEEP_NS,
    T_BASE_LEFT,
    T_BASE_LIDAR,
    T_BASE_REAR,
    WALLS,
    Converted,
    K,
    T_room_base,
    add_camera,
    cast,
    drive,
    picture,
    rigid,
)

from kitti_carla_ros.convert import convert_bag
from kitti_carla_ros.core.errors import KittiCarlaError

T_BASE_RIGHT = T_BASE_LEFT @ rigid((0.4, 0, 0))
T_BASE_IMU = rigid((0.1, 0.2, 0.3), (0, 5, 90))
POINTS_LIDAR = np.array([[9.0, -4, 1], [14, -9, -1]])


def uncalibrated(delay_ns=50_000_000, placed=False):
    bag = drive()
    bag.static("base_link", "imu", T_BASE_IMU)
    bag.imu(EPOCH_NS, (0.0, 0.0, 0.0), (0.0, 0.0, 9.81))
    if placed:
        bag.static("base_link", "left_optical", T_BASE_LEFT)
    for index in range(3):
        for side in ("left", "right"):
            stamp_ns = EPOCH_NS + index * SWEEP_NS + delay_ns
            bag.image(f"/{side}/image_raw", stamp_ns, picture(index), frame=f"{side}_optical")
    return bag


def assert_true_stereo(converted):
    for P, T_base_camera in (("P2", T_BASE_LEFT), ("P3", T_BASE_RIGHT)):
        T = np.linalg.inv(T_base_camera) @ T_BASE_LIDAR
        image = (POINTS_LIDAR @ T[:3, :3].T + T[:3, 3]) @ K.T
        assert np.allclose(converted.pixels_of(POINTS_LIDAR, P), image[:, :2] / image[:, 2:])


def test_ros_camera_files_are_matched_by_name(tmp_path):
    paths = []
    for side, tx in (("right", -0.4 * K[0, 0]), ("left", 0.0)):
        matrices = {
            "camera_matrix": K,
            "distortion_coefficients": np.zeros(5),
            "rectification_matrix": np.eye(3),
            "projection_matrix": np.c_[K, (tx, 0, 0)],
        }
        text = f"image_width: 96\nimage_height: 64\ncamera_name: narrow_stereo/{side}\n"
        text += "".join(
            f"{k}:\n  rows: 3\n  data: {m.ravel().tolist()}\n" for k, m in matrices.items()
        )
        paths.append(tmp_path / f"ost{len(paths)}.yaml")
        paths[-1].write_text(text)
    assert_true_stereo(Converted(uncalibrated(placed=True), tmp_path, rig=paths))
    paths[0].write_text(paths[0].read_text().replace("narrow_stereo/right", "camera"))
    with pytest.raises(KittiCarlaError, match="which of the image topics"):
        Converted(uncalibrated(placed=True), tmp_path / "unnamed", rig=paths)


@pytest.mark.parametrize("with_imu", [True, False])
def test_kalibrs_chain_places_and_times_the_cameras(with_imu, tmp_path):
    chain = {}
    for number, (side, T) in enumerate((("left", T_BASE_LEFT), ("right", T_BASE_RIGHT))):
        chain[f"cam{number}"] = {
            "cam_overlaps": [1 - number],
            "camera_model": "pinhole",
            "intrinsics": [60, 60, 47.5, 31.5],
            "distortion_model": "radtan",
            "distortion_coeffs": [0, 0, 0, 0],
            "resolution": SIZE_WH,
            "rostopic": f"/{side}/image_raw",
            "timeshift_cam_imu": -0.02,
            "T_cam_imu": (np.linalg.inv(T) @ T_BASE_IMU).tolist() if with_imu else None,
            "T_cn_cnm1": rigid((-0.4, 0, 0)).tolist() if number else None,
        }
    path = tmp_path / "camchain.yaml"
    path.write_text("%YAML:1.0\n" + json.dumps(chain))
    converted = Converted(uncalibrated(70_000_000, placed=not with_imu), tmp_path, rig=path)
    assert_true_stereo(converted)
    assert converted.wall_error_m(50_000_000) < 1e-3


def test_kittis_calibration_file(tmp_path):
    T_cam0_lidar = rigid((-0.06, 0, 0)) @ np.linalg.inv(T_BASE_LEFT) @ T_BASE_LIDAR
    rows = {"P2": K @ rigid((0.06, 0, 0))[:3], "P3": K @ rigid((-0.34, 0, 0))[:3]}
    rows["Tr"] = T_cam0_lidar[:3]
    path = tmp_path / "calib.txt"
    path.write_text("".join(f"{k}: {' '.join(map(str, m.ravel()))}\n" for k, m in rows.items()))
    with pytest.raises(KittiCarlaError, match="is camera 2"):
        Converted(uncalibrated(), tmp_path, rig=path)
    topics = {"left_topic": "/left/image_raw", "right_topic": "/right/image_raw"}
    assert_true_stereo(Converted(uncalibrated(), tmp_path, rig=path, **topics))


def test_time_offsets(tmp_path):
    bag = add_camera(drive(), delay_ns=80_000_000)
    late_camera = Converted(bag, tmp_path / "a", time_offset=["left/image_raw = -0.03"])
    assert late_camera.wall_error_m(50_000_000) < 1e-3
    offsets = ["/points=0.03", "/odom=+0.03"]
    late_others = Converted(bag, tmp_path / "b", time_offset=offsets, layouts="odometry,raw")
    assert late_others.wall_error_m(50_000_000) < 1e-3
    (stamps,) = late_others.root.glob("raw/*/*/image_02/timestamps.txt")
    assert stamps.read_text().split()[1] == "22:13:20.203456000"
    for text, words in (("/points", "write it as"), ("/pionts=1", "Did you mean")):
        with pytest.raises(KittiCarlaError, match=words):
            Converted(bag, tmp_path / "c", time_offset=[text])


def whole_rig():
    """A second LiDAR, 20 ms later and with one sweep lost, a filtered copy, and three cameras."""
    bag = drive(4)
    bag.static("base_link", "rear", T_BASE_REAR)
    T_rear_lidar = np.linalg.inv(T_BASE_REAR) @ T_BASE_LIDAR
    for index in (0, 1, 3):
        start_ns, offsets_ns = index * SWEEP_NS + 20_000_000, np.arange(100) * 1_000_000
        points, elapsed_ns = cast(2 * np.pi * offsets_ns / SWEEP_NS, start_ns + offsets_ns)
        points = points @ T_rear_lidar[:3, :3].T + T_rear_lidar[:3, 3]
        cloud = packed(xyz(points) | {"t": (elapsed_ns - start_ns).astype("u4")})
        bag.cloud(EPOCH_NS + start_ns, cloud, "/rear/points", "rear")
        bag.cloud(EPOCH_NS + start_ns, cloud, "/rear/points_filtered", "rear")
    for side, yaw in (("front", 0), ("back", 180), ("side", 90)):
        add_camera(bag, range(4), 40_000_000, side, rigid(rpy_deg=(0, 0, yaw)) @ T_BASE_LEFT)
    return bag


def off_the_walls_m(points_room):
    return np.abs(points_room[:, None] - WALLS).min(axis=(1, 2)).max()


def test_every_sensor_reaches_nuscenes(tmp_path):
    devkit = pytest.importorskip("nuscenes.nuscenes")
    path = whole_rig().write_mcap(tmp_path / "in.mcap")
    manifest = convert_bag(path, tmp_path / "out", layouts="nuscenes", val_share=0)
    assert "sensor topics left out: '/rear/points_filtered'" in manifest["plan"]
    assert "nuscenes: LIDAR_REAR lacks 1 of 4 frames." in manifest["remarks"]
    tables = devkit.NuScenes("v1.0-trainval", str(tmp_path / "out/nuscenes"), verbose=False)
    channels = {"LIDAR_TOP", "LIDAR_REAR", "CAM_FRONT", "CAM_BACK", "CAM_SIDE"}
    assert [channels - sample["data"].keys() for sample in tables.sample] == [
        set(), set(), {"LIDAR_REAR"}, set(),
    ]  # fmt: skip
    rear = tables.get("sample_data", tables.sample[1]["data"]["LIDAR_REAR"])
    assert rear["next"] == tables.sample[3]["data"]["LIDAR_REAR"]
    points = np.fromfile(tables.get_sample_data_path(rear["token"]), "<f4").reshape(-1, 5)[:, :3]
    T = T_room_base(rear["timestamp"] * 1000 - EPOCH_NS) @ T_BASE_REAR
    assert off_the_walls_m(points @ T[:3, :3].T + T[:3, 3]) < 1e-3


def test_lidars_are_merged_into_one_scan(tmp_path):
    flags = {"lidar_topic": "/points", "left_topic": "/front/image_raw", "merge_lidars": True}
    converted = Converted(whole_rig(), tmp_path, **flags)
    assert [len(scan) for scan in converted.scans] == [800 + 400] * 3
    assert converted.reasons == ["the LiDAR rear has no sweep to merge"]
    assert converted.wall_error_m(40_000_000) < 1e-3


def test_velodyne_packets(data_dir, tmp_path):
    converted = Converted(data_dir / "bags/packets_only/vlp16", tmp_path, skewed_scans=True)
    assert np.allclose(np.diff(converted.times), [0.1] * 3, atol=2e-3)
    x, y, z, _ = converted.scans[0].T
    far = np.hypot(x, y) > 3
    beams_deg = np.unique(np.degrees(np.arctan2(z, np.hypot(x, y)))[far].round())
    assert len(beams_deg) > 8 and set(beams_deg) <= set(range(-15, 16, 2))
    assert np.ptp(np.fromfile(converted.files("velodyne_times")[0], "<f4")) == pytest.approx(
        0.1, 0.02
    )


def test_ouster_packets(data_dir, tmp_path):
    pytest.importorskip("ouster.sdk.core")
    path = data_dir / "bags/packets_only/ouster_512x10_raw.bag"
    converted = Converted(path, tmp_path, layouts="odometry,raw")
    x, y, z, _ = converted.scans[0].T
    assert 10_000 < len(x) <= 128 * 512
    assert 35 < np.abs(np.degrees(np.arctan2(z, np.hypot(x, y)))).max() < 52  # an OS0 has 45
    (table,) = converted.root.glob("raw/*/*/imu/*/data.csv")
    assert np.allclose(np.loadtxt(table, delimiter=",")[:, 4:].mean(axis=0), (0, 0, 9.81), atol=0.4)
    assert "0.006253" in table.with_name("imu.yaml").read_text()
