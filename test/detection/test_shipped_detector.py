"""The shipped model on a short drive through the town it never saw."""

import json
import math
import os
import shutil
import subprocess
import sys
from functools import partial

import drives
import numpy as np
import pytest
from in_process import record_here

from kitti_carla_ros.bags.cdr import encode_cloud
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sweep import SLICE_POINT
from kitti_carla_ros.datasets.kitti.labels import read_labels
from kitti_carla_ros.detection.encoding import CLASSES
from kitti_carla_ros.detection.inference import network_input
from kitti_carla_ros.detection.results import DISPLAY_SCORE, score_samples
from kitti_carla_ros.detection.runtime import Detector
from kitti_carla_ros.detection.samples import find_samples
from kitti_carla_ros.detection.settings import SHIPPED_MODEL, SHIPPED_WEIGHTS
from kitti_carla_ros.learning.runtime import METADATA_KEY, PROVIDERS
from kitti_carla_ros.learning.settings import changed
from kitti_carla_ros.metrics.detection import MIN_IOU
from kitti_carla_ros.metrics.overlaps import LabelColumns, ious, same_sample_pairs

onnxruntime = pytest.importorskip("onnxruntime")

DRIVE = {
    "carla": "embedded",
    "town": "embedded-suburb",
    "layouts": ["object"],
    "frames": 12,
    "seed": 25,
    "spawn_point": 25,
    "vehicles": 15,
    "cyclists": 40,
    "pedestrians": 60,
    "ego": {"speed_kmh": 40, "obey_lights": False},  # as in detector-test-drives.yaml
    "lidar": {"rotation_hz": 2, "points_per_second": 256_000},
    "cameras": {"width": 348, "height": 256},
    "simulation": {"step_s": 0.1},
}
# Fails if anything imports PyTorch.
WITHOUT_TORCH = """
import runpy, sys
def refuse(event, arguments):
    assert event != "import" or arguments[0] != "torch"
sys.addaudithook(refuse)
runpy.run_module({!r}, {{}}, "__main__")
"""


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    return record_here(tmp_path_factory.mktemp("detector") / "drive", DRIVE)


@pytest.fixture(scope="module")
def shipped():
    return Detector(threads=1)


