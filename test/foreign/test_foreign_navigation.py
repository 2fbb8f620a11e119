"""Poses from files, from GNSS and from estimators; and the IMU and GNSS in OXTS."""

import numpy as np
import pytest
import yaml
from foreign_bags import packed, xyz
from foreign_room import (
    EPOCH_NS,
    SPEED,
    SWEEP_NS,
    T_BASE_LIDAR,
    TURN_RATE,
    Converted,
    T_room_base,
    drive,
    mounted,
    pose_times,
    rigid,
    sweep,
)
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from kitti_carla_ros import convert_bag
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.errors import KittiCarlaError

MIDDLE_NS = SWEEP_NS * 199 // 400
T_BASE_IMU, T_BASE_ANTENNA = rigid((0.2, 0, 0.4), (180, 0, 90)), rigid((-1, 0.5, 2))
PLACE = (35.0, 139.0, 40.0)
# WGS 84's metres a degree at that latitude and height, from its radii of curvature.
NORTH_M, EAST_M = np.radians([6356426.70 + 40, (6385172.17 + 40) * np.cos(np.radians(35))])
GYRO, ACCEL = np.array([0, 0, TURN_RATE]), np.array([0, SPEED * TURN_RATE, 9.81])


def dense_drive(sweeps, **options):
    bag = mounted(sweeps, **options)
    for index in range(sweeps):
        points, offsets_ns = sweep(index, 400, np.linspace(-20, 20, 24))
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(points) | {"t": offsets_ns.astype("u4")}))
    return bag


def with_navigation(bag, sweeps, T_enu_room=None, noise_m=0.0, unit=1.0, status=0, height=1):
    T_enu_room = np.eye(4) if T_enu_room is None else T_enu_room
    bag.static("base_link", "imu", T_BASE_IMU)
    bag.static("base_link", "antenna", T_BASE_ANTENNA)
    R, random = T_BASE_IMU[:3, :3], np.random.default_rng(0)
    bag.fix(EPOCH_NS - SWEEP_NS, (0.0, 0.0, 0.0), status=-1)
    for elapsed_ns in pose_times(sweeps):
        T = T_enu_room @ T_room_base(elapsed_ns)
        bag.imu(EPOCH_NS + elapsed_ns, GYRO @ R, ACCEL @ R / unit, T @ T_BASE_IMU)
        east, north, up = (T @ T_BASE_ANTENNA)[:3, 3] + random.normal(0, noise_m, 3)
        bag.fix(
            EPOCH_NS + elapsed_ns,
            np.add(PLACE, (north / NORTH_M, east / EAST_M, up * height)),
            status,
        )
    return bag


def oxts_of(converted):
    return np.array([np.loadtxt(p) for p in sorted(converted.root.glob("raw/*/*/oxts/data/*"))])


def assert_real_oxts(records, T_enu_room, middle_ns=MIDDLE_NS):
    T = T_enu_room @ T_room_base(middle_ns + SWEEP_NS * np.arange(len(records)))
    lat, lon, alt = (records[:, :3] - PLACE).T
    assert np.abs(np.c_[lon * EAST_M, lat * NORTH_M, alt] - T[:, :3, 3]).max() < 2e-3
    assert np.allclose(
        records[:, 3:6], Rotation.from_matrix(T[:, :3, :3]).as_euler("xyz"), atol=1e-3
    )
    assert np.allclose(records[:, 11:14], ACCEL) and np.allclose(records[:, 17:20], GYRO)


@pytest.mark.parametrize("unit", [1.0, 9.80665])
def test_gnss_and_imu_give_poses_and_real_oxts(unit, tmp_path):
    bag = with_navigation(drive(4, odometry=False), 4, unit=unit)
    converted = Converted(bag, tmp_path, layouts="odometry,raw")
    assert converted.wall_error_m(MIDDLE_NS) < 2e-3
    assert_real_oxts(oxts_of(converted), np.eye(4))
    (table,) = converted.root.glob("raw/*/*/imu/imu/data.csv")
    assert np.allclose(np.loadtxt(table, delimiter=",")[:, 4:], ACCEL @ T_BASE_IMU[:3, :3])
    stated = yaml.safe_load(table.with_name("imu.yaml").read_text())
    assert "rostopic" in stated and not [key for key in stated if "noise" in key or "walk" in key]


