import numpy as np
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import (
    EPOCH_NS,
    SWEEP_NS,
    T_BASE_LIDAR,
    Converted,
    T_room_base,
    add_sweep,
    drive,
    mounted,
    pose_times,
    rigid,
    sweep,
)
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.foreign.poses.tracks import PoseChain, TfEdge, Track

MIDDLE_NS = 49_750_000
inv = np.linalg.inv


def with_poses(publish, sweeps=3, times=None):
    bag = drive(sweeps, odometry=False)
    for elapsed_ns in times or pose_times(sweeps):
        publish(bag, EPOCH_NS + elapsed_ns, T_room_base(elapsed_ns))
    return bag


def through_a_moving_joint(bag, stamp_ns, T):
    T_footprint_base = rigid((0, 0, 0.3), (0, (stamp_ns - EPOCH_NS) / 1e8, 0))
    bag.tf(stamp_ns, "map", "start", rigid((5, 5, 0), (0, 0, 40)))
    bag.tf(stamp_ns, "start", "odom", rigid((1, 0, 0)))
    bag.tf(stamp_ns, "/odom", "/base_footprint", T @ inv(T_footprint_base))
    bag.tf(stamp_ns, "base_footprint", "base_link", T_footprint_base)


SOURCES = {
    "tf": (lambda bag, ns, T: bag.tf(ns, "odom", "base_link", T), {}),
    "tf chain": (through_a_moving_joint, {}),
    "tf chain, part": (through_a_moving_joint, {"world_frame": "odom"}),
    "tf inverted": (
        lambda bag, ns, T: bag.tf(ns, "base_link", "start", inv(T)),
        {"world_frame": "start"},
    ),
    "odometry of the lidar": (
        lambda bag, ns, T: bag.odometry(ns, T @ T_BASE_LIDAR, child="lidar"),
        {},
    ),
    "pose": (lambda bag, ns, T: bag.pose(ns, T), {}),
    "pose of the lidar": (
        lambda bag, ns, T: bag.pose(ns, T @ T_BASE_LIDAR),
        {"pose_frame": "lidar"},
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_pose_source_gives_flat_walls(name, tmp_path):
    publish, options = SOURCES[name]
    result = Converted(with_poses(publish), tmp_path, **options)
    assert len(result.scans) == 3 and result.wall_error_m(MIDDLE_NS) < 0.01


def test_header_time_counts_and_log_time_does_not(tmp_path):
    bag, rng = drive(), np.random.default_rng(0)
    bag.messages = [
        (topic, kind, int(rng.integers(10**9)) if topic == "/odom" else log_ns, data)
        for topic, kind, log_ns, data in bag.messages
    ]
    assert Converted(bag, tmp_path).wall_error_m(MIDDLE_NS) < 0.01


def test_a_mount_repeated_slowly_on_tf_is_fixed(tmp_path):
    bag = drive()
    bag.messages = [message for message in bag.messages if message[0] != "/tf_static"]
    for second in (5, 10):
        bag.tf(EPOCH_NS + second * 10**9, "base_link", "lidar", T_BASE_LIDAR)
    assert Converted(bag, tmp_path).wall_error_m(MIDDLE_NS) < 0.01


def test_a_localisers_jump_moves_the_pose_but_does_not_tear_the_scan(tmp_path):
    def publish(bag, stamp_ns, T):
        bag.tf(stamp_ns, "map", "odom", rigid((2 * (stamp_ns > EPOCH_NS + 120_000_000), 0, 0)))
        bag.tf(stamp_ns, "odom", "base_link", T)

    jumping, smooth = (
        Converted(with_poses(publish), tmp_path / "a"),
        Converted(drive(), tmp_path / "b"),
    )
    np.testing.assert_allclose(jumping.scans, smooth.scans, atol=1e-5)
    shift = jumping.T_first_lidar[1] - smooth.T_first_lidar[1]
    assert np.linalg.norm(shift) == pytest.approx(2)


def test_sweeps_in_a_hole_or_past_the_poses_are_dropped_and_listed(tmp_path):
    times = [t for t in pose_times(8) if t >= 10_000_000 and not 200_000_000 < t < 500_000_000]
    result = Converted(with_poses(Recording.odometry, 10, times), tmp_path)
    np.testing.assert_allclose(result.times, [0, 0.1, 0.5, 0.6, 0.7])
    assert [(g["stamp_ns"] - EPOCH_NS) // 10**8 for g in result.manifest["gaps"]] == [2, 3, 4, 8, 9]
    assert "cover 5 of 10 clouds" in result.plan
    assert result.wall_error_m(MIDDLE_NS) < 0.01


@pytest.mark.parametrize(
    ("publish", "said"),
    [
        (lambda bag, ns, T: None, "poses: none"),
        (lambda bag, ns, T: bag.odometry(ns - 10**12, T), "on another clock"),
        (lambda bag, ns, T: bag.odometry(ns, T, child="imu"), "links 'lidar' to 'imu'"),
        (lambda bag, ns, T: bag.tf(ns, "base_link", "wheel", T), "no moving transform leads"),
        (
            lambda bag, ns, T: bag.odometry(ns, np.c_[T[:, :3], [np.nan] * 4]),
            "37 unusable messages",
        ),
    ],
)
def test_without_usable_poses_it_converts_writes_none_and_says_why(publish, said, tmp_path):
    result = Converted(with_poses(publish), tmp_path)
    assert said in result.plan and "not de-skewed" in result.plan
    assert not list(result.root.rglob("poses*"))
    np.testing.assert_array_equal(result.scans[2][:, :3], sweep(2)[0].astype("f4"))


def test_a_named_source_that_is_unusable_is_refused(tmp_path):
    bag = with_poses(lambda bag, ns, T: bag.odometry(ns, T, child="imu"))
    with pytest.raises(KittiCarlaError, match="links 'lidar' to 'imu'"):
        Converted(bag, tmp_path, pose_topic="/odom")


def test_a_parked_robots_tf_still_gives_poses(tmp_path):
    bag = mounted(odometry=False)
    for elapsed_ns in pose_times(3):
        bag.tf(EPOCH_NS + elapsed_ns, "odom", "base_link", rigid())
    for index in range(3):
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(sweep(0)[0])))
    result = Converted(bag, tmp_path)
    np.testing.assert_allclose(result.T_first_lidar, [np.eye(4)] * 3, atol=1e-9)


def test_several_sources_are_listed_with_the_flag(tmp_path):
    bag = with_poses(lambda bag, ns, T: (bag.odometry(ns, T), bag.tf(ns, "odom", "base_link", T)))
    assert "also usable, with --pose-topic: '/tf'" in Converted(bag, tmp_path / "one").plan
    for elapsed_ns in pose_times(3):
        bag.odometry(EPOCH_NS + elapsed_ns, T_room_base(elapsed_ns), "/wheels")
    with pytest.raises(KittiCarlaError, match=r"'/odom', '/wheels', '/tf'.*--pose-topic"):
        Converted(bag, tmp_path / "two")
    assert Converted(bag, tmp_path / "two", pose_topic="tf").wall_error_m(MIDDLE_NS) < 0.01


def test_too_many_frames_are_refused(tmp_path):
    bag = Recording()
    add_sweep(bag, 0)
    bag.tf(1, "map", "tag_____", rigid())
    topic, kind, _, data = bag.messages.pop()
    bag.messages += [(topic, kind, 1, data.replace(b"_____", b"%05d" % n)) for n in range(2001)]
    with pytest.raises(KittiCarlaError, match="more than 2000 pairs of frames"):
        Converted(bag, tmp_path)


@pytest.mark.parametrize("seed", range(25))
def test_interpolation_agrees_with_slerp_and_stops_near_the_ends(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 30))
    elapsed_ns = np.cumsum(rng.integers(1_000_000, 200_000_000, count))
    rotations, positions = (
        Rotation.from_quat(rng.normal(size=(count, 4))),
        rng.normal(0, 1e3, (count, 3)),
    )
    either_sign = rotations.as_quat() * rng.choice([-1, 1], (count, 1))
    track = Track(EPOCH_NS + elapsed_ns, np.c_[positions, either_sign])
    motion = PoseChain([TfEdge(track, np.eye(4))], np.eye(4))
    wanted_ns = np.sort(
        np.r_[rng.integers(elapsed_ns[0], elapsed_ns[-1], 20), rng.choice(elapsed_ns)]
    )
    start_ns, inside_ns, end_ns = (EPOCH_NS + int(wanted_ns[k]) for k in (0, 10, -1))
    poses = motion.trajectory(start_ns, end_ns, inside_ns).at(EPOCH_NS + wanted_ns)
    expected = Slerp(elapsed_ns, rotations)(wanted_ns).as_matrix()
    np.testing.assert_allclose(poses[:, :3, :3], expected, atol=1e-9)
    for axis in range(3):
        along = np.interp(wanted_ns, elapsed_ns, positions[:, axis])
        np.testing.assert_allclose(poses[:, axis, 3], along, atol=1e-8)
    first_ns, last_ns = EPOCH_NS + elapsed_ns[[0, -1]]
    assert motion.trajectory(first_ns - 20_000_001, end_ns, inside_ns) is None
    assert motion.trajectory(start_ns, last_ns + 20_000_001, inside_ns) is None
