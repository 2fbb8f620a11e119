"""A drive's sensors as a whole: their names, what the server makes of them, and their geometry."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from pydantic import SerializeAsAny, ValidationError, field_validator

from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert
from kitti_carla_ros.core.sample import IMAGE_KINDS, stream_name
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.core.topics import GNSS, RESERVED_NAMES, WORLD_FRAMES
from kitti_carla_ros.sensors import KINDS
from kitti_carla_ros.sensors.base import Sensor, Triggered
from kitti_carla_ros.sensors.camera import CameraSettings
from kitti_carla_ros.sensors.gnss import GnssSettings
from kitti_carla_ros.sensors.imu import ImuSettings
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.sensors.radar import RadarSettings
from kitti_carla_ros.sensors.wheel_odometry import WheelOdometrySettings
from kitti_carla_ros.system.yaml_models import Model, problems, suggestion

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

MAX_SENSORS = 64
MAX_RAYS_PER_SWEEP = 2_000_000  # of one LiDAR
MAX_RAYS_PER_RIG = 5_000_000
_FRAMES_HZ, _REACH_M = 10.0, 80.0  # of a rig without a LiDAR
_PLACED_BY_DEFAULT = ("imu", "gnss", "wheel_odometry")
_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
TAKEN_ENDINGS = tuple(f"_{word}" for word in (*IMAGE_KINDS, "optical"))
S = TypeVar("S")


class KittiSensors(Model):
    """The sensors that the KITTI layouts show."""

    lidar: str = ""
    left: str = ""
    right: str = ""


class RigSettings(Model):
    """A resolved rig, as a bag stores it: every frame is named, and every rate is as it runs."""

    sensors: dict[str, SerializeAsAny[Sensor]]
    kitti: KittiSensors

    @field_validator("sensors", mode="before")
    @classmethod
    def _each_sensor(cls, stored: Any) -> Any:
        return read_sensors(stored)

    @cached_property
    def enabled(self) -> dict[str, Sensor]:
        """The sensors that run, with KITTI's LiDAR first."""
        running = {n: s for n, s in self.sensors.items() if getattr(s, "enabled", True)}
        return {**self.lidars, **running}

    @cached_property
    def lidars(self) -> dict[str, LidarSettings]:
        """The LiDARs, with KITTI's first."""
        lidars = _of_type(self.sensors, LidarSettings)
        return dict(sorted(lidars.items(), key=lambda item: item[0] != self.kitti.lidar))

    @cached_property
    def cameras(self) -> dict[str, CameraSettings]:
        """The cameras that are enabled."""
        cameras = _of_type(self.sensors, CameraSettings)
        return {name: camera for name, camera in cameras.items() if camera.enabled}

    @cached_property
    def imus(self) -> dict[str, ImuSettings]:
        return _of_type(self.sensors, ImuSettings)

    @cached_property
    def radars(self) -> dict[str, RadarSettings]:
        return _of_type(self.sensors, RadarSettings)

    @cached_property
    def wheels(self) -> dict[str, WheelOdometrySettings]:
        return _of_type(self.sensors, WheelOdometrySettings)

    @cached_property
    def gnss_name(self) -> str:
        return next(iter(_of_type(self.sensors, GnssSettings)), GNSS)

    @cached_property
    def triggered(self) -> dict[str, Triggered]:
        """The cameras that are enabled, and the radars."""
        return {**self.cameras, **self.radars}

    @cached_property
    def frames_hz(self) -> float:
        return frames_hz(self.lidars, self.kitti)

    @cached_property
    def streams(self) -> tuple[str, ...]:
        """The images of one frame, under the names that `Sample.images` uses."""
        extras = (stream_name(n, kind) for n, c in self.cameras.items() for kind in c.kinds)
        return (*self.cameras, *extras)

    @property
    def links(self) -> list[tuple[str, str, Array]]:
        """Each static transform's parent, child and `T_parent_child`."""
        return [("map", "odom", np.eye(4)), *self.geometry.static_links()]

    @property
    def reach_m(self) -> float:
        """How far the rays reach."""
        ranges_m = [lidar.range_m for lidar in self.lidars.values()] or [_REACH_M]
        return max(ranges_m + [radar.range_m for radar in self.radars.values()])

    @property
    def rays(self) -> dict[str, int]:
        """How many rays each LiDAR has in a sweep."""
        return {name: lidar.rays for name, lidar in self.lidars.items()}

    def timings(self, timing: Timing) -> dict[str, Timing]:
        """Each LiDAR's timing. They differ only in their columns."""
        return {name: lidar.timing(timing) for name, lidar in self.lidars.items()}

    @cached_property
    def geometry(self) -> "Rig":
        # Imported here, so that reading the settings does not wait for OpenCV and SciPy.
        from kitti_carla_ros.core.rectification import View
        from kitti_carla_ros.core.rig import Rig

        lidars = {name: lidar.T_base_sensor for name, lidar in self.lidars.items()}
        T_base_lidar = lidars.get(self.kitti.lidar, np.eye(4))
        views = {
            name: View(
                invert(camera.T_base_sensor @ T_BODY_OPTICAL) @ T_base_lidar,
                camera.K,
                (camera.width, camera.height),
                camera.distortion_model,
                camera.D,
            )
            for name, camera in _of_type(self.sensors, CameraSettings).items()
        }
        pair = [name for name in (self.kitti.left, self.kitti.right) if name]
        imus = {name: imu.model for name, imu in self.imus.items()}
        rig = Rig.of_sensors(lidars, views, pair, imus)
        rig = rig.without_cameras([name for name in views if name not in self.cameras])
        channels = {name: lidar.channels for name, lidar in self.lidars.items()}
        frame_ids = {name: sensor.frame for name, sensor in self.sensors.items()}
        gnss = self.sensors.get(self.gnss_name)
        return replace(
            rig,
            T_base_gnss=gnss.T_base_sensor if gnss else np.eye(4),
            gnss_name=self.gnss_name,
            radars={name: radar.T_base_sensor for name, radar in self.radars.items()},
            wheels={name: wheels.T_base_sensor for name, wheels in self.wheels.items()},
            channels=channels,
            frame_ids=frame_ids,
            frames_hz=self.frames_hz,
            rates_hz={name: s.rate_hz for name, s in self.triggered.items() if s.rate_hz},
            readouts_s={name: c.readout_s for name, c in self.cameras.items() if c.readout_s},
        )


