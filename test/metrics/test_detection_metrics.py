import json
from dataclasses import replace

import mmdet3d_reference
import numpy as np
import pytest
from PIL import Image

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label, labels_text, read_labels
from kitti_carla_ros.metrics.detection import MIN_IOU, score_detections
from kitti_carla_ros.metrics.results import score_folders

SIZES = {
    "Car": (1.5, 1.6, 4.0),
    "Van": (2.0, 1.9, 4.8),
    "Truck": (3.0, 2.4, 7.0),
    "Pedestrian": (1.8, 0.6, 0.8),
    "Person_sitting": (1.2, 0.6, 0.8),
    "Cyclist": (1.7, 0.6, 1.8),
}
CLAIMED_AS = {"Van": "Car", "Truck": "Car", "Person_sitting": "Pedestrian", DONT_CARE: "Car"}
CAR = Label("Car", 0, 0, 0.3, (100, 100, 200, 160), SIZES["Car"], (2, 1.7, 20), 0.4)


def random_label(rng):
    kind = rng.choice(list(SIZES), p=(0.25, 0.1, 0.05, 0.25, 0.1, 0.25))
    left, top, height = (
        rng.uniform(0, 400),
        rng.uniform(100, 150),
        rng.choice([22, 25, 30, 40, 60, 90]),
    )
    return Label(
        kind,
        rng.choice([0, 0, 0, 0.15, 0.3, 0.4, 0.7]),
        rng.choice([0, 0, 0, 1, 2, 3]),
        rng.uniform(-3, 3),
        (left, top, left + 1.2 * height, top + height),
        SIZES[kind],
        (rng.uniform(-4, 4), rng.uniform(1.5, 1.9), rng.uniform(10, 20)),
        rng.uniform(-3, 3),
    )


def guess(rng, label):
    noise = rng.choice([0.3, 1, 2])
    kind = CLAIMED_AS.get(label.type, label.type) if rng.random() < 0.9 else "Cyclist"
    return replace(
        label,
        type=kind,
        alpha=label.alpha + rng.normal(0, 0.7),
        box_2d=tuple(label.box_2d + rng.normal(0, 2 * noise, 4)),
        size_hwl=tuple(label.size_hwl * rng.normal(1, 0.03 * noise, 3)),
        location_cam0=tuple(label.location_cam0 + rng.normal(0, 0.08 * noise, 3)),
        rotation_y=label.rotation_y + rng.normal(0, 0.08 * noise),
        score=round(rng.uniform(0.1, 1) / noise**0.5, 2),  # rounded, so that some tie
    )


def write(folder, samples):
    folder.mkdir()
    for index, labels in enumerate(samples):
        (folder / f"{index:06d}.txt").write_text(labels_text(labels))
    return folder


def test_agrees_with_mmdet3d(tmp_path, monkeypatch):
    reference = mmdet3d_reference.load(monkeypatch)
    rng = np.random.default_rng(0)
    truth, found = [], []
    for _ in range(300):
        objects = [random_label(rng) for _ in range(rng.integers(1, 7))]
        hidden = [random_label(rng) for _ in range(rng.integers(0, 3))]
        truth.append(objects + [Label(DONT_CARE, box_2d=label.box_2d) for label in hidden[:1]])
        found.append(
            [
                guess(rng, one)
                for one in objects + hidden
                for _ in range(rng.choice([0, 1, 1, 1, 2]))
            ]
        )
    folders = write(tmp_path / "labels", truth), write(tmp_path / "results", found)

    ours = score_folders(*folders)
    theirs = reference.do_eval(
        *([mmdet3d_reference.annotations(p) for p in sorted(f.iterdir())] for f in folders),
        current_classes=[0, 1, 2],
        min_overlaps=np.tile([0.7, 0.5, 0.5], (1, 3, 1)),
        eval_types=["bbox", "bev", "3d", "aos"],
    )
    order = [(points, metric) for points in (11, 40) for metric in ("2d", "bev", "3d", "aos")]
    for (points, metric), expected in zip(order, theirs, strict=True):
        assert 5 < expected.min() < expected.max() < 95
        table = [ours[name].ap(metric, points) for name in MIN_IOU]
        np.testing.assert_allclose(table, expected[..., 0], atol=1e-6)


@pytest.mark.parametrize(("objects", "ap"), [(10, 22.5), (40, 97.5), (41, 100)])
def test_a_perfect_detector_needs_41_objects(objects, ap):
    found = [[replace(CAR, score=1 - n / 100)] for n in range(objects)]
    score = score_detections([[CAR]] * objects, found)["Car"]
    for metric in ("2d", "bev", "3d", "aos"):
        assert score.ap(metric) == pytest.approx([ap] * 3)


@pytest.mark.parametrize(
    ("kind", "ap_2d", "ap_3d"), [("Van", 100, 100), ("Truck", 50, 50), (DONT_CARE, 100, 50)]
)
def test_what_a_car_found_on_another_class_costs(kind, ap_2d, ap_3d):
    other = replace(CAR, box_2d=(300, 100, 400, 160), location_cam0=(9, 1.7, 20))
    found = [replace(CAR, score=0.5), replace(other, score=0.9)]
    score = score_detections([[CAR, replace(other, type=kind)]] * 50, [found] * 50)["Car"]
    assert (score.ap("2d")[1], score.ap("3d")[1]) == pytest.approx((ap_2d, ap_3d))


