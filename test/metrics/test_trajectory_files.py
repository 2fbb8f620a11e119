"""One drive, written as each tool writes it, must read back as the same poses and times."""

import json
import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from small_datasets import convert

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.geometry import pose_matrix, quat_xyzw_of
from kitti_carla_ros.datasets.kitti.text import read_poses
from kitti_carla_ros.metrics.trajectory_files import read_trajectory

STEPS = np.arange(60)
YAW = 0.3 + 0.02 * STEPS
XYZ = np.c_[np.cumsum(np.cos(YAW)), np.cumsum(np.sin(YAW)), 0.01 * STEPS]
DRIVE = pose_matrix(XYZ, Rotation.from_euler("ZY", np.c_[YAW, 0.03 * np.sin(STEPS / 9)]).as_quat())
HAND_HELD = pose_matrix(XYZ, Rotation.random(60, 0).as_quat())
DATE_NS = 1_650_000_000 * 10**9
EUROC = "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []"  # noqa: E501
POSE = [f"pose.position.{a}" for a in "xyz"] + [f"pose.orientation.{a}" for a in "xyzw"]
ROSTOPIC = "%time,field.header.seq,field.header.stamp,field.header.frame_id,field."

# The heading, and a line. Words in capitals stand for numbers.
NAMED = {
    "tum": ("# ground truth\n# timestamp tx ty tz qx qy qz qw", "S P XYZW"),
    "tum_vi": ("# timestamp[ns],tx,ty,tz,qw,qx,qy,qz", "NS,P,WXYZ"),
    "open_vins": ("#time,px,py,pz,qw,qx,qy,qz,vx,vy,vz", "S,P,WXYZ,1,0,0"),
    "euroc": (EUROC + ", v_RS_R_x [m s^-1]", "NS,P,WXYZ,0"),
    "euroc_semicolons": (EUROC.replace(",", ";"), "NS;P;WXYZ"),
    "euroc_extra_column": ("note," + EUROC[1:], '"left, then right",NS,P,WXYZ'),
    "unquoted_note": ("note," + EUROC[1:], "lap 2 of 3,NS,P,WXYZ"),
    "euroc_in_seconds": (EUROC, "S,P,WXYZ"),
    "mcd": ("num,t,x,y,z,qx,qy,qz,qw", "K,S,P,XYZW"),
    "newer_college": ("#sec,nsec,x,y,z,qx,qy,qz,qw", "SEC,NSEC,P,XYZW"),
    "rostopic": (ROSTOPIC + ",field.".join(POSE), "7,K,NS,map,P,XYZW"),
    "pandas": ("Run 3\n\n,Time (ms),QW,QX,QY,QZ,X (m),Y (m),Z (m)", "K,MS,WXYZ,P"),
    "matrix": ("time x y z r11 r12 r13 r21 r22 r23 r31 r32 r33", "US P R"),
    "format_line": ("# Format: time x y z qw qx qy qz", "S P WXYZ"),
    "in_words": ("# time, position (x y z), quaternion (w x y z)", "S P WXYZ"),
}
UNNAMED = {
    "tum": "S P XYZW",
    "orb_slam3": "NS.000000 P XYZW",
    "vins": "NS,P,WXYZ,1,0,0,",
    "vins_loop": "NS,P,WXYZ,",
    "euroc": "NS,P,WXYZ" + ",0" * 9,
    "mulran": "NS,TOP",
    "kitti_carla": "TOP S",
}


