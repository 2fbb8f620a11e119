import csv
import json

import numpy as np
import pytest
from evo.core import metrics, trajectory
from scipy.spatial.transform import Rotation

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, invert, pose_matrix
from kitti_carla_ros.datasets.kitti.text import keyed_lines, pose_line
from kitti_carla_ros.metrics.odometry import aligned, ate_m, drift

ELSEWHERE = pose_matrix((5, -3, 2), Rotation.from_euler("xyz", (0.1, 0.2, 2)).as_quat())


def drive(steps, step_m=1.0, turn_rad=0.0, climb_rad=0.0):
    step = pose_matrix((step_m, 0, 0), Rotation.from_euler("zy", (turn_rad, climb_rad)).as_quat())
    return np.array([np.linalg.matrix_power(step, n) for n in range(steps)])


def save(path, poses):
    path.write_text("".join(map(pose_line, poses)))
    return str(path)


def scored(capsys, *words):
    assert main(["evaluate", "odometry", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_sequence_09_scores_the_published_figures(data_dir, capsys):
    folder = data_dir / "kitti_odometry"
    found = scored(capsys, folder / "poses/09.txt", folder / "estimates/09.txt")
    known = {"translation_percent": 2.606843, "rotation_deg_per_100m": 0.287707, "ate_m": 17.919055}
    assert {key: found[key] for key in known} == pytest.approx(known, abs=1e-6)


def test_known_scale_and_heading_errors():
    # A segment ends at the first pose beyond its length: 101 steps for 100 m.
    assert drift(drive(150), drive(150, 1.02)).translation_percent == pytest.approx(2.02)
    turned = drift(drive(150), drive(150, turn_rad=np.radians(0.01)))
    assert (turned.rotation_deg_per_100m, turned.segments) == (pytest.approx(1.01), 5)


def test_a_hole_in_the_poses_does_not_add_to_the_drift():
    kept = np.r_[:200, 600:800]
    found = drift(drive(800)[kept], drive(800, 1.02)[kept])
    assert found.translation_percent == pytest.approx(2.0, abs=0.02)


def test_drift_ignores_the_world_frame_and_alignment_removes_it():
    truth = drive(300, turn_rad=0.01)
    assert drift(truth, ELSEWHERE @ truth).translation_percent < 1e-9
    np.testing.assert_allclose(aligned(truth, ELSEWHERE @ truth), truth, atol=1e-9)


@pytest.mark.parametrize("align", [False, True])
def test_ate_agrees_with_evo(align):
    truth, estimate = drive(200, 1, 0.01, 0.001), ELSEWHERE @ drive(200, 1.01, 0.011, -0.001)
    theirs = [trajectory.PosePath3D(poses_se3=list(poses)) for poses in (truth, estimate)]
    if align:
        theirs[1].align(theirs[0])
    ape = metrics.APE(metrics.PoseRelation.translation_part)
    ape.process_data(theirs)
    ours = ate_m(truth, aligned(truth, estimate) if align else estimate)
    assert ours == pytest.approx(ape.get_statistic(metrics.StatisticsType.rmse))


def test_lidar_poses_score_zero_with_the_calibration(tmp_path, capsys, caplog):
    Tr = invert(pose_matrix((0.3, 0, -0.1)) @ T_BODY_OPTICAL)
    (tmp_path / "calib.txt").write_text(keyed_lines({"P2": np.eye(4)[:3], "Tr": Tr[:3]}))
    lidar = drive(200, turn_rad=0.005)
    files = save(tmp_path / "truth", Tr @ lidar @ invert(Tr)), save(tmp_path / "lidar", lidar)
    assert scored(capsys, *files, "--calib", tmp_path / "calib.txt")["ate_m"] < 1e-6
    assert not caplog.text
    assert scored(capsys, *files)["translation_percent"] > 50
    assert "--calib" in caplog.text


def test_a_short_drive_has_an_ate_a_plot_and_no_drift(tmp_path, capsys):
    files = save(tmp_path / "a", drive(50)), save(tmp_path / "b", drive(50, 1.1))
    figures = scored(capsys, *files, "--plot", tmp_path / "plot.png")
    assert figures["translation_percent"] is None and figures["ate_m"] > 1
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert main(["evaluate", "odometry", *files, "--plot", str(tmp_path / "plot.png")]) == 1


@pytest.mark.parametrize(
    ("poses", "message"),
    [(drive(9), "10 poses and the estimate 9"), (np.zeros((10, 4, 4)), "no rotation")],
)
def test_bad_estimates_are_refused(tmp_path, capsys, poses, message):
    files = save(tmp_path / "a", drive(10)), save(tmp_path / "b", poses)
    assert main(["evaluate", "odometry", *files]) == 1
    assert message in capsys.readouterr().err


def test_other_tools_files_score_what_evo_gives(data_dir, tmp_path, capsys, caplog):
    truth_file = data_dir / "kitti_odometry/poses/09.txt"
    truth, estimate = (
        np.loadtxt(file).reshape(-1, 3, 4)
        for file in (truth_file, data_dir / "kitti_odometry/estimates/09.txt")
    )
    index = np.arange(len(truth))

    def tum(poses):
        return np.c_[index / 10, poses[:, :, 3], Rotation.from_matrix(poses[:, :, :3]).as_quat()]

    def ate_m(table, *flags, against=truth_file):
        np.savetxt(tmp_path / "estimate", table, header="written by a tool")
        return scored(capsys, against, tmp_path / "estimate", *flags)["ate_m"]

    np.savetxt(tmp_path / "truth", tum(truth))
    assert ate_m(tum(estimate)[::3], against=tmp_path / "truth") == pytest.approx(17.938, abs=1e-3)
    assert not caplog.text
    assert ate_m(np.c_[index, estimate.reshape(-1, 12)]) == pytest.approx(17.919, abs=1e-3)
    monocular = (estimate * [1, 1, 1, 0.05]).reshape(-1, 12)
    assert ate_m(monocular) > 200 and "pass --scale" in caplog.text
    assert ate_m(monocular, "--scale") == pytest.approx(10.730, abs=1e-3)


def circle(tmp_path):
    """A true path of 500 m in KITTI's form, and a wobbly copy in TUM's and EuRoC's."""
    angles, random = np.linspace(0, 5, 501), np.random.default_rng(0)
    places = 100 * np.c_[np.sin(angles), 1 - np.cos(angles), 0 * angles]
    turns = Rotation.from_euler("z", angles[:, None])
    true = np.concatenate([turns.as_matrix(), places[..., None]], axis=2)
    np.savetxt(tmp_path / "truth.txt", true.reshape(-1, 12))
    np.savetxt(tmp_path / "times.txt", times := np.arange(501) / 10)
    quats = (turns * Rotation.from_rotvec(random.normal(0, 0.002, (501, 3)))).as_quat()
    places = places + random.normal(0, 0.02, (501, 3))
    np.savetxt(tmp_path / "my_lio.txt", np.c_[times + 7, places, quats])
    euroc = np.c_[(times + 7) * 1e9, places, np.roll(quats, 1, axis=1), np.zeros((501, 9))]
    np.savetxt(tmp_path / "half.csv", euroc[::2], delimiter=",", header="timestamp")
    return [str(tmp_path / name) for name in ("truth.txt", "my_lio.txt", "half.csv")]


def test_rpe_is_evos(tmp_path, capsys):
    from evo.core import metrics
    from evo.tools import file_interface

    truth, tum, _ = circle(tmp_path)
    assert main(["evaluate", "odometry", truth, tum, "--rpe-step", "10", "--json"]) == 0
    ours = json.loads(capsys.readouterr().out)
    both = file_interface.read_kitti_poses_file(truth), file_interface.read_tum_trajectory_file(tum)
    for key, relation in (("rpe_m", "translation_part"), ("rpe_deg", "rotation_angle_deg")):
        theirs = metrics.RPE(metrics.PoseRelation[relation], 10, all_pairs=True)
        theirs.process_data(both)
        assert ours[key] == pytest.approx(theirs.get_statistic(metrics.StatisticsType.rmse))


def test_several_estimates_give_one_table_and_one_plot(tmp_path, capsys):
    words = ["evaluate", "odometry", *circle(tmp_path), "--times", str(tmp_path / "times.txt")]
    words += ["--time-offset", "-7"]
    assert (
        main([*words, "--no-align", "--format", "csv", "--plot", str(tmp_path / "both.png")]) == 0
    )
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [(row["estimate"], row["poses"]) for row in rows] == [("my_lio", "501"), ("half", "251")]
    assert [float(row["ate_m"]) for row in rows] == pytest.approx([0.035] * 2, abs=0.002)
    assert float(rows[1]["rpe_deg"]) < 0.4 and (tmp_path / "both.png").exists()
    assert main([*words, "--format", "latex", "--scale"]) == 0
    latex = capsys.readouterr().out
    assert r"my\_lio & 501" in latex and r"Drift (\%)" in latex
    # Equal figures are both bold. RPE is never, since its step is twice as long in one.
    bold = [["textbf" in cell for cell in row.split("&")[2:]] for row in latex.splitlines()[4:6]]
    assert np.sum(bold, axis=0).tolist() == [1, 1, 2, 0, 0, 0]
    assert "RPE does not compare" in latex
    assert main([*words[:4], "--pair", "time"]) == 1
    assert "give its times.txt as --times" in capsys.readouterr().err
