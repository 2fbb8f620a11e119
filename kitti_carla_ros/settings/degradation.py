"""A file for `--degrade`: the faults that a recording's sensors get, on top of their own."""

import hashlib
import json
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError, field_validator, model_serializer, model_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.sensors.base import Sensor
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.settings.rig import RigSettings, require_stereo_pair
from kitti_carla_ros.system.config_files import config_file
from kitti_carla_ros.system.yaml_models import Model, problems, read_yaml, suggestion, validated

DEGRADATION_FORMAT = 1
# The types whose time offset may exceed a frame, since no frame or estimator waits for them.
MAY_LAG = ("gnss", "wheel_odometry")
_LIDAR_ERRORS = ("range_noise_m", "dropout")
_DENSITIES = {
    "gyro_noise_radps": "gyroscope_noise_density, which is that over the root of the rate",
    "accel_noise_mps2": "accelerometer_noise_density, which is that over the root of the rate",
}
_LARGEST_ERROR = 1000.0  # for the keys that a rig does not bound
_Metres = Annotated[float, Field(ge=-1, le=1)]
_Degrees = Annotated[float, Field(ge=-20, le=20)]
_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_Percent = Annotated[float, Field(ge=0, le=100)]
S = TypeVar("S", bound=Sensor)


class MountError(Model):
    """What the stated mount has more than the real one."""

    position_m: tuple[_Metres, _Metres, _Metres] = (0.0, 0.0, 0.0)
    rpy_deg: tuple[_Degrees, _Degrees, _Degrees] = (0.0, 0.0, 0.0)