def test_odometry_is_laid_onto_the_fixes(tmp_path):
    T_enu_room = rigid((30, -20, 1), (0, 0, 70))
    converted = Converted(
        with_navigation(drive(8), 8, T_enu_room), tmp_path, layouts="odometry,raw"
    )
    assert "poses: '/odom'" in converted.plan
    assert_real_oxts(oxts_of(converted), T_enu_room)


def test_the_layouts_get_the_measured_fixes_and_not_the_poses(tmp_path):
    path = with_navigation(drive(8), 8, noise_m=1.0).write_mcap(tmp_path / "in.mcap")
    convert_bag(path, tmp_path / "out", layouts="motion")
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_JAZZY)) as reader:
        found = reader.messages([c for c in reader.connections if c.topic == "/fix"])
        latitudes = [reader.deserialize(data, c.msgtype).latitude for c, _, data in found]
    fixes = np.loadtxt(tmp_path / "out/motion/00/gnss/data.csv", delimiter=",")
    assert fixes[:, 1].tolist() == latitudes[1:]  # the first message has no fix


def test_a_coarse_receiver_gives_no_poses_and_no_error(tmp_path):
    converted = Converted(with_navigation(dense_drive(8, odometry=False), 8, noise_m=1.0), tmp_path)
    assert not converted.manifest["poses"] and len(converted.scans) == 8
    assert "'/fix' is not used" in converted.plan and "left out: '/fix'" in converted.plan


def pose_lines(form, T_base_body):
    elapsed_ns = np.array(pose_times(4))
    if form == "kitti":
        elapsed_ns = MIDDLE_NS + SWEEP_NS * np.arange(4)
    T = T_room_base(elapsed_ns) @ T_base_body
    quats = Rotation.from_matrix(T[:, :3, :3]).as_quat()
    for stamp_ns, pose, quat in zip(EPOCH_NS + elapsed_ns, T, quats, strict=True):
        yield {
            "tum": " ".join(map(str, [f"{stamp_ns / 1e9:.6f}", *pose[:3, 3], *quat])),
            "euroc": ",".join(map(str, [stamp_ns, *pose[:3, 3], *np.roll(quat, 1), *[0] * 9])),
            "kitti": " ".join(map(str, pose[:3].ravel())),
        }[form]


@pytest.mark.parametrize(("form", "within_m"), [("tum", 1e-3), ("euroc", 1e-3), ("kitti", 0.012)])
@pytest.mark.parametrize("frame", [None, "lidar"])
def test_poses_from_a_file(form, within_m, frame, tmp_path):
    path = tmp_path / "poses.txt"
    lines = pose_lines(form, T_BASE_LIDAR if frame else np.eye(4))
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    converted = Converted(drive(4, odometry=False), tmp_path, poses=str(path), pose_frame=frame)
    assert len(converted.scans) == 4 and converted.wall_error_m(MIDDLE_NS) < within_m


def test_a_pose_file_that_does_not_fit_is_refused(tmp_path):
    path = tmp_path / "poses.txt"
    path.write_text("\n".join(pose_lines("kitti", np.eye(4))))
    with pytest.raises(KittiCarlaError, match="4 poses and no times"):
        Converted(drive(5, odometry=False), tmp_path, poses=path)
    path.write_text("\n".join(pose_lines("tum", rigid(rpy_deg=(-90, 0, -90)))))
    with pytest.raises(KittiCarlaError, match="--pose-frame"):
        Converted(dense_drive(4, odometry=False), tmp_path, poses=path)
    with pytest.raises(KittiCarlaError, match="--time-offset poses="):
        Converted(drive(4, odometry=False), tmp_path, poses=path, time_offset=["poses=18"])


