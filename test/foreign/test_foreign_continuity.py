"""Poses are continuous or they are a gap; TF follows tf2; and the scans test the lever arm."""

import re

import numpy as np
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import (
    EPOCH_NS,
    MANY_BEAMS,
    SWEEP_NS,
    T_BASE_LEFT,
    T_BASE_LIDAR,
    Converted,
    T_room_base,
    add_camera,
    dense_drive,
    drive,
    in_room,
    pose_times,
    rigid,
    sweep,
)
from scipy.spatial.transform import Rotation

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.core.jumps import find_jumps

inv = np.linalg.inv
MIDDLE_NS = 49_750_000


def posed(bag, sweeps, change, publish=Recording.odometry):
    """The bag with other poses. `change` takes the true pose and its time."""
    bag.messages = [message for message in bag.messages if message[0] != "/odom"]
    for elapsed_ns in pose_times(sweeps):
        publish(bag, EPOCH_NS + elapsed_ns, change(T_room_base(elapsed_ns), elapsed_ns))
    return bag


def on_tf(bag, stamp_ns, T):
    bag.tf(stamp_ns, "odom", "base_link", T)


def problems(result):
    return [f.text for log in check_folder(result.root).logs for f in log.problems]


def rows_of(T):
    return np.c_[T[:, :3, 3], Rotation.from_matrix(T[:, :3, :3]).as_quat()]


JUMPS = {
    "reset": inv(T_room_base(450_000_000)),
    "sideways": rigid((0, 0.1, 0)),
    "up": rigid((0, 0, 0.1)),
    "heading": rigid(rpy_deg=(0, 0, 2)),
}


@pytest.mark.parametrize("publish", [Recording.odometry, on_tf])
@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_costs_its_own_sweep_and_tears_no_other(name, publish, tmp_path):
    bag = posed(drive(9), 9, lambda T, ns: JUMPS[name] @ T if ns >= 450_000_000 else T, publish)
    result = Converted(bag, tmp_path)
    assert result.reasons == ["the poses jump during the sweep"]
    assert "warning: its poses jump 1 time(s)" in result.plan and "at 0.45 s" in result.plan
    T = T_room_base(MIDDLE_NS + SWEEP_NS * np.r_[0:4, 5:9]) @ T_BASE_LIDAR
    assert result.wall_error_m(MIDDLE_NS, list(inv(T[0]) @ T)) < 0.01
    assert any("1 jump" in text for text in problems(result)) == (name == "reset")


def test_a_jump_at_the_end_is_not_extrapolated(tmp_path):
    bag = drive(3, odometry=False)
    for elapsed_ns in range(-30_000_000, 290_000_001, 10_000_000):
        wrong = rigid((0, 3 * (elapsed_ns == 290_000_000), 0))
        bag.odometry(EPOCH_NS + elapsed_ns, wrong @ T_room_base(elapsed_ns))
    result = Converted(bag, tmp_path)
    assert len(result.scans) == 2 and result.wall_error_m(MIDDLE_NS) < 0.01


@pytest.mark.parametrize("every", [1, 2, 3, 7])
@pytest.mark.parametrize("apart", [rigid((0, 0.12, 0)), rigid((1, 0, 0)), rigid(rpy_deg=(0, 0, 2))])
def test_two_publishers_lose_to_any_other_source_or_stop_it(apart, every, tmp_path):
    bag = posed(drive(6), 6, lambda T, ns: T, on_tf)
    for elapsed_ns in np.array(pose_times(6))[::every] + 3_000_000:
        on_tf(bag, EPOCH_NS + elapsed_ns, T_room_base(elapsed_ns) @ apart)
    for flags in ({}, {"pose_topic": "/tf"}):
        with pytest.raises(KittiCarlaError, match="two nodes publish them"):
            Converted(bag, tmp_path, **flags)
    for elapsed_ns in pose_times(6):
        bag.pose(EPOCH_NS + elapsed_ns, T_room_base(elapsed_ns))
    assert Converted(bag, tmp_path).wall_error_m(MIDDLE_NS) < 0.01


def test_two_localisers_are_found_above_odom(tmp_path):
    bag = posed(drive(6), 6, lambda T, ns: T, on_tf)
    for index, elapsed_ns in enumerate(pose_times(6)):
        bag.tf(EPOCH_NS + elapsed_ns, "map", "odom", rigid((index % 2, 0, 0)))
    with pytest.raises(KittiCarlaError, match="two nodes publish them"):
        Converted(bag, tmp_path)
    assert Converted(bag, tmp_path, world_frame="odom").wall_error_m(MIDDLE_NS) < 0.01


@pytest.mark.parametrize("rate_hz", [1, 10, 50, 400])
@pytest.mark.parametrize("noise_m, jitter_s", [(0, 0), (0.03, 0), (0.5, 0), (0, 0.002)])
def test_hard_driving_noise_and_jitter_are_no_jumps(rate_hz, noise_m, jitter_s):
    random, times_s = np.random.default_rng(0), np.arange(2000) / rate_hz
    T = T_room_base((times_s + 0.5 * np.sin(times_s)) * 1e9 * 0.7)  # up to 9 m/s² sideways
    T[:, :3, 3] += random.normal(0, noise_m, (2000, 3))
    stamps_s = np.sort(times_s + random.uniform(-jitter_s, jitter_s, 2000))
    assert not len(find_jumps(np.rint(stamps_s * 1e9).astype(int), rows_of(T)).steps)


