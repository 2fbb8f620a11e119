"""Every setting and its default. config/default.yaml explains them, and a test compares the two."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.settings.rig import (
    KittiSensors,
    RigSettings,
    choose_kitti,
    read_sensors,
    require_possible,
    require_stereo_pair,
    resolve,
)
from kitti_carla_ros.settings.sensors import AnySensor, ImuSettings, LidarSettings, StereoSettings
from kitti_carla_ros.system.yaml_models import Model, merged, read_yaml, validated

SETTINGS_FORMAT = 2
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
    sensors: dict[str, AnySensor] = Field(default_factory=dict)
    kitti: KittiSensors = KittiSensors()
    gnss: GnssSettings = GnssSettings()
    simulation: SimulationSettings = SimulationSettings()
    live: LiveSettings = LiveSettings()
    bag: BagSettings = BagSettings()

    @property
    def step_ns(self) -> int:
        return round(self.simulation.step_s * 1e9)

    @property
    def sweep_ns(self) -> int:
        return self.step_ns * round(1 / (self._main_lidar.rotation_hz * self.simulation.step_s))

    @property
    def timing(self) -> Timing:
        """The first LiDAR's timing in a new drive. A recording has its own, in its start record."""
        timing = Timing.of(self.step_ns, self.sweep_ns // self.step_ns)
        return timing.with_rate(self._main_lidar.columns_per_s)

    @property
    def asked_sensors(self) -> dict[str, AnySensor]:
        """`sensors`, or those that `lidar`, `cameras` and `imu` stand for."""
        if self.sensors:
            return self.sensors
        imu = self.imu.model_copy(update={"frame": self.imu.frame or "imu_link"})
        return {"velodyne": self.lidar, **self.cameras.cameras(), "imu": imu}

    @property
    def rig(self) -> RigSettings:
        """Resolves the rig anew, so keep the result."""
        return resolve(self.asked_sensors, self.kitti, self.timing)

    @property
    def _main_lidar(self) -> LidarSettings:
        name = choose_kitti(self.sensors, self.kitti).lidar if self.sensors else ""
        lidar = self.sensors.get(name, self.lidar)
        assert isinstance(lidar, LidarSettings)
        return lidar

    @property
    def export(self) -> Export:
        return Export(**{name: getattr(self, name) for name in Export.model_fields})

    @field_validator("sensors", mode="before")
    @classmethod
    def _each_sensor(cls, typed: Any) -> Any:
        return read_sensors(typed)

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version not in range(1, SETTINGS_FORMAT + 1):
            raise ValueError(
                f"this release reads up to format {SETTINGS_FORMAT}; upgrade kitti_carla"
            )
        return version

    @model_validator(mode="after")
    def _possible(self) -> "Settings":
        for key in ("lidar", "cameras", "imu") if self.sensors else ():
            if getattr(self, key) != Settings.model_fields[key].default:
                raise ValueError(f"sensors replaces {key}; move its keys to a sensor there")
        step_s, period_s = self.simulation.step_s, 1 / self._main_lidar.rotation_hz
        if abs(self.sweep_ns / 1e9 / period_s - 1) > _PERIOD_TOLERANCE:
            raise ValueError(
                f"simulation.step_s {step_s:g} does not divide the LiDAR's period of "
                f"{period_s:g} s, so sweeps would overlap or have gaps; use a step that does, "
                f"such as {period_s / 100:g} or {period_s / 10:g}"
            )
        require_possible(rig := self.rig, self.timing)
        if self.sensors and rig.kitti.right:
            require_stereo_pair(rig)
        if not self.layouts and not self.bag.keep:
            raise ValueError("with no layouts and no bag nothing would be left; keep one of them")
        for name in self.layouts if rig.kitti.left not in rig.cameras else ():
            if layout_named(name).needs_left_camera:
                raise ValueError(
                    f"the {name} layout labels what the left camera sees; set cameras.enabled, "
                    "add a camera to sensors, or drop that layout"
                )
        return self


def require_memory(settings: Settings) -> None:
    cameras = settings.rig.cameras.values()
    need_gb = _BYTES_A_PIXEL * sum(c.width * c.height * (1 + len(c.kinds)) for c in cameras) / 1e9
    have_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    if need_gb > have_gb:
        raise KittiCarlaError(
            f"the rig's images need about {need_gb:.0f} GB of memory, "
            f"and this machine has {have_gb:.0f}; record smaller or fewer ones."
        )


def load_settings(
    config: str | Path | None = None, changes: Mapping[str, Any] | None = None
) -> Settings:
    """The defaults, then the YAML file `config`, then `changes`."""
    values = merged(read_yaml(config) if config else {}, changes or {})
    return validated(Settings, values, f"settings (with {config})" if config else "settings")
