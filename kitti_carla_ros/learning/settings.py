"""The settings that every model has, and how users change them."""

from pathlib import Path
from typing import TypeVar

from pydantic import Field, model_validator

from kitti_carla_ros.system.yaml_models import Model, merged, read_yaml, validated

CHECKPOINT, MODEL = "checkpoint.pt", "model.pt"  # in a run's folder


class Schedule(Model):
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1, le=4096)
    learning_rate: float = Field(gt=0, le=1)
    final_rate_share: float = Field(default=0.01, ge=0, le=1)
    warm_up_share: float = Field(default=0.03, ge=0, lt=1)
    settling_share: float = Field(ge=0, le=0.5)
    weight_decay: float = Field(default=0.02, ge=0)
    crops_per_sample: int = Field(ge=1)
    validate_every: int = Field(default=5, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**31)

    @property
    def main_epochs(self) -> int:
        """The epochs before the batch norms are frozen at their running statistics.

        A small batch's statistics vary so much that, without the frozen epochs, boxes from
        SFA3D's map are 20 cm off in height at inference.
        """
        return self.epochs - round(self.epochs * self.settling_share)

    @model_validator(mode="after")
    def _possible(self) -> "Schedule":
        if self.batch_size % self.crops_per_sample:
            raise ValueError(
                f"make batch_size a multiple of crops_per_sample; they are {self.batch_size} "
                f"and {self.crops_per_sample}"
            )
        return self


class ModelSettings(Model):
    """What a run, a checkpoint and an exported file are made with."""

    format_version: int
    network: Model
    training: Schedule

    def trains_like(self, other: "ModelSettings") -> bool:
        """Whether the groups of settings are equal. A single key only describes the model."""
        return all(own == getattr(other, key) for key, own in self if isinstance(own, Model))


S = TypeVar("S", bound=ModelSettings)


def changed(base: S, *configs: Path, **training: object) -> S:
    """Overrides `base` with each YAML file, then with the training settings that are not None."""
    for config in configs:
        values = merged(base.model_dump(), _filled(read_yaml(config)))
        base = validated(type(base), values, f"settings (with {config})")
    values = merged(base.model_dump(), _filled({"training": training}))
    return validated(type(base), values, "settings")


def task_of(settings: dict[str, object]) -> str:
    """What stored settings are for. A detector's do not say."""
    return str(settings.get("task", "detection"))


def _filled(values: dict[str, object]) -> dict[str, object]:
    """Drops the empty keys, so that they keep the preset's value and not the default."""
    return {k: _filled(v) if isinstance(v, dict) else v for k, v in values.items() if v is not None}
