"""Trains the detector. A run that is resumed ends as it would have without the break."""

import hashlib
import logging
import math
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import remove_partials
from kitti_carla_ros.detection.bev import bird_eye_map
from kitti_carla_ros.detection.checkpoint import Checkpoint, load_checkpoint
from kitti_carla_ros.detection.encoding import CLASSES
from kitti_carla_ros.detection.examples import Example, SampleAnnotations, draw_examples
from kitti_carla_ros.detection.losses import losses
from kitti_carla_ros.detection.network import Network
from kitti_carla_ros.detection.results import DISPLAY_SCORE, score_samples
from kitti_carla_ros.detection.run_log import Row, RunLog, sample_picture
from kitti_carla_ros.detection.samples import ObjectSample, find_splits
from kitti_carla_ros.detection.settings import DetectorSettings, Training
from kitti_carla_ros.system.folder_lock import locked
from kitti_carla_ros.system.progress import progress

CHECKPOINT, MODEL = "checkpoint.pt", "model.pt"
MAX_GRADIENT_NORM = 10.0
SETTLING_RATE_SHARE = 0.25

_log = logging.getLogger(__name__)


def train(
    folders: Sequence[Path],
    out: Path,
    settings: DetectorSettings,
    *,
    initial: Checkpoint | None = None,
    resume: bool = False,
    wandb_project: str | None = None,
) -> Path:
    """Returns the finished model's path. `initial` gives the weights to fine-tune."""
    samples, validation = find_splits(folders)
    with locked(out):
        for own in (CHECKPOINT, MODEL, "curves.*", "pictures/*"):
            remove_partials(out, f"{own}.*")
        return _train(samples, validation, out, settings, initial, resume, wandb_project)


def _train(
    samples: Sequence[ObjectSample],
    validation: Sequence[ObjectSample],
    out: Path,
    settings: DetectorSettings,
    initial: Checkpoint | None,
    resume: bool,
    wandb_project: str | None,
) -> Path:
    if not resume and any((out / name).exists() for name in (CHECKPOINT, MODEL, *RunLog.NAMES)):
        raise KittiCarlaError(f"{out} holds a run; add --resume, or choose another --out.")
    scenes = _read_scenes([*samples, *validation])
    _count_classes(scenes[: len(samples)])
    trainer = Trainer(settings, scenes[: len(samples)], initial)
    if resume:
        trainer.resume(out / CHECKPOINT)
    _log.info(
        "%d training and %d validation samples, on %s", len(samples), len(validation), trainer
    )
    shown = max(scenes[len(samples) :] or scenes, key=lambda scene: len(scene.classes))
    run_log = RunLog(out, settings, wandb_project, trainer.run_id)
    try:
        epochs = settings.training.epochs
        to_do = range(len(trainer.history) + 1, epochs + 1)
        for epoch in progress(to_do, "training", len(to_do), "epochs"):
            row, picture = trainer.run_epoch(), None
            if epoch % settings.training.validate_every == 0 or epoch == epochs:
                row |= _validate(trainer.checkpoint(), validation)
                picture = _picture(trainer.checkpoint(), shown)
            trainer.checkpoint().save(out / CHECKPOINT)
            run_log.write(trainer.history, picture)
            _log.info("  ".join(f"{key} {value:.3g}" for key, value in row.items()))
    finally:
        run_log.close()
    Checkpoint(settings, trainer.network).save(out / MODEL)
    return out / MODEL


def learning_rate(training: Training, epochs_done: float) -> float:
    """A linear warm-up and a cosine down to the final share; a lower one for the last epochs."""
    peak, main = training.learning_rate, training.main_epochs
    done_share = epochs_done / main
    if epochs_done > main:
        peak *= SETTLING_RATE_SHARE
        done_share = (epochs_done - main) / (training.epochs - main)
    cosine = (1 + math.cos(math.pi * done_share)) / 2
    warm = min(1.0, done_share / training.warm_up_share) if training.warm_up_share else 1.0
    floor = training.final_rate_share
    return peak * warm * (floor + (1 - floor) * cosine)