def test_detect_finds_the_objects_without_pytorch(drive, tmp_path, capsys):
    words = ["detect", str(drive), "--out", str(tmp_path), "--min-score", "0.35"]
    command = [sys.executable, "-c", WITHOUT_TORCH.format("kitti_carla_ros"), *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "the embedded towns" in done.stderr, done.stderr

    samples = find_samples(drive)
    truth = LabelColumns.of([sample.labels for sample in samples])
    found = LabelColumns.of([read_labels(tmp_path / f"{sample.name}.txt") for sample in samples])
    objects = hits = 0
    for name in CLASSES:
        near = (truth.occluded <= 1) & (truth.truncated <= 0.3) & (truth.location_cam0[:, 2] < 50)
        wanted, claims = (
            truth[near & (truth.type == name.lower())],
            found[found.type == name.lower()],
        )
        ((in_wanted, in_claims),) = same_sample_pairs(wanted, claims)
        hit = ious(wanted[in_wanted], claims[in_claims])["bev"] > MIN_IOU[name]
        objects, hits = objects + len(wanted), hits + len(set(in_wanted[hit]))
    assert objects >= 20 and hits >= 0.75 * objects
    # This street is full of pedestrians, some of whom also get a faint box as a cyclist.
    assert np.sum(found.score > DISPLAY_SCORE) < 1.4 * len(truth)

    assert main(words) == 1
    assert "already holds" in capsys.readouterr().err


def test_cars_are_drawn_as_the_folders_labels_are(drive, tmp_path):
    (split := tmp_path / "one.txt").write_text("000011")
    bare = tmp_path / "bare"
    shutil.copytree(drive / "object", bare, copy_function=os.symlink)
    runs = {"own": [drive], "asked": [drive, "--boxes", "kitti"], "no manifest": [bare]}
    widths_m = {}
    for name, words in runs.items():
        words += ["--split", split, "--out", tmp_path / name]
        assert main(["detect", *map(str, words)]) == 0
        found = read_labels(tmp_path / name / "000011.txt")
        widths_m[name] = np.median([one.size_hwl[1] for one in found if one.type == "Car"])
    assert 1.55 < widths_m["asked"] == widths_m["no manifest"] < 1.75 < widths_m["own"]


def test_an_empty_split_is_refused(drive, tmp_path, capsys):
    (split := tmp_path / "val.txt").touch()
    assert main(["detect", str(drive), "--split", str(split), "--out", str(tmp_path / "out")]) == 1
    assert "lists no samples" in capsys.readouterr().err


def test_fine_tuning_starts_from_the_score_that_detect_gets(shipped, tmp_path, caplog):
    pytest.importorskip("torch")
    from kitti_carla_ros.detection.checkpoint import load_checkpoint
    from kitti_carla_ros.detection.training import DetectionTask
    from kitti_carla_ros.learning.trainer import train

    parked = {"town": "embedded-city", "frames": 6, "vehicles": 0, "cyclists": 0}
    parked |= {"pedestrians": 0, "cameras": {"width": 696, "height": 256}}
    samples = find_samples(record_here(tmp_path / "drive", DRIVE | parked))
    initial = load_checkpoint(SHIPPED_WEIGHTS)
    grown, tight = (
        score_samples(partial(shipped.detect, exact=exact), samples)["Car"].ap("3d")[1]
        for exact in (True, False)
    )
    task = DetectionTask(changed(initial.settings, epochs=1), samples[:1], samples)
    with caplog.at_level("INFO"):
        train(lambda: task, tmp_path / "run", initial)
    (before,) = (line for line in caplog.messages if line.startswith("before training"))
    assert f"ap/Car 3d {grown:.3g}" in before and grown > tight + 1
    assert "Cyclist" not in before


def test_the_shipped_files_are_small_and_agree(drive, shipped):
    torch = pytest.importorskip("torch")
    from kitti_carla_ros.detection.checkpoint import load_checkpoint

    assert SHIPPED_MODEL.stat().st_size + SHIPPED_WEIGHTS.stat().st_size < 5_000_000
    checkpoint = load_checkpoint(SHIPPED_WEIGHTS)
    assert shipped.grid == checkpoint.settings.grid
    bev = network_input(checkpoint.settings, find_samples(drive)[-1].points())[0]
    with torch.inference_mode():
        expected = checkpoint.network(torch.from_numpy(bev)[None])[0].numpy()
    np.testing.assert_allclose(shipped.model.answer(bev), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "size_share", "tolerance_m"),
    [(["fp16"], 0.6, 0.01), (["int8"], 0.35, 0.1), (["int8", "--for-tensorrt"], 0.35, 0.1)],
)
def test_lower_precisions_find_the_same_boxes(
    drive, shipped, tmp_path, flags, size_share, tolerance_m
):
    pytest.importorskip("onnxscript")
    path = tmp_path / "model.onnx"
    calibrate = ["--calibrate", str(drive)] if "int8" in flags else []
    assert main(["export", "shipped", "--out", str(path), "--precision", *flags, *calibrate]) == 0
    assert path.stat().st_size < size_share * SHIPPED_MODEL.stat().st_size
    assert b"stack_trace" not in path.read_bytes()
    detector, errors_m = Detector(path, threads=1), []
    for sample in find_samples(drive)[::4]:
        found = detector.detect(sample.points(), 0.2)
        for sure in shipped.detect(sample.points(), 0.5):
            rivals = [one.box_lidar[:6] for one in found if one.type == sure.type]
            errors_m.append(np.abs(rivals - sure.box_lidar[:6]).max(axis=1).min())
    assert len(errors_m) > 10 and np.percentile(errors_m, 80) < tolerance_m


def test_the_articles_network_exports_as_it_computes(tmp_path):
    pytest.importorskip("onnxscript")
    import torch

    from kitti_carla_ros.detection.checkpoint import interface_of
    from kitti_carla_ros.detection.network import Network
    from kitti_carla_ros.detection.settings import PRESETS, Grid
    from kitti_carla_ros.learning.checkpoint import Checkpoint
    from kitti_carla_ros.learning.export import onnx_bytes

    torch.manual_seed(0)
    narrow = PRESETS["sfa3d"].network.model_copy(update={"widths": (8,) * 4, "blocks": (1,) * 4})
    grid = Grid(x_m=(0, 8), y_m=(-2, 2), rows=128)
    settings = PRESETS["sfa3d"].model_copy(update={"network": narrow, "grid": grid})
    network = Network(narrow).eval()
    (tmp_path / "model.onnx").write_bytes(
        onnx_bytes(Checkpoint(settings, network), interface_of(settings))
    )
    detector, bev = Detector(tmp_path / "model.onnx"), torch.rand(3, 128, 64)
    assert detector.grid == grid
    np.testing.assert_allclose(
        detector.model.answer(bev.numpy()), network(bev[None])[0].detach(), atol=1e-5
    )


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_an_absent_provider_is_an_error(provider):
    if PROVIDERS[provider] in onnxruntime.get_available_providers():
        pytest.skip(f"{provider} is installed")
    with pytest.raises(KittiCarlaError, match=f"no {provider} provider"):
        Detector(provider=provider)


