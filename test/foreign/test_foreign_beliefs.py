"""Bags whose metadata misleads: the data decides, or the conversion stops and names a flag."""

import numpy as np
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import (
    BARREL,
    EPOCH_NS,
    LARGE_K,
    LARGE_WH,
    SIZE_WH,
    SWEEP_NS,
    T_BASE_LEFT,
    T_BASE_LIDAR,
    T_LEFT_RIGHT,
    Converted,
    K,
    T_room_base,
    add_camera,
    add_photographs,
    add_sweep,
    dense_drive,
    drive,
    in_room,
    mounted,
    photograph,
    picture,
    pose_times,
    rigid,
    sweep,
)
from PIL import Image

from kitti_carla_ros import KittiCarlaError, convert_bag
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.datasets.layouts import KITTI_LAYOUTS
from kitti_carla_ros.detection.samples import find_samples

inv = np.linalg.inv
MIDDLE_NS = 49_750_000


def first_image(result, folder="image_2"):
    return np.asarray(Image.open(result.files(folder)[0]).convert("L")).astype(int)


@pytest.mark.parametrize("noise_m", [0, 0.02])
@pytest.mark.parametrize("deskewed", [False, True])
def test_a_cloud_is_deskewed_once_whoever_does_it(deskewed, noise_m, tmp_path):
    result = Converted(dense_drive(6, deskewed, noise_m), tmp_path)
    assert result.wall_error_m(MIDDLE_NS + 50_000) < 0.001 + 5 * noise_m
    assert f"{'already' if deskewed else 'as measured'}, as the scans show" in result.plan


def test_a_cloud_may_be_deskewed_to_its_end(tmp_path):
    result = Converted(dense_drive(deskewed=True, to_ns=99_600_000), tmp_path, deskewed="end")
    assert result.wall_error_m(MIDDLE_NS + 50_000) < 0.001


def test_the_flag_overrules_what_the_scans_show(tmp_path):
    result = Converted(dense_drive(deskewed=True), tmp_path, deskewed="no")
    assert result.wall_error_m(MIDDLE_NS) > 0.5


@pytest.mark.parametrize("world, by_tf", [("camera_init", False), ("odom", True), ("slam", False)])
def test_registered_clouds_are_taken_back_to_the_body(world, by_tf, tmp_path):
    bag = Recording()
    for index in range(4):
        stamp_ns, T = EPOCH_NS + index * SWEEP_NS, T_room_base(index * SWEEP_NS) @ T_BASE_LIDAR
        bag.cloud(stamp_ns, packed(xyz(in_room(index)[0])), frame=world)
        if by_tf:
            bag.tf(stamp_ns, world, "body", T)
        else:
            bag.odometry(stamp_ns, T, child="body", parent=world)
    result = Converted(bag, tmp_path)
    assert len(result.scans) == 4 and result.wall_error_m(0) < 1e-4


def test_raw_clouds_that_only_bear_a_worlds_name_stay_as_they_are(tmp_path):
    bag = Recording()
    for index in range(4):
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(in_room(index)[1])), frame="odom")
        bag.odometry(EPOCH_NS + index * SWEEP_NS, T_room_base(index * SWEEP_NS))
    result = Converted(bag, tmp_path)
    np.testing.assert_allclose(result.scans[3][:, :3], in_room(3)[1], atol=1e-5)
    assert "warning: the clouds are written as they are" in result.plan


WRONG_POSES = {
    "no heading": lambda T: rigid(T[:3, 3]),
    "frozen": lambda T: np.eye(4),
    "y to the right": lambda T: np.diag([1, -1, 1, 1]) @ T @ np.diag([1, -1, 1, 1]),
}


