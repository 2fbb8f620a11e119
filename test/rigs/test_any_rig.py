"""Two tilted LiDARs and six distorted cameras, judged from the bag with none of our code.

The bag is read by rosbags, poses are SciPy's, and pixels are OpenCV's.
"""

from collections import defaultdict

import cv2
import numpy as np
import pykitti
import pytest
from drives import kitti_digests, manifest_of, record
from rosbags.highlevel import AnyReader
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros import convert_bag
from kitti_carla_ros.check.folder import check_folder

ROAD_LINE = 24
IMAGE = {"type": "camera", "width": 480, "height": 320, "depth": True, "semantic": True}
FISHEYE = IMAGE | {"distortion_model": "equidistant", "distortion": [0.05, -0.01, 0.003, 0]}
SENSORS = {
    "roof": {"type": "lidar", "model": "velodyne-vlp32c", "range_m": 50}
    | {"position_m": [-0.2, 0.1, 2.1], "rpy_deg": [4, 7, 25]},
    "nose_low": {"type": "lidar", "model": "ouster-os1-64", "range_m": 50}
    | {"position_m": [2.6, -0.3, 1.1], "rpy_deg": [-10, 20, -40]},
    "front": IMAGE
    | {"position_m": [0.4, 0.2, 1.8], "rpy_deg": [1, 4, -2], "fx": 340, "fy": 333}
    | {"cx": 251.5, "cy": 148, "distortion": [-0.25, 0.07, 0.002, -0.003, 0.001]},
    "front_right": IMAGE
    | {"position_m": [0.42, -0.3, 1.79], "rpy_deg": [-1, 3, 1], "fov_deg": 75}
    | {"distortion": [-0.15, 0.03, 0, 0]},
    "left_side": FISHEYE | {"position_m": [0, 0.8, 1.8], "rpy_deg": [6, 10, 85], "fov_deg": 110},
    "right_side": FISHEYE
    | {"position_m": [0, -0.8, 1.8], "rpy_deg": [90, 12, -80], "fx": 280, "cx": 230, "cy": 170},
    "rear": IMAGE
    | {"position_m": [-1.2, 0, 2.0], "rpy_deg": [0, 5, 180], "fov_deg": 100}
    | {"distortion": [-0.2, 0.05, 0, 0, 0]},
    "rear_left": IMAGE
    | {"position_m": [-1.0, 0.7, 1.9], "rpy_deg": [-8, 9, 140], "fov_deg": 60}
    | {"distortion": [0.2, 0.05, -0.004, 0.002, 0]},
    "xsens": {"type": "imu", "position_m": [-0.8, 0.3, 0.9], "rpy_deg": [180, 0, 90]}
    | {"rate_hz": 100, "gyroscope_noise_density": 1e-3, "accelerometer_random_walk": 1e-2},
}
LIDARS, CAMERAS = ([n for n, s in SENSORS.items() if s["type"] == t] for t in ("lidar", "camera"))
FRAMES = 22


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    settings = {"carla": "embedded", "town": "embedded-suburb", "frames": FRAMES}
    settings |= {"vehicles": 0, "cyclists": 0, "pedestrians": 0, "simulation": {"step_s": 0.01}}
    settings |= {"sensors": SENSORS, "kitti": {"left": "front", "right": "front_right"}}
    return record(tmp_path_factory.mktemp("rig") / "out", settings | {"layouts": "all,nuscenes"})


@pytest.fixture(scope="module")
def bag(drive):
    messages = defaultdict(list)
    with AnyReader([drive / "bag"]) as reader:
        for connection, _, data in reader.messages():
            topic = connection.topic.removeprefix("/kitti/")
            messages[topic].append(reader.deserialize(data, connection.msgtype))
    return messages


def seconds(message):
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def pose_of(link):
    at, q = link.transform.translation, link.transform.rotation
    return Rotation.from_quat([q.x, q.y, q.z, q.w]), np.array([at.x, at.y, at.z])


def mount(bag, frame):
    links = {link.child_frame_id: link for link in bag["/tf_static"][0].transforms}
    turn, place = pose_of(links[frame])
    if (parent := links[frame].header.frame_id) == "base_link":
        return turn, place
    outer, at = mount(bag, parent)
    return outer * turn, at + outer.apply(place)


def ego_at(bag, times):
    links = [message.transforms[0] for message in bag["/tf"]]
    known, (turns, places) = list(map(seconds, links)), zip(*map(pose_of, links), strict=True)
    positions = [np.interp(times, known, axis) for axis in np.transpose(places)]
    return Slerp(known, Rotation.concatenate(turns))(times), np.transpose(positions)


