"""Results as other tools write them by mistake, or by their own custom."""

import numpy as np

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.metrics.trajectory_files import read_trajectory

CAR = "Car 0 0 0 100 100 200 180 1.5 1.6 3.9 1 1.7 20"


def test_angles_in_degrees_are_named(tmp_path, caplog):
    for folder, ending in (("labels", "1.57"), ("results", "90 0.9")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "000000.txt").write_text(f"{CAR} {ending}\n")
    assert main(["evaluate", "detection", str(tmp_path / "labels"), str(tmp_path / "results")]) == 0
    assert "1 results have a rotation_y of over two turns" in caplog.text


def test_plotjugglers_heading(tmp_path):
    names = [f"orientation/{axis}" for axis in "wxyz"] + [f"position/{axis}" for axis in "xyz"]
    heading = ",".join(["__time", *(f"/odom/pose/pose/{name}" for name in names)])
    (tmp_path / "a.csv").write_text(f"{heading}\n1.0,1,0,0,0,4,5,6\n1.1,1,0,0,0,7,5,6\n")
    poses = read_trajectory(tmp_path / "a.csv").poses
    np.testing.assert_allclose(poses[:, :3, 3], [[4, 5, 6], [7, 5, 6]])
    np.testing.assert_allclose(poses[1, :3, :3], np.eye(3))


def test_a_folder_in_an_estimates_place_is_named(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("1.0 0 0 0 0 0 0 1\n1.1 1 0 0 0 0 0 1\n")
    assert main(["evaluate", "odometry", str(tmp_path / "a.txt"), str(tmp_path)]) == 1
    assert "is a folder" in capsys.readouterr().err
