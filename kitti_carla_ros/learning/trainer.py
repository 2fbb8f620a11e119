"""Trains a network for a task. A run that is resumed ends as it would have without the break."""

import logging
import math
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import remove_partials
from kitti_carla_ros.learning.checkpoint import Checkpoint
from kitti_carla_ros.learning.run_log import Row, RunLog
from kitti_carla_ros.learning.settings import CHECKPOINT, MODEL, S, Schedule
from kitti_carla_ros.system.folder_lock import locked
from kitti_carla_ros.system.progress import progress

MAX_GRADIENT_NORM = 10.0
SETTLING_RATE_SHARE = 0.25
Example = Sequence[Array]  # the network's input, and then what the losses compare its output with

_log = logging.getLogger(__name__)


class Task(Protocol[S]):
    """A kind of network, with the samples that it is to learn."""

    settings: S
    samples: int  # to train on
    held_out: int
    data_id: str  # changes with the samples
    score_title: str

    def new_network(self) -> nn.Module: ...

    def load(self, path: Path) -> Checkpoint[S]: ...

    def examples(self, sample: int, rng: np.random.Generator) -> Sequence[Example]:
        """`crops_per_sample` of them."""

    def losses(self, output: Tensor, *truth: Tensor) -> dict[str, Tensor]: ...

    def validate(self, model: Checkpoint[S]) -> Row:
        """Scores in percent, each as GROUP/NAME."""

    def picture_bgr(self, model: Checkpoint[S]) -> Array: ...


def train(
    read_task: Callable[[], Task[S]],
    out: Path,
    initial: Checkpoint[S] | None = None,
    resume: bool = False,
    wandb_project: str | None = None,
) -> Path:
    """Returns the finished model's path. `initial` gives the weights to fine-tune."""
    with locked(out):
        for own in (CHECKPOINT, MODEL, "curves.*", "pictures/*"):
            remove_partials(out, f"{own}.*")
        if not resume and any((out / name).exists() for name in (CHECKPOINT, MODEL, *RunLog.NAMES)):
            raise KittiCarlaError(f"{out} holds a run; add --resume, or choose another --out.")
        trainer = Trainer(task := read_task(), initial)
        if resume:
            trainer.resume(out / CHECKPOINT)
        _log.info(
            "%d training and %d validation samples, on %s", task.samples, task.held_out, trainer
        )
        if initial and not resume and (scores := task.validate(initial)):
            _log.info("before training  %s", _text_of(scores))
        run_log = RunLog(out, task.settings, task.score_title, wandb_project, trainer.run_id)
        try:
            _run_epochs(trainer, task, out, run_log)
        finally:
            run_log.close()
        Checkpoint(task.settings, trainer.network).save(out / MODEL)
    return out / MODEL


def _run_epochs(trainer: "Trainer[S]", task: Task[S], out: Path, run_log: RunLog) -> None:
    training = task.settings.training
    to_do = range(len(trainer.history) + 1, training.epochs + 1)
    for epoch in progress(to_do, "training", len(to_do), "epochs"):
        row, picture = trainer.run_epoch(), None
        if epoch % training.validate_every == 0 or epoch == training.epochs:
            row |= task.validate(trainer.checkpoint())
            picture = task.picture_bgr(trainer.checkpoint())
        trainer.checkpoint().save(out / CHECKPOINT)
        run_log.write(trainer.history, picture)
        _log.info(_text_of(row))


def _text_of(row: Row) -> str:
    return "  ".join(f"{key} {value:.3g}" for key, value in row.items())


def learning_rate(training: Schedule, epochs_done: float) -> float:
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


class Trainer(Generic[S]):
    def __init__(self, task: Task[S], initial: Checkpoint[S] | None = None) -> None:
        settings = task.settings
        if initial and initial.settings.network != settings.network:
            raise KittiCarlaError(
                "the weights to start from belong to another network; "
                "leave out --preset and the `network` settings to keep theirs."
            )
        self.history: list[Row] = []
        self.run_id = uuid.uuid4().hex
        self._settings, self._task = settings, task
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._bfloat16 = _has_bfloat16(self._device)
        torch.manual_seed(settings.training.seed)
        self.network = initial.network if initial else task.new_network()
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = torch.optim.AdamW(
            self.network.parameters(), weight_decay=settings.training.weight_decay, fused=True
        )

    def __str__(self) -> str:
        return f"{self._device} in {'bfloat16' if self._bfloat16 else 'float32'}"

    def checkpoint(self) -> Checkpoint[S]:
        progress = {
            "optimiser": self._optimiser.state_dict(),
            "history": self.history,
            "data": self._task.data_id,
            "run": self.run_id,
        }
        return Checkpoint(self._settings, self.network, progress)

    def resume(self, path: Path) -> None:
        if not path.exists():
            raise KittiCarlaError(f"there is no {path} to resume; leave out --resume to start.")
        saved = self._task.load(path)
        progress = saved.progress or {}
        if (
            not saved.settings.trains_like(self._settings)
            or progress.get("data") != self._task.data_id
        ):
            raise KittiCarlaError(
                f"{path} was trained with other settings or samples. Repeat its command with "
                "--resume; or, to train it longer or otherwise, start a new run with --init."
            )
        self.network.load_state_dict(saved.network.state_dict())
        self._optimiser.load_state_dict(progress["optimiser"])
        self.history, self.run_id = progress["history"], progress["run"]

    def run_epoch(self) -> Row:
        """Returns the epoch's row of `history`."""
        training, epoch = self._settings.training, len(self.history)
        steps = math.ceil(self._task.samples * training.crops_per_sample / training.batch_size)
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
            _Epoch(self._task, epoch),
            batch_size=training.batch_size // training.crops_per_sample,
            collate_fn=_stack,
            # On a CPU, workers would only take cores from the network.
            num_workers=min(8, os.cpu_count() or 1) if self._device.type == "cuda" else 0,
        )
        return iter(loader)

    def _step(self, batch: list[Tensor], rate: float) -> Row:
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        images, *truth = (part.to(self._device) for part in batch)
        try:
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
                output = self.network(images.contiguous(memory_format=torch.channels_last))
            parts = self._task.losses(output, *truth)
            torch.stack(list(parts.values())).sum().backward()
        except torch.cuda.OutOfMemoryError:
            raise KittiCarlaError("the GPU's memory is full; lower --batch-size.") from None
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        if not norm.isfinite():
            raise KittiCarlaError("training diverged; lower training.learning_rate.")
        self._optimiser.step()
        return {name: loss.item() for name, loss in parts.items()}


class _Epoch(Dataset[Sequence[Example]], Generic[S]):
    """One epoch's examples.

    Order and augmentation follow from the seed and the epoch, whichever worker draws them.
    """

    def __init__(self, task: Task[S], epoch: int) -> None:
        self._task, self._seed = task, (task.settings.training.seed, epoch)
        self._order = np.random.default_rng(self._seed).permutation(task.samples)

    def __len__(self) -> int:
        return self._task.samples

    def __getitem__(self, index: int) -> Sequence[Example]:
        rng = np.random.default_rng((*self._seed, index + 1))
        return self._task.examples(self._order[index], rng)


def _stack(drawn: list[Sequence[Example]]) -> list[Tensor]:
    examples = [example for examples in drawn for example in examples]
    return [torch.from_numpy(np.stack(field)) for field in zip(*examples, strict=True)]


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the processor has bfloat16. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
