"""A recording's truth, from the stored sample of each bag format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from kitti_carla_ros import KittiCarlaError, convert_bag
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.geometry import pose_matrix
from kitti_carla_ros.recorded.ground_truth import read_ground_truth

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize(("version", "poses"), [(1, 10), (2, 200), (3, 200), (4, 200)])
def test_every_bag_format_gives_the_poses_of_its_odometry_layout(tmp_path, capsys, version, poses):
    bag = FORMATS / f"bag_{version}"
    assert len(read_ground_truth(bag).trajectory.stamps_ns) == poses
    convert_bag(bag, tmp_path, layouts="odometry")
    words = [str(bag), str(tmp_path / "odometry/poses/00.txt"), "--body-frame", "camera_0"]
    assert main(["evaluate", "odometry", *words, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["poses"] == 2 and figures["ate_m"] < 1e-8 and not figures["partial"]


def test_the_motion_layout_gives_the_same_truth_as_the_bag(tmp_path):
    convert_bag(FORMATS / "bag_4", tmp_path, layouts="motion")
    recorded = read_ground_truth(FORMATS / "bag_4")
    for folder in (tmp_path, tmp_path / "motion", tmp_path / "motion/00"):
        truth = read_ground_truth(folder)
        assert (truth.lidar_frame, *truth.T_base_frames) == ("velodyne", *recorded.T_base_frames)
        assert truth.frame_stamps_ns.tolist() == recorded.frame_stamps_ns.tolist()
        poses = truth.trajectory.at(recorded.trajectory.stamps_ns)
        np.testing.assert_allclose(poses, recorded.trajectory.T_map_base, rtol=0, atol=1e-8)
        for name, T in recorded.T_base_frames.items():
            np.testing.assert_allclose(truth.T_base_frames[name], T, rtol=0, atol=1e-11)
    shutil.copytree(tmp_path / "motion/00", tmp_path / "motion/01")
    with pytest.raises(KittiCarlaError, match="holds 2 drives; name one"):
        read_ground_truth(tmp_path)
    (tmp_path / "motion/01/ground_truth.txt").write_text("")
    with pytest.raises(KittiCarlaError, match="is damaged"):
        read_ground_truth(tmp_path / "motion/01")


def test_the_frames_of_the_rosbag_layout_are_known_by_their_names(tmp_path):
    truth = read_ground_truth(FORMATS / "bag_3")
    np.testing.assert_allclose(truth.T_base_frames[truth.lidar_frame][:3, 3], (0, 0, 2))
    convert_bag(FORMATS / "bag_3", tmp_path, layouts="rosbag")
    bag = open_bag(tmp_path / "rosbag")
    links = bag.decode("/tf_static", next(bag.messages(["/tf_static"])).data).transforms
    mounts = [link for link in links if link.header.frame_id == "base_link"]
    assert {link.child_frame_id for link in mounts} >= {"velodyne", "front"}
    for link in mounts:
        at, turn = link.transform.translation, link.transform.rotation
        T = pose_matrix((at.x, at.y, at.z), (turn.x, turn.y, turn.z, turn.w))
        np.testing.assert_allclose(truth.T_base_frames[link.child_frame_id], T, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--body-frame", "roof"], "choose --body-frame from velodyne, nose, "),
        (["--calib", "calib.txt"], "leave out --calib"),
        ([], "the truth has 2 poses and the estimate 3"),
    ],
)
def test_what_does_not_fit_a_recording_is_refused(tmp_path, capsys, flags, message):
    shutil.copytree(FORMATS / "bag_3", tmp_path / "bag")
    np.savetxt(tmp_path / "poses.txt", [np.eye(4)[:3].ravel()] * 3)
    assert main(["evaluate", "odometry", str(tmp_path), str(tmp_path / "poses.txt"), *flags]) == 1
    assert message in capsys.readouterr().err


def test_a_folder_that_is_no_recording_is_refused(tmp_path, capsys):
    np.savetxt(tmp_path / "poses.txt", [np.eye(4)[:3].ravel()])
    assert main(["evaluate", "odometry", str(tmp_path), str(tmp_path / "poses.txt")]) == 1
    assert "the folder that `record` wrote" in capsys.readouterr().err
