"""What each part of the synthetic data is worth on real KITTI, and what fine-tuning adds.

python benchmarks/transfer.py parts REAL WORK
python benchmarks/transfer.py fine-tuning REAL ImageSets/val.txt

REAL is a labelled folder of real frames. WORK takes the datasets and models of `parts`, and a
second run goes on where the first one stopped.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from kitti_carla_ros.datasets.kitti.folders import read_split
from kitti_carla_ros.detection.checkpoint import Checkpoint, load_checkpoint
from kitti_carla_ros.detection.examples import SampleAnnotations
from kitti_carla_ros.detection.results import RESULT_SCORE, score_samples
from kitti_carla_ros.detection.samples import ObjectSample, find_samples
from kitti_carla_ros.detection.settings import DetectorSettings, changed, model_file
from kitti_carla_ros.detection.training import CHECKPOINT, MODEL, Trainer
from kitti_carla_ros.metrics.detection import ClassScore, score_detections
from kitti_carla_ros.system.yaml_models import merged, read_yaml

COMMAND = [sys.executable, "-m", "kitti_carla_ros"]
CAMPAIGN = Path(__file__).parents[1] / "config/campaigns/objects-embedded.yaml"
SHORTER = {"seeds": [0], "val_share": 0, "settings": {"frames": 240}}
EPOCHS = 7
EFFECTS = ("losses", "glass", "foliage")
# Each one's change to the campaign's settings.
VARIANTS: dict[str, dict[str, Any]] = {
    "everything": {},
    **{
        f"no-{left_out}": {"lidar": {"effects": [name for name in EFFECTS if name != left_out]}}
        for left_out in EFFECTS
    },
    "exact-boxes": {"boxes": "exact"},
}
# A variant and a training seed. The repeat shows what chance alone changes.
RUNS = [("everything", 1), *((variant, 0) for variant in VARIANTS)]
# The weights to start from, and the training settings.
STARTS: dict[str, tuple[str | None, dict[str, float]]] = {
    "kitti, fine-tuned": ("kitti", {"epochs": 30, "learning_rate": 0.0005}),
    "real frames alone": (None, {"epochs": 100}),
}


def average_precisions(score: ClassScore) -> list[float]:
    """Moderate, from above and in 3D."""
    return [ap[1] if (ap := score.ap(metric)) else np.nan for metric in ("bev", "3d")]


def generate(work: Path, variant: str) -> None:
    campaign = work / f"{variant}.yaml"
    changes = merged(SHORTER, {"settings": VARIANTS[variant]})
    campaign.write_text(json.dumps(merged(read_yaml(CAMPAIGN), changes)))  # JSON is YAML
    words = ["generate", str(campaign), f"--out={work / variant}"]
    subprocess.run([*COMMAND, *words], check=True, stdout=sys.stderr)


def train(work: Path, variant: str, seed: int) -> Path:
    """Returns the model's path. It takes one thread, so that the core count changes nothing."""
    run = work / f"{variant}-seed{seed}"
    if not (run / MODEL).exists():
        words = [
            "train",
            str(work / variant),
            f"--out={run}",
            f"--epochs={EPOCHS}",
            f"--seed={seed}",
        ]
        if (run / CHECKPOINT).exists():
            words.append("--resume")
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([*COMMAND, *words], check=True, stdout=sys.stderr, env=one_thread)
    return run / MODEL


def parts(real: Sequence[ObjectSample], work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    for variant in VARIANTS:
        generate(work, variant)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        models = list(pool.map(lambda run: train(work, *run), RUNS))
    rows = [
        [*run, *average_precisions(score_samples(load_checkpoint(model).detect, real)["Car"])]
        for run, model in zip(RUNS, models, strict=True)
    ]
    print(tabulate(rows, ["Data", "Seed", "Car from above", "Car in 3D"], "github", floatfmt=".1f"))


def trained_on(
    samples: Sequence[ObjectSample], start: str | None, training: dict[str, float]
) -> Checkpoint:
    initial = load_checkpoint(model_file(start, ".pt")) if start else None
    shape = initial.settings.model_dump(include={"grid", "network"}) if initial else {}
    settings = changed(DetectorSettings(**shape), **training)
    trainer = Trainer(settings, [SampleAnnotations.of(sample) for sample in samples], initial)
    for _ in range(settings.training.epochs):
        trainer.run_epoch()
    return trainer.checkpoint()


def fine_tuning(real: Sequence[ObjectSample], val_list: Path) -> None:
    """Each frame is scored by a model that was trained on the other part of the split."""
    listed = set(read_split(val_list))
    val, rest = ([s for s in real if (s.name in listed) == side] for side in (True, False))
    print(f"{len(rest)} frames of train and {len(val)} of val; moderate AP from above / in 3D")
    scores = {"kitti": score_samples(load_checkpoint(model_file("kitti", ".pt")).detect, real)}
    for name, (start, training) in STARTS.items():
        results = []
        for seen, unseen in ((rest, val), (val, rest)):
            model = trained_on(seen, start, training)
            results += [s.results(model.detect(s.points(), RESULT_SCORE)) for s in unseen]
        scores[name] = score_detections([sample.labels for sample in val + rest], results)
    rows = [
        {"Model": name}
        | {kind: "{:.1f} / {:.1f}".format(*average_precisions(own)) for kind, own in score.items()}
        for name, score in scores.items()
    ]
    print(tabulate(rows, "keys", "github"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("parts", "fine-tuning"))
    parser.add_argument("real", type=Path)
    parser.add_argument("path", type=Path, help="the work folder, or KITTI's list of val samples")
    args = parser.parse_args()
    (parts if args.table == "parts" else fine_tuning)(find_samples(args.real), args.path)


if __name__ == "__main__":
    main()