class Faults(Model):
    """One sensor's faults."""

    # The keys that depend on its kind. They are typed beside the others.
    errors: dict[str, Any] = Field(default_factory=dict)
    outages_s: tuple[tuple[_Seconds, _Seconds], ...] = Field(default=(), max_length=1000)
    # Stamps begin at 1 s, and must stay positive.
    time_offset_s: float = Field(default=0.0, ge=-0.5, le=0.5)
    mount_error: MountError = MountError()

    @property
    def offset_ns(self) -> int:
        return round(self.time_offset_s * 1e9)

    def is_out(self, start_ns: int, end_ns: int) -> bool:
        """Whether an outage touches that span of true time."""
        start_ns, end_ns = start_ns - START_NS, end_ns - START_NS
        return any(round(a * 1e9) < end_ns and start_ns < round(b * 1e9) for a, b in self.outages_s)

    def alone(self, sensor: S) -> S:
        """The sensor with these errors, and none of its own."""
        zeros = dict.fromkeys(error_keys(sensor), 0.0)
        return type(sensor).model_validate(sensor.model_dump() | zeros | self.errors)

    def stated(self, sensor: S) -> S:
        """The sensor as the degraded data describes it: with both errors, on the wrong mount."""
        added = self.alone(sensor)
        changes: dict[str, Any] = {
            key: _together(key, getattr(sensor, key), getattr(added, key)) for key in self.errors
        }
        for key, errors in self.mount_error:
            changes[key] = tuple(a + b for a, b in zip(getattr(sensor, key), errors, strict=True))
        return sensor.model_copy(update=changes)

    @model_validator(mode="before")
    @classmethod
    def _with_errors(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            raise ValueError("write its faults as {KEY: VALUE}, as in {outages_s: [[10, 12]]}")
        common = {key: v for key, v in typed.items() if key in _COMMON}
        return common | {"errors": {str(k): v for k, v in typed.items() if k not in _COMMON}}

    @model_serializer(mode="wrap")
    def _as_typed(self, dump: Callable[["Faults"], dict[str, Any]]) -> dict[str, Any]:
        values = dump(self)
        return {**values.pop("errors", {}), **values}

    @field_validator("outages_s", mode="before")
    @classmethod
    def _pairs(cls, typed: Any) -> Any:
        spans = typed if isinstance(typed, list | tuple) else [typed]
        if not all(isinstance(span, list | tuple) and len(span) == 2 for span in spans):
            raise ValueError("write a list of [from, to] in seconds, as in [[10, 12]]")
        return typed

    @field_validator("outages_s")
    @classmethod
    def _rising(cls, spans: tuple[tuple[float, float], ...]) -> Any:
        for start_s, end_s in spans:
            if end_s <= start_s:
                raise ValueError(f"[{start_s:g}, {end_s:g}] does not end after it begins")
        return tuple(sorted(spans))


_COMMON = tuple(key for key in Faults.model_fields if key != "errors")


class LidarWeather(Model):
    """Those of CARLA's weather parameters that reach a LiDAR."""

    fog_density: _Percent = 0.0
    precipitation: _Percent = 0.0
    wetness: _Percent = 0.0

    @model_validator(mode="before")
    @classmethod
    def _no_preset(cls, typed: Any) -> Any:
        if isinstance(typed, str):
            raise ValueError("write its parameters and no preset, as in {fog_density: 60}")
        return typed

    def added_to(self, own: Mapping[str, float]) -> dict[str, float]:
        return {**own, **{key: own.get(key, 0) + more for key, more in self if more}}


class Degradation(Model):
    format_version: Literal[1] = 1
    seed: int = Field(default=0, ge=0, lt=2**31)
    sensors: dict[str, Faults] = Field(default_factory=dict)
    weather: LidarWeather = LidarWeather()

    def of(self, sensor: str) -> Faults:
        return self.sensors.get(sensor, _NO_FAULTS)

    def seed_of(self, sensor: str, drive_seed: int) -> tuple[int, ...]:
        """It depends on no other sensor, and on no size of a fault, so that levels compare."""
        return zlib.crc32(sensor.encode()), self.seed, drive_seed

    @property
    def stored(self) -> dict[str, Any]:
        """As a file would have it."""
        head = {"format_version": self.format_version, "seed": self.seed}
        return head | self.model_dump(mode="json", exclude_defaults=True)

    @property
    def digest(self) -> str:
        """The same for the same faults, however a file spells and orders them."""
        return hashlib.sha256(json.dumps(self.stored, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def plan(self) -> list[str]:
        stored = self.stored
        parts = stored.get("sensors", {}) | {"weather": stored.get("weather")}
        return [
            f"degraded with seed {self.seed}: {name} {json.dumps(faults).replace(chr(34), '')}"
            for name, faults in parts.items()
            if faults
        ]

    def warnings(self, lasts_s: float) -> list[str]:
        """Of outages that a recording of that length never reaches."""
        return [
            f"warning: the outage of {name} at {start_s:g} s has no effect, since the recording "
            f"lasts {lasts_s:g} s."
            for name, faults in self.sensors.items()
            for start_s, _ in faults.outages_s
            if 0 < lasts_s <= start_s
        ]

    def stated_rig(self, real: RigSettings) -> RigSettings:
        """The rig that calibrations, TF and covariances state."""
        if not self.sensors:
            return real
        sensors = {
            n: self.of(n).stated(s) if n in self.sensors else s for n, s in real.sensors.items()
        }
        return RigSettings.model_construct(sensors=sensors, kitti=real.kitti)


_NO_FAULTS = Faults()
CLEAN = Degradation()


def error_keys(sensor: Sensor) -> tuple[str, ...]:
    return _LIDAR_ERRORS if isinstance(sensor, LidarSettings) else sensor.ERRORS


def _together(key: str, own: float, added: float) -> float:
    """The error that two independent ones amount to."""
    if key == "dropout":
        return own + added - own * added
    return own + added + own * added if key == "scale_error" else math.hypot(own, added)


def load_degradation(name: str | Path, rig: RigSettings, sweep_ns: int) -> Degradation:
    """Reads a file, or a shipped one by its name, for a recording with that rig."""
    path = config_file(name, ["degrade"])
    values = read_yaml(path)
    if str(version := values.pop("format_version", None) or 1).strip() != str(DEGRADATION_FORMAT):
        raise KittiCarlaError(
            f"{path} has format_version {version}, and this release's files of faults have "
            f"{DEGRADATION_FORMAT}. Write that, or upgrade kitti_carla if the file is newer."
        )
    typed = validated(Degradation, values, str(path))
    try:
        return _fitted(typed, rig, sweep_ns)
    except ValueError as error:
        raise KittiCarlaError(f"bad {path}:\n  {error}") from None


def _fitted(typed: Degradation, rig: RigSettings, sweep_ns: int) -> Degradation:
    """Raises ValueError for faults that the rig cannot have."""
    if not (typed.sensors or typed.weather.model_fields_set):
        raise ValueError("it names no fault; add `sensors` or `weather`, as in docs/degrade.md")
    if typed.weather != CLEAN.weather and not rig.lidars:
        raise ValueError("weather reaches only LiDARs, and the recording has none; leave it out")
    sensors = {
        name: _fitted_faults(name, faults, rig.enabled, sweep_ns)
        for name, faults in typed.sensors.items()
    }
    degradation = typed.model_copy(update={"sensors": sensors})
    if rig.kitti.right in rig.cameras:
        try:
            require_stereo_pair(degradation.stated_rig(rig))
        except ValueError:
            raise ValueError(
                f"with this mount_error, {rig.kitti.left} and {rig.kitti.right} cannot be "
                "rectified as a stereo pair; make it smaller"
            ) from None
    return degradation


def _fitted_faults(name: str, faults: Faults, known: Mapping[str, Sensor], sweep_ns: int) -> Faults:
    if (sensor := known.get(name)) is None:
        raise ValueError(
            f"the recording has no sensor {name}. {suggestion(name, known)} Rename it in the "
            "file, or in a copy of a shipped one."
        )
    keys, group = (*error_keys(sensor), *_COMMON), f"sensors.{name}"
    for key in (key for key in faults.errors if key not in keys):
        hint = f"Give {_DENSITIES[key]}." if key in _DENSITIES else suggestion(key, keys)
        raise ValueError(f"{group}.{key} is not a fault of the type {sensor.type}. {hint}")
    try:
        added = faults.alone(sensor)
    except ValidationError as error:
        raise ValueError(f"{group}.{problems(type(sensor), error)[0]}") from None
    for key in (key for key in faults.errors if getattr(added, key) > _LARGEST_ERROR):
        raise ValueError(f"{group}.{key} may be {_LARGEST_ERROR:g} at most; check its unit")
    try:
        type(sensor).model_validate(faults.stated(sensor).model_dump())
    except ValidationError as error:
        problem = problems(type(sensor), error)[0]
        raise ValueError(f"together with the recording's own, {group}.{problem}") from None
    if sensor.type not in MAY_LAG and abs(faults.offset_ns) > sweep_ns:
        raise ValueError(
            f"{group}.time_offset_s may be one frame at most, {sweep_ns / 1e9:g} s either way; "
            "for more between two sensors, shift the other one the opposite way"
        )
    if sensor.type == "gnss" and any(faults.mount_error.rpy_deg):
        raise ValueError(f"{group}.mount_error: a receiver has no direction; leave out rpy_deg")
    errors = {key: value for key in faults.errors if (value := getattr(added, key))}
    return faults.model_copy(update={"errors": errors})