@pytest.mark.parametrize("sequence", ["00", "04", "07", "09"])
def test_kittis_own_poses_have_no_jump_that_check_reports(sequence, data_dir):
    T = np.loadtxt(data_dir / f"kitti_odometry/poses/{sequence}.txt").reshape(-1, 3, 4)
    times_s = np.loadtxt(data_dir / f"kitti_odometry/sequences/{sequence}/times.txt")
    assert not len(find_jumps((times_s * 1e9).astype(int), rows_of(T), 0.5, 3).steps)


NOMINAL, HOUSING = rigid((1, 0, 1), (-90, 0, -90)), rigid((1, 0, 1.2), (0, 0, 5))


@pytest.mark.parametrize(
    "topics", [("/tf_static",) * 2, ("/tf_static", "/tf"), ("/tf", "/tf_static")]
)
@pytest.mark.parametrize("parent", ["housing", "base_link", "lidar"])
def test_the_later_mount_of_a_frame_stands(parent, topics, tmp_path):
    bag = add_camera(drive(), T_base_camera=None)
    bag.static("base_link", "housing", HOUSING)
    T_base_parent = {"housing": HOUSING, "base_link": np.eye(4), "lidar": T_BASE_LIDAR}[parent]
    for stamp_ns in (2, 3):
        bag.tf(stamp_ns, "base_link", "left_optical", NOMINAL, topics[0])
    bag.tf(4, parent, "left_optical", inv(T_base_parent) @ T_BASE_LEFT, topics[1])
    result = Converted(bag, tmp_path)
    np.testing.assert_allclose(result.Tr, inv(T_BASE_LEFT) @ T_BASE_LIDAR, atol=1e-6)
    assert "warning" in result.plan


def test_a_camera_that_is_moved_onto_a_gimbal_loses_its_mount(tmp_path):
    bag = add_camera(drive())
    for elapsed_ns in pose_times(3):
        T = T_BASE_LEFT @ rigid(rpy_deg=(0, elapsed_ns / 1e8, 0))
        bag.tf(EPOCH_NS + elapsed_ns, "base_link", "left_optical", T)
    with pytest.raises(KittiCarlaError, match="no fixed transform"):
        Converted(bag, tmp_path)


def test_links_that_agree_and_an_estimators_link_get_no_warning(tmp_path):
    bag = add_camera(drive())
    bag.tf(2, "lidar", "left_optical", inv(T_BASE_LIDAR) @ T_BASE_LEFT, "/tf_static")
    for elapsed_ns in pose_times(3):
        for world in ("map", "slam"):
            bag.tf(EPOCH_NS + elapsed_ns, world, "lidar", T_room_base(elapsed_ns) @ T_BASE_LIDAR)
    result = Converted(bag, tmp_path)
    assert "warning" not in result.plan and result.wall_error_m(50_000_000) < 1e-3


@pytest.mark.parametrize("publish", [Recording.odometry, on_tf])
@pytest.mark.parametrize("mount", [rigid((0.8, 0, 1.5)), rigid((0.3, 0.2, 1), (0, 2, 1))])
def test_the_lidars_pose_under_the_bases_name_is_put_right(mount, publish, tmp_path):
    """The base is renamed to a frame behind the LiDAR, with nearly its axes."""
    bag = posed(dense_drive(10), 10, lambda T, ns: T @ T_BASE_LIDAR, publish)
    bag.messages = [message for message in bag.messages if message[0] != "/tf_static"]
    bag.static("base_link", "lidar", mount)
    result = Converted(bag, tmp_path)
    assert "the poses are those of 'lidar'" in result.plan
    assert result.wall_error_m(MIDDLE_NS + 50_000) < 0.002


def test_the_pose_of_another_mounted_frame_is_put_right(tmp_path):
    bag = posed(dense_drive(10), 10, lambda T, ns: T @ rigid((1.3, 0, 0.5)))
    bag.static("base_link", "antenna", rigid((1.3, 0, 0.5), (0, 0, 90)))
    result = Converted(bag, tmp_path)
    assert "those of 'antenna'" in result.plan and result.wall_error_m(MIDDLE_NS + 50_000) < 0.002


@pytest.mark.parametrize("ahead_m", [-1.0, 1.4])
def test_any_other_lever_arm_is_measured_and_stops_it(ahead_m, tmp_path):
    bag = posed(dense_drive(10), 10, lambda T, ns: T @ rigid((ahead_m, 0, 0)))
    with pytest.raises(KittiCarlaError, match="as if the LiDAR were at") as refusal:
        Converted(bag, tmp_path)
    arm_m = np.array(re.search(r"were at \((.*?)\)", str(refusal.value))[1].split(","), float)
    np.testing.assert_allclose(arm_m, -ahead_m * T_BASE_LIDAR[0, :3], atol=0.25)
    named = Converted(bag, tmp_path, pose_topic="/odom")
    assert "warning: in turns" in named.plan
    assert any("as if the LiDAR were at" in text for text in problems(named))


