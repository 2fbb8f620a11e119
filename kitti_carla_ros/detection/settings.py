"""The detector's settings. config/detector-*.yaml explain the presets, and a test compares them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from kitti_carla_ros.learning.settings import ModelSettings, Schedule
from kitti_carla_ros.system.yaml_models import Model

DETECTOR_FORMAT = 3
# The output stride: map cells along one side of an output cell.
STRIDE = 4
MAX_SIDE_CELLS = 4096

SHIPPED_MODEL = Path(__file__).with_name("detector.onnx")
SHIPPED_WEIGHTS = SHIPPED_MODEL.with_suffix(".pt")
# The changes to a scan that training can make, and the format that each came with.
_FIRST_FORMATS = {"ring_offset_m": 2, "dropout": 2, "intensity_share": 2, "copies": 2}
_FIRST_FORMATS |= {"vehicle_copies": 3, "crowns": 3}
_AS_MEASURED: dict[str, Any] = dict.fromkeys(_FIRST_FORMATS, 0)

_Count = Annotated[int, Field(ge=1, le=32)]
_Width = Annotated[int, Field(ge=1, le=2048)]


def model_file(name: str, suffix: str) -> Path:
    """The shipped model's .onnx or .pt file, or else the file of that name."""
    shipped = name in ("shipped", "kitti")
    return SHIPPED_MODEL.with_suffix(suffix) if shipped else Path(name).expanduser()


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
    stem: Literal["resnet", "patches", "slices"] = "slices"
    widths: tuple[_Width, ...] = Field(default=(32, 64, 112), min_length=2, max_length=5)
    blocks: tuple[_Count, ...] = (1, 2, 2)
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


class Training(Schedule):
    epochs: int = Field(default=36, ge=1)
    batch_size: int = Field(default=16, ge=1, le=4096)
    learning_rate: float = Field(default=0.004, gt=0, le=1)
    settling_share: float = Field(default=0.15, ge=0, le=0.5)
    crop_cells: int = Field(default=128, ge=0, le=MAX_SIDE_CELLS)
    crops_per_sample: int = Field(default=4, ge=1)
    rotation_deg: float = Field(default=45.0, ge=0, le=180)
    scale_share: float = Field(default=0.05, ge=0, le=0.5)
    lift_m: float = Field(default=0.12, ge=0)
    flip: bool = True
    ring_offset_m: float = Field(default=0.05, ge=0, le=1)
    dropout: float = Field(default=0.4, ge=0, lt=1)
    intensity_share: float = Field(default=0.6, ge=0, le=1)
    copies: int = Field(default=60, ge=0, le=1000)
    vehicle_copies: int = Field(default=6, ge=0, le=100)
    crowns: int = Field(default=25, ge=0, le=1000)


class DetectorSettings(ModelSettings):
    format_version: int = DETECTOR_FORMAT
    grid: Grid = Grid()
    network: Architecture = Architecture()
    training: Training = Training()
    kitti_boxes: bool = False  # whether it learnt from `boxes: kitti`; `train` sets it

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, values: Any) -> Any:
        version = values.get("format_version", DETECTOR_FORMAT)
        if version not in range(1, DETECTOR_FORMAT + 1):
            raise ValueError(
                f"format_version is {version}, and this release reads up to {DETECTOR_FORMAT}; "
                "upgrade kitti_carla"
            )
        if isinstance(training := values.get("training"), dict):
            unused = {key: 0 for key, first in _FIRST_FORMATS.items() if version < first}
            values = values | {"training": unused | training}
        return values | {"format_version": DETECTOR_FORMAT}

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
            **_AS_MEASURED,
        ),
    ),
}