def text_of(heading, line, poses=DRIVE, first_ns=DATE_NS):
    delimiter = next((sign for sign in ";," if sign in line), " ")
    lines = [heading]
    for k, (T, q) in enumerate(zip(poses, quat_xyzw_of(poses), strict=True)):
        ns = first_ns + k * 10**8
        values = {"XYZW": q, "WXYZ": np.roll(q, 1), "TOP": T[:3], "P": T[:3, 3], "R": T[:3, :3]}
        values |= {"NSEC": ns % 10**9, "SEC": ns // 10**9, "NS": ns, "US": ns // 1000, "K": k}
        values |= {"MS": ns // 10**6, "S": ns / 1e9}
        lines.append(line)
        for word, value in values.items():
            lines[-1] = lines[-1].replace(word, delimiter.join(map(str, np.ravel(value).tolist())))
    return "\n".join(lines) + "\n"


@pytest.fixture
def read(tmp_path):
    def saved(text):
        (tmp_path / "poses").write_text(text)
        return read_trajectory(tmp_path / "poses")

    return saved


@pytest.mark.parametrize("first_ns", [DATE_NS, 1_050_000_000])
@pytest.mark.parametrize("poses", [DRIVE, HAND_HELD], ids=["drive", "hand_held"])
@pytest.mark.parametrize("form", [*NAMED.values(), *(("", line) for line in UNNAMED.values())])
def test_each_format_gives_the_poses_and_times(read, form, poses, first_ns):
    file = read(text_of(*form, poses, first_ns))
    np.testing.assert_allclose(file.poses, poses, atol=1e-12)
    np.testing.assert_allclose(file.times_s, first_ns / 1e9 + STEPS / 10, rtol=0, atol=1e-6)


@pytest.mark.parametrize("line", ["TOP", "TOP 0 0 0 1", "K TOP", "K TOP 0 0 0 1", "P XYZW"])
def test_formats_without_times(read, line):
    file = read(text_of("", line))
    np.testing.assert_allclose(file.poses, DRIVE, atol=1e-12)
    assert file.times_s is None and (file.frames is not None) == line.startswith("K")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(".", ","),
        lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\r\n"') + '"',
        lambda text: re.sub(r"(\d\.\d+),", r"\1 ", text),
        lambda text: "\ufeff" + text.replace("\n", ",,\n") + ",,,,\n",
    ],
)
def test_a_spreadsheets_copy_reads_alike(read, saved):
    np.testing.assert_allclose(read(saved(text_of(EUROC, "NS,P,WXYZ"))).poses, DRIVE, atol=1e-12)


@pytest.mark.parametrize("line", ["NS,P,WXYZ", "NS,P,XYZW", "S P WXYZ 0 0", "S P XYZW 7"])
def test_an_unknown_order_is_told_by_the_motion_or_asked_for(read, line):
    np.testing.assert_allclose(read(text_of("", line)).poses, DRIVE, atol=1e-12)
    with pytest.raises(KittiCarlaError, match="nothing tells the order of its quaternion"):
        read(text_of("", line, HAND_HELD))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (text_of("", "S P WXYZ"), "motion contradicts the order"),
        (text_of("", "NS,P,XYZW,"), "motion contradicts the order"),
        (text_of("time,x,y,z,roll,pitch,yaw", "S,P,0,0,1"), "Euler angles are not read"),
        (text_of("", "S P"), "4 columns"),
        (text_of("t,x [mm],y [mm],z [mm],qx,qy,qz,qw", "S,P,XYZW"), "in metres"),
        (text_of("t,x,y,z,qx,qy,qz,qw,px,py,pz", "S,P,XYZW,P"), "several poses"),
        (text_of("", "1.65E+18 P XYZW"), "line 3: the pose is no later"),
        (text_of("", "S P XYZW") + "1650000007 1 2", "line 62 has 3 values, where 8"),
        (text_of("", "S,P,XYZW") + "#DIV/0!,1,2,3,0,0,0,1", "line 62 has a value that is no"),
        (text_of("t,qx,qy,qz,qw,x,y,z", "S,XYZW,P") + "2e9,0,0,0,1,1,234.5,0,0", "has 9 values"),
        (text_of("", "S P XYZW") + "1650000007 nan 0 0 0 0 0 1", "line 62"),
        (text_of("", "TOP") + "0 " * 12, "line 62 holds no rotation"),
        ("# nothing\n", "holds no pose"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, text, words):
    with pytest.raises(KittiCarlaError, match=words):
        read(text)


@pytest.mark.parametrize("name", ["poses/00", "poses/04", "poses/07", "poses/09", "estimates/09"])
def test_real_drives_do_not_contradict_their_order(data_dir, read, name):
    poses = read_poses(data_dir / f"kitti_odometry/{name}.txt")
    for first in range(0, len(poses) - 50, 170):
        part = poses[first : first + 50 + first % 400]
        np.testing.assert_allclose(read(text_of("", "S P XYZW", part)).poses, part, atol=1e-5)


def test_estimated_poses_are_not_taken_for_the_truth(tmp_path, capsys):
    poses = convert(tmp_path, "odometry") / "odometry/poses/00.txt"
    words = ["evaluate", "odometry", str(poses), str(poses)]
    assert main(words) == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text()) | {"poses_estimated": True}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert main(words) == 1 and "holds estimated poses" in capsys.readouterr().err
    assert main([*words, "--estimated-truth"]) == 0
