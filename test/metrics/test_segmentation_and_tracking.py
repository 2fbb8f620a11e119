"""`evaluate segmentation` and `evaluate tracking`, on cases that can be counted by hand."""

import json

import numpy as np
import pytest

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
    [([[10]], "one uint32 for each point"), ([[10, 9]], "learning_map_inv"), ([], "differ in 1")],
)
def test_predictions_that_do_not_fit_are_refused(frames, words, tmp_path, capsys):
    folders = write_labels(tmp_path / "a", [10, 40]), write_labels(tmp_path / "b", *frames)
    assert words in evaluate(capsys, "segmentation", *folders)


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


def test_real_tracking_labels_score_full_marks(data_dir, capsys):
    labels = data_dir / "kitti_tracking/label_02"
    scores = evaluate(capsys, "tracking", labels, labels)
    assert scores["car"]["HOTA"] == scores["pedestrian"]["MOTA"] == pytest.approx(100)
