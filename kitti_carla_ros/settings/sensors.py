"""The settings of one LiDAR, camera or IMU. docs/rigs.md explains them."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from kitti_carla_ros.core.beams import BeamGroup, beam_groups
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import Quat, quat_of_rpy, rotate
from kitti_carla_ros.core.sample import IMAGE_KINDS, MAX_IMAGE_SIDE_PX
from kitti_carla_ros.settings.lidar_models import LIDAR_MODELS
from kitti_carla_ros.system.yaml_models import Model, chosen_names, suggestion

if TYPE_CHECKING:
    from kitti_carla_ros.core.inertial import Imu

MAX_BEAM_GROUPS = 16
# Of core/returns.py. `intensity` and `weather` apply unlisted too; stored settings name them.
EFFECTS = ("intensity", "losses", "glass", "foliage", "weather")
_POINTS_PER_SECOND = 1_280_000
_FOV_DEG = 72.0
_COEFFICIENTS = {"plumb_bob": (0, 4, 5), "equidistant": (0, 4)}
_MODEL_ALIASES = {"radtan": "plumb_bob", "equi": "equidistant", "fisheye": "equidistant"}

_Metres = Annotated[float, Field(ge=-100, le=100)]
_Degrees = Annotated[float, Field(ge=-360, le=360)]
_Elevation = Annotated[float, Field(ge=-90, le=90)]
Position = tuple[_Metres, _Metres, _Metres]  # in base_link: x forward, y left, z up


class SensorSettings(Model):
    """A sensor's mount: the pose of its body frame (x forward, z up) in base_link."""

    position_m: Position = (0.0, 0.0, 0.0)
    rpy_deg: tuple[_Degrees, _Degrees, _Degrees] = (0.0, 0.0, 0.0)
    frame: str = Field(default="", pattern=r"^([A-Za-z_][A-Za-z0-9_/]{0,99})?$")

    @property
    def quat_xyzw(self) -> Quat:
        return quat_of_rpy(*map(math.radians, self.rpy_deg))

    @property
    def T_base_sensor(self) -> Array:
        return pose_matrix(self.position_m, self.quat_xyzw)


