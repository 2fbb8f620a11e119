"""`kitti-carla odometry --bag` without ROS: estimators by condition, in one table."""

import csv
import json
import shutil

import numpy as np
import pytest
from drives import small, write_settings
from in_process import record_here
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros import convert_bag
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.cli.main import main

pytest.importorskip("kiss_icp")
pytest.importorskip("rko_lio")

SWEEPS = 36
MOUNT_M, MOUNT_YAW_DEG = (0.4, 0.2, 1.9), 30
DOOMED = "rko-lio:max_correspondence_distance=1e-9:name=doomed"
FAULTS = {
    "wrong": {"top": {"time_offset_s": 0.03, "mount_error": {"rpy_deg": [0, 2, 3]}}},
    "outage": {"top": {"outages_s": [[0.5, 3.0]]}},
}


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    top = {"type": "lidar", "channels": 16, "points_per_second": 48_000, "range_m": 40}
    settings = small(frames=SWEEPS, layouts="none", vehicles=0, cyclists=0, pedestrians=0)
    del settings["lidar"], settings["cameras"]
    settings["sensors"] = {
        "top": top | {"position_m": MOUNT_M, "rpy_deg": [0, 0, MOUNT_YAW_DEG]},
        "imu": {"type": "imu"},
    }
    return record_here(tmp_path_factory.mktemp("study") / "drive", settings)


def odometry(bag, out, *flags):
    return main(["odometry", "--bag", str(bag), "--out", str(out), *map(str, flags)])


@pytest.fixture(scope="module")
def study(drive):
    files = [write_settings(drive.parent / f"{n}.yaml", {"sensors": f}) for n, f in FAULTS.items()]
    flags = "--estimator", f"kiss-icp,rko-lio,{DOOMED}", *(f"--degrade={file}" for file in files)
    assert odometry(drive, drive.parent / "out", *flags) == 0
    return drive.parent / "out"


def score_of(folder):
    return json.loads((folder / "score.json").read_text())


def rows_of(table):
    return list(csv.DictReader(table.read_text().splitlines()))


def true_positions(drive, times_s):
    """The real LiDAR's, in its frame at the first of the times."""
    bag, topic = open_bag(drive / "bag"), "/kitti/ground_truth/odometry"
    messages = [bag.decode(topic, message.data) for message in bag.messages([topic])]
    known_s = [m.header.stamp.sec + m.header.stamp.nanosec / 1e9 for m in messages]
    poses = [message.pose.pose for message in messages]
    xyz = np.array([(p.position.x, p.position.y, p.position.z) for p in poses])
    quats = [(q.x, q.y, q.z, q.w) for q in (pose.orientation for pose in poses)]
    turns = Slerp(known_s, Rotation.from_quat(quats))(times_s)
    lidar = np.transpose([np.interp(times_s, known_s, axis) for axis in xyz.T])
    lidar += turns.apply(MOUNT_M)
    first = turns[0] * Rotation.from_euler("z", MOUNT_YAW_DEG, degrees=True)
    return first.inv().apply(lidar - lidar[0])


@pytest.mark.parametrize("run", ["as_recorded/kiss-icp", "wrong/rko-lio", "outage/rko-lio"])
def test_a_pose_is_scored_against_the_real_lidar_at_the_sweeps_real_end(drive, study, run):
    truth, estimate = (np.loadtxt(study / run / f"{n}_tum.txt") for n in ("truth", "estimate"))
    assert ((truth[:, 0] % 0.1) > 0.098).all() and np.linalg.norm(truth[-1, 1:4]) > 3
    expected = true_positions(drive, truth[:-1, 0])
    np.testing.assert_allclose(truth[:-1, 1:4], expected, atol=1e-4)
    ate_m = np.sqrt(np.mean(np.sum((truth[:, 1:4] - estimate[:, 1:4]) ** 2, axis=1)))
    assert score_of(study / run)["ate_m"] == pytest.approx(ate_m, abs=1e-5)


def test_a_wrong_clock_and_mount_reach_only_the_estimator_that_uses_them(study):
    def poses(run):
        return np.loadtxt(study / run / "estimate_tum.txt")[: SWEEPS - 1]

    assert (poses("wrong/kiss-icp") == poses("as_recorded/kiss-icp")).all()
    assert np.abs(poses("wrong/rko-lio") - poses("as_recorded/rko-lio")).max() > 1e-3
    assert score_of(study / "wrong/rko-lio")["degradation"]["sensors"]["top"]["time_offset_s"]


def test_no_poses_are_owed_within_an_outage(study):
    score = score_of(study / "outage/rko-lio")
    assert (score["poses"], score["sweeps"], score["partial"]) == (SWEEPS - 25, SWEEPS - 25, False)