def cloud(bag, lidar, sweeps):
    """The points in the map, in the LiDAR's own frame, and their records."""
    slices = bag[f"{lidar}/slices"][100 * sweeps.start : 100 * sweeps.stop]
    kinds = {2: "u1", 4: "<u2", 7: "<f4"}
    dtype = [(field.name, kinds[field.datatype]) for field in slices[0].fields]
    parts = [np.frombuffer(message.data, dtype) for message in slices]
    times = np.concatenate([seconds(m) + p["time"] for m, p in zip(slices, parts, strict=True)])
    points = np.concatenate(parts)
    own = np.column_stack([points[axis] for axis in "xyz"]).astype(float)
    (turn, place), (ego, at) = mount(bag, slices[0].header.frame_id), ego_at(bag, times)
    return ego.apply(turn.apply(own) + place) + at, own, points


def pixels_of(message, dtype):
    return np.frombuffer(message.data, dtype).reshape(message.height, message.width, -1).squeeze()


def test_tf_holds_the_mounts_as_typed(bag):
    for name, sensor in SENSORS.items():
        turn, place = mount(bag, name)
        typed = Rotation.from_euler("ZYX", sensor["rpy_deg"][::-1], degrees=True)
        assert (turn * typed.inv()).magnitude() < 1e-9
        np.testing.assert_allclose(place, sensor["position_m"], atol=1e-12)
    info = bag["camera/front/camera_info"][0]
    assert info.k.tolist() == [340, 0, 251.5, 0, 333, 148, 0, 0, 1]
    assert info.d.tolist() == SENSORS["front"]["distortion"]


def test_the_ego_is_level_whatever_the_lidars_tilt(bag):
    turns, places = ego_at(bag, [1.0, 3.1])
    assert turns[0].apply([0, 0, 1])[2] > np.cos(np.radians(1))
    way = turns[0].inv().apply(places[1] - places[0])
    assert way[0] > 3 and abs(way[1]) < 0.1


def test_both_lidars_see_the_same_surfaces(bag):
    roof, nose = (cloud(bag, lidar, range(12, 21))[0] for lidar in LIDARS)
    nose = nose[::20]
    apart, near = KDTree(roof).query(nose, 40)
    patches = roof[near]
    centres = patches.mean(axis=1)
    _, spread, axes = np.linalg.svd(patches - centres[:, None], full_matrices=False)
    flat = (apart[:, 0] < 0.05) & (spread[:, 2] < 0.003) & (spread[:, 1] > 0.2)
    off_m = np.abs(np.einsum("ij,ij->i", nose - centres, axes[:, 2]))[flat]
    walls = np.abs(axes[flat, 2, 2]) < 0.1
    assert walls.sum() > 100 and (~walls).sum() > 1000
    assert np.quantile(off_m[walls], 0.99) < 0.01 and np.quantile(off_m[~walls], 0.99) < 0.01


def projected(bag, camera, points_map, frame):
    info = bag[f"camera/{camera}/camera_info"][frame]
    (turn, place), (ego, at) = mount(bag, info.header.frame_id), ego_at(bag, [seconds(info)])
    points = turn.inv().apply(ego[0].inv().apply(points_map - at) - place)
    ahead = np.flatnonzero(np.hypot(points[:, 0], points[:, 1]) < 2.5 * points[:, 2])
    lens = cv2.fisheye if info.distortion_model == "equidistant" else cv2
    K, none = info.k.reshape(3, 3).copy(), np.zeros(3)
    uv = lens.projectPoints(points[ahead][None], none, none, K, info.d.copy())[0].reshape(-1, 2)
    inside = ((uv > 5) & (uv < (info.width - 6, info.height - 6))).all(axis=1)
    return ahead[inside], *np.rint(uv[inside]).astype(int).T, points[ahead[inside], 2]


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("lidar", LIDARS)
def test_points_land_on_the_right_pixels(bag, lidar, camera):
    points_map = cloud(bag, lidar, range(21))[0][::5]
    _, u, v, z = projected(bag, camera, points_map, 20)
    depth = pixels_of(bag[f"camera/{camera}/depth"][20], "<f4")
    low, high = ndimage.minimum_filter(depth, 3), ndimage.maximum_filter(depth, 3)

    def share_within_a_pixel(du, dv):
        """Of the points that nothing hides, and that are on no thin thing or edge."""
        near, far = low[v + dv, u + du], high[v + dv, u + du]
        plain = (np.abs(depth[v, u] - z) < 0.1 * z) & (high[v, u] < 1.2 * low[v, u])
        assert plain.sum() > 500
        return np.mean(((z > near - 0.01) & (z < far + 0.01))[plain])

    assert share_within_a_pixel(0, 0) > 0.98
    assert min(share_within_a_pixel(0, 3), share_within_a_pixel(3, 0)) < 0.6