def test_tensorrt_keeps_its_engines_and_has_cuda_behind_it(monkeypatch, tmp_path):
    """Of the request only: the session itself runs on the CPU."""
    requests, session = [], onnxruntime.InferenceSession

    def on_the_cpu(data, options, providers):
        requests.append(providers)
        return session(data, options, providers=[PROVIDERS["cpu"]])

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(onnxruntime, "get_available_providers", PROVIDERS.values)
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    with pytest.raises(KittiCarlaError, match="did not start"):
        Detector(provider="tensorrt")
    (_, options), behind = requests[-1]
    (folder,) = tmp_path.glob("kitti_carla/tensorrt/*")
    assert options["trt_engine_cache_enable"] and options["trt_engine_cache_path"] == str(folder)
    assert behind == PROVIDERS["cuda"]


def test_other_files_are_refused(tmp_path):
    onnx = pytest.importorskip("onnx")
    with pytest.raises(KittiCarlaError, match="cannot load"):
        Detector(SHIPPED_WEIGHTS)
    model = onnx.load(SHIPPED_MODEL)
    newer = json.loads(model.metadata_props[0].value)
    newer["settings"]["format_version"] += 1
    for metadata, message in (
        ({}, "holds no settings"),
        ({METADATA_KEY: json.dumps(newer)}, "upgrade"),
    ):
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, tmp_path / "other.onnx")
        with pytest.raises(KittiCarlaError, match=message):
            Detector(tmp_path / "other.onnx")


def test_the_node_answers_a_sweep_with_its_boxes(drive, shipped, tmp_path):
    pytest.importorskip("rclpy")
    from visualization_msgs.msg import Marker, MarkerArray

    scan = find_samples(drive)[-1].points()
    points = np.zeros(len(scan), SLICE_POINT)
    points["x"], points["y"], points["z"], points["intensity"] = scan.T
    command = [sys.executable, "-c", WITHOUT_TORCH.format("kitti_carla_ros.nodes.detector")]
    cloud, topic = encode_cloud(1_250_000_000, "velodyne", points), "detections/markers"
    answer = drives.answer_of_node(command, cloud, MarkerArray, topic, tmp_path / "log")

    clear, *boxes = answer.markers
    expected = shipped.detect(scan, DISPLAY_SCORE, exact=True)
    assert clear.action == Marker.DELETEALL and len(expected) > 2
    for marker, one in zip(boxes, expected, strict=True):
        centre, size, turn = marker.pose.position, marker.scale, marker.pose.orientation
        box = [centre.x, centre.y, centre.z, size.x, size.y, size.z, 2 * math.atan2(turn.z, turn.w)]
        assert box == pytest.approx(one.box_lidar, abs=1e-3)
        stamp = marker.header.stamp
        assert (stamp.sec, stamp.nanosec, marker.header.frame_id) == (1, 250_000_000, "velodyne")
        assert (marker.type, marker.ns) == (Marker.CUBE, one.type)
        assert float(marker.text) == pytest.approx(one.score, abs=0.006)


def test_it_finds_real_cars(data_dir, tmp_path, capsys):
    real = data_dir / "kitti_real_frames/training"
    assert main(["detect", str(real), "--model", "kitti", "--out", str(tmp_path)]) == 0
    capsys.readouterr()
    assert main(["evaluate", "detection", str(real / "label_2"), str(tmp_path), "--json"]) == 0
    car = json.loads(capsys.readouterr().out)["Car"]
    assert car["bev"][1] > 80 and car["3d"][1] > 65


@pytest.mark.parametrize(
    ("sequence", "scan", "quarter_turns", "instance", "kind"),
    [
        pytest.param("06", 0, 1, 33, 10, id="under a tree"),
        pytest.param("00", 1, 2, 211, 10, id="bright and aslant"),
        pytest.param("04", 0, 0, 1, 252, id="tall"),
    ],
)
def test_it_finds_real_cars_unlike_the_simulated_ones(
    data_dir, shipped, sequence, scan, quarter_turns, instance, kind
):
    """The training was tuned by these scans, so this guards it and is no score."""
    folder = data_dir / "semantic_kitti_real/sequences" / sequence
    points = np.fromfile(folder / f"velodyne/{scan:06}.bin", "<f4").reshape(-1, 4)
    labels = np.fromfile(folder / f"labels/{scan:06}.label", "<u4")
    for _ in range(quarter_turns):
        points[:, :2] = points[:, 1::-1] * (1, -1)
    own = labels == instance << 16 | kind
    found = [one for one in shipped.detect(points, DISPLAY_SCORE) if one.type == "Car"]
    assert min(math.dist(one.box_lidar[:2], points[own, :2].mean(axis=0)) for one in found) < 2.2
