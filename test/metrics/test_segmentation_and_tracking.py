"""`evaluate segmentation` and `evaluate tracking`, on cases that can be counted by hand."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from kitti_carla_ros.cli.main import main


def evaluate(capsys, *words):
    status = main(["evaluate", *map(str, words), "--json"])
    said = capsys.readouterr()
    return json.loads(said.out) if status == 0 else said.err


def write_labels(folder, *frames):
    folder.mkdir(parents=True, exist_ok=True)
    for number, values in enumerate(frames):
        np.array(values, "<u4").tofile(folder / f"{number:06d}.label")
    return folder


def test_segmentation_follows_the_benchmarks_rules(tmp_path, capsys):
    moving_car_7 = 252 | 7 << 16
    write_labels(tmp_path / "sequences/08/labels", [10, moving_car_7, 10, 40, 60], [0, 99, 257, 40])
    write_labels(tmp_path / "sequences/08/predictions", [10, 10, 40, 40, 40], [10, 40, 20, 0])
    scores = evaluate(capsys, "segmentation", tmp_path, tmp_path)
    found = {name: iou for name, iou in scores["iou"].items() if iou}
    assert found == pytest.approx({"car": 200 / 3, "road": 50, "other-vehicle": 100})
    assert scores["miou"] == pytest.approx(sum(found.values()) / 19)
    assert scores["miou_present"] == pytest.approx(sum(found.values()) / 3)
    assert scores["accuracy"] == pytest.approx(500 / 6)


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([[10]], "one uint32 for each point"),
        ([[10, 9]], "learning_map_inv"),
        ([], "differ in 1"),
        ([np.float32([10, 40]).view("<u4")], "not a float"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(frames, words, tmp_path, capsys):
    folders = write_labels(tmp_path / "a", [10, 40]), write_labels(tmp_path / "b", *frames)
    assert words in evaluate(capsys, "segmentation", *folders)


@pytest.mark.parametrize(
    ("predicted", "words"),
    [([10, 0], "50 % of the points"), ([40, 10], "no point has its"), ([10, 40], "1 of 2")],
)
def test_a_low_or_partial_segmentation_score_has_its_reason(
    predicted, words, tmp_path, capsys, caplog
):
    for sequence in ("00", "08"):
        write_labels(tmp_path / f"sequences/{sequence}/labels", [10, 40])
    write_labels(tmp_path / "sequences/08/predictions", predicted)
    assert "miou" in evaluate(capsys, "segmentation", tmp_path, tmp_path) and words in caplog.text


def write_track(folder, ids, tail=""):
    folder.mkdir()
    box = "Car 0 0 0 100 100 200 180 1.5 1.6 4 0 1.6 20 0"
    lines = [f"{frame}  {track}\t{box}{tail}" for frame, track in enumerate(ids) if track]
    (folder / "0003.txt").write_bytes("\r\n".join([*lines, ""]).encode("utf-8-sig"))
    return folder


def test_tracking_counts_a_switch_and_a_miss(tmp_path, capsys):
    labels = write_track(tmp_path / "label_02", [1] * 10)
    results = write_track(tmp_path / "results", [5] * 5 + [6] * 4 + [None], " 0.9")
    car = evaluate(capsys, "tracking", labels, results)["car"]
    assert [car[key] for key in ("CLR_TP", "CLR_FP", "CLR_FN", "IDSW")] == [9, 0, 1, 1]
    association = (5 * 0.5 + 4 * 0.4) / 9
    assert car["MOTA"] == pytest.approx(80) and car["AssA"] == pytest.approx(100 * association)
    assert car["HOTA"] == pytest.approx(100 * np.sqrt(0.9 * association))
    (results / "0003.txt").write_text("0 Car 1")
    assert "line 1: a line is a frame" in evaluate(capsys, "tracking", labels, results)


@pytest.fixture
def tracked(tmp_path, capsys):
    """Scores a perfect tracker's text after an edit."""
    labels = write_track(tmp_path / "label_02", [1] * 10)
    results = write_track(tmp_path / "results", [7] * 10, " 0.9")
    text = (results / "0003.txt").read_text("utf-8-sig")

    def score(edit, *flags):
        (results / "0003.txt").write_text(edit(text))
        return evaluate(capsys, "tracking", labels, results, *flags)

    return score


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(" 0.9", "", 3),
        lambda text: text.replace("  7", ".0 20000000000007.0"),
        lambda text: text + "0 8 Person_sitting 0 0 0 1 1 50 90 1 1 1 0 0 9 0\n",
        lambda text: text + "0 7 Cyclist 0 0 0 1 1 50 90 1 1 1 0 0 9 0\n",
    ],
)
def test_legal_tracking_results_score_full_marks(tracked, edit):
    scores = tracked(edit)
    assert scores["car"]["HOTA"] == pytest.approx(100) and scores["pedestrian"]["HOTA"] is None


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("100 100 200 180", "0 0 0 0", "10 results have no image box"),
        ("100 100 200 180", "500 100 600 180", "none of the 10 results overlaps"),
        ("Car", "vehicle", "of the type 'vehicle'"),
        ("  7", " -1", "negative track id"),
    ],
)
def test_a_tracking_score_of_0_has_its_reason(tracked, caplog, old, new, words):
    assert tracked(lambda text: text.replace(old, new))["car"]["HOTA"] == 0 and words in caplog.text


def test_missing_sequences_shifted_frames_and_doubled_tracks_are_named(tracked, tmp_path, caplog):
    (tmp_path / "label_02/0004.txt").touch()
    assert tracked(lambda text: text.replace("0  7", "10  7"))["car"]["CLR_TP"] == 9
    assert "1 of 2 sequences are scored; 0004" in caplog.text and "from 0" in caplog.text
    assert "track 7 twice in frame 0" in tracked(lambda text: text + text)


def test_a_lidar_trackers_boxes_can_be_projected(tracked, tmp_path):
    (tmp_path / "calib").mkdir()
    # The car's near face, 19.2 m away, covers the labelled 100 by 80 pixels.
    (tmp_path / "calib/0003.txt").write_text(
        "P2: 480 0 150 0 0 1020 95 0 0 0 1 0\nTr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
        "R_rect 1 0 0 0 1 0 0 0 1\n"
    )
    (tmp_path / "image_02/0003").mkdir(parents=True)
    Image.new("L", (400, 300)).save(tmp_path / "image_02/0003/000000.png")
    scores = tracked(lambda text: text.replace("100 100 200 180", "0 0 0 0"), "--project-boxes")
    assert scores["car"]["MOTA"] == 100 and scores["car"]["MOTP"] > 98


def test_json_is_alone_on_stdout_without_trackevals_optional_packages(tmp_path):
    labels = write_track(tmp_path / "label_02", [1] * 3)
    code = "import runpy, sys; sys.modules['pycocotools'] = None; runpy.run_module('kitti_carla_ros', run_name='__main__')"  # noqa: E501
    words = [sys.executable, "-c", code, "evaluate", "tracking", labels, labels, "--json"]
    assert json.loads(subprocess.check_output(words))["car"]["CLR_TP"] == 3


def test_real_tracking_labels_score_full_marks(data_dir, capsys):
    labels = data_dir / "kitti_tracking/label_02"
    scores = evaluate(capsys, "tracking", labels, labels)
    assert scores["car"]["HOTA"] == scores["pedestrian"]["MOTA"] == pytest.approx(100)
