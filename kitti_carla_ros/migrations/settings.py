"""The short forms of settings. Formats 1 and 2 differ only in the keys that 2 added."""

from typing import Any

from pydantic import Field

from kitti_carla_ros.sensors.base import Position
from kitti_carla_ros.sensors.camera import FOV_DEG, ImageSettings
from kitti_carla_ros.sensors.imu import ImuSettings
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.system.yaml_models import Model, merged

# Flags, launch arguments and parameters that stand for a setting in a group.
SHORT_NAMES = {key: f"live.{key}" for key in ("real_time_factor", "publish_tf", "lockstep_topic")}
_RIG_KINDS = ("lidar", "camera")  # the others make no rig by themselves


class StereoPair(ImageSettings):
    """Two level pinholes, `left` and `right`."""

    position_m: Position = (0.3, 0.0, 1.7)
    baseline_m: float = Field(default=0.5, gt=0, le=10)
    fov_deg: float = Field(default=FOV_DEG, ge=10, le=150)
    rate_hz: float | None = Field(default=None, ge=1, le=1000)


class ShortRig(Model):
    """The short way to write the sensors `velodyne`, `left`, `right` and `imu`."""

    lidar: LidarSettings = LidarSettings()
    cameras: StereoPair = StereoPair()
    imu: ImuSettings = ImuSettings()


def with_sensors(typed: Any) -> Any:
    """The settings with their rig under `sensors`, however it was written."""
    short, values = ShortRig.taken_from(typed)
    if not isinstance(values, dict):
        return values
    if names_a_rig(given := values.get("sensors")):
        # Stored settings, and copies of default.yaml, have the short form's defaults beside it.
        for key, field in ShortRig.model_fields.items():
            if getattr(short, key) != field.default:
                raise ValueError(
                    f"sensors replaces {key}, which describes the default rig; leave one of them "
                    "out, or set sensors.NAME.KEY"
                )
        return values
    x, y, z = short.cameras.position_m
    camera = short.cameras.model_dump(exclude={"baseline_m"}) | {"type": "camera"}
    right = {"position_m": (x, y - short.cameras.baseline_m, z)}
    # The LiDAR and the IMU are as typed, since later keys may change what their short forms imply.
    lidar, imu = (dict(typed.get(key) or {}) for key in ("lidar", "imu"))
    sensors = {
        "velodyne": lidar | {"type": "lidar", "position_m": short.lidar.position_m},
        "left": camera | {"frame": "camera_left"},
        "right": camera | {"frame": "camera_right"} | right,
        "imu": imu | {"type": "imu", "frame": short.imu.frame or "imu_link"},
    }
    return values | {"sensors": merged(sensors, given or {})}


def names_a_rig(sensors: Any) -> bool:
    """Whether `sensors` is a rig of its own. If not, it changes or adds to the rig before it."""
    if not isinstance(sensors, dict):
        return bool(sensors)
    return any(
        not isinstance(own, dict) or str(own.get("type")).strip().lower() in _RIG_KINDS
        for own in sensors.values()
    )