@pytest.mark.parametrize("wrong", WRONG_POSES.values(), ids=WRONG_POSES)
def test_poses_that_the_scans_contradict_lose_to_any_others(wrong, tmp_path):
    bag = drive(6, odometry=False)
    for elapsed_ns in pose_times(6):
        bag.odometry(EPOCH_NS + elapsed_ns, wrong(T_room_base(elapsed_ns)))
    with pytest.raises(KittiCarlaError, match=r"do not align consecutive scans.*--pose-topic none"):
        Converted(bag, tmp_path / "alone")
    assert "warning: its poses" in Converted(bag, tmp_path / "named", pose_topic="/odom").plan
    for elapsed_ns in pose_times(6):
        bag.pose(EPOCH_NS + elapsed_ns, T_room_base(elapsed_ns))
    assert Converted(bag, tmp_path / "both").wall_error_m(MIDDLE_NS) < 1e-3


def on_own_clock(ahead_ns, sweeps, delay_ns=0):
    """Each cloud is logged at its last point."""
    bag = add_camera(mounted(sweeps), range(sweeps))
    for index in range(sweeps):
        points, offsets_ns = sweep(index)
        start_ns, columns = (
            EPOCH_NS + index * SWEEP_NS,
            xyz(points) | {"t": offsets_ns.astype("u4")},
        )
        bag.cloud(
            start_ns + ahead_ns, packed(columns), log_ns=start_ns + offsets_ns.max() + delay_ns
        )
    return bag


@pytest.mark.parametrize("ahead_ns", [1843 * 10**9 - EPOCH_NS, 37 * 10**9], ids=["uptime", "TAI"])
def test_a_lidar_on_its_own_clock_is_aligned_by_the_log(ahead_ns, tmp_path):
    result = Converted(on_own_clock(ahead_ns, 3), tmp_path, layouts="odometry,raw")
    assert len(result.scans) == 3 and result.wall_error_m(50_000_000) < 1e-3
    assert f"stamped {-ahead_ns / 1e9:+.3f} s from the LiDAR" in result.plan
    (stamps,) = result.root.glob("raw/*/*/image_02/timestamps.txt")
    assert stamps.read_text().startswith("2023-11-14 22:13:20.173456")


def test_tai_is_taken_off_exactly_whatever_the_drivers_delay(tmp_path):
    result = Converted(on_own_clock(37 * 10**9, 3, 23_000_000), tmp_path)
    assert result.wall_error_m(50_000_000) < 1e-3


def test_an_offset_that_could_be_a_delay_needs_the_flag(tmp_path):
    bag = on_own_clock(1_500_000_000, 25)
    with pytest.raises(KittiCarlaError, match="--clocks log"):
        Converted(bag, tmp_path / "asked")
    result = Converted(bag, tmp_path / "told", clocks="log")
    assert len(result.scans) == 25 and result.wall_error_m(50_000_000) < 1e-3


@pytest.mark.parametrize("wild", [{0: -EPOCH_NS}, {7: 10**15}, dict.fromkeys(range(9, 14), 10**15)])
def test_wild_stamps_cost_their_own_sweeps_alone(wild, tmp_path):
    bag = Recording()
    for index in range(24):
        stamp_ns = EPOCH_NS + index * SWEEP_NS
        bag.cloud(stamp_ns + wild.get(index, 0), packed(xyz(sweep(0)[0])), log_ns=stamp_ns)
    result = Converted(bag, tmp_path)
    kept = np.array([index for index in range(24) if index not in wild])
    np.testing.assert_allclose(result.times, (kept - kept[0]) / 10)
    assert sum("far from its neighbours" in reason for reason in result.reasons) == len(wild)


@pytest.mark.parametrize("kind, wild", [("u4", 3_604_000_000), ("f8", np.nan), ("f8", -3e8)])
def test_wild_point_times_cost_their_own_points_alone(kind, wild, tmp_path):
    bag = mounted()
    for index in range(3):
        points, offsets_ns = sweep(index)
        times = offsets_ns.astype(kind)
        times[400:416] = wild
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(points) | {"t": times}))
    result = Converted(bag, tmp_path)
    assert [len(scan) for scan in result.scans] == [784] * 3
    assert result.wall_error_m(MIDDLE_NS) < 1e-3
    assert result.manifest["points_with_wild_times"] == 48