def read_sensors(typed: Any) -> Any:
    """Validates what the user typed under `sensors`, one sensor at a time for clearer errors."""
    if not isinstance(typed, dict):
        raise ValueError("write each as NAME: {type: lidar, ...}, one below the other")
    if len(typed) > MAX_SENSORS:
        raise ValueError(f"a rig may have {MAX_SENSORS} sensors at most")
    sensors = {}
    for name, values in typed.items():
        if not _NAME.fullmatch(str(name)) or len(name) > 50:
            raise ValueError(
                f"{name!r} cannot name a topic. Use up to 50 small letters, digits and single "
                "underscores, with a letter first, as in front_left"
            )
        values = values.model_dump() if isinstance(values, Model) else values
        kind = str(values.get("type")).strip().lower() if isinstance(values, dict) else ""
        if (name in RESERVED_NAMES and not name == kind == GNSS) or name.endswith(TAKEN_ENDINGS):
            raise ValueError(f"{name} is, or ends like, a name of ours; choose another")
        if kind not in KINDS:
            raise ValueError(f"{name} needs a type that we know. {suggestion(kind, KINDS)}")
        if kind not in _PLACED_BY_DEFAULT and values.get("position_m") is None:
            raise ValueError(f"{name} needs a position_m: [forward, left, up]")
        try:
            sensors[name] = KINDS[kind].model_validate(values | {"type": kind})
        except ValidationError as error:
            raise ValueError(f"in {name}, {'; '.join(problems(KINDS[kind], error))}") from None
    return sensors


def choose_kitti(sensors: Mapping[str, Sensor], given: KittiSensors) -> KittiSensors:
    """Fills in what is not given: the first LiDAR; `left` and `right`, or the first camera."""
    lidars, cameras = _of_type(sensors, LidarSettings), _of_type(sensors, CameraSettings)
    if not (lidars or any(camera.enabled for camera in cameras.values())):
        raise ValueError("the rig has neither a LiDAR nor an enabled camera; add one to sensors")
    for key, known in (("lidar", lidars), ("left", cameras), ("right", cameras)):
        if (name := getattr(given, key)) and name not in known:
            hint = suggestion(name, known) if known else "Leave it out."
            raise ValueError(f"kitti.{key}: the rig has no such sensor as {name}. {hint}")
    left, right = given.left, given.right
    if right and (not left or left == right):
        raise ValueError("kitti.right needs another camera as kitti.left")
    enabled = [name for name, camera in cameras.items() if camera.enabled]
    if not left and [*cameras] == ["left", "right"] and len(enabled) != 1:
        left, right = cameras
    elif not left and enabled:
        left = enabled[0]
    if enabled and left not in enabled:
        raise ValueError(f"kitti.left names {left}, which is not enabled")
    return KittiSensors(lidar=given.lidar or next(iter(lidars), ""), left=left, right=right)


def frames_hz(sensors: Mapping[str, Sensor], kitti: KittiSensors) -> float:
    """The rate of the frames, which are the LiDARs' sweeps."""
    lidars = _of_type(sensors, LidarSettings)
    lidar = lidars.get(kitti.lidar) or next(iter(lidars.values()), None)
    return lidar.rotation_hz if lidar else _FRAMES_HZ


