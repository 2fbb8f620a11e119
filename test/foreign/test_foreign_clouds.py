import numpy as np
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import EPOCH_NS, SWEEP_NS, Converted, add_sweep, cast, drive, mounted, sweep
from hypothesis import given, settings
from hypothesis import strategies as st

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.foreign.lidar.fragments import CloudFragment
from kitti_carla_ros.foreign.lidar.messages import read_cloud
from kitti_carla_ros.foreign.lidar.turns import Spin, whole_turns
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.source import open_foreign

LAST_NS = 99_500_000  # a sweep's last column
MIDDLE_NS = LAST_NS // 2
HOUR_NS = 3600 * 10**9

# The header's place in the sweep; the fields, from each point's offset and clock time; the plan.
CONVENTIONS = {
    "velodyne start": (0, lambda t, c: {"time": (t / 1e9).astype("f4")}, "in s, relative"),
    "velodyne end": (
        LAST_NS,
        lambda t, c: {"time": ((t - LAST_NS) / 1e9).astype("f4")},
        "in s, relative",
    ),
    "centred": (MIDDLE_NS, lambda t, c: {"time": (t - MIDDLE_NS).astype("i4")}, "in ns, relative"),
    "milliseconds": (0, lambda t, c: {"time": (t / 1e6).astype("f4")}, "in ms, relative"),
    "microseconds": (0, lambda t, c: {"time": (t / 1e3).astype("f4")}, "in us, relative"),
    "ouster": (0, lambda t, c: {"t": t.astype("u4")}, "in ns, relative"),
    "autoware": (0, lambda t, c: {"time_stamp": t.astype("u4")}, "in ns, relative"),
    "aeva": (0, lambda t, c: {"time_offset_ns": t.astype("i4")}, "in ns, relative"),
    "livox offset": (
        0,
        lambda t, c: {"tag": t.astype("u1"), "offset_time": t.astype("u4")},
        "'offset_time' in ns",
    ),
    "livox absolute": (0, lambda t, c: {"timestamp": c.astype("f8")}, "in ns, absolute"),
    "hesai": (0, lambda t, c: {"timestamp": c / 1e9}, "in s, absolute"),
    "robosense end": (LAST_NS, lambda t, c: {"timestamp": c / 1e9}, "in s, absolute"),
    "stamped on arrival": (130_000_000, lambda t, c: {"timestamp": c / 1e9}, "in s, absolute"),
    "absolute microseconds": (
        0,
        lambda t, c: {"timestamp": (c // 1000).astype("u8")},
        "in us, absolute",
    ),
    "luminar bytes": (
        0,
        lambda t, c: {"timestamp": c.view("u1").reshape(-1, 8)},
        "in ns, absolute",
    ),
    "integer as float64": (0, lambda t, c: {"timestamp": c.view("f8")}, "in ns, absolute"),
    "two fields": (
        0,
        lambda t, c: {"time_sec": (c // 10**9).astype("u4"), "time_nsec": (c % 10**9).astype("u4")},
        "'time_sec', 'time_nsec' in ns, absolute",
    ),
    "two fields, camel": (
        LAST_NS,
        lambda t, c: {
            "timestampUsec": (c % 10**9 // 1000).astype("u4"),
            "timestampSec": (c // 10**9).astype("u4"),
        },
        "in us, absolute",
    ),
    "two halves": (
        0,
        lambda t, c: {"time_low": c.astype("u4"), "time_high": (c >> 32).astype("u4")},
        "in ns, absolute",
    ),
    "own clock": (
        0,
        lambda t, c: {"timestamp": (c - 1000 * HOUR_NS) / 1e9},
        "clock mismatch: point times are -3600000.000 s",
    ),
    "atomic time": (
        0,
        lambda t, c: {"timestamp": c / 1e9 + 37},
        "clock mismatch: point times are +37.000 s",
    ),
    "past the hour": (
        0,
        lambda t, c: {"time": (c % HOUR_NS // 1000).astype("u4")},
        "clock mismatch",
    ),
}


def timed_drive(header_ns, fields, epoch_ns=EPOCH_NS, delay_ns=0):
    bag = mounted(epoch_ns=epoch_ns)
    for index in range(3):
        points, offsets_ns = sweep(index)
        start_ns = epoch_ns + index * SWEEP_NS
        cloud = packed(xyz(points) | fields(offsets_ns, start_ns + offsets_ns))
        bag.cloud(start_ns + header_ns, cloud, log_ns=start_ns + header_ns + delay_ns)
    return bag


def frames_of(bag, tmp_path, **choices):
    return list(
        open_foreign(
            open_bag(bag.write_mcap(tmp_path / "in.mcap")), ImportOptions(**choices)
        ).frames
    )


@pytest.mark.parametrize("name", CONVENTIONS)
def test_walls_are_flat_in_every_time_convention(name, tmp_path):
    header_ns, fields, said = CONVENTIONS[name]
    result = Converted(timed_drive(header_ns, fields), tmp_path)
    assert said in result.plan
    assert [len(scan) for scan in result.scans] == [800] * 3
    assert result.wall_error_m(MIDDLE_NS) < 0.01


def test_walls_bend_without_point_times_and_the_plan_says_so(tmp_path):
    result = Converted(drive(), tmp_path, time_field="none")
    assert result.wall_error_m(0) > 0.5
    assert "not de-skewed" in result.plan and not result.manifest["deskewed"]


def test_start_and_end_stamped_copies_deskew_alike(tmp_path):
    start = Converted(timed_drive(*CONVENTIONS["velodyne start"][:2]), tmp_path / "start")
    end = Converted(timed_drive(*CONVENTIONS["velodyne end"][:2]), tmp_path / "end")
    np.testing.assert_allclose(start.scans, end.scans, atol=1e-5)


def test_absolute_times_on_a_clock_that_starts_at_zero(tmp_path):
    result = Converted(timed_drive(*CONVENTIONS["hesai"][:2], epoch_ns=0), tmp_path)
    assert result.wall_error_m(MIDDLE_NS) < 0.01


def test_an_end_stamp_with_rising_offsets_is_suspected_and_can_be_stated(tmp_path):
    bag = timed_drive(LAST_NS, CONVENTIONS["ouster"][1], delay_ns=2_000_000)
    assert "pass --stamp-at end" in Converted(bag, tmp_path / "guessed").plan
    assert Converted(bag, tmp_path / "told", stamp_at="end").wall_error_m(MIDDLE_NS) < 0.01


def test_field_and_unit_can_be_overridden(tmp_path):
    bag = timed_drive(0, lambda t, c: {"curvature": (t / 1e6).astype("f4")})
    assert Converted(bag, tmp_path, time_field="curvature").wall_error_m(MIDDLE_NS) < 0.01
    stamps_ns = (
        frames_of(bag, tmp_path, time_field="curvature", time_unit="us")[0]
        .sweeps["velodyne"]
        .stamps_ns
    )
    assert stamps_ns[-1] - stamps_ns[0] == pytest.approx(LAST_NS / 1000, abs=1000)
    with pytest.raises(KittiCarlaError, match=r"would make a sweep last 99\.5 s"):
        frames_of(bag, tmp_path, time_field="curvature", time_unit="s")
    with pytest.raises(KittiCarlaError, match="one or two of 'x', 'y', 'z', 'curvature'"):
        frames_of(bag, tmp_path, time_field="when")


def test_two_fields_can_be_named(tmp_path):
    bag = timed_drive(
        0, lambda t, c: {"a": (c // 10**9).astype("u4"), "b": (c % 10**9 // 1000).astype("u4")}
    )
    assert Converted(bag, tmp_path, time_field="a,b", time_unit="us").wall_error_m(MIDDLE_NS) < 0.01


@pytest.mark.parametrize(
    ("values", "said"),
    [(lambda t: t * 0.0, "does not vary"), (lambda t: t / LAST_NS, "fits a sweep in no unit")],
)
def test_a_time_field_that_makes_no_sense_is_not_used(values, said, tmp_path):
    result = Converted(timed_drive(0, lambda t, c: {"time": values(t)}), tmp_path)
    assert said in result.plan
    np.testing.assert_array_equal(result.scans[1][:, :3], sweep(1)[0].astype("f4"))


def test_absolute_float64_times_keep_their_microseconds(tmp_path):
    bag, offsets_ns = Recording(), np.arange(800) * 123_000
    bag.cloud(EPOCH_NS, packed(xyz(sweep(0)[0]) | {"timestamp": (EPOCH_NS + offsets_ns) / 1e9}))
    made = frames_of(bag, tmp_path)[0].sweeps["velodyne"]
    np.testing.assert_array_equal(made.stamps_ns[made.instant], EPOCH_NS + offsets_ns)


def test_a_cloud_whose_clock_jumps_is_dropped_and_listed(tmp_path):
    def fields(t, c):
        return {"timestamp": c / 1e9 + 37 * (c[0] > EPOCH_NS + SWEEP_NS)}

    result = Converted(timed_drive(0, fields), tmp_path)
    assert result.reasons == ["the cloud's point times are far from its stamp"]


@pytest.mark.parametrize("ros1", [True, False])
def test_livox_messages_are_deskewed(ros1, tmp_path):
    bag = mounted(ros1=ros1)
    for index in range(3):
        bag.livox(EPOCH_NS + index * SWEEP_NS, *sweep(index))
    bag.livox(EPOCH_NS + 3 * SWEEP_NS, [], [])
    result = Converted(bag, tmp_path)
    assert result.wall_error_m(MIDDLE_NS) < 0.01
    assert result.reasons == ["the sweep holds no point"]
    np.testing.assert_allclose(result.scans[0][:, 3], 0.2)


def test_a_solid_state_sensor_gets_no_times_from_azimuth_and_is_not_joined(tmp_path):
    bag, rng, clouds = mounted(12), np.random.default_rng(3), []
    for index in range(12):
        clouds.append(cast(rng.uniform(-0.6, 0.6, 50), np.full(50, index * SWEEP_NS))[0])
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(clouds[-1])))
    result = Converted(bag, tmp_path)
    assert "point times: none" in result.plan and "not de-skewed" in result.plan
    np.testing.assert_array_equal(np.array(result.scans)[..., :3], np.array(clouds, "f4"))


def test_an_empty_sector_that_turns_with_the_robot_makes_no_fragments(tmp_path):
    bag = Recording()
    for index in range(12):
        azimuth = np.linspace(0, 1.5 * np.pi, 50) + 0.05 * index
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(cast(azimuth, np.zeros(50))[0])))
    result = Converted(bag, tmp_path)
    assert len(result.scans) == 12 and "spanning 270 degrees" in result.plan


def test_the_old_point_cloud_message_converts(tmp_path):
    bag = Recording(ros1=True)
    points = [bag.make("geometry_msgs/Point32", 1.0, 2.0, 3.0)]
    channels = [bag.make("sensor_msgs/ChannelFloat32", "intensity", np.array([0.5], "f4"))]
    bag.add(
        "/points", 1, bag.make("sensor_msgs/PointCloud", bag.header(1, "lidar"), points, channels)
    )
    assert Converted(bag, tmp_path).scans[0].tolist() == [[1, 2, 3, 0.5]]


def fragment(index, step_ns, direction=-1, timed=False):
    """As CARLA casts it: one tick's share of the turn, all from one pose."""
    phase_ns = np.arange(index * step_ns, (index + 1) * step_ns, 250_000)
    elapsed_ns = phase_ns if timed else np.full(len(phase_ns), index * step_ns)
    points, elapsed_ns = cast(direction * 2 * np.pi * phase_ns / SWEEP_NS, elapsed_ns)
    times = {"t": (elapsed_ns - index * step_ns).astype("u4")} if timed else {}
    return packed(xyz(points) | times)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(("step_ms", "direction"), [(1, -1), (10, 1), (50, -1), (30, -1), (60, 1)])
def test_fragments_become_whole_sweeps_with_point_times(step_ms, direction, timed, tmp_path):
    bag, step_ns = mounted(), step_ms * 10**6
    for index in range(300 // step_ms):
        bag.cloud(EPOCH_NS + index * step_ns, fragment(index, step_ns, direction, timed))
    result = Converted(bag, tmp_path)
    assert f"joined from {100 / step_ms:.3g} fragments" in result.plan
    assert [len(scan) for scan in result.scans] == [1600] * 3 and not result.reasons
    first_ns = frames_of(bag, tmp_path)[0].stamp_ns - EPOCH_NS
    assert result.wall_error_m(first_ns) < 0.01


def test_fragments_lost_doubled_reordered_or_empty(tmp_path):
    bag, step_ns = mounted(6), 10**7
    for index in [*range(13), *range(14, 25), 24, *range(25, 55)]:
        points = fragment(index, step_ns)[: 0 if index == 44 else None]
        late_ns = 55_000_000 * (index == 33)
        bag.cloud(EPOCH_NS + index * step_ns, points, log_ns=EPOCH_NS + index * step_ns + late_ns)
    result = Converted(bag, tmp_path)
    assert [len(scan) for scan in result.scans] == [1600, 1600, 1600, 1440]
    assert result.reasons == [
        "a fragment of the sweep is missing",
        "the cloud repeats a stamp",
        "the bag ends before the sweep does",
    ]
    assert result.wall_error_m(45_000_000) < 0.01


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(2, 9), st.sampled_from([-1, 1]), st.floats(0, 1), st.sets(st.integers(1, 40)))
def test_a_sweep_is_whole_or_listed_whatever_is_lost(per_turn, direction, seam, lost):
    count, pieces = 5 * per_turn, []
    lost = {index for index in lost if index < count - 1}
    for index in sorted(set(range(count)) - lost):
        azimuth = 2 * np.pi * direction * (seam + (index + np.arange(90) / 90) / per_turn)
        points = np.c_[np.cos(azimuth), np.sin(azimuth), np.zeros(90)].astype("f4")
        pieces.append(
            CloudFragment(index, index, index, points, np.zeros(90), np.full(90, index), None)
        )
    turns = list(whole_turns(pieces, Spin(1, 1 / per_turn, direction)))
    wanted = [list(range(k, k + per_turn)) for k in range(0, count, per_turn)]
    assert [None if isinstance(t, Gap) else [p.stamp_ns for p in t] for t in turns] == [
        None if lost & set(indices) else indices for indices in wanted
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_point_layout_reads_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows, columns, order = int(rng.integers(1, 5)), int(rng.integers(1, 30)), rng.choice(["<", ">"])
    kinds = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
    names = list(rng.permutation(["x", "y", "z", "intensity", "other", "more"]))
    formats = [
        np.dtype(order + rng.choice(kinds[6:] if name in "xyz" else kinds)) for name in names
    ]
    ends = np.cumsum([kind.itemsize + rng.integers(0, 4) for kind in formats])
    offsets = [int(end - kind.itemsize) for end, kind in zip(ends, formats, strict=True)]
    layout = {
        "names": names,
        "formats": formats,
        "offsets": offsets,
        "itemsize": ends[-1] + rng.integers(0, 9),
    }
    points = np.zeros(rows * columns, layout)
    for name in names:
        points[name] = rng.uniform(1, 100, len(points))
    fate = rng.choice(["real", "zero", "nan", "inf"], len(points), p=[0.7, 0.1, 0.1, 0.1])
    for axis in "xyz":
        points[axis][fate == "zero"] = 0
    points["y"][fate == "nan"], points["z"][fate == "inf"] = np.nan, -np.inf
    recording = Recording(ros1=seed % 2 == 0)
    recording.cloud(EPOCH_NS, points, rows=rows, row_padding=int(rng.integers(0, 2) * 7))
    bag = open_bag(recording.write_mcap(tmp_path / "in.mcap"))
    cloud = read_cloud(bag, next(bag.messages(["/points"])))
    expected = np.stack([points[axis] for axis in "xyz"], axis=1).astype("f4")
    np.testing.assert_array_equal(cloud.returns()[0], expected[fate == "real"])
    np.testing.assert_array_equal(cloud.column("intensity"), points["intensity"])


@pytest.mark.parametrize(
    ("kind", "early", "late", "options", "expected"),
    [
        ("f4", 0.25, 0.5, {}, (0.25, 0.5)),
        ("u1", 1, 51, {}, (1 / 255, 0.2)),
        ("u2", 100, 4000, {}, (0.025, 1)),
        ("f4", -20, 5, {}, (0, 1)),
        ("f4", np.nan, 0.5, {}, (0, 0.5)),
        ("u2", 100, 4000, {"intensity_max": 1000}, (0.1, 1)),
    ],
)
def test_intensity_has_one_scale_for_the_whole_bag(kind, early, late, options, expected, tmp_path):
    bag = Recording()
    for index, value in enumerate([early] * 11 + [late]):
        columns = xyz([[1, 2, 3]]) | {"intensity": np.array([value], kind)}
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(columns))
    scans = Converted(bag, tmp_path, **options).scans
    assert (scans[0][0, 3], scans[-1][0, 3]) == pytest.approx(expected)


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 1, 3]])
def test_the_top_ring_comes_first_however_the_maker_counts(numbers, tmp_path):
    bag = Recording()
    bag.cloud(EPOCH_NS, packed(xyz(sweep(0)[0]) | {"ring": np.tile(numbers, 200).astype("u2")}))
    x, y, z, _ = Converted(bag, tmp_path).scans[0].T
    elevation_deg = np.degrees(np.arctan2(z, np.hypot(x, y)))
    np.testing.assert_allclose(elevation_deg, np.repeat([10, 3, -4, -12], 200), atol=1e-3)


def test_every_cloud_is_a_sample_or_a_gap_with_its_reason(tmp_path):
    bag = mounted(12)
    for index in (0, 2, 2, 3, 4, 5, 6, 7, 8, 9):
        add_sweep(bag, index, **{4: {"frame": "other"}, 6: {"width": 9999}}.get(index, {}))
    add_sweep(bag, 1, log_ns=EPOCH_NS + 250_000_000)
    add_sweep(bag, -1, log_ns=EPOCH_NS + 10**9)
    frames = frames_of(bag, tmp_path)
    kept = [(f.stamp_ns - EPOCH_NS) // SWEEP_NS for f in frames if isinstance(f, Sample)]
    assert kept == [0, 1, 2, 3, 5, 7, 8, 9]
    reasons = " ".join(f.reason for f in frames if isinstance(f, Gap))
    assert len(frames) == 12
    for words in ("repeats a stamp", "another frame", "has only 12800 bytes", "back in time"):
        assert reasons.count(words) == 1


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"width": 2**31, "height": 2**31}, "over the limit of 5,000,000"),
        ({"point_step": 8}, "'z' lies outside its point"),
        ({"fields": []}, "no x, y and z"),
        ({"width": 0}, "every cloud is empty"),
    ],
)
def test_a_bag_of_unusable_clouds_is_refused(changes, reason, tmp_path):
    bag = Recording()
    add_sweep(bag, 0, **changes)
    with pytest.raises(KittiCarlaError, match=reason):
        Converted(bag, tmp_path)
    assert not (tmp_path / "out").exists()
