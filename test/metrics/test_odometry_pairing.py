"""Clocks, bodies, origins and partial runs, on a drive that is known in closed form."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, invert, pose_matrix, quat_xyzw_of
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.metrics.odometry_evaluation import Stated, pair_with_recording
from kitti_carla_ros.metrics.odometry_mismatch import clock_offset_s
from kitti_carla_ros.metrics.odometry_pairing import Truth, paired
from kitti_carla_ros.metrics.odometry_plot import has_y_down, odometry_figure
from kitti_carla_ros.metrics.odometry_table import score
from kitti_carla_ros.metrics.trajectory_files import TrajectoryFile

ELSEWHERE = pose_matrix((200, -130, 2), Rotation.from_euler("xyz", (0.1, 0.2, 2)).as_quat())
FRAMES_S = 1.05 + np.arange(600) / 10
ENDS_S = FRAMES_S + 0.0499
MOUNTS = {
    "base_link": np.eye(4),
    "top": pose_matrix((1.2, 0, 1.8)),
    "camera_0": pose_matrix((1.5, 0.3, 1.6)) @ T_BODY_OPTICAL,
}


def winding(times_s):
    """About 10 m/s along a road that bends, at a speed that varies."""
    x = 10 * times_s + 8 * np.sin(times_s / 3) + 3 * np.sin(times_s / 1.3)
    y, slope = 15 * np.sin(x / 40) + 4 * np.sin(x / 17), 0.375 * np.cos(x / 40)
    heading = np.arctan(slope + 4 / 17 * np.cos(x / 17))
    return pose_matrix(np.c_[x, y, 0 * x], Rotation.from_euler("z", heading[:, None]).as_quat())


def straight(times_s):
    return pose_matrix(np.outer(times_s, (10, 0, 0)), [(0, 0, 0, 1)] * len(times_s))


def ns(times_s):
    return np.rint(times_s * 1e9).astype(np.int64)


def recorded(motion=winding):
    times_s = 1 + np.arange(6001) / 100
    return Truth(Trajectory(ns(times_s), motion(times_s)), ns(FRAMES_S), MOUNTS)


def drifting(poses, noise, seed=0):
    """Chains the steps with an error on each: `noise` times 1 cm and 0.03 degrees."""
    random, chain = np.random.default_rng(seed), [np.eye(4)]
    for step in invert(poses[:-1]) @ poses[1:]:
        turn = Rotation.from_rotvec(random.normal(0, 5e-4 * noise, 3)).as_quat()
        chain.append(chain[-1] @ step @ pose_matrix(random.normal(0, 0.01 * noise, 3), turn))
    return np.array(chain)


@pytest.fixture
def tum(tmp_path):
    def save(name, times_s, poses):
        np.savetxt(tmp_path / name, np.c_[times_s, poses[:, :3, 3], quat_xyzw_of(poses)])
        return str(tmp_path / name)

    return save


@pytest.fixture
def evaluate(capsys):
    def run(*words, status=0):
        assert main(["evaluate", "odometry", *map(str, words)]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in words else out

    return run


def test_a_true_file_is_interpolated_but_not_across_a_hole(tum, evaluate, caplog):
    times_s = 1 + np.r_[0:2000, 2500:6001] / 100
    truth = tum("truth", times_s, winding(times_s))
    figures = evaluate(truth, tum("mine", FRAMES_S + 0.005, winding(FRAMES_S + 0.005)), "--json")
    assert figures["poses"] == 550 and "50 poses" in caplog.text
    assert figures["translation_percent"] < 0.001 and not figures["partial"]


@pytest.mark.parametrize(
    ("flags", "alignment", "words"),
    [
        ([], "first_pose", "aligned at the first pose"),
        (["--align"], "rigid", "aligned by a fitted rotation and translation"),
        (["--scale"], "similarity", "translation and scale"),
        (["--no-align"], "none", "not aligned"),
    ],
)
def test_every_form_says_how_it_aligned(tum, evaluate, tmp_path, flags, alignment, words):
    poses = winding(FRAMES_S)
    given = [tum("truth", FRAMES_S, poses), tum("mine", FRAMES_S, ELSEWHERE @ poses), *flags]
    figures = evaluate(*given, "--json", "--plot", tmp_path / "plot.svg")
    assert figures["alignment"] == alignment and words in (tmp_path / "plot.svg").read_text()
    assert figures["ate_m"] > 100 if alignment == "none" else figures["ate_m"] < 1e-9
    assert alignment in evaluate(*given, "--format", "csv")
    for form in ([], ["--format", "text"], ["--format", "latex"]):
        assert words in evaluate(*given, *form)


@pytest.mark.parametrize(
    ("kept", "coverage"),
    [
        (np.r_[:600], 1),
        (np.r_[3:600:5], 1),
        (np.r_[:90], 0.15),
        (np.r_[300:600], 0.5),
        (np.r_[:150, 450:600], 0.5),
        (np.r_[0, 599], 0),
    ],
)
def test_coverage_is_the_share_of_the_path_without_a_loss(kept, coverage):
    assert recorded(straight).coverage(ns(ENDS_S[kept])) == pytest.approx(coverage, abs=0.005)


def test_a_partial_run_is_marked_in_every_form_and_never_ranked(tum, evaluate, tmp_path):
    poses = winding(FRAMES_S)
    truth, died = tum("truth", FRAMES_S, poses), tum("died", FRAMES_S[:150], poses[:150])
    whole = [tum(f"noise{n}", FRAMES_S, drifting(poses, n)) for n in (5, 1)]
    rows = evaluate(truth, died, *whole, "--format", "latex").splitlines()[4:7]
    assert [row.count("textbf") for row in rows] == [0, 5, 0]
    assert rows[2].startswith("died (partial: 2")
    assert "died (partial: 2" in evaluate(truth, died, *whole, "--plot", tmp_path / "plot.svg")
    assert "died (partial: 2" in (tmp_path / "plot.svg").read_text()
    assert "partial: 2" in evaluate(truth, died)
    table = csv.DictReader(evaluate(truth, died, *whole, "--format", "csv").splitlines())
    assert [row["partial"] for row in table] == ["False", "False", "True"]
    assert [f["partial"] for f in evaluate(truth, died, *whole, "--json").values()] == [1, 0, 0]


@pytest.mark.parametrize(
    ("name", "form", "cell"),
    [
        ("[12] LOAM", "latex", "{[}12] LOAM &"),
        ("*a<b>|c", "latex", r"{*}a\textless{}b\textgreater{}\textbar{}c &"),
        ("--fast", "latex", "-{}-fast &"),
        ("=1+1", "csv", "'=1+1,"),
        ("-imu", "csv", "'-imu,"),
        ("1e3", "text", "1e3 "),
        ("two\nlines", "text", r"two\nlines "),
    ],
)
def test_names_stay_text(tum, evaluate, name, form, cell):
    file = tum("truth", FRAMES_S, winding(FRAMES_S))
    assert f"\n{cell}" in evaluate(file, file, f"--names={name}", "--format", form)


@pytest.mark.parametrize("offset_s", [-1.0, 0.4, 7.33, 1.7e9])
@pytest.mark.parametrize("kept", [np.s_[:], np.s_[200:320]])
def test_another_clock_is_refused_with_the_offset_that_cures_it(tum, evaluate, offset_s, kept):
    truth, poses = tum("truth", FRAMES_S, winding(FRAMES_S)), drifting(winding(FRAMES_S[kept]), 1)
    mine = tum("mine", FRAMES_S[kept] + offset_s, poses)
    assert f"Try --time-offset {-offset_s}." in evaluate(truth, mine, status=1)
    right = evaluate(truth, tum("right", FRAMES_S[kept], poses), "--json")
    assert evaluate(truth, mine, f"--time-offset={-offset_s}", "--json") == pytest.approx(right)


def test_a_stated_offset_and_a_lag_stand_with_a_warning(tum, evaluate, caplog):
    poses = winding(FRAMES_S)
    files = [tum(n, FRAMES_S + s, poses) for n, s in (("truth", 0), ("late", 1), ("lags", 0.1))]
    figures = evaluate(*files, "--time-offset", "0,", "--json")
    assert figures["late"]["ate_m"] > figures["lags"]["ate_m"] > 0.1
    assert "--time-offset -1.0." in caplog.text and "--time-offset -0.1." in caplog.text


@pytest.mark.parametrize("poses", [600, 100])
def test_where_the_motion_is_steady_the_time_span_tells(poses):
    from_zero = Trajectory(ns(FRAMES_S[:poses] - 1.05), straight(FRAMES_S[:poses]))
    assert clock_offset_s(recorded(straight), from_zero) == 1.05


def test_a_slow_start_of_a_brief_drive_is_not_another_clock():
    def pulling_away(times_s):
        return straight(0.1 * np.clip(times_s - 1, 0, None) ** 2)

    ends_s = ENDS_S[:40]
    truth = Truth(Trajectory(ns(ends_s), pulling_away(ends_s)), ns(FRAMES_S[:40]), MOUNTS)
    assert clock_offset_s(truth, Trajectory(ns(ends_s), pulling_away(ends_s - 0.28))) is None


def test_frame_numbers_are_not_taken_for_seconds(tum, evaluate):
    poses = winding(FRAMES_S)
    files = tum("truth", FRAMES_S, poses), tum("mine", np.arange(600), poses)
    assert "--pair index" in evaluate(*files, status=1)
    assert evaluate(*files, "--pair", "index", "--json")["ate_m"] < 1e-9


@pytest.mark.parametrize("motion", [winding, straight])
@pytest.mark.parametrize("seed", range(12))
def test_poor_and_partial_estimates_raise_no_alarm(motion, seed, caplog):
    random = np.random.default_rng(seed)
    count = random.choice([30, 150, 600])
    times_s = ENDS_S[random.integers(601 - count) :][:count]
    poses = drifting(motion(times_s) @ MOUNTS["top"], random.choice([0.1, 3, 50]), seed)
    poses[:, :3, 3] *= random.choice([0.05, 1, 1.3])
    stuck = random.choice([0, count // 2, count - 1])
    poses[stuck:] = poses[stuck]
    file = TrajectoryFile(Path("mine"), poses, times_s)
    assert len(pair_with_recording(recorded(motion), "top", file, Stated()).truth) == count
    assert not caplog.text


@pytest.mark.parametrize("body", ["base_link", "camera_0"])
def test_another_body_is_refused_with_its_name(body, caplog):
    file = TrajectoryFile(Path("mine"), drifting(winding(ENDS_S) @ MOUNTS[body], 0.2), ENDS_S)
    with pytest.raises(KittiCarlaError, match=f"pass --body-frame {body}"):
        pair_with_recording(recorded(), "top", file, Stated())
    pair_with_recording(recorded(), "top", file, Stated(body_frame=body))
    assert not caplog.text
    pair_with_recording(recorded(), "top", file, Stated(body_frame="top"))
    assert f"try --body-frame {body}" in caplog.text


def test_an_offset_also_moves_the_times_of_a_times_file(tum, evaluate, tmp_path):
    poses, plain, times = winding(FRAMES_S), tmp_path / "plain", tmp_path / "times"
    np.savetxt(plain, poses[:, :3].reshape(-1, 12))
    np.savetxt(times, FRAMES_S)
    flags = "--times", times, "--time-offset", 0.5, "--json"
    figures = evaluate(plain, plain, *flags)
    assert figures == pytest.approx(evaluate(plain, tum("timed", FRAMES_S, poses), *flags))
    assert figures["poses"] == 595 and figures["translation_percent"] > 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time-offset 0.5", "give its times.txt as --times"),
        ("--time-offset 0.5 --pair index", "ignores times"),
        ("--time-offset nan", "in seconds"),
        ("--time-offset 1,2", "2 values for 1 estimates"),
        ("--body-frame top", "name the recording's folder"),
        ("--align --no-align", "contradicts"),
    ],
)
def test_no_flag_is_ignored(evaluate, tmp_path, flags, message):
    np.savetxt(file := tmp_path / "plain", winding(FRAMES_S)[:, :3].reshape(-1, 12))
    assert message in evaluate(file, file, *flags.split(), status=1)


@pytest.mark.parametrize("T_body_axes", [np.eye(4), T_BODY_OPTICAL])
def test_the_plot_shows_height_in_a_lidars_world_and_in_a_cameras(T_body_axes):
    true, rising = straight(FRAMES_S), straight(FRAMES_S)
    true[:, 2, 3], rising[:, 2, 3] = np.linspace(0, 5, 600), np.linspace(0, 24, 600)
    true, rising = (invert(T_body_axes) @ poses @ T_body_axes for poses in (true, rising))
    truth = Truth(Trajectory(ns(FRAMES_S), true), ns(FRAMES_S))
    pairs = paired(truth, Trajectory(ns(FRAMES_S), rising), np.eye(4))
    figure = odometry_figure(true, has_y_down(true), [score("_a$b", pairs, "first_pose", 1)])
    (height,) = (axes for axes in figure.axes if axes.get_ylabel() == "height (m)")
    assert [line.get_ydata()[-1] for line in height.lines] == pytest.approx([5, 24, 5])
    assert figure.axes[0].get_legend().get_texts()[1].get_text() == "_a$b"
