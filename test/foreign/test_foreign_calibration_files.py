"""A file of --rig is read whole and lands on the right sensor, or it is refused."""

import json

import cv2
import numpy as np
import pytest
from foreign_room import (
    EPOCH_NS,
    SIZE_WH,
    T_BASE_LEFT,
    T_BASE_LIDAR,
    Converted,
    K,
    add_camera,
    drive,
    picture,
    rigid,
)
from PIL import Image

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.source import open_foreign

inv = np.linalg.inv
SHOT_NS = EPOCH_NS + 50_000_000
T_BASE_IMU, T_BASE_RIGHT = rigid((0.1, 0.2, 0.3), (0, 5, 90)), T_BASE_LEFT @ rigid((0.4, 0, 0))
D = [-0.1, 0.02, 0.001, 0.002, 0.0]
ROS = {
    "image_width": 96,
    "image_height": 64,
    "camera_matrix": {"rows": 3, "cols": 3, "data": K.ravel().tolist()},
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": D},
}
OST = (
    "# oST version 5.0 parameters\n\n[image]\n\nwidth\n96\n\nheight\n64\n\n[narrow_stereo/{}]\n\n"
    "camera matrix\n60 0 47.5\n0 60 31.5\n0 0 1\n\ndistortion\n-0.1 0.02 1e-3 0.002 0\n\n"
    "rectification\n1 0 0\n0 1 0\n0 0 1\n\nprojection\n60 0 47.5 {}\n0 60 31.5 0\n0 0 1 0\n"
)


def bare(*topics, imus=("imu",), mount=T_BASE_LEFT):
    """Images with no CameraInfo, all in one frame."""
    bag = drive(1)
    bag.static("base_link", "left_optical", mount)
    for number, frame in enumerate(imus):
        bag.static("base_link", frame, T_BASE_IMU @ rigid((number, 0, 0)))
        bag.imu(EPOCH_NS, (0.0, 0.0, 0.0), (0.0, 0.0, 9.81), topic=f"/{frame}", frame=frame)
    for topic in topics or ["/left/image_raw"]:
        bag.image(topic, SHOT_NS, picture())
    return bag


