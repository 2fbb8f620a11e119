import io
import struct

import cv2
import numpy as np
import pytest
from foreign_bags import Recording
from foreign_room import (
    EPOCH_NS,
    SIZE_WH,
    SWEEP_NS,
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

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.foreign.cameras.images import read_image
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.source import open_foreign

inv = np.linalg.inv
SHOT_NS = EPOCH_NS + 50_000_000
RGB = picture()
ORANGE = np.broadcast_to(np.array([200, 100, 30], np.uint8), RGB.shape)
T_LEFT_LIDAR = inv(T_BASE_LEFT) @ T_BASE_LIDAR
WIDE = np.array([[300.0, 0.4, 322], [0, 305, 236], [0, 0, 1]])
SPOTS_LEFT = np.array([[x, y, 6.0] for x in (-3, 0.2, 3) for y in (-2, 0.3, 2)])
SPOTS_LIDAR = (np.c_[SPOTS_LEFT, np.ones(9)] @ inv(T_LEFT_LIDAR).T)[:, :3]


def encoded(pixels, kind):
    Image.fromarray(np.ascontiguousarray(pixels)).save(buffer := io.BytesIO(), kind, quality=95)
    return buffer.getvalue()


def decoded(add, *args, **options):
    bag = Recording()
    add(bag, "/image", SHOT_NS, *args, **options)
    _, msgtype, _, data = bag.messages[0]
    return read_image(bag.store.deserialize_cdr(data, msgtype))


def mosaic(pattern):
    raw = np.empty(ORANGE.shape[:2], np.uint8)
    for place, colour in enumerate(pattern):
        raw[place // 2 :: 2, place % 2 :: 2] = ORANGE[0, 0, "rgb".index(colour)]
    return raw


def test_one_picture_in_any_channel_order_gives_one_png(tmp_path):
    opaque = np.full((*RGB.shape[:2], 1), 255, np.uint8)
    forms = {
        "rgb8": RGB,
        "bgr8": RGB[..., ::-1],
        "rgba8": np.dstack([RGB, opaque]),
        "bgra8": np.dstack([RGB[..., ::-1], opaque]),
        "bgr16": (RGB[..., ::-1].astype("u2") * 257 ^ 0x0F).astype(">u2"),
    }
    files = set()
    for encoding, pixels in forms.items():
        bag = add_camera(drive(1), [])
        bag.image("/left/image_raw", SHOT_NS, pixels, encoding, padding=3)
        files.add(Converted(bag, tmp_path / encoding).files("image_2")[0].read_bytes())
    assert len(files) == 1
    np.testing.assert_array_equal(Image.open(io.BytesIO(files.pop())), RGB)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_keeps_its_colours(pattern):
    raw = mosaic(pattern)
    np.testing.assert_array_equal(decoded(Recording.image, raw, f"bayer_{pattern}8"), ORANGE)
    deep = raw.astype("u2") * 257
    np.testing.assert_array_equal(decoded(Recording.image, deep, f"bayer_{pattern}16") >> 8, ORANGE)
    described = f"bayer_{pattern}8; png compressed "
    np.testing.assert_array_equal(
        decoded(Recording.compressed, encoded(raw, "PNG"), described), ORANGE
    )


def test_yuv_keeps_its_colours():
    y, u, v = 121, 82, 177  # orange, by ITU-R BT.601
    for encoding, group in {"yuv422": (u, y, v, y), "yuv422_yuy2": (y, u, y, v)}.items():
        pixels = np.resize(np.array(group, np.uint8), (*RGB.shape[:2], 2))
        np.testing.assert_allclose(decoded(Recording.image, pixels, encoding), ORANGE, atol=2)
    for encoding, pair in {"nv12": (u, v), "nv21": (v, u)}.items():
        planes = np.r_[np.full((64, 96), y), np.resize(pair, (32, 96))].astype(np.uint8)
        np.testing.assert_allclose(
            decoded(Recording.image, planes, encoding, height=64), ORANGE, atol=2
        )


def test_jpeg_png_and_compressed_depth_decode():
    def read(data, described):
        return decoded(Recording.compressed, data, described)

    np.testing.assert_array_equal(read(encoded(RGB, "PNG"), "rgb8; png compressed bgr8"), RGB)
    np.testing.assert_array_equal(
        read(encoded(RGB[..., ::-1], "PNG"), "rgb8; png compressed rgb8"), RGB
    )
    np.testing.assert_allclose(read(encoded(ORANGE, "JPEG"), "jpeg"), ORANGE, atol=2)
    stored = encoded(np.array([[0, 1500, 40_000]], "u2"), "PNG")
    np.testing.assert_allclose(
        read(bytes(12) + stored, "16UC1; compressedDepth png"), [[0, 1.5, 40]]
    )
    inverse = struct.pack("<iff", 0, 10_100, -1009) + stored
    np.testing.assert_allclose(
        read(inverse, "32FC1; compressedDepth"), [[0, 10_100 / 2509, 10_100 / 41_009]], rtol=1e-6
    )


def test_what_cannot_be_decoded_is_refused_with_the_reason():
    with pytest.raises(KittiCarlaError, match="not a whole JPEG or PNG"):
        decoded(Recording.compressed, encoded(RGB, "JPEG")[:2000], "jpeg")
    with pytest.raises(KittiCarlaError, match="'64FC2' is not supported"):
        decoded(Recording.image, RGB, "64FC2")
    with pytest.raises(KittiCarlaError, match="over the limit of 8192"):
        decoded(Recording.image, RGB, width=10**9)
    with pytest.raises(KittiCarlaError, match="over the limit of 8192"):
        decoded(Recording.compressed, encoded(np.zeros((1, 9000), "u1"), "PNG"), "png")


@pytest.mark.parametrize("delay_ms", [0, 20, 50, 85])
def test_scans_and_poses_stand_at_the_left_images_stamp(delay_ms, tmp_path):
    result = Converted(add_camera(drive(), delay_ns=delay_ms * 10**6), tmp_path)
    assert result.wall_error_m(delay_ms * 10**6) < 0.01
    for index, file in zip(range(3), result.files("image_2"), strict=True):
        np.testing.assert_array_equal(Image.open(file), picture(index))
    np.testing.assert_allclose(result.Tr, T_LEFT_LIDAR, atol=1e-9)
    np.testing.assert_allclose(result.calib["P2"], np.c_[K, np.zeros(3)])


def test_a_faster_camera_gives_the_image_nearest_mid_sweep(tmp_path):
    bag = add_camera(drive(), [])
    for index in range(12):
        bag.image("/left/image_raw", EPOCH_NS + index * SWEEP_NS // 4, picture(index))
    result = Converted(bag, tmp_path)
    np.testing.assert_array_equal(
        [Image.open(f) for f in result.files("image_2")], [picture(k) for k in (2, 6, 10)]
    )
    assert result.manifest["images_unused"] == {"/left/image_raw": 9}


def test_losses_are_listed_and_files_times_and_poses_stay_equal_in_number(tmp_path):
    bag = add_camera(drive(10), [0, 2, 3, 4, 5, 6, 8, 8, 9], delay_ns=0)
    add_camera(bag, [0, 1, 2, 3, 4, 5, 7, 8, 9], 0, "right", T_BASE_LEFT @ rigid((0.5, 0, 0)))
    bag.image("/left/image_raw", EPOCH_NS + 7 * SWEEP_NS, RGB, height=65)
    lost_ns = (EPOCH_NS + 3 * SWEEP_NS, EPOCH_NS + 4 * SWEEP_NS)
    bag.messages = [m for m in bag.messages if m[0] != "/points" or m[2] not in lost_ns]
    result = Converted(bag, tmp_path)
    gaps = {
        (gap["stamp_ns"] - EPOCH_NS) // SWEEP_NS: gap["reason"] for gap in result.manifest["gaps"]
    }
    words = {
        1: "/left/image_raw",
        3: "no cloud",
        4: "no cloud",
        6: "/right/image_raw",
        7: "96 x 65",
    }
    assert gaps.keys() == words.keys() and all(words[k] in gaps[k] for k in words)
    np.testing.assert_allclose(result.times, [0, 0.2, 0.5, 0.8, 0.9])
    for folder in ("image_2", "image_3"):
        np.testing.assert_array_equal(
            [Image.open(f) for f in result.files(folder)], [picture(k) for k in (0, 2, 5, 8, 9)]
        )
    assert result.wall_error_m(0) < 0.01


def test_zero_frames_is_a_failure_and_never_looks_finished(tmp_path):
    with pytest.raises(KittiCarlaError, match="no frame could be written: no image on '/left"):
        Converted(add_camera(drive(), delay_ns=10**12), tmp_path)
    assert '"status": "empty"' in (tmp_path / "out/manifest.json").read_text()


def photograph(T_camera_left, D, model):
    """Soft spots where the lens puts `SPOTS_LEFT`, by the distortion models' own formulas."""
    points = SPOTS_LEFT @ T_camera_left[:3, :3].T + T_camera_left[:3, 3]
    x, y = (points[:, :2] / points[:, 2:]).T
    r2 = x * x + y * y
    if model == "equidistant":
        angle = np.arctan(np.sqrt(r2))
        x, y = np.array([x, y]) * angle * np.polyval([*D[::-1], 1], angle**2) / np.sqrt(r2)
    else:
        k1, k2, p1, p2, k3, k4, k5, k6 = [*D, *[0] * 8][:8]
        radial = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        )
    u, v, _ = WIDE @ [x, y, np.ones(9)]
    rows, columns = (
        np.exp(-((np.arange(n) - c[:, None]) ** 2) / 8) for n, c in ((480, v), (640, u))
    )
    return np.rint(250 * rows.T @ columns).astype(np.uint8)


def spot_error_px(result, folder, P):
    image = np.asarray(Image.open(result.files(folder)[0]), float)
    errors = []
    for pixel in result.pixels_of(SPOTS_LIDAR, P):
        u, v = np.rint(pixel).astype(int)
        moments = cv2.moments(image[v - 12 : v + 13, u - 12 : u + 13])
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + (u - 12, v - 12)
        errors.append(np.linalg.norm(centre - pixel))
    return max(errors)


@pytest.mark.parametrize(
    ("model", "D"),
    [
        ("plumb_bob", [-0.25, 0.08, 0.002, -0.001, 0.01]),
        ("rational_polynomial", [0.3, 0.02, 0.001, 0.002, 0.0, 0.55, 0.05, 0.01]),
        ("equidistant", [-0.02, 0.01, 0.0, 0.001]),
        ("equidistant", [0.0, 0.0, 0.0, 0.0]),
    ],
)
def test_p_is_true_of_the_undistorted_image(model, D, tmp_path):
    bag = drive(1)
    bag.static("base_link", "left_optical", T_BASE_LEFT)
    P, R = [[280, 0, 315, 0], [0, 280, 245, 0], [0, 0, 1, 0]], rigid(rpy_deg=(1, -2, 1))[:3, :3]
    bag.info("/left/camera_info", EPOCH_NS, (640, 480), WIDE, D=D, model=model, R=R, P=P)
    bag.image("/left/image_raw", SHOT_NS, photograph(np.eye(4), D, model), "mono8")
    assert spot_error_px(Converted(bag, tmp_path), "image_2", "P2") < 0.1


@pytest.mark.parametrize("style", ["own frames", "one frame", "no right frame", "tf alone"])
def test_a_stereo_pair_is_row_aligned_and_its_baseline_counts_once(style, tmp_path):
    bag, D = drive(1), [-0.1, 0.02, 0, 0, 0]
    R_left, R_right = rigid(rpy_deg=(1, 2, -1)), rigid(rpy_deg=(-2, -1, 2))
    T_right_left = inv(R_right) @ rigid((-0.4, 0, 0)) @ R_left
    bag.static("base_link", "left_optical", T_BASE_LEFT)
    if style in ("own frames", "tf alone"):
        bag.static("left_optical", "right_optical", inv(T_right_left))
    # Named so that the right camera sorts first.
    for name, T, R, shift in (
        ("b", np.eye(4), R_left, 0),
        ("a", T_right_left, R_right, -0.4 * 290),
    ):
        frame = "left_optical" if name == "b" or style == "one frame" else "right_optical"
        P = [[290, 0, 320, shift], [0, 290, 240, 0], [0, 0, 1, 0]]
        stereo = {} if style == "tf alone" else {"R": R[:3, :3], "P": P}
        bag.info(f"/{name}/camera_info", EPOCH_NS, (640, 480), WIDE, frame, D, **stereo)
        bag.image(f"/{name}/image_raw", SHOT_NS, photograph(T, D, "plumb_bob"), "mono8", frame)
    result = Converted(bag, tmp_path)
    assert spot_error_px(result, "image_2", "P2") < 0.1
    assert spot_error_px(result, "image_3", "P3") < 0.1
    left, right = result.pixels_of(SPOTS_LIDAR, "P2"), result.pixels_of(SPOTS_LIDAR, "P3")
    np.testing.assert_allclose(left[:, 1], right[:, 1], atol=1e-6)
    assert -result.calib["P3"][0, 3] / result.calib["P3"][0, 0] == pytest.approx(0.4)


def test_binning_and_a_region_of_interest_move_the_calibration(tmp_path):
    bag = drive(1)
    bag.static("base_link", "left_optical", T_BASE_LEFT)
    bag.info("/left/camera_info", EPOCH_NS, (640, 480), WIDE, binning=2, roi=(200, 100, 128, 192))
    bag.image("/left/image_raw", SHOT_NS, RGB)
    P = Converted(bag, tmp_path).calib["P2"]
    np.testing.assert_allclose(P[:2, :3], [[150, 0.2, 61], [0, 152.5, 68]])


@pytest.mark.parametrize(
    ("topic", "options"), [("image_rect_color", {}), ("image", {"rectified": True})]
)
def test_rectified_images_are_not_rectified_again(topic, options, tmp_path):
    bag = drive(1)
    bag.static("base_link", "left_optical", T_BASE_LEFT)
    bag.info("/left/camera_info", EPOCH_NS, SIZE_WH, K, D=[-0.3, 0.1, 0, 0, 0])
    bag.image(f"/left/{topic}", SHOT_NS, RGB)
    bag.compressed("/left/image_raw/compressed", SHOT_NS, encoded(ORANGE, "JPEG"), "jpeg")
    result = Converted(bag, tmp_path, **options)
    np.testing.assert_array_equal(Image.open(result.files("image_2")[0]), RGB)


def test_a_missing_link_is_named_and_a_rig_file_supplies_it(tmp_path):
    bag = add_camera(drive(), T_base_camera=None)
    with pytest.raises(KittiCarlaError, match=r"links 'lidar' to 'left_optical'.*--rig"):
        Converted(bag, tmp_path)
    rig = tmp_path / "my rig.yaml"
    text = (
        "transforms:\r\n- {parent: base_link, child: left_optical, "
        "position_m: [1.2, 2e-1, 1.3], rpy_deg: [-91, 0.5, -88]}  \r\n"
    )
    rig.write_bytes(text.encode("utf-8-sig"))
    np.testing.assert_allclose(Converted(bag, tmp_path, rig=rig).Tr, T_LEFT_LIDAR, atol=1e-9)
    rig.write_text(text.replace("1.2", "1.4"))
    with pytest.raises(KittiCarlaError, match="other choices"):
        Converted(bag, tmp_path, rig=rig)


def test_a_rig_file_calibrates_a_camera_and_overrules_tf(tmp_path):
    bag = add_camera(drive(), T_base_camera=rigid())
    assert "not an optical one" in Converted(bag, tmp_path / "body").plan
    bag.messages = [message for message in bag.messages if message[0] != "/left/camera_info"]
    assert "has no calibrated CameraInfo" in Converted(bag, tmp_path / "bare").plan
    (rig := tmp_path / "rig.yaml").write_text(
        "transforms: [{parent: lidar, child: left_optical, "
        "position_m: [1, 0, 0], quat_xyzw: [-0.5, 0.5, -0.5, 0.5]}]\n"
        "cameras: [{topic: /left/image_raw, fx: 70, fy: 71, cx: 40, cy: 30}]\n"
    )
    result = Converted(bag, tmp_path, rig=rig)
    np.testing.assert_allclose(result.pixels_of(np.array([[11.0, 1, 2]])), [[33, 15.8]])


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        ({"size_wh": (640, 480), "K": K}, r"is for images of \(640, 480\)"),
        ({"size_wh": SIZE_WH, "K": K, "model": "omni", "D": [1.0]}, "'omni' with 1 values"),
    ],
)
def test_a_calibration_that_cannot_be_true_is_refused(info, reason, tmp_path):
    bag = add_camera(drive(1), [0])
    bag.info("/left/camera_info", SHOT_NS, **info)
    with pytest.raises(KittiCarlaError, match="changes, and KITTI has one calibration"):
        Converted(bag, tmp_path)
    bag.messages = [m for m in bag.messages if (m[0], m[2]) != ("/left/camera_info", EPOCH_NS)]
    with pytest.raises(KittiCarlaError, match=reason):
        Converted(bag, tmp_path)


