"""Recorded files against outside readers and against the world's known shapes."""

import cv2
import numpy as np
import pykitti
import pytest
from drives import kitti_digests, manifest_of, scans_in
from evo.tools.file_interface import read_kitti_poses_file
from in_process import record_here
from kiss_icp.datasets.kitti import KITTIOdometryDataset
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation

from kitti_carla_ros import convert_bag

BUILDING = 50


def messages(out, topic):
    with AnyReader([out / "bag"]) as reader:
        wanted = [connection for connection in reader.connections if connection.topic == topic]
        return [reader.deserialize(data, c.msgtype) for c, _, data in reader.messages(wanted)]


def matrix(position, quat):
    T = np.eye(4)
    T[:3, :3] = Rotation.from_quat([quat.x, quat.y, quat.z, quat.w]).as_matrix()
    T[:3, 3] = position.x, position.y, position.z
    return T


@pytest.fixture(scope="module")
def kitti(recording):
    return pykitti.odometry(str(recording / "odometry"), "00")


def test_pykitti_evo_and_kiss_icp_open_it(recording, kitti):
    assert len(kitti) == len(kitti.poses) == len(kitti.velo_files) == len(kitti.cam3_files) == 20
    assert [t.total_seconds() for t in kitti.timestamps] == pytest.approx(np.arange(20) / 10)
    assert kitti.calib.b_rgb == pytest.approx(0.5) and kitti.get_cam2(0).size == (696, 512)
    assert read_kitti_poses_file(recording / "odometry/poses/00.txt").check()[0]
    dataset = KITTIOdometryDataset(recording / "odometry", "00")
    assert len(dataset) == len(dataset.gt_poses) == 20 and len(dataset[3][0]) > 100_000


def test_the_bag_is_standard_and_holds_every_slice(recording):
    with (recording / "bag/bag.mcap").open("rb") as file:
        summary = make_reader(file, validate_crcs=True).get_summary()
    counts = {
        c.topic: summary.statistics.channel_message_counts[i] for i, c in summary.channels.items()
    }
    assert counts["/kitti/velodyne/slices"] == counts["/tf"] == 2000
    assert counts["/kitti/camera/right/image_raw"] == counts["/kitti/camera/left/camera_info"] == 20
    assert not any("points" in topic for topic in counts), "sweeps can be derived"
    stamps = [m.header.stamp for m in messages(recording, "/kitti/velodyne/slices")]
    assert [s.sec * 1000 + s.nanosec / 1e6 for s in stamps] == list(range(1000, 3000))
    manifest = manifest_of(recording)
    assert (manifest["slices"], manifest["gaps"], manifest["camera_slips"]) == (2000, [], [])
    assert manifest["simulator"]["name"] == "embedded"


def test_scans_are_in_kittis_ring_order(kitti):
    x, y, z, reflectance = kitti.get_velo(0).T
    ring = np.round((2 - np.degrees(np.arctan2(z, np.hypot(x, y)))) / (26.8 / 63))
    azimuth = np.degrees(np.arctan2(y, x)) % 360
    inside = (azimuth > 0.5) & (azimuth < 359.5) & (np.abs(azimuth - 180) > 0.5)
    assert (ring[0], ring[-1]) == (0, 63)
    assert (np.diff((ring * 360 + azimuth)[inside]) > 0).all()
    assert 0 == reflectance.min() < 0.2 < reflectance.mean() < 0.35 < reflectance.max() <= 0.99


def test_poses_are_camera_0s_and_give_back_the_lidars_path(recording, kitti):
    truth = [m.pose.pose for m in messages(recording, "/kitti/ground_truth/odometry")[50::100]]
    T_base_lidar, Tr = np.eye(4), kitti.calib.T_cam0_velo
    T_base_lidar[2, 3] = 1.8
    path = [matrix(pose.position, pose.orientation) @ T_base_lidar for pose in truth]
    np.testing.assert_array_equal(kitti.poses[0], np.eye(4))
    assert kitti.poses[-1][2, 3] > 2.5, "driving forward raises z"
    for pose, T_map_lidar in zip(kitti.poses, path, strict=True):
        assert np.linalg.det(pose[:3, :3]) == pytest.approx(1) == np.linalg.det(Tr)
        np.testing.assert_allclose(
            np.linalg.inv(Tr) @ pose @ Tr, np.linalg.inv(path[0]) @ T_map_lidar, atol=1e-9
        )


