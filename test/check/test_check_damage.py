"""Each kind of damage must be found, in the right file and with the right cause."""

import shutil

import check_damage as d
import cv2
import numpy as np
import pytest

from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.datasets.layouts import KITTI_LAYOUTS

inv = np.linalg.inv
FLIP_X = np.diag([-1.0, 1, 1, 1])
DONT_CARE = "DontCare -1 -1 -10 1 1 9 9 -1 -1 -1 -1000 -1000 -1000 -10"
# Folders that a case does not need are left out of its copy, which saves their checks.
EXTRAS = ("semantic*", "instance*", "*depth*", "labels", "image_3", "image_03", "poses*", "oxts")
EXTRAS += ("velodyne_skewed", "velodyne_times")


def travelled(factor):
    scale = np.ones((4, 4))
    scale[:3, 3] = factor
    return d.poses(lambda poses, _: poses * scale)


def jumped(poses, _):
    poses[10:, 0, 3] += 50
    return poses


def halved(image):
    return cv2.resize(image, None, fx=0.5, fy=0.5)


# The damage, the extras that it needs, the file that must be named, and the cause.
ODOMETRY = {
    "lost image": (d.remove("**/image_2/000007.png"), "", "000007.png", "is missing"),
    "cut scan": (d.cut("**/000003.bin", 6), "", "000003.bin", "cut short"),
    "cut image": (d.cut("**/image_2/000003.png", 99), "", "000003.png", "cut short"),
    "short labels": (d.cut("**/000003.label", 8), "labels", "000003.label", "entries for"),
    "shuffled labels": (d.each("**/*.label", d.shuffled_labels), "labels", ".label", "order"),
    "lost pose": (d.lines("poses/*", lambda s: s[1:]), "poses*", "00.txt", "19 poses for 20"),
    "doubled time": (d.lines("**/times.txt", lambda s: s[:1] + s[:-1]), "", "times", "not rise"),
    "lost P0": (d.lines("**/calib.txt", lambda s: s[1:]), "", "calib.txt", "pykitti"),
    "inverted Tr": (d.calibration("Tr", inv), "", "calib.txt", "inverted"),
    "mirrored Tr": (d.calibration("Tr", lambda T: FLIP_X @ T), "", "calib.txt", "reflection"),
    "body axes": (d.calibration("Tr", lambda T: np.eye(4)), "", "calib.txt", "optical axes"),
    "baseline sign": (d.calibration("P3", np.abs), "image_3", "calib.txt", "on the left"),
    "baseline size": (
        d.calibration("P3", lambda P: P * (1, 1, 1, 2)),
        *("image_3", "image_3", "baseline in the calibration"),
    ),
    "resized": (d.images("**/image_2/*", halved), "", "calib.txt", "resized"),
    "12 bits taken for 16": (
        d.images("**/image_2/*", lambda image: image >> 4),
        "",
        "image_2",
        "black",
    ),
    "centimetres": (d.scans(lambda s: s * (100, 100, 100, 1)), "", ".bin", "must be metres"),
    "NaN": (d.scans(lambda s: np.where(s > 30, np.nan, s)), "", ".bin", "NaN"),
    "mirrored scans": (d.scans(lambda s: s * (1, -1, 1, 1)), "image_3", "velodyne", "mirrored"),
    "swapped cameras": (d.swap_cameras, "image_3", "image_3", "swapped"),
    "late right image": (d.later("**/image_3/*"), "image_3", "image_3", "out of step"),
    "unrectified": (
        d.images("**/image_3/*", lambda image: np.roll(image, 8, axis=0)),
        *("image_3", "image_3", "not rectified"),
    ),
    "LiDAR poses": (d.poses(lambda P, Tr: inv(Tr) @ P @ Tr), "poses*", "00.txt", "the LiDAR's"),
    "inverted poses": (d.poses(lambda P, _: inv(P)), "poses*", "00.txt", "inverted"),
    "pose scale": (travelled(1.5), "poses*", "00.txt", "scale is wrong"),
    "frozen poses": (travelled(0), "poses*", "00.txt", "they move 0.00 m"),
    "teleport": (d.poses(jumped), "poses*", "00.txt", "into frame 10"),
    "depth scale": (d.images("**/depth_2/*", lambda i: i // 2), "*depth*", "depth_2", "0.5 times"),
    "late depth": (d.later("**/depth_2/*"), "*depth*", "depth_2", "out of step"),
}
OBJECT = {
    "centres": (d.columns(lambda v: {12: v[12] - v[8] / 2}), "", "label_2", "box centres"),
    "size order": (d.columns(lambda v: {8: v[10], 10: v[8]}), "", "label_2", "length, width, h"),
    "quarter turn": (d.columns(lambda v: {9: v[10], 10: v[9]}), "", "label_2", "quarter turn"),
    "alpha": (d.columns(lambda v: {3: -v[3]}), "", "label_2", "alpha is not"),
    "zero width": (d.columns(lambda v: {9: 0}), "", "label_2", "size of zero"),
    "float occlusion": (d.columns(lambda v: {2: v[2]}), "", "label_2", "not an integer"),
    "DontCare first": (d.lines("*/label_2/*", lambda s: [DONT_CARE, *s]), "", "label_2", "before"),
    "empty label": (d.lines("*/label_2/*", lambda s: []), "", "train.txt", "crashes OpenPCDet"),
    "plane": (d.lines("*/planes/*", lambda s: [*s[:3], "0 0 1 1.7"]), "", "planes", "camera 0"),
    "leak": (d.lines("ImageSets/*", lambda s: ["000004"]), "", "val.txt", "leak"),
    "line order": (d.lines("*/calib/*", lambda s: s[::-1]), "", "calib", "by position"),
    "mirrored scans": (d.scans(lambda s: s * (1, -1, 1, 1)), "", "label_2", "mirrored"),
}
TRACKING = {
    "seqmap": (d.lines("*/*seqmap*", lambda s: ["0000 empty 0 19"]), "", "seqmap", "length"),
    "doubled track": (d.lines("*/label_02/*", lambda s: s + s), "", "0000.txt", "repeats track"),
}
RAW = {
    "start as middle": (
        d.each(
            "**/velodyne_points/timestamps.txt",
            lambda p: p.with_stem("timestamps_start").read_text(),
        ),
        *("oxts", "timestamps.txt", "halfway"),
    ),
    "six decimals": (
        d.lines("**/oxts/timestamps.txt", lambda s: [line[:-3] for line in s]),
        *("oxts", "oxts/timestamps.txt", "nine decimals"),
    ),
}
KITTI_CARLA = {
    "no point times": (
        d.each("**/frames/*", lambda p: p.read_bytes().replace(b"timestamp", b"intensity", 1)),
        *("", "frame_0000.ply", "no timestamp field"),
    ),
}
CASES = [
    pytest.param(layout, *case, id=f"{layout}: {name}")
    for layout, cases in zip(
        KITTI_LAYOUTS, (ODOMETRY, OBJECT, TRACKING, RAW, KITTI_CARLA), strict=True
    )
    for name, case in cases.items()
]


def problems(folder):
    return [finding for log in check_folder(folder).logs for finding in log.problems]


@pytest.mark.parametrize("layout, damage, needs, file, cause", CASES)
def test_damage_is_found(recording, tmp_path_factory, layout, damage, needs, file, cause):
    spare = [extra for extra in EXTRAS if extra != needs]
    folder = d.linked_copy(recording / layout, tmp_path_factory.mktemp("copy") / "data", spare)
    damage(folder)
    faults = [finding.text for finding in problems(folder) if finding.level == "fault"]
    shutil.rmtree(folder)
    assert any(file in text.split(": ")[0] and cause in text for text in faults), faults


def test_buildings_missing_from_the_scans_are_located_in_the_image(recording, tmp_path):
    folder = d.linked_copy(recording / "odometry", tmp_path / "data", ["image_3", "velodyne_*"])
    d.without_buildings(folder)
    (found,) = problems(folder)
    assert found.check == "LiDAR against depth"
    assert "most in columns" in found.text
    assert "the camera sees building" in found.text


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda text: text + "\n", "blank line"),
        (lambda text: text.replace("\n", " \r\n"), "trailing or doubled space"),
        (lambda text: "\ufeff" + text, "byte-order mark"),
    ],
)
def test_loose_spacing_keeps_the_verdict_but_names_the_reader(recording, tmp_path, change, words):
    folder = d.linked_copy(recording / "odometry", tmp_path / "data", EXTRAS)
    d.each("**/calib.txt", lambda path: change(path.read_text()))(folder)
    (found,) = problems(folder)
    assert found.level == "warning"
    assert f"{words}, on which pykitti or kiss-icp fails" in found.text


def test_reflectance_to_255_is_a_warning_and_the_geometry_is_checked(recording, tmp_path):
    folder = d.linked_copy(recording / "odometry", tmp_path / "data", set(EXTRAS) - {"poses*"})
    d.scans(lambda s: s * (1, 1, 1, 255))(folder)
    (log,) = check_folder(folder).logs
    assert {(f.level, "reflectance" in f.text) for f in log.problems} == {("warning", True)}
    assert ("scans against poses", "passed") in {(f.check, f.level) for f in log.findings}


def test_a_wide_black_border_is_pointed_out(recording, tmp_path):
    folder = d.linked_copy(recording / "odometry", tmp_path / "data", EXTRAS)
    d.images("**/image_2/*", lambda image: image * (np.arange(696) > 230)[:, None])(folder)
    (found,) = problems(folder)
    assert "rectified twice" in found.text


def test_half_a_sweep_is_pointed_out(recording, tmp_path):
    folder = d.linked_copy(recording / "odometry", tmp_path / "data", EXTRAS)
    d.cut("**/velodyne/000009.bin", 16 * 60_000)(folder)
    (found,) = problems(folder)
    assert "000009.bin" in found.text
    assert "part of a sweep" in found.text