@pytest.mark.parametrize(("imu_topic", "estimator"), [(None, "rko_lio"), ("none", "KISS-ICP")])
def test_estimated_poses_follow_the_truth(imu_topic, estimator, recording, tmp_path):
    def poses(root):
        return np.loadtxt(root / "odometry/poses/00.txt").reshape(-1, 3, 4)[:, :, 3]

    assert (
        main(["convert", str(recording / "bag"), "--out", str(tmp_path), "--layouts=rosbag"]) == 0
    )
    converted = Converted(
        tmp_path / "rosbag",
        tmp_path / "new",
        poses="estimate",
        imu_topic=imu_topic,
        layouts="odometry,motion,rosbag",
    )
    with AnyReader([converted.root / "rosbag"]) as reader:
        assert [t for t in reader.topics if "odometry" in t] == ["/kitti/estimate/odometry"]
    assert (converted.root / "motion/00/estimate.txt").exists()
    truth = poses(recording)
    assert f"estimated by {estimator}" in converted.plan and converted.manifest["poses_estimated"]
    assert "NOT GROUND TRUTH" in converted.manifest["remarks"][0]
    assert np.linalg.norm(truth[-1]) > 2.5
    # From a standstill, the estimators' own commands stray by up to half a metre too.
    assert np.linalg.norm(poses(converted.root) - truth, axis=1).max() < 0.5


@pytest.mark.parametrize("odometry", [True, False])
def test_odometry_runs_on_any_bag(odometry, tmp_path, capsys):
    path = dense_drive(5, odometry=odometry).write_mcap(tmp_path / "in.mcap")
    assert main(["odometry", "--bag", str(path), "--out", str(tmp_path / "out")]) == 0
    assert len(np.loadtxt(tmp_path / "out/estimate_tum.txt")) == 5
    assert (tmp_path / "out/score.json").exists() == odometry
    assert main(["odometry", "--bag", str(path), "--estimate", "/odom"]) == 1
    assert "--estimate needs a kitti_carla recording" in capsys.readouterr().err


@pytest.mark.parametrize("odometry", [True, False])
def test_fixes_of_unknown_status_are_used(odometry, tmp_path):
    bag = with_navigation(drive(8, odometry=odometry), 8, status=-2)
    assert_real_oxts(oxts_of(Converted(bag, tmp_path, layouts="odometry,raw")), np.eye(4))


def test_fixes_without_altitude_take_the_poses_height(tmp_path):
    result = Converted(
        with_navigation(drive(8), 8, height=np.nan), tmp_path, layouts="odometry,raw"
    )
    assert_real_oxts(oxts_of(result) + np.eye(30)[2] * PLACE[2], np.eye(4))
    assert "warning" not in result.plan and main(["check", str(result.root)]) == 0


@pytest.mark.parametrize(
    "form, words", [({"status": -1}, "no fix"), ({"height": np.nan}, "no altitude")]
)
def test_fixes_that_give_no_poses_say_why(form, words, tmp_path):
    assert words in Converted(with_navigation(drive(odometry=False), 3, **form), tmp_path).plan


def test_an_imu_that_gives_only_its_orientation_gives_poses_and_no_readings(tmp_path):
    bag = with_navigation(drive(3, odometry=False), 3)
    for index, (topic, kind, log_ns, data) in enumerate(bag.messages):
        if topic == "/imu":
            message = bag.store.deserialize_cdr(data, kind)
            message.angular_velocity.x, message.angular_velocity_covariance = (
                np.nan,
                np.full(9, -1.0),
            )
            bag.messages[index] = topic, kind, log_ns, bytes(bag.store.serialize_cdr(message, kind))
    result = Converted(bag, tmp_path, layouts="odometry,raw")
    assert result.wall_error_m(MIDDLE_NS) < 0.01 and not list(result.root.glob("raw/*/*/imu"))


def test_a_pose_file_is_known_by_its_content_and_not_its_path(tmp_path):
    paths = [tmp_path / name for name in ("a.txt", "b.txt", "c.txt", "other.txt")]
    for path, T in zip(paths, (*[np.eye(4)] * 3, rigid((0, 0, 1))), strict=True):
        path.write_text("\n".join(pose_lines("tum", T)))
    bag = drive(4, odometry=False)
    for path, layouts in zip(paths, ("odometry", "raw", "motion"), strict=False):
        result = Converted(bag, tmp_path, poses=path, layouts=layouts)
    assert result.manifest["layouts"].keys() == {"odometry", "raw", "motion"}
    with pytest.raises(KittiCarlaError, match="another bag"):
        Converted(bag, tmp_path, poses=paths[3])