@pytest.mark.parametrize("camera", CAMERAS)
def test_paint_is_where_the_colour_and_class_images_show_it(bag, camera):
    clouds = (cloud(bag, lidar, range(21)) for lidar in LIDARS)
    paint_map = np.vstack([points[own["class"] == ROAD_LINE] for points, _, own in clouds])
    _, u, v, z = projected(bag, camera, paint_map, 20)
    depth = pixels_of(bag[f"camera/{camera}/depth"][20], "<f4")
    seen = (z < 10) & (np.abs(depth[v, u] - z) < 0.3)
    classes = pixels_of(bag[f"camera/{camera}/semantic"][20], "u1")
    grey = pixels_of(bag[f"camera/{camera}/image_raw"][20], "u1").mean(axis=2)
    assert seen.sum() > 20
    assert ndimage.binary_dilation(classes == ROAD_LINE, np.ones((3, 3)))[v, u][seen].mean() > 0.98
    assert np.median(grey[v, u][seen]) > 1.3 * np.median(grey[classes == 1])


def test_the_vlp32c_has_its_real_beams_and_says_what_was_rounded(bag, drive):
    from velodyne_decoder import Calibration, Model
    from yaml import safe_load

    lasers = safe_load(Calibration.default_calibs[Model.VLP32C].to_string())["lasers"]
    real_deg = np.sort(np.degrees([laser["vert_correction"] for laser in lasers]))
    _, own, records = cloud(bag, "roof", range(1))  # at rest
    elevation_deg = np.degrees(np.arcsin(own[:, 2] / np.linalg.norm(own, axis=1)))
    assert len(set(records["ring"])) == 32
    assert np.abs(elevation_deg - real_deg[records["ring"]]).max() < 0.06
    warnings = "\n".join(manifest_of(drive)["warnings"])
    assert "roof: 1808 columns a sweep are rounded to 1810" in warnings
    assert "roof: its beams are cast within 0.0" in warnings


def test_kittis_images_are_rectified_again(drive):
    kitti = pykitti.odometry(str(drive / "odometry"), "00")
    scan = np.c_[kitti.get_velo(20)[:, :3], np.ones(len(kitti.get_velo(20)))]
    for number, P in ((2, kitti.calib.P_rect_20), (3, kitti.calib.P_rect_30)):
        path = drive / f"odometry/sequences/00/depth_{number}/000020.png"
        depth = cv2.imread(str(path), cv2.IMREAD_UNCHANGED) / 256
        x, y, z = P @ kitti.calib.T_cam0_velo @ scan.T
        u, v = np.rint([x / z, y / z]).astype(int)
        inside = (z > 1) & (u >= 0) & (u < 480) & (v >= 0) & (v < 320)
        u, v, z = u[inside], v[inside], z[inside]
        low, high = ndimage.minimum_filter(depth, 3)[v, u], ndimage.maximum_filter(depth, 3)[v, u]
        plain = (np.abs(depth[v, u] - z) < 0.1 * z) & (high < 1.2 * low)
        assert plain.sum() > 1000 and np.mean(((z > low - 0.01) & (z < high + 0.01))[plain]) > 0.97


def test_the_imu_is_in_the_bag_and_in_raw_with_its_bias(bag, drive):
    readings, biases = bag["xsens"], bag["ground_truth/xsens/bias"]
    assert readings[0].orientation_covariance[0] == -1 and readings[0].orientation.w == 0
    assert readings[0].angular_velocity_covariance[0] == pytest.approx(1e-6 * 100)
    (folder,) = drive.glob("raw/*/*/imu/xsens")
    for messages, name in ((readings, "data.csv"), (biases, "true_bias.csv")):
        rows = np.loadtxt(folder / name, delimiter=",")
        assert len(rows) == len(messages) > 10 * FRAMES
        assert rows[:, 6].tolist() == [message.linear_acceleration.z for message in messages]
    assert readings[0].linear_acceleration.z == pytest.approx(-9.81, abs=0.1)  # upside down


def test_it_passes_the_check(drive):
    result = check_folder(drive)
    assert not result.count("fault"), [f.text for log in result.logs for f in log.problems]


def test_the_bag_alone_gives_the_same_layouts(drive, tmp_path):
    manifest = convert_bag(drive / "bag", tmp_path)
    assert kitti_digests(tmp_path) == kitti_digests(drive)
    assert manifest["rig"]["sensors"]["nose_low"]["points_per_second"] == 1020 * 64 * 10
