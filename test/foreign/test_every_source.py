"""Every kind of source in every layout, on a rig of two LiDARs and three cameras.

The truth is the first bag, as rosbags reads it. Layouts are read with NumPy, JSON and Pillow, poses
are interpolated by SciPy, and pixels are projected by OpenCV.
"""

import json
import re
import tempfile
from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from drives import Run, write_settings
from foreign_room import (
    BARREL,
    T_BASE_LEFT,
    T_BASE_REAR,
    T_LEFT_RIGHT,
    add_lidar,
    add_photographs,
    dense_drive,
    rigid,
)
from PIL import Image
from rosbags.highlevel import AnyReader
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros import convert_bag
from kitti_carla_ros.check.folder import check_folder

inv = np.linalg.inv
FRAMES = 3
KITTI = ["odometry", "object", "tracking", "raw", "kitti_carla"]
EVERY = [*KITTI, "nuscenes", "rosbag", "motion"]
# The KITTI layouts that are converted again: whether their scans are de-skewed, and what they fill.
KITTI_INPUTS = {
    "odometry": (True, EVERY),
    "raw": (False, EVERY),
}
CAMERA = {"type": "camera", "width": 160, "height": 100, "distortion": [-0.2, 0.05, 0, 0, 0]}
LIDAR = {"type": "lidar", "channels": 16, "columns": 300, "upper_fov_deg": 5}
SENSORS = {
    "velodyne": LIDAR | {"position_m": [0, 0.1, 1.9], "rpy_deg": [1, 2, 10], "frame": "roof"},
    "rear": LIDAR | {"position_m": [-2.6, 0, 0.9], "rpy_deg": [0, 10, 180], "channels": 8},
    "left": CAMERA | {"position_m": [0.4, 0.2, 1.7], "rpy_deg": [1, 3, -1]},
    "right": CAMERA | {"position_m": [0.4, -0.3, 1.7], "rpy_deg": [-1, 2, 1]},
    "side": CAMERA | {"position_m": [0, 0.8, 1.8], "rpy_deg": [2, 5, 85], "frame": "mirror"},
}


class Picture(NamedTuple):
    grey: np.ndarray
    T_camera_lidar: np.ndarray  # from the LiDAR `velodyne`
    K: np.ndarray
    D: np.ndarray | None = None

    def shades(self, points_lidar, shift_px=0):
        points = moved(self.T_camera_lidar, points_lidar)
        u, v = cv2.projectPoints(points, np.zeros(3), np.zeros(3), self.K, self.D)[0][:, 0].T
        return map_coordinates(self.grey, [v + shift_px, u + shift_px], order=1, cval=np.nan)


def moved(T, points):
    return np.einsum("...ij,...j->...i", T[..., :3, :3], points) + T[..., :3, 3]


def matrix(position, quat_xyzw):
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_quat(quat_xyzw).as_matrix(), position
    return T


def pose_of(at, q):
    return matrix([at.x, at.y, at.z], [q.x, q.y, q.z, q.w])


def stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


class Bag:
    """Each sensor's frames. Points are as measured, in the frame of the LiDAR `velodyne`."""

    def __init__(self, path):
        self.topics = topics = defaultdict(list)
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                topics[connection.topic].append(reader.deserialize(data, connection.msgtype))
        self._links = {k.child_frame_id: k for m in topics["/tf_static"] for k in m.transforms}
        clouds = self._named(r"(?:/(\w+))?/(?:points|points_raw|slices)", "velodyne")
        self._T_base_lidar = self._mount(clouds["velodyne"][0])
        self.points, self._times_ns = {}, {}
        for name, messages in clouds.items():
            step = 100 if len(messages) > 100 else 1  # slices
            for frame in range(FRAMES):
                parts = map(self._cloud, messages[frame * step : (frame + 1) * step])
                points, times_ns = map(np.concatenate, zip(*parts, strict=True))
                self.points[name, frame], self._times_ns[name, frame] = points, times_ns
        infos, images = self._named(r"/(\w+)/camera_info"), self._named(r"/(\w+)/image_raw")
        self._instants_ns = [stamp_ns(image) for image in images["left"]]
        self.pictures = {
            (name, frame): Picture(
                image.data.reshape(image.height, image.width, -1).mean(axis=2),
                inv(self._mount(image)) @ self._T_base_lidar,
                infos[name][0].k.reshape(3, 3).copy(),
                infos[name][0].d.copy(),
            )
            for name in images
            for frame, image in enumerate(images[name][:FRAMES])
        }

    def deskewed(self, lidar, frame):
        """The points at the left image's instant."""
        (odometry,) = self._named(r"/(odom|odometry)").values()
        known = np.array([stamp_ns(message) for message in odometry])
        T = np.array([pose_of(m.pose.pose.position, m.pose.pose.orientation) for m in odometry])
        wanted = np.r_[self._instants_ns[frame], self._times_ns[lidar, frame]]
        wanted, known = wanted.clip(known[0], known[-1]) - known[0], known - known[0]
        poses = np.tile(np.eye(4), (len(wanted), 1, 1))
        poses[:, :3, :3] = Slerp(known, Rotation.from_matrix(T[:, :3, :3]))(wanted).as_matrix()
        poses[:, :3, 3] = np.transpose([np.interp(wanted, known, axis) for axis in T[:, :3, 3].T])
        poses = poses @ self._T_base_lidar
        return moved(inv(poses[0]) @ poses[1:], self.points[lidar, frame])

    def _named(self, pattern, unnamed=""):
        found = {topic: re.search(f"{pattern}$", topic) for topic in self.topics}
        return {match[1] or unnamed: self.topics[t] for t, match in found.items() if match}

    def _mount(self, message):
        T, frame = np.eye(4), message.header.frame_id
        while frame != "base_link":
            link = self._links[frame]
            T = pose_of(link.transform.translation, link.transform.rotation) @ T
            frame = link.header.frame_id
        return T

    def _cloud(self, message):
        kinds = {2: "u1", 4: "<u2", 6: "<u4", 7: "<f4"}
        rows = np.frombuffer(message.data, [(f.name, kinds[f.datatype]) for f in message.fields])
        units_ns = {"t": 1.0, "time": 1e9}
        after_ns = sum(rows[n] * unit for n, unit in units_ns.items() if n in rows.dtype.names)
        points = np.column_stack([rows[axis] for axis in "xyz"])
        times_ns = stamp_ns(message) + np.rint(after_ns + np.zeros(len(rows))).astype(np.int64)
        return moved(inv(self._T_base_lidar) @ self._mount(message), points), times_ns