def test_real_labels_find_themselves(data_dir, tmp_path, capsys, caplog):
    labels = data_dir / "kitti_object/training/label_2"
    cars = 0
    for path in labels.iterdir():
        objects = [replace(one, score=0.9) for one in read_labels(path) if one.type != DONT_CARE]
        cars += sum(one.type == "Car" and one.level is not None for one in objects)
        (tmp_path / path.name).write_text(labels_text(objects))
    assert main(["evaluate", "detection", str(labels), str(tmp_path), "--json"]) == 0
    table = json.loads(capsys.readouterr().out)
    assert 10 < cars < 41 and "even a perfect detector" in caplog.text
    assert [row[2] for row in table["Car"].values()] == pytest.approx([(cars - 1) * 2.5] * 4)


def test_a_split_makes_missing_results_count(tmp_path, caplog):
    labels = write(tmp_path / "labels", [[CAR]] * 200)
    results = write(tmp_path / "results", [[replace(CAR, score=0.9)]] * 100)
    assert score_folders(labels, results)["Car"].ap("3d")[0] == 100
    assert "100 of 200 samples" in caplog.text
    split = tmp_path / "val.txt"
    split.write_text("".join(f"{n:06d} \r\n" for n in range(200)), encoding="utf-8-sig")
    assert score_folders(labels, results, split)["Car"].ap("3d")[0] == 50


def test_results_within_val_are_scored_on_all_of_it(tmp_path, caplog):
    (tmp_path / "training").mkdir()
    labels = write(tmp_path / "training/label_2", [[CAR]] * 300)
    results = write(tmp_path / "results", [[replace(CAR, score=0.9)]] * 100)
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text("".join(f"{n:06d}\n" for n in range(200)))
    assert score_folders(labels, results)["Car"].ap("3d")[0] == 50
    assert "val.txt have no result file" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"type": "Truck"}, "no result is of class Car"),
        ({"box_2d": (700, 100, 100, 60)}, "not left, top, right, bottom"),
        ({"box_2d": (900, 0, 1000, 60)}, "AP of 0 in 2d: at most one of its 50"),
        ({"location_cam0": (20, 0, -1.7)}, "in camera 0's frame"),
        ({"location_cam0": np.add(CAR.location_cam0, (0, -0.75, 0))}, "middle of its bottom face"),
    ],
)
def test_an_ap_of_0_comes_with_its_reason(tmp_path, caplog, fault, words):
    labels = write(tmp_path / "labels", [[CAR]] * 50)
    score_folders(labels, write(tmp_path / "results", [[replace(CAR, score=1, **fault)]] * 50))
    assert words in caplog.text


def test_image_boxes_alone_are_scored_in_2d(tmp_path, capsys, caplog):
    labels = write(tmp_path / "labels", [[CAR]] * 50)
    results = write(tmp_path / "results", [[Label("car", box_2d=CAR.box_2d, score=-2)]] * 50)
    assert main(["evaluate", "detection", str(labels), str(results), "--json"]) == 0
    car = json.loads(capsys.readouterr().out)["Car"]
    assert car == {"2d": [100] * 3, "bev": None, "3d": None, "aos": None}
    assert "50 results have no 3D box" in caplog.text


def test_swapped_or_empty_folders_are_refused(tmp_path, capsys):
    labels = write(tmp_path / "labels", [[CAR]])
    results = write(tmp_path / "results", [[replace(CAR, score=0.9)]])
    assert main(["evaluate", "detection", str(results), str(labels)]) == 1
    assert "name the labels first" in capsys.readouterr().err
    assert main(["evaluate", "detection", str(labels), str(tmp_path)]) == 1
    assert "no .txt files" in capsys.readouterr().err


def test_results_without_image_boxes_are_explained_and_can_be_projected(tmp_path, capsys, caplog):
    labels = write(tmp_path / "label_2", [[CAR]] * 50)
    results = write(tmp_path / "results", [[replace(CAR, box_2d=(0, 0, 0, 0), score=0.9)]] * 50)
    for part in ("calib", "image_2"):
        (tmp_path / part).mkdir()
    for path in labels.iterdir():
        Image.new("L", (1242, 375)).save(tmp_path / f"image_2/{path.stem}.png")
        (tmp_path / "calib" / path.name).write_text(
            "P2: 700 0 600 0 0 700 180 0 0 0 1 0\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
            "R0_rect: 1 0 0 0 1 0 0 0 1\n"
        )
    words = ["evaluate", "detection", str(labels), str(results), "--json"]
    assert main(words) == 0 and "pass --project-boxes" in caplog.text
    assert json.loads(capsys.readouterr().out)["Car"]["3d"] == [0] * 3
    assert main([*words, "--project-boxes"]) == 0
    table = json.loads(capsys.readouterr().out)
    assert (table["Car"]["3d"], table["Cyclist"]["3d"]) == ([100] * 3, [None] * 3)


def test_results_of_an_unknown_type_are_not_dropped_in_silence(tmp_path, caplog):
    labels = write(tmp_path / "labels", [[CAR]])
    score_folders(labels, write(tmp_path / "results", [[replace(CAR, type="vehicle", score=1)]]))
    assert "vehicle" in caplog.text
