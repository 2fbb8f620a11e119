"""Sensors at their own rates, held to a drive's true poses as an outside reader finds them."""

import json

import cv2
import numpy as np
import pymap3d
import pytest
from drives import manifest_of
from in_process import record_here
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.settings.drive import load_settings

TINY = {"type": "camera", "position_m": [0.3, 0, 1.7], "width": 32, "height": 24}
RADAR_M, RADAR_RPY, ANTENNA_M = [2.5, 0.6, 0.6], [0, 0, 25], [-1, 0.4, 1.5]
SENSORS = {
    "front": TINY | {"rate_hz": 4},
    "imu": {"type": "imu", "rate_hz": 400},
    "wheels": {"type": "wheel_odometry", "scale_error": 0.02, "noise_mps": 0.05},
    "exact": {"type": "wheel_odometry", "rate_hz": 30},
    "gnss": {"type": "gnss", "position_m": ANTENNA_M, "rate_hz": 7},
    "radar": {"type": "radar", "position_m": RADAR_M, "rpy_deg": RADAR_RPY, "rate_hz": 13},
}
LAP = {"carla": "embedded", "laps": 1, "route_length_m": 100, "layouts": "odometry"}
LAP |= {"vehicles": 0, "cyclists": 0, "pedestrians": 0, "simulation": {"step_s": 0.02}}
LAP |= {"ego": {"speed_kmh": 60, "obey_lights": False}, "sensors": SENSORS}


class Lap:
    """One lap by a rig without a LiDAR."""

    def __init__(self, folder):
        self.folder, self.messages = folder, {}
        with AnyReader([folder / "bag"]) as bag:
            ours = [c for c in bag.connections if c.topic.startswith("/kitti/")]
            for connection, _, data in bag.messages(ours):
                message = bag.deserialize(data, connection.msgtype)
                self.messages.setdefault(connection.topic[7:], []).append(message)
        poses = [m.pose.pose for m in self.messages["ground_truth/odometry"]]
        self.times_s = self.times("ground_truth/odometry")
        self._xyz = np.array([vector(pose.position) for pose in poses])
        quats = [[*vector(pose.orientation), pose.orientation.w] for pose in poses]
        self.turns = Slerp(self.times_s, Rotation.from_quat(quats))

    def times(self, topic):
        stamps = (message.header.stamp for message in self.messages[topic])
        return np.array([stamp.sec + stamp.nanosec / 1e9 for stamp in stamps])

    def place(self, times_s, mount_m):
        times_s = np.clip(times_s, *self.times_s[[0, -1]])
        base = np.column_stack([np.interp(times_s, self.times_s, axis) for axis in self._xyz.T])
        return base + self.turns(times_s).apply(mount_m)

    def velocity(self, times_s, mount_m):
        """Of a mount, in base_link's axes, from the poses alone."""
        moved = self.place(times_s + 0.02, mount_m) - self.place(times_s - 0.02, mount_m)
        return self.turns(times_s).inv().apply(moved / 0.04)

    def inner(self, topic):
        """The times and messages that have poses on both sides."""
        times_s = self.times(topic)
        inside = (times_s > self.times_s[20]) & (times_s < self.times_s[-21])
        return times_s[inside], [m for m, i in zip(self.messages[topic], inside, strict=True) if i]


def vector(v):
    return [v.x, v.y, v.z]


@pytest.fixture(scope="module")
def lap(tmp_path_factory):
    return Lap(record_here(tmp_path_factory.mktemp("lap") / "drive", LAP))


def test_a_lap_ends_a_little_past_its_start(lap):
    manifest = manifest_of(lap.folder)
    assert manifest["outcome"] == "complete" and manifest["reason"].startswith("1 lap of")
    places = lap.place(lap.times_s, [0, 0, 0])
    driven_m = np.linalg.norm(np.diff(places, axis=0), axis=1).cumsum()
    later = driven_m > 100
    from_start_m = np.linalg.norm(places[1:][later] - places[0], axis=1)
    assert from_start_m.min() < 1
    assert driven_m[-1] - driven_m[later][from_start_m.argmin()] == pytest.approx(25, abs=4)


@pytest.mark.parametrize(
    ("topic", "rate_hz", "jitter_s"),
    [
        ("imu", 400, 1e-8),
        ("wheels/odometry", 50, 1e-8),
        ("exact/odometry", 30, 1e-8),
        ("gnss", 7, 1e-8),
        ("radar/points", 13, 0.02),
        ("camera/front/image_raw", 4, 0.02),
    ],
)
def test_each_rate_is_the_one_asked_for(lap, topic, rate_hz, jitter_s):
    times_s = lap.times(topic)
    assert np.abs(np.diff(times_s) - 1 / rate_hz).max() < jitter_s
    assert len(times_s) == pytest.approx(np.ptp(lap.times_s) * rate_hz, abs=2.5)


def test_an_imu_between_slices_adds_up_to_the_true_turn(lap):
    times_s, readings = lap.inner("imu")
    turn = lap.turns(times_s[0] - 0.00125)
    for step in Rotation.from_rotvec(
        [np.divide(vector(m.angular_velocity), 400) for m in readings]
    ):
        turn = turn * step
    assert (turn.inv() * lap.turns(times_s[-1] + 0.00125)).magnitude() < 1e-5