@pytest.mark.parametrize(("side", "camera"), [("left", 2), ("right", 3)])
def test_tf_and_calib_project_alike_and_onto_the_right_things(recording, kitti, side, camera):
    links = {
        t.child_frame_id: matrix(t.transform.translation, t.transform.rotation)
        for t in messages(recording, "/tf_static")[0].transforms
    }
    info = messages(recording, f"/kitti/camera/{side}/camera_info")[0]
    T_optical_lidar = (
        np.linalg.inv(links[f"camera_{side}"] @ links[info.header.frame_id]) @ links["velodyne"]
    )
    points = kitti.get_velo(19).astype(float)
    ahead = points[:, 0] > 2
    points[:, 3] = 1
    by_tf = info.k.reshape(3, 3) @ (T_optical_lidar @ points[ahead].T)[:3]
    by_calib = getattr(kitti.calib, f"P_rect_{camera}0") @ kitti.calib.T_cam0_velo @ points[ahead].T
    pixels = by_calib[:2] / by_calib[2]
    assert np.abs(by_tf[:2] / by_tf[2] - pixels).max() < 0.1

    u, v = pixels.round().astype(int)
    seen = (u >= 0) & (u < 696) & (v >= 0) & (v < 512)
    labels = np.fromfile(recording / "odometry/sequences/00/labels/000019.label", "<u4")[ahead][
        seen
    ]
    semantic, instance = (
        messages(recording, f"/kitti/camera/{side}/{kind}")[19]
        .data.view(dtype)
        .reshape(512, 696)[v[seen], u[seen]]
        for kind, dtype in (("semantic", "u1"), ("instance", "<u2"))
    )
    for kitti_class, ours in ((40, 1), (48, 2), (BUILDING, 3)):
        assert (semantic[labels & 0xFFFF == kitti_class] == ours).mean() > 0.93
    on_object = labels >> 16 > 0
    assert on_object.sum() > 50 and (instance[on_object] == labels[on_object] >> 16).mean() > 0.85


def test_the_pngs_hold_the_bags_pixels(recording):
    image = messages(recording, "/kitti/camera/right/image_raw")[7]
    png = cv2.imread(str(recording / "odometry/sequences/00/image_3/000007.png"))
    np.testing.assert_array_equal(png[..., ::-1].ravel(), image.data)


def test_converting_the_bag_gives_the_recorders_files(recording, tmp_path):
    manifest = convert_bag(recording / "bag", tmp_path)
    assert kitti_digests(tmp_path) == kitti_digests(recording)
    assert manifest == manifest_of(recording)


def plane_through(points):
    centre = points.mean(axis=0)
    normal = np.linalg.svd(points - centre, full_matrices=False)[2][2]
    return normal, normal @ centre


def off_plane_m(points):
    normal, offset = plane_through(points)
    return np.abs(points @ normal - offset).max()


def test_a_wall_is_flat_deskewed_and_bent_skewed_in_a_turn(tmp_path):
    alone = {"vehicles": 0, "cyclists": 0, "pedestrians": 0, "cameras": {"enabled": False}}
    drive = {
        "carla": "embedded",
        "frames": 70,
        "layouts": "odometry,raw",
        "ego": {"obey_lights": False},
    }
    out = record_here(tmp_path / "out", alone | drive)
    kitti = pykitti.odometry(str(out / "odometry"), "00")
    moves = [np.linalg.inv(a) @ b for a, b in zip(kitti.poses, kitti.poses[1:], strict=False)]
    index = int(np.argmax([abs(move[0, 2]) for move in moves]))
    assert np.degrees(abs(moves[index][0, 2])) * 10 > 20 and moves[index][2, 3] * 10 > 4

    def building(i):
        return np.fromfile(out / f"odometry/sequences/00/labels/{i:06d}.label", "<u4") == BUILDING

    def placed(i):
        T_first_lidar = kitti.poses[i] @ kitti.calib.T_cam0_velo
        return kitti.get_velo(i)[building(i), :3] @ T_first_lidar[:3, :3].T + T_first_lidar[:3, 3]

    # The wall is chosen in frame 0, taken at rest, so the de-skew has no say in what is measured.
    still, random = placed(0), np.random.default_rng(0)
    planes = [plane_through(still[random.choice(len(still), 3)]) for _ in range(3000)]
    skewed_scan = next(out.glob(f"raw/*/*/velodyne_points/data/{index:010d}.bin"))
    skewed = np.fromfile(skewed_scan, "<f4").reshape(-1, 4)[building(index), :3]
    turning, bends_m = placed(index), []
    for _ in range(4):
        normal, offset = max(planes, key=lambda p: (np.abs(still @ p[0] - p[1]) < 0.003).sum())
        on_wall = np.abs(still @ normal - offset) < 0.003
        wall, still = still[on_wall], still[~on_wall]
        along = np.cross(normal, (0, 1, 0))
        # Only where frame 0 saw this wall, and clear of its edges.
        cells = {tuple(cell) for cell in np.floor(np.c_[wall @ along, wall[:, 1]] / 0.5).tolist()}
        inner = {
            (a, b) for a, b in cells if {(a - 1, b), (a + 1, b), (a, b - 1), (a, b + 1)} <= cells
        }
        here = np.floor(np.c_[turning @ along, turning[:, 1]] / 0.5).tolist()
        chosen = np.array([tuple(cell) in inner for cell in here]) & (
            np.abs(turning @ normal - offset) < 1
        )
        if chosen.sum() > 300:
            assert off_plane_m(np.vstack([wall, turning[chosen]])) < 0.01
            bends_m.append(off_plane_m(skewed[chosen]))
    assert max(bends_m) > 0.03 and len(scans_in(out)) == 70