def grey_of(path):
    return np.asarray(Image.open(path).convert("RGB")).mean(axis=2)


def read_kitti(folder):
    """Any of the five layouts, which differ in names more than in content."""
    folder = folder / "training" if (folder / "training").is_dir() else folder
    lines = [
        line.replace(":", " ").split()
        for path in folder.rglob("*.txt")
        if "calib" in str(path.relative_to(folder)) and "imu" not in path.name
        for line in path.read_text().splitlines()
    ]
    rows = {key: np.array(values, float) for key, *values in lines if key != "calib_time"}
    Tr = np.eye(4)
    if "R" in rows:
        Tr[:3] = np.c_[rows["R"].reshape(3, 3), rows["T"]]
    else:
        Tr[:3] = rows.get("Tr", rows.get("Tr_velo_to_cam")).reshape(3, 4)
    points, pictures = {}, {}
    scans = [p for p in folder.rglob("*.bin") if p.parent.name != "times"]
    for frame, path in enumerate(sorted([*scans, *folder.rglob("frame_*.ply")])):
        data, columns = path.read_bytes().split(b"end_header\n")[-1], 4 if scans else 7
        points["velodyne", frame] = np.frombuffer(data, "<f4").reshape(-1, columns)[:, :3]
    for number, name in ((2, "left"), (3, "right")):
        P = rows.get(f"P{number}", rows.get(f"P_rect_0{number}")).reshape(3, 4)
        T = rigid(np.linalg.solve(P[:, :3], P[:, 3])) @ Tr
        own = rf"(?<!velodyne_raw)/image_0?{number}/|images_rgb/\d+_{number - 2}"
        paths = sorted(path for path in folder.rglob("*.png") if re.search(own, str(path)))
        pictures |= {(name, k): Picture(grey_of(p), T, P[:, :3]) for k, p in enumerate(paths)}
    return points, pictures


def read_nuscenes(folder):
    def table(name):
        rows = json.loads((folder / f"v1.0-trainval/{name}.json").read_text())
        return {row["token"]: row for row in rows}

    sensors, mounts = table("sensor"), table("calibrated_sensor")
    channels = {token: sensors[row["sensor_token"]]["channel"] for token, row in mounts.items()}
    T_base = {
        channels[token]: matrix(row["translation"], np.roll(row["rotation"], -1))
        for token, row in mounts.items()
    }
    points, pictures = {}, {}
    for token, channel in channels.items():
        name = channel.partition("_")[2].lower().replace("top", "velodyne").replace("front", "left")
        T_lidar_sensor = inv(T_base["LIDAR_TOP"]) @ T_base[channel]
        rows = [r for r in table("sample_data").values() if r["calibrated_sensor_token"] == token]
        for frame, row in enumerate(sorted(rows, key=lambda row: row["timestamp"])):
            path, K = folder / row["filename"], np.array(mounts[token]["camera_intrinsic"])
            if K.size:
                pictures[name, frame] = Picture(grey_of(path), inv(T_lidar_sensor), K)
            else:
                scan = np.fromfile(path, "<f4").reshape(-1, 5)
                points[name, frame] = moved(T_lidar_sensor, scan[:, :3])
    return points, pictures