def test_cameras_that_are_no_pair_are_listed_with_the_flag(tmp_path):
    bag = add_camera(
        add_camera(drive()), side="rear", T_base_camera=rigid((-1, 0, 1), (-90, 0, 90))
    )
    with pytest.raises(
        KittiCarlaError, match=r"'/left/image_raw', '/rear/image_raw'.*--left-topic"
    ):
        Converted(bag, tmp_path)
    with pytest.raises(KittiCarlaError, match="no stereo pair"):
        Converted(bag, tmp_path, left_topic="/left/image_raw", right_topic="/rear/image_raw")
    result = Converted(bag, tmp_path, left_topic="/rear/image_raw")
    assert (len(result.files("image_2")), result.files("image_3")) == (3, [])


def test_depth_follows_the_left_camera_into_its_rectified_frame(tmp_path):
    bag, R = drive(1), rigid(rpy_deg=(0, 5, 0))[:3, :3]
    bag.static("base_link", "left_optical", T_BASE_LEFT)
    bag.info("/left/camera_info", EPOCH_NS, SIZE_WH, K, R=R)
    bag.image("/left/image_raw", SHOT_NS, RGB)
    wall = bytes(12) + encoded(np.full(RGB.shape[:2], 4000, "u2"), "PNG")
    bag.compressed("/depth/image/compressedDepth", SHOT_NS, wall, "16UC1; compressedDepth png")
    choices = ImportOptions(depth_topic="/depth/image/compressedDepth")
    source = open_foreign(open_bag(bag.write_mcap(tmp_path / "in.mcap")), choices)
    sample = next(source.frames)
    assert (sample.images["left_depth"] == 4).all()
    depth = Frame(0, sample, source.rig).image("left", "depth")
    v, u = np.nonzero(depth)
    points_raw = R.T @ inv(K) @ (np.array([u, v, np.ones(len(u))]) * depth[v, u])
    assert len(u) > depth.size * 0.8
    np.testing.assert_allclose(points_raw[2], 4, atol=1e-5)
