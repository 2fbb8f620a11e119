import csv

import numpy as np
import pytest
from box_scenes import TINY, write_dataset

from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.detection.samples import find_samples, find_splits
from kitti_carla_ros.detection.settings import PRESETS
from kitti_carla_ros.learning.settings import changed
from kitti_carla_ros.metrics.overlaps import LabelColumns, ious
from kitti_carla_ros.system.folder_lock import locked

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

from kitti_carla_ros.detection import losses  # noqa: E402
from kitti_carla_ros.detection.checkpoint import detector_of, load_checkpoint  # noqa: E402
from kitti_carla_ros.detection.training import DetectionTask  # noqa: E402
from kitti_carla_ros.learning import run_log  # noqa: E402
from kitti_carla_ros.learning import trainer as training  # noqa: E402


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("boxes"))


def train(folders, out, settings, **options):
    return training.train(lambda: DetectionTask(settings, *find_splits(folders)), out, **options)


def test_focal_loss_has_known_values_and_skips_unlabelled_cells():
    logits, heat = torch.zeros(4, requires_grad=True), torch.tensor([1, 0.5, 0, 0])
    loss = losses.focal(logits, heat, torch.tensor([True, True, True, False]))
    assert loss.item() == pytest.approx(0.25 * np.log(2) * (1 + 0.5**4 + 1))
    loss.backward()
    assert logits.grad.sign().tolist() == [-1, 1, 1, 0]


def test_balanced_l1_has_the_published_gradient():
    error = torch.tensor([0, 0.2, 1 - 1e-6, 1, 3], dtype=torch.float64, requires_grad=True)
    loss = losses.balanced_l1(error)
    loss.sum().backward()
    assert loss[0] == 0 and loss[2].item() == pytest.approx(loss[3].item(), abs=1e-5)
    expected = [0, 0.5 * np.log1p(0.2 * np.expm1(3)), 1.5, 1.5, 1.5]
    assert error.grad.tolist() == pytest.approx(expected, abs=1e-5)


def test_the_articles_rate_falls_by_a_cosine_to_a_tenth():
    rates = [training.learning_rate(PRESETS["sfa3d"].training, done) for done in (0, 150, 300)]
    assert rates == pytest.approx([0.001, 0.00055, 0.0001])


def test_settling_trains_the_weights_on_fixed_statistics(dataset):
    trainer = training.Trainer(DetectionTask(TINY, find_samples(dataset)))
    norm = next(m for m in trainer.network.modules() if isinstance(m, torch.nn.BatchNorm2d))
    trainer.run_epoch()
    mean, weight = norm.running_mean.clone(), norm.weight.detach().clone()
    trainer.run_epoch()
    assert mean.any() and torch.equal(mean, norm.running_mean)
    assert not torch.equal(weight, norm.weight)


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_takes_a_step(dataset, preset):
    settings = changed(PRESETS[preset], batch_size=1, crops_per_sample=1)
    trainer = training.Trainer(DetectionTask(settings, find_samples(dataset)[:1]))
    before = [one.detach().clone() for one in trainer.network.parameters()]
    assert np.isfinite(list(trainer.run_epoch().values())).all()
    for old, new in zip(before, trainer.network.parameters(), strict=True):
        assert new.grad.abs().sum() > 0 and not torch.equal(old, new)
    if preset == "sfa3d":
        backbone = [*trainer.network.stem.parameters(), *trainer.network.stages.parameters()]
        assert sum(one.numel() for one in backbone) == 11_176_512  # ResNet-18 less its classifier


def test_stages_too_narrow_for_pytorch_are_refused(dataset):
    narrow = TINY.network.model_copy(update={"widths": (4, 8)})
    with pytest.raises(KittiCarlaError, match=r"raise network\.widths"):
        DetectionTask(TINY.model_copy(update={"network": narrow}), find_samples(dataset))