def saved(folder, content, name="calibration.yaml"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


def opened(bag, folder, *files, **options):
    path = bag.write_mcap(folder / "in.mcap")
    return open_foreign(open_bag(path), ImportOptions(rig=files, **options))


def chain_camera(side="left", **keys):
    return {
        "rostopic": f"/{side}/image_raw",
        "camera_model": "pinhole",
        "intrinsics": [60, 60, 47.5, 31.5],
        "distortion_model": "radtan",
        "distortion_coeffs": [0, 0, 0, 0],
        "resolution": SIZE_WH,
    } | {key: np.asarray(value).tolist() for key, value in keys.items()}


def assert_mounted(source, T_base_camera=T_BASE_LEFT):
    T_cam0_lidar = source.rig.kitti.calibration.T_cam0_lidar
    np.testing.assert_allclose(T_cam0_lidar, inv(T_base_camera) @ T_BASE_LIDAR, atol=1e-9)


@pytest.mark.parametrize("name", ["a.yml", "a.xml", "a.json", "ost.txt", "windows.ini", "a.yaml"])
def test_every_form_of_one_camera_gives_one_lens(name, tmp_path):
    path = tmp_path / name
    if name == "a.yaml":
        saved(tmp_path, ROS, name)
    elif name.startswith("a."):
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        keys = {"image_width": 96, "image_height": 64, "avg_reprojection_error": 0.2}
        for key, value in (keys | {"cameraMatrix": K, "dist_coeffs": np.c_[D]}).items():
            storage.write(key, value)
        storage.release()
    else:
        text = OST.format("left", 0)
        path.write_bytes(text.replace("\n", "\r\n" if "windows" in name else "\n").encode())
    source = opened(bare(), tmp_path, path)
    (view,) = source.rig.cameras.values()
    assert (view.K.tolist(), view.D.tolist(), view.fisheye) == (K.tolist(), D, False)
    assert f"--rig {name} calibrates '/left/image_raw'" in source.plan


def test_a_stereo_ost_txt_holds_both_cameras(tmp_path):
    path = saved(tmp_path, OST.format("right", -24) + OST.format("left", 0), "ost.txt")
    source = opened(bare("/left/image_raw", "/right/image_raw"), tmp_path, path)
    assert source.rig.kitti.calibration.P_right[0, 3] == pytest.approx(-24)


@pytest.mark.parametrize("keys", [{"camera_model": "fisheye"}, {"fisheye_model": 1}])
def test_a_fisheye_is_known_by_any_of_its_keys(keys, tmp_path):
    path = saved(tmp_path, ROS | {"distortion_coefficients": D[:4]} | keys)
    assert opened(bare(), tmp_path, path).rig.cameras["left"].fisheye


def test_a_camera_files_binning_and_region_apply(tmp_path):
    roi = {"x_offset": 20, "y_offset": 10, "width": 192, "height": 128}
    full = {"image_width": 240, "image_height": 160, "binning_x": 2, "binning_y": 2, "roi": roi}
    path = saved(tmp_path, ROS | full | {"camera_matrix": [120, 0, 115, 0, 120, 73, 0, 0, 1]})
    np.testing.assert_allclose(opened(bare(), tmp_path, path).rig.cameras["left"].K, K)


def test_a_camera_file_leaves_rectified_images_alone(tmp_path):
    result = Converted(bare("/left/image_rect_color"), tmp_path, rig=saved(tmp_path, ROS))
    np.testing.assert_array_equal(Image.open(result.files("image_2")[0]), picture())


def test_an_unnamed_file_does_not_overrule_one_camera_while_another_lacks_one(tmp_path):
    bag = add_camera(drive(1), [0])
    bag.image("/back/image_raw", SHOT_NS, picture(), frame="back")
    with pytest.raises(KittiCarlaError, match="for: '/left/image_raw', '/back/image_raw'"):
        opened(bag, tmp_path, saved(tmp_path, ROS), left_topic="/left/image_raw")


def test_a_second_file_for_one_camera_does_not_go_to_another(tmp_path):
    files = [saved(tmp_path, ROS | {"camera_name": "left"}, name) for name in ("a.yaml", "b.yaml")]
    source = opened(bare("/left/image_raw", "/back/image_raw"), tmp_path, *files)
    assert [*source.rig.cameras] == ["left"] and "b.yaml is not used for" in "".join(source.plan)


def test_files_called_left_and_right_follow_the_flags_in_any_order(tmp_path):
    shifted = {"projection_matrix": np.c_[K, [-24, 0, 0]].tolist()}
    files = saved(tmp_path, ROS | shifted, "right.yaml"), saved(tmp_path, ROS, "left.yaml")
    source = opened(bare("/a", "/b"), tmp_path, *files, left_topic="/a", right_topic="/b")
    assert source.rig.kitti.calibration.P_right[0, 3] == pytest.approx(-24)


@pytest.mark.parametrize("imus", [("imu",), ()])
def test_openvins_chain_places_both_cameras(imus, tmp_path):
    chain = {
        "cam0": chain_camera(T_imu_cam=inv(T_BASE_IMU) @ T_BASE_LEFT),
        "cam1": chain_camera("right", T_imu_cam=inv(T_BASE_IMU) @ T_BASE_RIGHT),
    }
    mount = rigid() if imus else T_BASE_LEFT
    bag = bare("/left/image_raw", "/right/image_raw", imus=imus, mount=mount)
    source = opened(bag, tmp_path, saved(tmp_path, chain))
    assert_mounted(source)
    assert source.rig.kitti.calibration.P_right[0, 3] == pytest.approx(-24)
    assert ("transform to the IMU is not used" in "".join(source.plan)) == (not imus)


@pytest.mark.parametrize("side, T", [("left", T_BASE_LEFT), ("right", T_BASE_RIGHT)])
def test_a_chain_may_hold_cameras_that_were_not_recorded(side, T, tmp_path):
    chain = {
        "cam0": chain_camera(T_cam_imu=inv(T_BASE_LEFT) @ T_BASE_IMU),
        "cam1": chain_camera("right", T_cn_cnm1=rigid((-0.4, 0, 0))),
    }
    source = opened(bare(f"/{side}/image_raw", mount=rigid()), tmp_path, saved(tmp_path, chain))
    assert_mounted(source, T)
    assert "which the bag lacks" in "".join(source.plan)


def test_two_chains_each_have_their_own_cam0(tmp_path):
    files = [
        saved(tmp_path, {"cam0": chain_camera(side, T_cam_imu=inv(T) @ T_BASE_IMU)}, f"{side}.yaml")
        for side, T in (("left", T_BASE_LEFT), ("right", T_BASE_RIGHT))
    ]
    source = opened(bare("/left/image_raw", "/right/image_raw"), tmp_path, *files)
    assert source.rig.kitti.calibration.P_right[0, 3] == pytest.approx(-24)


def test_a_chain_needs_to_be_told_which_of_two_imus_is_its_own(tmp_path):
    path = saved(tmp_path, {"cam0": chain_camera(T_cam_imu=inv(T_BASE_LEFT) @ T_BASE_IMU)})
    bag = bare(imus=("own", "ins"), mount=rigid())
    with pytest.raises(KittiCarlaError, match="Name it with --imu-topic"):
        opened(bag, tmp_path, path)
    source = opened(bag, tmp_path, path, imu_topic="/own")
    assert_mounted(source)
    assert "placed from the IMU '/own'" in "".join(source.plan)


EYE, ASIDE = np.eye(4), rigid((0.4, 0, 0))
REFUSED = [
    ("", "is empty.*Kalibr"),
    ("format_version: 1", "unknown kind.*Kalibr"),
    ("sensor_type: camera\nT_BS: [1]", "unknown kind, with the keys 'sensor_type', 'T_BS'.*Kalibr"),
    ("1 0 0\n0 1 0", "(?s)key: value.*Kalibr"),
    ("%YAML:1.0\nK: !!opencv-matrix\n  data: [1, 2", "OpenCV cannot read"),
    (ROS | {"CameraExtrinsicMat": [1]}, "the key 'CameraExtrinsicMat'"),
    (ROS | {"K": [1]}, "camera_matrix twice"),
    (ROS | {"camera_matrix": K.T.tolist()}, "transposed"),
    (ROS | {"distortion_coefficients": D[:4]}, "a fisheye's"),
    (ROS | {"distortion_model": "plumb_bob", "camera_model": "fisheye"}, "two lens models"),
    (ROS | {"camera_model": "omni"}, "lens model 'omni'"),
    (ROS | {"camera_matrix": [60, 0, 470, 0, 60, 31, 0, 0, 1]}, "outside the images"),
    ({"cam0": chain_camera(T_cam_lidar=EYE)}, "T_cam_lidar is not"),
    ({"cam0": chain_camera(T_cam_imu=ASIDE.T)}, "last row"),
    ({"cam0": chain_camera(T_cam_imu=ASIDE, T_imu_cam=ASIDE)}, "not the inverse"),
    ({"cam0": chain_camera(distortion_coeffs=[0.1])}, "needs four"),
    ({"cam0": chain_camera("absent")}, "is not a topic"),
    (
        {"cam0": chain_camera(T_cam_imu=EYE), "cam1": chain_camera(T_cam_imu=EYE, T_cn_cnm1=ASIDE)},
        "contradicts",
    ),
]


@pytest.mark.parametrize("content, words", REFUSED, ids=[words for _, words in REFUSED])
def test_a_file_that_cannot_be_read_whole_is_refused(content, words, tmp_path):
    with pytest.raises(KittiCarlaError, match=words):
        opened(bare(), tmp_path, saved(tmp_path, content))


def test_a_kitti_file_with_a_line_of_distortion_is_refused(tmp_path):
    path = saved(tmp_path, "P2: 1\nD2: -0.3 0.1 0 0 0\n", "calib.txt")
    with pytest.raises(KittiCarlaError, match="a line D2"):
        opened(bare(), tmp_path, path)


def test_the_flag_decides_whether_16_bits_are_depth_or_a_picture(tmp_path):
    bag, values = add_camera(drive(1), []), np.full(SIZE_WH[::-1], 2048, "u2")
    bag.image("/left/image_raw", SHOT_NS, values, "16UC1")
    bag.image("/range/image", SHOT_NS, values, "mono16")
    topics = {"left_topic": "/left/image_raw", "depth_topic": "/range/image"}
    images = next(opened(bag, tmp_path, **topics).frames).images
    assert (images["left"] == 128).all() and (images["left_depth"] == np.float32(2.048)).all()
