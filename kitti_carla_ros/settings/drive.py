"""Every setting and its default. config/default.yaml explains them, and a test compares the two."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Calibration
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.datasets.options import CAMERA_LAYOUTS, Export
from kitti_carla_ros.settings.sensors import LidarSettings, StereoSettings, rig_calibration
from kitti_carla_ros.system.yaml_models import Model, merged, read_yaml, validated

SETTINGS_FORMAT = 1
_BYTES_A_PIXEL = 50  # of each image stream, in all processes together
_PERIOD_TOLERANCE = 2e-5  # a step is typed to six digits, and kept in whole nanoseconds


class EgoSettings(Model):
    model: str = "vehicle.tesla.model3"
    speed_kmh: float = Field(default=30.0, ge=0, le=200)
    obey_lights: bool = True


class SimulationSettings(Model):
    step_s: float = Field(default=0.001, ge=0.0001, le=0.1)
    tick_every_step: bool = False
    draw_spectator: bool = True
    settle_s: float = Field(default=2.0, ge=0, le=60)
    timeout_s: float = Field(default=60.0, gt=0, le=3600)
    image_timeout_s: float = Field(default=20.0, gt=0, le=3600)


class ImuSettings(Model):
    rate_hz: float = Field(default=200.0, ge=0.001, le=10_000)
    accel_noise_mps2: float = Field(default=0.0, ge=0)
    gyro_noise_radps: float = Field(default=0.0, ge=0)
    accel_bias_mps2: float = Field(default=0.0, ge=0)
    gyro_bias_radps: float = Field(default=0.0, ge=0)


class GnssSettings(Model):
    noise_m: float = Field(default=0.0, ge=0)
    bias_m: float = Field(default=0.0, ge=0)


class LiveSettings(Model):
    real_time_factor: float = Field(default=0.0, ge=0)
    publish_tf: bool = True
    lockstep_topic: str = ""


class BagSettings(Model):
    compress: bool | Literal["auto"] = "auto"
    keep: bool = True
    keep_free_gb: float = Field(default=0.5, ge=0)


class Settings(Export):
    format_version: int = SETTINGS_FORMAT
    carla: str = "auto"
    town: str = ""
    weather: str = "ClearNoon"
    frames: int = Field(default=200, ge=1, le=999_999)
    seed: int = Field(default=0, ge=0, lt=2**31)
    spawn_point: int = Field(default=0, ge=0)
    vehicles: int = Field(default=50, ge=0, le=1000)
    cyclists: int = Field(default=10, ge=0, le=1000)
    pedestrians: int = Field(default=50, ge=0, le=1000)
    ego: EgoSettings = EgoSettings()
    lidar: LidarSettings = LidarSettings()
    cameras: StereoSettings = StereoSettings()
    imu: ImuSettings = ImuSettings()
    gnss: GnssSettings = GnssSettings()
    simulation: SimulationSettings = SimulationSettings()
    live: LiveSettings = LiveSettings()
    bag: BagSettings = BagSettings()

    @property
    def step_ns(self) -> int:
        return round(self.simulation.step_s * 1e9)

    @property
    def sweep_ns(self) -> int:
        return self.step_ns * round(1 / (self.lidar.rotation_hz * self.simulation.step_s))

    @property
    def timing(self) -> Timing:
        """Of a new drive. A recording has its own, in its start record."""
        columns_per_s = self.lidar.points_per_second / self.lidar.channels
        return Timing.of(self.step_ns, self.sweep_ns // self.step_ns, columns_per_s)

    @property
    def rays_per_sweep(self) -> int:
        return self.timing.columns_per_sweep * self.lidar.channels

    @property
    def calibration(self) -> Calibration:
        return rig_calibration(self.lidar, self.cameras)

    @property
    def export(self) -> Export:
        return Export(**{name: getattr(self, name) for name in Export.model_fields})

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version != SETTINGS_FORMAT:
            raise ValueError(f"this release reads format {SETTINGS_FORMAT}; upgrade kitti_carla")
        return version

    @model_validator(mode="after")
    def _possible(self) -> "Settings":
        step_s, period_s = self.simulation.step_s, 1 / self.lidar.rotation_hz
        if abs(self.sweep_ns / 1e9 / period_s - 1) > _PERIOD_TOLERANCE:
            raise ValueError(
                f"simulation.step_s {step_s:g} does not divide the LiDAR's period of "
                f"{period_s:g} s, so sweeps would overlap or have gaps; use a step that does, "
                f"such as {period_s / 100:g} or {period_s / 10:g}"
            )
        if self.rays_per_sweep == 0:
            raise ValueError(
                "at this step CARLA would cast no ray; raise lidar.points_per_second to at least "
                f"{self.lidar.channels / step_s:.0f}"
            )
        if not self.layouts and not self.bag.keep:
            raise ValueError("with no layouts and no bag nothing would be left; keep one of them")
        needing_images = [name for name in self.layouts if name in CAMERA_LAYOUTS]
        if needing_images and not self.cameras.enabled:
            raise ValueError(
                f"the {needing_images[0]} layout labels what the left camera sees; "
                "set cameras.enabled or drop that layout"
            )
        return self


def require_memory(settings: Settings) -> None:
    cameras = settings.cameras
    need_gb = _BYTES_A_PIXEL * cameras.width * cameras.height * len(cameras.streams) / 1e9
    have_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    if need_gb > have_gb:
        raise KittiCarlaError(
            f"images of {cameras.width} x {cameras.height} need about {need_gb:.0f} GB of memory, "
            f"and this machine has {have_gb:.0f}; record smaller or fewer ones."
        )


def load_settings(
    config: str | Path | None = None, changes: Mapping[str, Any] | None = None
) -> Settings:
    """The defaults, then the YAML file `config`, then `changes`."""
    values = merged(read_yaml(config) if config else {}, changes or {})
    return validated(Settings, values, f"settings (with {config})" if config else "settings")