def test_a_failure_is_a_marked_row_and_never_bold(study):
    rows = rows_of(study / "table.csv")
    assert [row["condition"] for row in rows[::3]] == ["as recorded", "wrong", "outage"]
    doomed = [row for row in rows if row["estimate"] == "doomed"]
    assert [row["mark"][:9] for row in doomed] == ["failed at"] * 3
    assert "correspondences" in score_of(study / "wrong/doomed")["failure"]
    lines = (study / "table.tex").read_text().splitlines()
    assert not any("doomed" in line and "textbf" in line for line in lines)
    assert "doomed (failed at" in (study / "table.txt").read_text()
    assert (study / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_gives_the_same_figures(drive, study, capsys):
    run = study / "wrong/rko-lio"
    assert main(["evaluate", "odometry", str(drive), str(run / "estimate_tum.txt"), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    for key in ("poses", "ate_m", "rpe_m"):
        assert figures[key] == pytest.approx(score_of(run)[key], abs=1e-4)


def test_one_run_on_a_part_has_its_files_in_the_folder_itself(drive, tmp_path):
    assert odometry(drive, tmp_path, "--start", 1, "--end", 2, "--deskew", "exact") == 0
    times_s = np.loadtxt(tmp_path / "estimate_tum.txt")[:, 0]
    np.testing.assert_allclose(times_s, 2.05 + np.arange(10) / 10)
    assert score_of(tmp_path)["upper_bound"] and not score_of(tmp_path)["partial"]
    assert "UPPER BOUND" in (tmp_path / "table.tex").read_text()


def campaign_in(root, drive, layouts, conditions):
    """Drive 0 has only its layouts, and the others have their bags."""
    manifest = convert_bag(drive / "bag", root, layouts=layouts)
    for number in range(1, len(conditions)):
        shutil.copytree(drive / "bag", root / f"bags/{number:02d}")
    manifest["campaign"] = {}
    manifest["drives"] = [
        {"sequence": number, "frames_written": SWEEPS, "weather": "ClearNoon", "condition": name}
        for number, name in enumerate(conditions)
    ]
    stored = json.loads((root / "manifest.json").read_text())
    write_settings(root / "manifest.json", stored | manifest)
    return root


def test_a_campaign_is_pooled_by_condition_and_repeats_a_recordings_runs(drive, study, tmp_path):
    root = campaign_in(tmp_path / "campaign", drive, "raw,motion", ["a", "a", "b"])
    assert odometry(root, tmp_path / "out", "--estimator", "rko-lio") == 0
    pooled, each = (rows_of(tmp_path / "out" / name) for name in ("table.csv", "drives.csv"))
    assert [(r["condition"], int(r["poses"])) for r in pooled] == [("a", 2 * SWEEPS), ("b", SWEEPS)]
    assert [row["sequence"] for row in each] == ["0", "1", "2"]
    first, again = study / "as_recorded/rko-lio", tmp_path / "out/b/02/rko-lio"
    assert (first / "estimate_tum.txt").read_bytes() == (again / "estimate_tum.txt").read_bytes()
    from_raw = tmp_path / "out/a/00/rko-lio"
    truths = (np.loadtxt(run / "truth_tum.txt") for run in (from_raw, first))
    np.testing.assert_allclose(*truths, atol=1e-4)
    assert score_of(from_raw)["ate_m"] == pytest.approx(score_of(first)["ate_m"], abs=0.1)


def test_sweeps_that_the_truth_de_skewed_are_not_taken_unasked(drive, tmp_path, capsys):
    root = campaign_in(tmp_path / "campaign", drive, "odometry,motion", ["a"])
    assert odometry(root, tmp_path / "out") == 1
    assert "`keep_bags: true`" in capsys.readouterr().err
    assert odometry(root, tmp_path / "out", "--deskew", "exact", "--degrade", "fog") == 1
    assert "--degrade needs the bag" in capsys.readouterr().err
    assert odometry(root / "odometry", tmp_path / "out", "--estimator", "rko-lio") == 1
    assert "rko-lio needs an IMU" in capsys.readouterr().err
    assert odometry(root, tmp_path / "out", "--deskew", "exact", "--end", 0.5) == 0
    assert score_of(tmp_path / "out")["upper_bound"] is True
    assert np.loadtxt(tmp_path / "out/estimate_tum.txt")[0, 0] == 1.05


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--estimator kiss-icp,kiss_icp", "2 estimators would share the name kiss-icp"),
        ("--estimator kiss-icp:lidar=tip", "no LiDAR tip. Did you mean top?"),
        ("--degrade fog --degrade noisy", "has no sensor velodyne"),
        ("--degrade fog,fog", "names a file twice"),
        ("--degrade fog --degrade fig", "cannot read fig"),
        ("--start 99", "no sweep lies between"),
        ("--estimator rko-lio --rviz", "--estimator is for a run without ROS, and --rviz for"),
        ("--degrade fog --degrade fog --estimate /mine", "a second --degrade is for"),
        ("--imu-topic /imu", "describes its own sensors; drop --imu-topic"),
    ],
)
def test_bad_flags_are_refused_before_the_first_run(drive, tmp_path, capsys, flags, message):
    assert odometry(drive, tmp_path / "out", *flags.split()) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_degraded_folder_is_not_taken_for_the_recording(drive, tmp_path, capsys):
    convert_bag(drive / "bag", tmp_path / "foggy", layouts="raw,motion", degrade="fog", end=0.3)
    for path in (tmp_path / "foggy", next((tmp_path / "foggy/raw").glob("*/*_sync"))):
        assert odometry(path, tmp_path / "out") == 1
        assert "Study the recording itself" in capsys.readouterr().err


def test_a_rig_without_a_lidar_is_refused(tmp_path, capsys):
    settings = small(frames=1, layouts="none", vehicles=0, cyclists=0, pedestrians=0)
    del settings["lidar"], settings["cameras"]
    settings["sensors"] = {
        "left": {"type": "camera", "position_m": MOUNT_M, "width": 32, "height": 24}
    }
    assert odometry(record_here(tmp_path / "drive", settings), tmp_path / "out") == 1
    assert "kiss-icp needs a LiDAR, and the rig has none" in capsys.readouterr().err


def test_one_file_of_faults_goes_to_the_nodes(drive, tmp_path, monkeypatch):
    launched = []
    monkeypatch.setattr("kitti_carla_ros.cli.odometry.launch", lambda *a: launched.append(a) or 0)
    assert odometry(drive, tmp_path, "--degrade", "fog", "--estimate", "/mine") == 0
    assert launched[0][1]["degrade"] == "fog"