class Trainer:
    def __init__(
        self,
        settings: DetectorSettings,
        scenes: Sequence[SampleAnnotations],
        initial: Checkpoint | None = None,
    ) -> None:
        if initial and initial.settings.network != settings.network:
            raise KittiCarlaError(
                "the weights to start from belong to another network; "
                "leave out --preset and the `network` settings to keep theirs."
            )
        self.history: list[Row] = []
        self.run_id = uuid.uuid4().hex
        self._settings, self._scenes = settings, scenes
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._bfloat16 = _has_bfloat16(self._device)
        torch.manual_seed(settings.training.seed)
        self.network = initial.network if initial else Network(settings.network)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = torch.optim.AdamW(
            self.network.parameters(), weight_decay=settings.training.weight_decay, fused=True
        )
        boxes = b"".join(scene.boxes_lidar.round(2).tobytes() for scene in scenes)
        self._data_id = f"{len(scenes)} {hashlib.sha256(boxes).hexdigest()}"

    def __str__(self) -> str:
        return f"{self._device} in {'bfloat16' if self._bfloat16 else 'float32'}"

    def checkpoint(self) -> Checkpoint:
        progress = {
            "optimiser": self._optimiser.state_dict(),
            "history": self.history,
            "data": self._data_id,
            "run": self.run_id,
        }
        return Checkpoint(self._settings, self.network, progress)

    def resume(self, path: Path) -> None:
        if not path.exists():
            raise KittiCarlaError(f"there is no {path} to resume; leave out --resume to start.")
        saved = load_checkpoint(path)
        progress = saved.progress or {}
        if saved.settings != self._settings or progress.get("data") != self._data_id:
            raise KittiCarlaError(
                f"{path} was trained with other settings or samples. Repeat its command with "
                "--resume, or start a new run from it with --init."
            )
        self.network.load_state_dict(saved.network.state_dict())
        self._optimiser.load_state_dict(progress["optimiser"])
        self.history, self.run_id = progress["history"], progress["run"]

    def run_epoch(self) -> Row:
        """Returns the epoch's row of `history`."""
        training, epoch = self._settings.training, len(self.history)
        steps = math.ceil(len(self._scenes) * training.crops_per_sample / training.batch_size)
        title = f"epoch {epoch + 1}/{training.epochs}"
        sums: Row = {}
        self.network.train(epoch < training.main_epochs)
        for step, batch in enumerate(progress(self._batches(), title, steps, "steps")):
            rate = learning_rate(training, epoch + (step + 0.5) / steps)
            for name, loss in self._step(batch, rate).items():
                sums[f"loss/{name}"] = sums.get(f"loss/{name}", 0) + loss / steps
        self.history.append({"epoch": epoch + 1, "rate": rate, **sums})
        return self.history[-1]

    def _batches(self) -> Iterator[list[Tensor]]:
        training, epoch = self._settings.training, len(self.history)
        loader = DataLoader(
            _Epoch(self._scenes, self._settings, epoch),
            batch_size=training.batch_size // training.crops_per_sample,
            collate_fn=_stack,
            # On a CPU, workers would only take cores from the network.
            num_workers=min(8, os.cpu_count() or 1) if self._device.type == "cuda" else 0,
        )
        return iter(loader)

    def _step(self, batch: list[Tensor], rate: float) -> Row:
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        bev, *truth = (part.to(self._device) for part in batch)
        try:
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
                output = self.network(bev.contiguous(memory_format=torch.channels_last))
            parts = losses(output, *truth)
            torch.stack(list(parts.values())).sum().backward()
        except torch.cuda.OutOfMemoryError:
            raise KittiCarlaError("the GPU's memory is full; lower --batch-size.") from None
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        if not norm.isfinite():
            raise KittiCarlaError("training diverged; lower training.learning_rate.")
        self._optimiser.step()
        return {name: loss.item() for name, loss in parts.items()}


class _Epoch(Dataset[list[Example]]):
    """One epoch's examples.

    Order and augmentation follow from the seed and the epoch, whichever worker draws them.
    """

    def __init__(
        self, scenes: Sequence[SampleAnnotations], settings: DetectorSettings, epoch: int
    ) -> None:
        self._scenes, self._settings = scenes, settings
        self._seed = (settings.training.seed, epoch)
        self._order = np.random.default_rng(self._seed).permutation(len(scenes))

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> list[Example]:
        rng = np.random.default_rng((*self._seed, index + 1))
        return draw_examples(self._scenes[self._order[index]], self._settings, rng)


def _stack(drawn: list[list[Example]]) -> list[Tensor]:
    examples = [example for examples in drawn for example in examples]
    return [torch.from_numpy(np.stack(field)) for field in zip(*examples, strict=True)]


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the processor has bfloat16. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _read_scenes(samples: Sequence[ObjectSample]) -> list[SampleAnnotations]:
    """Reads every label and image size now, so that a bad file does not stop a run hours later."""
    return [
        SampleAnnotations.of(sample)
        for sample in progress(samples, "reading labels", len(samples), "samples")
    ]


def _count_classes(scenes: Sequence[SampleAnnotations]) -> None:
    seen = [scene.classes[scene.in_view(scene.boxes_lidar[:, :3])] for scene in scenes]
    counts = np.bincount(np.concatenate(seen), minlength=len(CLASSES))
    if not counts.any():
        raise KittiCarlaError(f"no label is a {' or '.join(CLASSES)}; record with more traffic.")
    named = dict(zip(CLASSES, counts, strict=True))
    _log.info("To train on: %s", ", ".join(f"{n} {name}" for name, n in named.items()))
    for name in (name for name, n in named.items() if not n):
        _log.warning("warning: no training label is a %s, so the model will not find one.", name)


def _validate(model: Checkpoint, samples: Sequence[ObjectSample]) -> Row:
    scores = score_samples(model.detect, samples) if samples else {}
    return {
        f"ap/{name} {metric}": ap[1]
        for name, score in scores.items()
        for metric in ("bev", "3d")
        if (ap := score.ap(metric))
    }


def _picture(model: Checkpoint, scene: SampleAnnotations) -> Array:
    points, grid = scene.sample.points(), model.settings.grid
    found = np.array([one.box_lidar for one in model.detect(points, DISPLAY_SCORE)])
    return sample_picture(bird_eye_map(points, grid), grid, scene.boxes_lidar, found)