def read_rosbag(folder):
    bag = Bag(next(folder.rglob("metadata.yaml")).parent)
    return bag.points, bag.pictures


def assert_same_view(picture, true):
    """Near points, whose parallax would show a wrong mount, have one shade in both pictures."""
    rays = np.random.default_rng(0).uniform((-0.5, -0.3, 1), (0.5, 0.3, 1), (2000, 3))
    points_lidar = moved(inv(true.T_camera_lidar), 2 * rays)
    exact, *shifted = (
        np.abs(picture.shades(points_lidar, shift_px) - true.shades(points_lidar)).mean()
        for shift_px in (0, -1, 1)
    )
    assert exact < 6 and exact < 0.6 * min(shifted)


def assert_true(out, layouts, truth, whole_rig=True, deskewed_input=False, within_m=2e-3):
    faults = [f.text for log in check_folder(out).logs for f in log.findings if f.level == "fault"]
    assert not faults
    for layout in set(layouts) - {"motion"}:
        read = {"nuscenes": read_nuscenes, "rosbag": read_rosbag}.get(layout, read_kitti)
        points, pictures = read(out / layout)
        held = SENSORS if whole_rig and layout not in KITTI else ("velodyne", "left", "right")
        assert {*points, *pictures} == {(name, k) for name in held for k in range(FRAMES)}, layout
        skewed = layout in ("raw", "kitti_carla", "rosbag") and not deskewed_input
        for key, own in points.items():
            true = truth.points[key] if skewed else truth.deskewed(*key)
            assert len(own) == len(true) > 300, (layout, key)
            assert KDTree(own).query(true)[0].max() < within_m, (layout, key)
        for key, picture in pictures.items():
            assert_same_view(picture, truth.pictures[key])


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    settings = {"frames": FRAMES, "vehicles": 0, "cyclists": 0, "pedestrians": 0, "layouts": EVERY}
    settings |= {"sensors": SENSORS, "kitti": {"left": "left", "right": "right"}}
    settings |= {"simulation": {"step_s": 0.01, "settle_s": 0.2}}
    plan = {"towns": ["embedded-suburb"], "cpus_per_drive": 1, "keep_bags": True}
    out = tmp_path_factory.mktemp("campaign") / "out"
    file = write_settings(out.with_suffix(".yaml"), plan | {"settings": settings})
    with tempfile.TemporaryDirectory() as home:  # Ray's sockets need short paths
        env = {"HOME": home, "RAY_TMPDIR": home}
        with Run(out.with_suffix(".log"), "generate", file, "--out", out, env=env) as run:
            assert run.wait() == 0, run.output
    return out


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """A bag of a turn at 10 m/s with three distorted cameras, and its conversion."""
    bag, folder = (
        add_lidar(dense_drive(FRAMES), T_BASE_REAR, FRAMES),
        tmp_path_factory.mktemp("bag"),
    )
    mounts = {"left": T_BASE_LEFT, "side": rigid(rpy_deg=(0, 0, 80)) @ T_BASE_LEFT}
    mounts["right"] = T_BASE_LEFT @ T_LEFT_RIGHT @ rigid(rpy_deg=(1, -1, 1))
    for name, T_base_camera in mounts.items():
        add_photographs(bag, name, BARREL, BARREL, sweeps=FRAMES, T_base_camera=T_base_camera)
    path = bag.write_bag(folder / "in")
    sides = {"left_topic": "/left/image_raw", "right_topic": "/right/image_raw"}
    convert_bag(path, folder / "out", layouts=EVERY, lidar_topic="/points", **sides)
    return Bag(path), folder / "out"


def test_a_campaign(campaign):
    assert_true(campaign, EVERY, Bag(campaign / "bags/00"))


def test_a_recording(campaign, tmp_path):
    convert_bag(campaign / "bags/00", tmp_path, layouts=EVERY)
    live, written = Bag(campaign / "bags/00"), Bag(tmp_path / "rosbag")
    assert_true(tmp_path, EVERY, live)
    for topic in written.topics.keys() - {"/tf_static"}:  # with the live names, and frames
        recorded = live.topics[topic.replace("points_raw", "slices")]
        assert written.topics[topic][0].header.frame_id == recorded[0].header.frame_id


def test_a_foreign_bag(foreign):
    truth, out = foreign
    assert_true(out, EVERY, truth)


@pytest.mark.parametrize("layout", KITTI_INPUTS)
def test_a_kitti_folder(layout, foreign, tmp_path):
    (truth, out), (deskewed, layouts) = foreign, KITTI_INPUTS[layout]
    convert_bag(out / layout, tmp_path, layouts=layouts)
    # With one pose a frame, the chords between them cut this turn by 1 cm.
    within_m = 2e-3 if deskewed else 0.011
    assert_true(tmp_path, layouts, truth, False, deskewed, within_m)