class LidarSettings(SensorSettings):
    type: Literal["lidar"] = "lidar"
    model: str = ""
    position_m: Position = (0.0, 0.0, 1.8)
    channels: int = Field(default=64, ge=2, le=256)
    upper_fov_deg: _Elevation = 2.0
    lower_fov_deg: _Elevation = -24.8
    elevations_deg: tuple[_Elevation, ...] = Field(default=(), max_length=256)
    beam_tolerance_deg: float = Field(default=0.05, ge=0, le=10)
    rotation_hz: float = Field(default=10.0, ge=1, le=100)
    range_m: float = Field(default=80.0, gt=0, le=1000)
    points_per_second: int = Field(default=_POINTS_PER_SECOND, gt=0)
    columns: int | None = Field(default=None, gt=0)
    range_noise_m: float = Field(default=0.0, ge=0, le=1)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    effects: tuple[str, ...] = ()
    weatherproof: bool = False
    beam_height_m: float = Field(default=0.0, ge=-1, le=1)

    @property
    def beam_origin_m(self) -> Vector:
        """Where the rays start, in base_link."""
        x, y, z = np.add(self.position_m, rotate(self.quat_xyzw, (0, 0, self.beam_height_m)))
        return float(x), float(y), float(z)

    @property
    def columns_per_s(self) -> float:
        if self.columns:
            return self.columns * self.rotation_hz
        return self.points_per_second / self.channels

    @property
    def groups(self) -> tuple[BeamGroup, ...]:
        """The CARLA LiDARs that cast its beams."""
        if self.elevations_deg:
            return beam_groups(self.elevations_deg, self.beam_tolerance_deg)
        rings = tuple(reversed(range(self.channels)))
        return (BeamGroup(self.upper_fov_deg, self.lower_fov_deg, rings, 0.0),)

    @field_validator("effects", mode="before")
    @classmethod
    def _known_effects(cls, typed: Any) -> Any:
        return chosen_names(typed, EFFECTS, "an effect", EFFECTS)

    @model_validator(mode="before")
    @classmethod
    def _with_model(cls, values: Any) -> Any:
        """Fills in what the model and the beam table imply. Any given key overrides the model."""
        if not isinstance(values, dict):
            return values
        name = str(values.get("model") or "").strip().lower()
        if name and name not in LIDAR_MODELS:
            raise ValueError(f"{name} is not a LiDAR model. {suggestion(name, LIDAR_MODELS)}")
        model = dict(LIDAR_MODELS.get(name, {}))
        values = {key: v for key, v in values.items() if key != "columns" or v is not None}
        if values.keys() & {"columns", "points_per_second"}:
            model = {key: model[key] for key in model.keys() - {"columns", "points_per_second"}}
        own = values.get("elevations_deg")
        try:
            table = tuple(map(float, own or model.get("elevations_deg", ())))
        except (TypeError, ValueError):
            raise ValueError(
                "write elevations_deg as a list of numbers, as in [2, 0, -5]"
            ) from None
        if not table:
            return values
        implied = {"channels": len(table), "upper_fov_deg": max(table), "lower_fov_deg": min(table)}
        if changed := [key for key, value in implied.items() if values.get(key, value) != value]:
            if own:
                raise ValueError(f"elevations_deg decides {changed[0]}; leave one of them out")
            table = ()  # evenly spaced over the model's field
        return model | implied | values | {"model": name, "elevations_deg": table}

    @model_validator(mode="after")
    def _possible(self) -> "LidarSettings":
        if len(set(self.elevations_deg)) < len(self.elevations_deg):
            raise ValueError("elevations_deg has one angle twice; list each beam once")
        if self.lower_fov_deg >= self.upper_fov_deg:
            raise ValueError("lower_fov_deg must be below upper_fov_deg; swap or correct them")
        implied = round(self.columns_per_s * self.channels)
        if self.points_per_second not in (_POINTS_PER_SECOND, implied):
            raise ValueError("columns and points_per_second disagree; keep one of them")
        if len(self.groups) > MAX_BEAM_GROUPS:
            raise ValueError(
                f"these beams need {len(self.groups)} of CARLA's evenly spaced LiDARs, and the "
                f"limit is {MAX_BEAM_GROUPS}; raise beam_tolerance_deg"
            )
        return self


class _ImageSettings(Model):
    width: int = Field(default=1392, ge=16, le=MAX_IMAGE_SIDE_PX)
    height: int = Field(default=1024, ge=16, le=MAX_IMAGE_SIDE_PX)
    depth: bool = False
    semantic: bool = False
    instance: bool = False
    enabled: bool = True