def with_receiver(sensors: Mapping[str, Sensor], usual: GnssSettings) -> dict[str, Sensor]:
    """The sensors, with the GNSS receiver that every rig has."""
    if not (own := list(_of_type(sensors, GnssSettings))):
        return {**sensors, GNSS: usual}
    if len(own) > 1:
        raise ValueError(f"a rig has one GNSS receiver; leave out {own[1]}")
    if usual != GnssSettings():
        raise ValueError(f"sensors.{own[0]} replaces gnss; move the keys of gnss there")
    return dict(sensors)


def resolve(sensors: Mapping[str, Sensor], kitti: KittiSensors, timing: Timing) -> RigSettings:
    """The rig as it runs: CARLA casts whole columns a tick."""
    resolved = {
        name: sensor.model_copy(update={"frame": sensor.frame or name, **sensor.rounded(timing)})
        for name, sensor in sensors.items()
    }
    return RigSettings.model_construct(sensors=resolved, kitti=choose_kitti(sensors, kitti))


def require_possible(rig: RigSettings, timing: Timing) -> None:
    """Raises ValueError for a rig that no server can run."""
    for name, rays in rig.rays.items():
        if rays > MAX_RAYS_PER_SWEEP * 1.05:  # the limit is on what is asked for, before rounding
            raise ValueError(
                f"a sweep may have {MAX_RAYS_PER_SWEEP} rays at most; give {name} fewer columns "
                "or points_per_second"
            )
        if rays == 0:
            raise ValueError(
                f"at this step CARLA would cast no ray for {name}; raise lidar.points_per_second "
                f"to at least {rig.lidars[name].channels * 1e9 / timing.tick_ns:.0f}, or its "
                f"columns to {timing.ticks_per_sweep}"
            )
    if (total := sum(rig.rays.values())) > MAX_RAYS_PER_RIG:
        raise ValueError(
            f"the LiDARs cast {total} rays a sweep, and a rig may have {MAX_RAYS_PER_RIG} at most; "
            "give them fewer columns or points_per_second"
        )
    if len({lidar.rotation_hz for lidar in rig.lidars.values()}) > 1:
        raise ValueError("the LiDARs share their sweeps, so give them all one rotation_hz")
    for name, sensor in rig.triggered.items():
        _require_possible_rate(name, sensor, timing)
    frames = [*WORLD_FRAMES, *(sensor.frame or name for name, sensor in rig.sensors.items())]
    frames += [f"{wheels.frame}_odom" for wheels in rig.wheels.values()]
    frames += [f"{camera.frame}_optical" for camera in rig.cameras.values()]
    for frame, count in Counter(frames).items():
        if count > 1:
            raise ValueError(f"the frame {frame} is used twice; give each sensor its own")


def _require_possible_rate(name: str, sensor: Triggered, timing: Timing) -> None:
    period_s = sensor.period_ticks(timing) * timing.tick_ns / 1e9
    if sensor.period_ticks(timing) < 1:
        raise ValueError(
            f"{name} cannot fire at {sensor.rate_hz:g} Hz, since the server makes "
            f"{1e9 / timing.tick_ns:g} ticks a second; lower its rate_hz, or simulation.step_s"
        )
    if isinstance(sensor, CameraSettings) and sensor.readout_s > period_s + 1e-6:
        raise ValueError(
            f"the readout_s of {name} is longer than the {period_s:.4g} s between its images; "
            "lower it, or its rate_hz"
        )


def require_stereo_pair(rig: RigSettings) -> None:
    from kitti_carla_ros.core.rectification import View, side_by_side

    left, right = (rig.sensors[name] for name in (rig.kitti.left, rig.kitti.right))
    views = [
        View(invert(camera.T_base_sensor @ T_BODY_OPTICAL), camera.K, (0, 0))
        for camera in (left, right)
        if isinstance(camera, CameraSettings)
    ]
    if not side_by_side(*views):
        raise ValueError(
            f"{rig.kitti.right} does not look the same way as {rig.kitti.left} from its right, so "
            "they are no stereo pair for KITTI; name the one to show as kitti: {left: NAME}"
        )
    if len({camera.rate_hz for camera in (left, right) if isinstance(camera, Triggered)}) > 1:
        raise ValueError(
            f"{rig.kitti.left} and {rig.kitti.right} are KITTI's stereo pair, and must fire "
            "together; give them one rate_hz, or name the one to show as kitti: {left: NAME}"
        )


def roundings(asked: Mapping[str, Sensor], timing: Timing) -> list[str]:
    """A sentence for each request that the server cannot meet exactly."""
    return [f"{name}: {line}" for name, s in asked.items() for line in s.roundings(timing)]


def _of_type(sensors: Mapping[str, Sensor], kind: type[S]) -> dict[str, S]:
    return {name: sensor for name, sensor in sensors.items() if isinstance(sensor, kind)}
