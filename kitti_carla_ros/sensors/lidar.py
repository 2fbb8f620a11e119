"""A LiDAR: its beams, its field, its rate, and its slices. `lidar_returns` is its model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.beams import BeamGroup, beam_groups
from kitti_carla_ros.core.objects import Vector
from kitti_carla_ros.core.quaternions import rotate
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.topics import slices_topic
from kitti_carla_ros.sensors.base import EVERY_SLICE, Encoder, Position, Sensor, Topic
from kitti_carla_ros.sensors.lidar_models import LIDAR_MODELS, PATTERN_MODELS
from kitti_carla_ros.sensors.lidar_patterns import PATTERNS, Pattern
from kitti_carla_ros.system.yaml_models import Model, chosen_names, listed, suggestion

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

MAX_BEAM_GROUPS = 16
_PATTERN_TOLERANCES_DEG = 0.1, 1.0
_MOST_PATTERN_RAYS = 2_000_000  # a sweep
# `intensity` and `weather` apply unlisted too; stored settings name them.
EFFECTS = ("intensity", "losses", "glass", "foliage", "weather")
_POINTS_PER_SECOND = 1_280_000
_RATES = "columns", "points_per_second"
_FIELD = "channels", "upper_fov_deg", "lower_fov_deg", "horizontal_fov_deg", "elevations_deg"
_Elevation = Annotated[float, Field(ge=-90, le=90)]
_Width = Annotated[float, Field(ge=10, le=360)]


class _Columns(Model):
    """The rate as columns a sweep, in place of `points_per_second`."""

    columns: int | None = Field(default=None, gt=0)


class _Field(Model):
    horizontal_fov_deg: _Width = 360.0


class LidarSettings(Sensor):
    short_forms = _Columns

    type: Literal["lidar"] = "lidar"
    model: str = ""
    position_m: Position = (0.0, 0.0, 1.8)
    channels: int = Field(default=64, ge=2, le=256)
    upper_fov_deg: _Elevation = 2.0
    lower_fov_deg: _Elevation = -24.8
    horizontal_fov_deg: _Width = 360.0
    elevations_deg: tuple[_Elevation, ...] = Field(default=(), max_length=256)
    beam_tolerance_deg: float = Field(default=0.05, ge=0, le=10)
    rotation_hz: float = Field(default=10.0, ge=1, le=100)
    range_m: float = Field(default=80.0, gt=0, le=1000)
    points_per_second: int = Field(default=_POINTS_PER_SECOND, gt=0)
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
        return self.points_per_second / self.channels

    @property
    def columns(self) -> int:
        """How many columns a sweep has."""
        return round(self.columns_per_s / self.rotation_hz)

    @property
    def rays(self) -> int:
        """How many rays a sweep has."""
        return self.columns * self.channels

    @property
    def cast_rays(self) -> int:
        """How many rays the server casts for a sweep, with those that are not kept."""
        return self.columns * sum(len(group.rings) for group in self.groups)

    @property
    def pattern(self) -> Pattern | None:
        """How a LiDAR without fixed beams scans its field."""
        return PATTERNS.get(self.model)

    def timing(self, timing: Timing) -> Timing:
        """The drive's timing, with this LiDAR's columns."""
        return replace(timing, columns_per_tick=self.columns // timing.ticks_per_sweep)

    @property
    def groups(self) -> tuple[BeamGroup, ...]:
        """The CARLA LiDARs that cast its beams."""
        if self.pattern:
            return (self.pattern.scanner(self.beam_tolerance_deg),)
        if self.elevations_deg:
            return beam_groups(self.elevations_deg, self.beam_tolerance_deg)
        rings = tuple(reversed(range(self.channels)))
        return (BeamGroup(self.upper_fov_deg, self.lower_fov_deg, rings, 0.0),)

    def rounded(self, timing: Timing) -> dict[str, Any]:
        columns = timing.with_rate(self.columns_per_s).columns_per_sweep
        return {"points_per_second": round(columns * self.rotation_hz * self.channels)}

    def roundings(self, timing: Timing) -> list[str]:
        lines, columns = [], timing.with_rate(self.columns_per_s).columns_per_sweep
        if columns != self.columns:
            lines.append(
                f"{self.columns} columns a sweep are rounded to {columns}, since CARLA casts a "
                "whole number on each tick."
            )
        error_deg = max(group.error_deg for group in self.groups)
        if self.pattern:
            cast = len(self.groups[0].rings)
            return [
                *lines,
                f"its pattern is chosen from {cast} channels that lie {2 * error_deg:.2f} degrees "
                f"apart, so the server casts {cast / self.channels:.0f} rays for each of its own.",
            ]
        if self.model and not self.elevations_deg:
            lines.append(
                "its channels or field of view are given, so it has evenly spaced beams and not "
                f"those of the {self.model}."
            )
        if error_deg >= 0.001:
            lines.append(
                f"its beams are cast within {error_deg:.3f} degrees of their angles, "
                f"by {len(self.groups)} of CARLA's evenly spaced LiDARs."
            )
        return lines

    def topics(self, name: str) -> dict[str, Topic]:
        return {slices_topic(name): Topic("sensor_msgs/msg/PointCloud2", EVERY_SLICE)}

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        topic, frame = slices_topic(name), self.frame
        return lambda seen: [(topic, cdr.encode_cloud(seen.stamp_ns, frame, seen.points[name]))]

    @field_validator("effects", mode="before")
    @classmethod
    def _known_effects(cls, typed: Any) -> Any:
        return chosen_names(typed, EFFECTS, "an effect", EFFECTS)

    @model_validator(mode="before")
    @classmethod
    def _with_short_forms(cls, typed: Any) -> Any:
        short, values = _Columns.taken_from(_with_model(typed))
        if short.columns is None:
            return values
        lidar = cls.model_validate({"points_per_second": _POINTS_PER_SECOND} | values)
        rate = round(short.columns * lidar.rotation_hz * lidar.channels)
        # Copies of default.yaml, and stored settings, name the default rate beside their columns.
        if lidar.points_per_second not in (_POINTS_PER_SECOND, rate):
            raise ValueError("columns and points_per_second disagree; keep one of them")
        return values | {"points_per_second": rate}

    @model_validator(mode="after")
    def _possible(self) -> "LidarSettings":
        if len(set(self.elevations_deg)) < len(self.elevations_deg):
            raise ValueError("elevations_deg has one angle twice; list each beam once")
        if self.lower_fov_deg >= self.upper_fov_deg:
            raise ValueError("lower_fov_deg must be below upper_fov_deg; swap or correct them")
        if self.pattern:
            self._require_castable_pattern()
        if len(self.groups) > MAX_BEAM_GROUPS:
            raise ValueError(
                f"these beams need {len(self.groups)} of CARLA's evenly spaced LiDARs, and the "
                f"limit is {MAX_BEAM_GROUPS}; raise beam_tolerance_deg"
            )
        return self

    def _require_castable_pattern(self) -> None:
        for key in _FIELD:
            if getattr(self, key) != PATTERN_MODELS[self.model].get(key, ()):
                raise ValueError(f"the pattern of the {self.model} decides {key}; leave it out")
        finest, coarsest = _PATTERN_TOLERANCES_DEG
        if not finest <= self.beam_tolerance_deg <= coarsest:
            raise ValueError(
                f"the {self.model} needs a beam_tolerance_deg from {finest:g} to {coarsest:g}; "
                "correct it, or leave it out"
            )
        if self.cast_rays > _MOST_PATTERN_RAYS:
            raise ValueError(
                f"this pattern is chosen from {self.cast_rays} rays a sweep, and the limit is "
                f"{_MOST_PATTERN_RAYS}; raise beam_tolerance_deg or rotation_hz, or lower "
                "points_per_second"
            )


def _with_model(values: Any) -> Any:
    """Fills in what the model and the beam table imply. Any given key overrides the model."""
    if not isinstance(values, dict):
        return values
    name = str(values.get("model") or "").strip().lower()
    known = LIDAR_MODELS | PATTERN_MODELS
    if name and name not in known:
        raise ValueError(f"{name} is not a LiDAR model. {suggestion(name, known)}")
    model = dict(known.get(name, {}))
    values = {key: v for key, v in values.items() if key != "columns" or v is not None}
    if values.keys() & _RATES:
        model = {key: model[key] for key in model.keys() - _RATES}
    if name in PATTERNS:
        return model | values | {"model": name}
    # In a limited field, a model keeps the angle between its columns.
    share = _Field.taken_from(values)[0].horizontal_fov_deg / 360
    model |= {key: round(model[key] * share) for key in model.keys() & _RATES}
    own = values.get("elevations_deg")
    try:
        table = tuple(map(float, listed(own) or model.get("elevations_deg", ())))
    except (TypeError, ValueError):
        raise ValueError("write elevations_deg as a list of numbers, as in [2, 0, -5]") from None
    if not table:
        return values
    implied = {"channels": len(table), "upper_fov_deg": max(table), "lower_fov_deg": min(table)}
    if changed := [key for key, value in implied.items() if values.get(key, value) != value]:
        if own:
            raise ValueError(f"elevations_deg decides {changed[0]}; leave one of them out")
        table = ()  # evenly spaced over the model's field
    return model | implied | values | {"model": name, "elevations_deg": table}