@pytest.mark.parametrize("scale", [1, 0.97, 1.03])
@pytest.mark.parametrize("clouds", ["timed", "untimed", "deskewed"])
def test_sound_odometry_shows_no_lever_arm(clouds, scale, tmp_path):
    bag = dense_drive(10, deskewed=clouds == "deskewed", noise_m=0.02)
    bag = posed(bag, 10, lambda T, ns: T @ rigid(T[:3, :3].T @ T[:3, 3] * (scale - 1)))
    result = Converted(bag, tmp_path, time_field="none" if clouds == "untimed" else None)
    assert "warning" not in result.plan and not problems(result)


@pytest.mark.parametrize("noise_m", [0, 0.02])
@pytest.mark.parametrize(
    "to_ns, instant", [(0, "stamp"), (49_800_000, "middle"), (99_600_000, "end")]
)
def test_the_beams_show_the_instant_of_deskewed_clouds(to_ns, instant, noise_m, tmp_path):
    result = Converted(dense_drive(6, True, noise_m, to_ns), tmp_path)
    assert f"de-skewed to their {instant}s already" in result.plan
    assert result.wall_error_m(MIDDLE_NS + 50_000) < 0.001 + 5 * noise_m


def test_clouds_in_a_far_world_frame_are_no_scans(tmp_path):
    bag = Recording()
    for index in range(3):
        points = in_room(index)[0] + (1200, 300, 0)
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(points)), frame="site")
    with pytest.raises(KittiCarlaError, match=r"12\d\d m from the origin of 'site'"):
        Converted(bag, tmp_path)
    assert "written as they are" in Converted(bag, tmp_path, pose_topic="none").plan


def test_a_lidar_high_above_the_ground_is_no_world_frame(tmp_path):
    bag, across = Recording(), np.random.default_rng(0).uniform(-60, 60, (500, 2))
    bag.cloud(EPOCH_NS, packed(xyz(np.c_[np.full(500, 100), across])))
    assert len(Converted(bag, tmp_path).scans) == 1


def two_lidars(late_ns, timed=True, rear_frame="lidar", halves=True, lost=()):
    bag = drive(9)
    bag.messages = [message for message in bag.messages if message[0] != "/points"]
    for index in range(8):
        for sensor, (delay_ns, frame) in enumerate(((0, "lidar"), (late_ns, rear_frame))):
            points, offsets_ns = sweep(index + delay_ns / SWEEP_NS, 100, MANY_BEAMS)
            # Each sees one half, with times that run over the whole period.
            seen = slice(None)
            if halves:
                seen = (points[:, 0] > 0) if sensor else (points[:, 0] < 0)
                seen |= (offsets_ns == 0) | (offsets_ns == offsets_ns.max())
            times = {"t": offsets_ns[seen].round().astype("u4")} if timed else {}
            if (index, sensor) not in lost:
                stamp_ns = EPOCH_NS + index * SWEEP_NS + delay_ns
                bag.cloud(stamp_ns, packed(xyz(points[seen]) | times), frame=frame)
    return bag


@pytest.mark.parametrize("late_ns, halves", [(0, True), (13e6, True), (50e6, True), (13e6, False)])
def test_two_lidars_on_one_topic_are_merged_only_when_asked(late_ns, halves, tmp_path):
    bag = two_lidars(int(late_ns), halves=halves)
    with pytest.raises(KittiCarlaError, match=r"mixes 2 sensors.*--merge-lidars"):
        Converted(bag, tmp_path)
    result = Converted(bag, tmp_path, merge_lidars=True)
    np.testing.assert_allclose(result.times, np.arange(8) / 10)
    assert result.wall_error_m((99_000_000 + late_ns) / 2) < 0.01


def test_a_merged_sweep_that_lacks_one_lidar_is_dropped(tmp_path):
    result = Converted(two_lidars(13_000_000, lost=[(7, 1)]), tmp_path, merge_lidars=True)
    assert len(result.scans) == 7 and "LiDARs is missing" in result.reasons[0]


def test_two_lidars_without_point_times_are_found_too(tmp_path):
    with pytest.raises(KittiCarlaError, match="mixes 2 sensors"):
        Converted(two_lidars(13_000_000, timed=False), tmp_path)


@pytest.mark.parametrize("late_ns", [0, 13_000_000])
def test_a_second_frame_on_the_topic_is_left_out(late_ns, tmp_path):
    result = Converted(two_lidars(late_ns, rear_frame="rear", halves=False), tmp_path)
    assert "those in 'rear' are left out" in result.plan and not result.reasons
    assert len(result.scans) == 8 and result.wall_error_m(49_500_000) < 0.01


def test_doubled_clouds_are_one_lidars(tmp_path):
    bag = drive(8)
    bag.messages += [message for message in bag.messages if message[0] == "/points"]
    assert len(Converted(bag, tmp_path).scans) == 8