def test_it_overfits_a_few_samples(dataset):
    still = {"rotation_deg": 0, "scale_share": 0, "lift_m": 0, "flip": False, "crop_cells": 0}
    still |= {"ring_offset_m": 0, "dropout": 0, "intensity_share": 0, "copies": 0}
    still |= {"vehicle_copies": 0, "crowns": 0}
    settings = changed(TINY, epochs=200, learning_rate=0.01, crops_per_sample=1, **still)
    trainer = training.Trainer(DetectionTask(settings, find_samples(dataset)))
    for _ in range(settings.training.epochs):
        trainer.run_epoch()
    for sample in find_samples(dataset):
        found = sample.results(detector_of(trainer.checkpoint())(sample.points(), 0.5))
        found, truth = (
            LabelColumns.of([sorted(labels, key=lambda one: one.type)])
            for labels in (found, sample.labels)
        )
        assert found.type.tolist() == truth.type.tolist()
        assert ious(found, truth)["3d"].min() > 0.7
        assert np.cos(found.rotation_y - truth.rotation_y).min() > 0.95


def test_a_resumed_run_ends_as_an_unbroken_one(dataset, tmp_path, monkeypatch):
    whole = load_checkpoint(train([dataset], tmp_path / "whole", TINY))

    def interrupt(*_):
        raise KeyboardInterrupt

    out = tmp_path / "broken"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_log.RunLog, "write", interrupt)
        train([dataset], out, TINY)
    with pytest.raises(KittiCarlaError, match="add --resume"):
        train([dataset], out, TINY)
    with pytest.raises(KittiCarlaError, match="other settings or samples"):
        train([write_dataset(tmp_path / "other", seed=1)], out, TINY, resume=True)
    resumed = load_checkpoint(train([dataset], out, TINY, resume=True))

    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict())
    rows = list(csv.DictReader((out / "curves.csv").read_text().splitlines()))
    assert [(row["epoch"], bool(row["ap/Car bev"])) for row in rows] == [("1", False), ("2", True)]
    assert (out / "curves.png").exists() and (out / "pictures/0002.png").exists()


def test_fine_tuning_starts_from_the_given_weights(dataset, tmp_path, capsys):
    start = training.Trainer(
        DetectionTask(changed(TINY, seed=5), find_samples(dataset))
    ).checkpoint()
    start.save(tmp_path / "start.pt")
    (tmp_path / "gentle.yaml").write_text("training: {learning_rate: 1.0e-6}")
    command = ["train", str(dataset), "--init", str(tmp_path / "start.pt"), "--seed", "0"]
    command += ["--config", str(tmp_path / "gentle.yaml"), "--out", str(tmp_path / "run")]
    assert main([*command, "--preset", "small"]) == 1
    assert "another network" in capsys.readouterr().err
    assert main(command) == 0
    tuned = load_checkpoint(tmp_path / "run/model.pt").network.parameters()
    torch.testing.assert_close(list(tuned), list(start.network.parameters()), atol=1e-4, rtol=0)


def test_another_file_is_no_checkpoint(dataset):
    with pytest.raises(KittiCarlaError, match="not a whole checkpoint"):
        load_checkpoint(dataset / "ImageSets/val.txt")


def test_weights_and_biases_gets_curves_and_pictures(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    wandb = pytest.importorskip("wandb")
    train([dataset], tmp_path, TINY, wandb_project="detector")
    wandb.teardown()
    (run,) = tmp_path.glob("wandb/offline-run-*")
    assert b"loss/heat" in next(run.glob("*.wandb")).read_bytes()
    assert list(run.glob("files/media/images/sample*.png"))


def test_two_trainings_never_share_a_folder(dataset, tmp_path):
    with locked(tmp_path), pytest.raises(KittiCarlaError, match="another kitti_carla process"):
        train([dataset], tmp_path, TINY, resume=True)


def test_a_class_that_only_the_validation_set_has_is_warned_of(tmp_path, caplog):
    dataset = write_dataset(tmp_path / "data")
    for name in (dataset / "ImageSets/train.txt").read_text().split():
        path = dataset / f"training/label_2/{name}.txt"
        path.write_text(path.read_text().replace("Cyclist", "Pedestrian"))
    train([dataset], tmp_path / "run", changed(TINY, epochs=1))
    assert "no training label is a Cyclist" in caplog.text