class CameraSettings(SensorSettings, _ImageSettings):
    type: Literal["camera"] = "camera"
    fov_deg: float | None = Field(default=None, ge=10, le=220)
    fx: float | None = Field(default=None, ge=5, le=1e6)
    fy: float | None = Field(default=None, ge=5, le=1e6)
    cx: float | None = None
    cy: float | None = None
    distortion_model: Literal["plumb_bob", "equidistant"] = "plumb_bob"
    distortion: tuple[Annotated[float, Field(ge=-1000, le=1000)], ...] = ()

    @property
    def kinds(self) -> tuple[str, ...]:
        """The images that it takes besides the colour one."""
        return tuple(kind for kind in IMAGE_KINDS if getattr(self, kind))

    @property
    def K(self) -> Array:
        half_rad = math.radians(self.fov_deg or _FOV_DEG) / 2
        reach = half_rad if self.distortion_model == "equidistant" else math.tan(half_rad)
        fx = self.fx or self.width / (2 * reach)
        # Pixel centres are integers, so the image's middle lies half a pixel short of W / 2.
        cx = (self.width - 1) / 2 if self.cx is None else self.cx
        cy = (self.height - 1) / 2 if self.cy is None else self.cy
        return np.array([[fx, 0, cx], [0, self.fy or fx, cy], [0, 0, 1]])

    @property
    def D(self) -> Array:
        """The coefficients, as many as CameraInfo has for the model."""
        return np.array([*self.distortion, *[0.0] * 5][: _COEFFICIENTS[self.distortion_model][-1]])

    @model_validator(mode="before")
    @classmethod
    def _known_model(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(name := values.get("distortion_model"), str):
            name = name.strip().lower()
            return values | {"distortion_model": _MODEL_ALIASES.get(name, name)}
        return values

    @model_validator(mode="after")
    def _possible(self) -> "CameraSettings":
        if self.fov_deg and self.fx:
            raise ValueError("give fov_deg or fx, not both")
        if self.fy and not self.fx:
            raise ValueError("fy needs fx")
        if self.distortion_model == "plumb_bob" and (self.fov_deg or 0) > 150:
            raise ValueError("fov_deg is over 150; a wider lens is distortion_model: equidistant")
        if len(self.distortion) not in (counts := _COEFFICIENTS[self.distortion_model]):
            raise ValueError(
                f"{self.distortion_model} has {counts[-1]} coefficients, and distortion has "
                f"{len(self.distortion)}"
            )
        if not (0 <= self.K[0, 2] < self.width and 0 <= self.K[1, 2] < self.height):
            raise ValueError("cx and cy lie outside the image; give the calibration's own size")
        return self


class StereoSettings(_ImageSettings):
    """The short way to write two level pinholes, `left` and `right`."""

    position_m: Position = (0.3, 0.0, 1.7)
    baseline_m: float = Field(default=0.5, gt=0, le=10)
    fov_deg: float = Field(default=_FOV_DEG, ge=10, le=150)

    def cameras(self) -> dict[str, CameraSettings]:
        x, y, z = self.position_m
        shared = self.model_dump(exclude={"position_m", "baseline_m"})
        return {
            side: CameraSettings(**shared, position_m=(x, at, z), frame=f"camera_{side}")
            for side, at in (("left", y), ("right", y - self.baseline_m))
        }


class ImuSettings(SensorSettings):
    type: Literal["imu"] = "imu"
    rate_hz: float = Field(default=200.0, ge=0.001, le=10_000)
    # As in Kalibr's imu.yaml.
    accelerometer_noise_density: float = Field(default=0.0, ge=0, le=100)
    accelerometer_random_walk: float = Field(default=0.0, ge=0, le=100)
    gyroscope_noise_density: float = Field(default=0.0, ge=0, le=100)
    gyroscope_random_walk: float = Field(default=0.0, ge=0, le=100)
    accel_noise_mps2: float = Field(default=0.0, ge=0)
    gyro_noise_radps: float = Field(default=0.0, ge=0)
    accel_bias_mps2: float = Field(default=0.0, ge=0)
    gyro_bias_radps: float = Field(default=0.0, ge=0)

    @property
    def model(self) -> "Imu":
        from kitti_carla_ros.core.inertial import Imu

        root_hz = math.sqrt(self.rate_hz)
        return Imu(
            self.T_base_sensor,
            round(1e9 / self.rate_hz),
            noise_density=(
                math.hypot(self.gyroscope_noise_density, self.gyro_noise_radps / root_hz),
                math.hypot(self.accelerometer_noise_density, self.accel_noise_mps2 / root_hz),
            ),
            random_walk=(self.gyroscope_random_walk, self.accelerometer_random_walk),
            first_bias=(self.gyro_bias_radps, self.accel_bias_mps2),
        )


def _type_of(sensor: Any) -> Any:
    return sensor.get("type") if isinstance(sensor, dict) else getattr(sensor, "type", None)


AnySensor = Annotated[
    Annotated[LidarSettings, Tag("lidar")]
    | Annotated[CameraSettings, Tag("camera")]
    | Annotated[ImuSettings, Tag("imu")],
    Discriminator(_type_of),
]