@pytest.mark.parametrize("parent", ["map", "base_link"])
def test_a_camera_that_moves_with_the_lidar_is_fixed_to_it(parent, tmp_path):
    bag, random = Recording(), np.random.default_rng(0)
    add_camera(bag, T_base_camera=None)
    for elapsed_ns in pose_times(3):
        T_parent_base = T_room_base(elapsed_ns) if parent == "map" else np.eye(4)
        bag.tf(EPOCH_NS + elapsed_ns, "map", "base_link", T_room_base(elapsed_ns))
        for child, T in (("lidar", T_BASE_LIDAR), ("left_optical", T_BASE_LEFT)):
            noise = rigid(random.normal(0, 1e-5, 3))
            bag.tf(EPOCH_NS + elapsed_ns, parent, child, T_parent_base @ T @ noise)
    for index in range(3):
        add_sweep(bag, index)
    result = Converted(bag, tmp_path)
    np.testing.assert_allclose(result.Tr, inv(T_BASE_LEFT) @ T_BASE_LIDAR, atol=1e-4)
    assert result.wall_error_m(50_000_000) < 1e-3


def test_a_camera_that_pans_is_not(tmp_path):
    bag = add_camera(drive(), T_base_camera=None)
    for elapsed_ns in pose_times(3):
        T = T_BASE_LEFT @ rigid(rpy_deg=(0, elapsed_ns / 1e8, 0))
        bag.tf(EPOCH_NS + elapsed_ns, "base_link", "left_optical", T)
    with pytest.raises(KittiCarlaError, match="no fixed transform"):
        Converted(bag, tmp_path)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_pixels_keep_their_brightness_in_16_bits(bits, tmp_path):
    bag, grey = add_camera(drive(2), []), picture()[..., 0]
    for index, pixels in enumerate((grey // 8, grey)):  # a dark start must not set the scale
        deep = pixels.astype("u2") << (bits - 8)
        bag.image("/left/image_raw", EPOCH_NS + index * SWEEP_NS + 50_000_000, deep, "mono16")
    result = Converted(bag, tmp_path)
    np.testing.assert_array_equal(first_image(result), grey // 8)
    assert f"({bits} bits)" in result.plan


@pytest.mark.parametrize("sides", [["left"], ["left", "right"]])
@pytest.mark.parametrize("D", [None, BARREL], ids=["rectified", "raw"])
def test_images_are_rectified_once_whatever_camera_info_says(sides, D, tmp_path):
    bag = dense_drive()
    for side in sides:
        add_photographs(bag, side, D, BARREL)
    result = Converted(bag, tmp_path)
    error = np.abs(first_image(result) - photograph(T_room_base(50_000_000) @ T_BASE_LEFT))
    assert error.max() == 0 if D is None else np.median(error) < 5


@pytest.mark.parametrize("stated_tx", [-100, 100, -0.5, -100_000])
def test_a_baseline_that_tf_contradicts_is_not_believed(stated_tx, tmp_path):
    bag = add_photographs(drive(1), sweeps=1)
    add_photographs(bag, "right", P=np.c_[LARGE_K, [stated_tx, 0, 0]], sweeps=1)
    result = Converted(bag, tmp_path)
    assert result.calib["P3"][0, 3] == pytest.approx(-100)
    np.testing.assert_allclose(result.Tr, inv(T_BASE_LEFT) @ T_BASE_LIDAR, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"right_topic": "none"}])
def test_an_offset_to_a_camera_that_the_bag_lacks_does_not_count_twice(options, tmp_path):
    """As KITTI's colour cameras, whose P refer to the left grey one."""
    bag = add_photographs(drive(1), P=np.c_[LARGE_K, [12, 0, 0]], sweeps=1)
    add_photographs(bag, "right", P=np.c_[LARGE_K, [-88, 0, 0]], sweeps=1)
    result = Converted(bag, tmp_path, **options)
    np.testing.assert_allclose(result.Tr, inv(T_BASE_LEFT) @ T_BASE_LIDAR, atol=1e-6)


def test_the_images_show_a_wrong_sign_where_nothing_else_does(tmp_path):
    bag = dense_drive(1)
    bag.static("base_link", "optical", T_BASE_LEFT)
    for name, T, tx in (("a", np.eye(4), 0), ("b", T_LEFT_RIGHT, 100)):
        P = np.c_[LARGE_K, [tx, 0, 0]]
        bag.info(f"/{name}/camera_info", EPOCH_NS, LARGE_WH, LARGE_K, "optical", P=P)
        pixels = photograph(T_room_base(50_000_000) @ T_BASE_LEFT @ T)
        bag.image(f"/{name}/image_raw", EPOCH_NS + 50_000_000, pixels, "mono8", "optical")
    result = Converted(bag, tmp_path)
    assert "left camera: '/a/" in result.plan and result.calib["P3"][0, 3] == pytest.approx(-100)


def with_info(size_wh, K_stated, **options):
    bag = drive(1)
    bag.static("base_link", "left_optical", T_BASE_LEFT)
    bag.info("/left/camera_info", EPOCH_NS, size_wh, K_stated, **options)
    bag.image("/left/image_raw", EPOCH_NS + 50_000_000, picture())
    return bag


@pytest.mark.parametrize("size_wh", [SIZE_WH, (192, 128)])
def test_intrinsics_that_are_binned_already_are_not_binned_again(size_wh, tmp_path):
    result = Converted(with_info(size_wh, K, binning=2), tmp_path)
    np.testing.assert_allclose(result.calib["P2"][:, :3], K)


@pytest.mark.parametrize("factor", [0.5, 1.5, 2])
def test_intrinsics_of_another_image_size_are_refused(factor, tmp_path):
    with pytest.raises(KittiCarlaError, match=r"another size.*--rig"):
        Converted(with_info(SIZE_WH, K * [[factor], [factor], [1]]), tmp_path)


@pytest.mark.parametrize(
    "entry, words",
    [
        (
            "transforms: [{parent: LIDAR, child: left_optical, position_m: [0, 0, 0]",
            "joins nothing",
        ),
        ("transforms: [{parent: lidar, child: camera, position_m: [0, 0, 0]", "joins nothing"),
        ("transforms: [{parent: lidar, child: lidar, position_m: [0, 0, 0]", "the same frame"),
        ("transforms: [{parent: lidar, child: left_optical, position_m: [270, 0, 0]", "metres"),
        ("cameras: [{topic: /left/image_raw, fx: 4, fy: 4, cx: 48, cy: 32}]", "not pixels"),
        ("cameras: [{topic: /left/image_raw, fx: 60, fy: 60, cx: 0, cy: 0}]", "principal point"),
    ],
)
def test_a_rig_entry_that_cannot_be_meant_is_an_error(entry, words, tmp_path):
    rotation = ", rpy_deg: [-90, 0, -90]}]" if entry.startswith("transforms") else ""
    (tmp_path / "rig.yaml").write_text(entry + rotation)
    with pytest.raises(KittiCarlaError, match=words):
        Converted(add_camera(drive()), tmp_path, rig=tmp_path / "rig.yaml")


def test_layouts_that_a_bag_cannot_fill_are_settled_before_anything_is_written(tmp_path, capsys):
    path, out = str(drive().write_mcap(tmp_path / "in.mcap")), tmp_path / "out"
    assert main(["convert", path, "--layouts", "object", "--dry-run"]) == 1
    assert main(["convert", path, "--layouts", "object", "--out", str(out)]) == 1
    assert not out.exists() and "without a left camera" in capsys.readouterr().err
    assert main(["convert", path, "--layouts", "all", "--out", str(out)]) == 0
    assert {p.name for p in out.iterdir() if p.is_dir()} == set(KITTI_LAYOUTS) - {
        "object",
        "tracking",
    }


def test_a_folder_that_got_no_frame_can_be_used_with_other_flags(tmp_path):
    bag = add_camera(drive(), delay_ns=600_000_000)
    with pytest.raises(KittiCarlaError, match="no frame could be written"):
        Converted(bag, tmp_path)
    assert len(Converted(bag, tmp_path, left_topic="none").scans) == 3


def test_the_detector_finds_scans_that_have_no_labels(tmp_path):
    convert_bag(
        add_camera(drive()).write_mcap(tmp_path / "a.mcap"), tmp_path / "out", layouts="object"
    )
    assert len(find_samples(tmp_path / "out")) == 3
