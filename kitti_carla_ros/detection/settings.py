"""The detector's settings. config/detector-*.yaml explain the presets, and a test compares them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.system.yaml_models import Model, merged, read_yaml, validated

DETECTOR_FORMAT = 1
# The output stride: map cells along one side of an output cell.
STRIDE = 4
MAX_SIDE_CELLS = 4096

SHIPPED_MODEL = Path(__file__).with_name("embedded_towns.onnx")
SHIPPED_WEIGHTS = SHIPPED_MODEL.with_suffix(".pt")
# For the default rig, and for real KITTI and config/kitti_car.yaml.
_SHIPPED = {"shipped": SHIPPED_MODEL, "kitti": SHIPPED_MODEL.with_name("kitti_car.onnx")}

_Count = Annotated[int, Field(ge=1, le=32)]
_Width = Annotated[int, Field(ge=1, le=2048)]


def model_file(name: str, suffix: str) -> Path:
    """A shipped model's .onnx or .pt file, or else the file of that name."""
    return _SHIPPED[name].with_suffix(suffix) if name in _SHIPPED else Path(name).expanduser()


class Grid(Model):
    """Square cells in the LiDAR's frame. Rows follow x and columns y."""

    x_m: tuple[float, float] = (0.0, 70.4)
    y_m: tuple[float, float] = (-32.0, 32.0)
    z_m: tuple[float, float] = (-3.5, 2.5)
    rows: int = Field(default=704, ge=16, le=MAX_SIDE_CELLS)

    @property
    def cell_m(self) -> float:
        return (self.x_m[1] - self.x_m[0]) / self.rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, round((self.y_m[1] - self.y_m[0]) / self.cell_m)

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.shape[0] // STRIDE, self.shape[1] // STRIDE

    def window(self, cells: int) -> "Grid":
        """A square of the same cells around the origin."""
        half_m = cells * self.cell_m / 2
        return Grid(x_m=(-half_m, half_m), y_m=(-half_m, half_m), z_m=self.z_m, rows=cells)

    @model_validator(mode="after")
    def _possible(self) -> "Grid":
        if any(low >= high for low, high in (self.x_m, self.y_m, self.z_m)):
            raise ValueError("each range is [lowest, highest]; swap or correct them")
        columns = (self.y_m[1] - self.y_m[0]) / self.cell_m
        if not 16 <= columns <= MAX_SIDE_CELLS or abs(columns - round(columns)) > 1e-6:
            raise ValueError(
                f"y_m spans {columns:g} cells of {self.cell_m:g} m; make that a whole number "
                f"from 16 to {MAX_SIDE_CELLS}"
            )
        return self


class Architecture(Model):
    stem: Literal["resnet", "patches"] = "patches"
    widths: tuple[_Width, ...] = Field(default=(32, 64, 96), min_length=2, max_length=5)
    blocks: tuple[_Count, ...] = (1, 2, 1)
    head_levels: int = Field(default=1, ge=1)
    head_width: _Width = 48

    @property
    def deepest_stride(self) -> int:
        return STRIDE << (len(self.widths) - 1)

    @model_validator(mode="after")
    def _possible(self) -> "Architecture":
        if len(self.blocks) != len(self.widths) or self.head_levels > len(self.widths):
            raise ValueError("give blocks one number for each width, and no more head_levels")
        return self


class Training(Model):
    epochs: int = Field(default=34, ge=1)
    batch_size: int = Field(default=16, ge=1, le=4096)
    learning_rate: float = Field(default=0.004, gt=0, le=1)
    final_rate_share: float = Field(default=0.01, ge=0, le=1)
    warm_up_share: float = Field(default=0.03, ge=0, lt=1)
    settling_share: float = Field(default=0.4, ge=0, le=0.5)
    weight_decay: float = Field(default=0.02, ge=0)
    crop_cells: int = Field(default=128, ge=0, le=MAX_SIDE_CELLS)
    crops_per_sample: int = Field(default=4, ge=1)
    rotation_deg: float = Field(default=30.0, ge=0, le=180)
    scale_share: float = Field(default=0.05, ge=0, le=0.5)
    lift_m: float = Field(default=0.3, ge=0)
    flip: bool = True
    validate_every: int = Field(default=5, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**31)

    @property
    def main_epochs(self) -> int:
        """The epochs before the batch norms are frozen at their running statistics.

        A small batch's statistics vary so much that, without the frozen epochs, boxes are
        20 cm off in height at inference.
        """
        return self.epochs - round(self.epochs * self.settling_share)

    @model_validator(mode="after")
    def _possible(self) -> "Training":
        if self.batch_size % self.crops_per_sample:
            raise ValueError("make batch_size a multiple of crops_per_sample")
        return self


class DetectorSettings(Model):
    format_version: int = DETECTOR_FORMAT
    grid: Grid = Grid()
    network: Architecture = Architecture()
    training: Training = Training()

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version != DETECTOR_FORMAT:
            raise ValueError(f"this release reads format {DETECTOR_FORMAT}; upgrade kitti_carla")
        return version

    @model_validator(mode="after")
    def _possible(self) -> "DetectorSettings":
        step = self.network.deepest_stride
        if any(cells % step for cells in (*self.grid.shape, self.training.crop_cells)):
            raise ValueError(
                f"this network needs multiples of {step} cells, but the grid has {self.grid.shape} "
                f"and training.crop_cells is {self.training.crop_cells}; change them"
            )
        return self


PRESETS = {
    "small": DetectorSettings(),
    "sfa3d": DetectorSettings(
        grid=Grid(x_m=(0, 50), y_m=(-25, 25), z_m=(-2.73, 1.27), rows=608),
        network=Architecture(
            stem="resnet",
            widths=(64, 128, 256, 512),
            blocks=(2, 2, 2, 2),
            head_levels=3,
            head_width=320,
        ),
        training=Training(
            epochs=300,
            batch_size=32,
            learning_rate=0.001,
            final_rate_share=0.1,
            warm_up_share=0,
            settling_share=0,
            weight_decay=0,
            crop_cells=0,
            crops_per_sample=1,
            rotation_deg=45,
            lift_m=0,
        ),
    ),
}


def changed(base: DetectorSettings, *configs: Path, **training: object) -> DetectorSettings:
    """Overrides `base` with each YAML file, then with the training settings that are not None."""
    for config in configs:
        values = merged(base.model_dump(), _filled(read_yaml(config)))
        base = validated(DetectorSettings, values, f"settings (with {config})")
    values = merged(base.model_dump(), _filled({"training": training}))
    return validated(DetectorSettings, values, "settings")


def _filled(values: dict[str, object]) -> dict[str, object]:
    """Drops the empty keys, so that they keep the preset's value and not the default."""
    return {k: _filled(v) if isinstance(v, dict) else v for k, v in values.items() if v is not None}
