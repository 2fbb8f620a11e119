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
from kitti_carla_ros.core.topics import RESERVED_NAMES, WORLD_FRAMES
from kitti_carla_ros.sensors import KINDS
from kitti_carla_ros.sensors.base import Sensor
from kitti_carla_ros.sensors.camera import CameraSettings
from kitti_carla_ros.sensors.imu import ImuSettings
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.system.yaml_models import Model, problems, suggestion

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

MAX_SENSORS = 64
MAX_RAYS_PER_SWEEP = 2_000_000  # of one LiDAR
MAX_RAYS_PER_RIG = 5_000_000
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
        return {self.kitti.lidar: lidars[self.kitti.lidar]} | lidars

    @cached_property
    def cameras(self) -> dict[str, CameraSettings]:
        """The cameras that are enabled."""
        cameras = _of_type(self.sensors, CameraSettings)
        return {name: camera for name, camera in cameras.items() if camera.enabled}

    @cached_property
    def imus(self) -> dict[str, ImuSettings]:
        return _of_type(self.sensors, ImuSettings)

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
        return max(lidar.range_m for lidar in self.lidars.values())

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
        views = {
            name: View(
                invert(camera.T_base_sensor @ T_BODY_OPTICAL) @ lidars[self.kitti.lidar],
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
        return replace(rig, T_base_gnss=np.eye(4), channels=channels, frame_ids=frame_ids)


def read_sensors(typed: Any, slice_ns: int | None = None) -> Any:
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
        if name in RESERVED_NAMES or name.endswith(TAKEN_ENDINGS):
            raise ValueError(f"{name} is, or ends like, a name of ours; choose another")
        values = values.model_dump() if isinstance(values, Model) else values
        kind = str(values.get("type")).strip().lower() if isinstance(values, dict) else ""
        if kind not in KINDS:
            raise ValueError(f"{name} needs a type. {suggestion(kind, KINDS)}")
        if kind != "imu" and values.get("position_m") is None:
            raise ValueError(f"{name} needs a position_m: [forward, left, up]")
        try:
            sensors[name] = KINDS[kind].model_validate(
                values | {"type": kind}, context={"slice_ns": slice_ns}
            )
        except ValidationError as error:
            raise ValueError(f"in {name}, {'; '.join(problems(KINDS[kind], error))}") from None
    return sensors


def choose_kitti(sensors: Mapping[str, Sensor], given: KittiSensors) -> KittiSensors:
    """Fills in what is not given: the first LiDAR; `left` and `right`, or the first camera."""
    lidars, cameras = _of_type(sensors, LidarSettings), _of_type(sensors, CameraSettings)
    if not lidars:
        raise ValueError("the rig has no LiDAR, whose sweeps are the frames; add one to sensors")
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
    return KittiSensors(lidar=given.lidar or next(iter(lidars)), left=left, right=right)


def resolve(sensors: Mapping[str, Sensor], kitti: KittiSensors, timing: Timing) -> RigSettings:
    """The rig as it runs: CARLA casts whole columns a tick, and an IMU reads whole slices."""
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
    frames = [*WORLD_FRAMES, *(sensor.frame for sensor in rig.sensors.values())]
    frames += [f"{camera.frame}_optical" for camera in rig.cameras.values()]
    for frame, count in Counter(frames).items():
        if count > 1:
            raise ValueError(f"the frame {frame} is used twice; give each sensor its own")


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


def roundings(asked: Mapping[str, Sensor], timing: Timing) -> list[str]:
    """A sentence for each request that the server cannot meet exactly."""
    return [f"{name}: {line}" for name, s in asked.items() for line in s.roundings(timing)]


def _of_type(sensors: Mapping[str, Sensor], kind: type[S]) -> dict[str, S]:
    return {name: sensor for name, sensor in sensors.items() if isinstance(sensor, kind)}