def test_wheel_speed_has_its_scale_error_and_noise(lap):
    times_s, readings = lap.inner("wheels/odometry")
    true_mps = lap.velocity(times_s, [-1.45, 0, 0])[:, 0]
    errors_mps = np.array([m.twist.twist.linear.x for m in readings]) - 1.02 * true_mps
    assert true_mps.max() > 10 and abs(errors_mps.mean()) < 0.01
    assert errors_mps.std() == pytest.approx(0.05, rel=0.15)
    assert readings[0].twist.covariance[0] == pytest.approx(0.05**2)
    assert (readings[0].header.frame_id, readings[0].child_frame_id) == ("wheels_odom", "wheels")


def test_exact_wheels_add_up_to_the_rear_axles_path(lap):
    true = lap.place(lap.times("exact/odometry"), [-1.45, 0, 0])
    true = lap.turns(lap.times_s[0]).inv().apply(true - true[0])
    reckoned = np.array([vector(m.pose.pose.position) for m in lap.messages["exact/odometry"]])
    assert np.abs(reckoned - true)[:, :2].max() < 0.01 * manifest_of(lap.folder)["distance_m"]


def test_a_fix_is_the_antennas_place(lap):
    times_s, fixes = lap.inner("gnss")
    found = [pymap3d.geodetic2enu(m.latitude, m.longitude, m.altitude, 49, 8.4, 0) for m in fixes]
    np.testing.assert_allclose(found, lap.place(times_s, ANTENNA_M), atol=1e-4)
    assert fixes[0].header.frame_id == "gnss"


def test_a_radars_static_points_show_its_own_motion(lap):
    times_s, scans = lap.inner("radar/points")
    mount = Rotation.from_euler("xyz", RADAR_RPY, degrees=True)
    worst_mps, azimuths_deg = 0.0, []
    for own, scan in zip(mount.inv().apply(lap.velocity(times_s, RADAR_M)), scans, strict=True):
        assert [field.name for field in scan.fields] == ["x", "y", "z", "velocity"]
        points = scan.data.view("<f4").reshape(-1, 4)
        rays = points[:, :3] / np.linalg.norm(points[:, :3], axis=1, keepdims=True)
        worst_mps = np.abs(points[:, 3] + rays @ own).max(initial=worst_mps)
        azimuths_deg += np.degrees(np.arctan2(rays[:, 1], rays[:, 0])).tolist()
    assert worst_mps < 0.1 and len(azimuths_deg) > 50 * len(scans)
    assert (min(azimuths_deg), max(azimuths_deg)) == pytest.approx((-45, 45), abs=0.8)


def test_a_slow_cameras_nearest_image_is_in_each_kitti_frame(lap):
    records = [json.loads(m.data) for m in lap.messages["ground_truth/frames"]]
    images, taken_s = lap.messages["camera/front/image_raw"], lap.times("camera/front/image_raw")
    files = sorted((lap.folder / "odometry/sequences/00/image_2").iterdir())
    assert len(files) == len(records) > 2 * len(images)
    for file, record in zip(files, records, strict=True):
        nearest = images[np.abs(taken_s - record["camera_ns"] / 1e9).round(6).argmin()]
        assert cv2.imread(str(file))[..., ::-1].tobytes() == nearest.data.tobytes()


LIDAR = {"type": "lidar", "position_m": [0, 0, 2]}
PAIR = {"left": TINY | {"rate_hz": 20}, "right": TINY | {"position_m": [0.3, -0.5, 1.7]}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cameras": {"rate_hz": 200}, "simulation": {"step_s": 0.01}}, "100 ticks a second"),
        ({"cameras": {"rate_hz": 0}}, "rate_hz"),
        ({"cameras": {"rate_hz": 50, "readout_s": 0.03}}, "readout_s of left is longer"),
        ({"cameras": {"rate_hz": 5}, "layouts": "object"}, "raise its rate_hz to 10"),
        ({"sensors": PAIR}, "must fire together"),
        ({"sensors": {"front": TINY}, "layouts": "object"}, "needs a LiDAR"),
        ({"sensors": {"front": TINY}, "layouts": "euroc"}, "needs an IMU"),
        ({"sensors": {"front": TINY | {"enabled": False}}}, "neither a LiDAR nor"),
        ({"sensors": {"a": {"type": "gnss"}, "b": {"type": "gnss"}}}, "one GNSS receiver"),
        ({"sensors": {"a": {"type": "gnss"}}, "gnss": {"noise_m": 1}}, "sensors.a replaces gnss"),
        ({"sensors": {"gnss": LIDAR}}, "a name of ours"),
        ({"sensors": {"r": {"type": "radar"}}}, "needs a position_m"),
        ({"sensors": {"r": SENSORS["radar"] | {"columns": 5000}}}, "fewer columns"),
        ({"laps": 2, "frames": 50}, "leave one out"),
        ({"laps": 2, "control": "topic"}, "our own driver"),
    ],
)
def test_what_cannot_be_recorded_is_refused(settings, words):
    with pytest.raises(KittiCarlaError, match=words):
        load_settings(settings)


def test_a_radar_or_wheels_alone_are_added_to_the_default_rig():
    rig = load_settings({"sensors": {"radar": SENSORS["radar"], "wheels": SENSORS["wheels"]}}).rig
    assert [*rig.sensors] == ["velodyne", "left", "right", "imu", "radar", "wheels", "gnss"]


def test_laps_replace_an_earlier_files_frames_and_need_a_loop(tmp_path):
    settings = load_settings({"frames": 50}, {"laps": 2})
    assert (settings.laps, settings.route) == (2, "loop")
    assert load_settings({"laps": 2}, {"frames": 50}).laps == 0
    (file := tmp_path / "open.yaml").write_text("spawn_points: [1, 2]\n")
    with pytest.raises(KittiCarlaError, match="loop: true"):
        load_settings({"laps": 1, "route": str(file)})
