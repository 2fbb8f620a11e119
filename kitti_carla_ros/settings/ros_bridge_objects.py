"""Turns the vehicle and sensors of carla-ros-bridge's objects.json into our settings."""

import functools
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.topics import RESERVED_NAMES
from kitti_carla_ros.settings.rig import TAKEN_ENDINGS
from kitti_carla_ros.system.yaml_models import Model, validated

# By our key: CARLA's attribute, and its default.
_LIDAR = {
    "channels": ("channels", 32),
    "range_m": ("range", 10),
    "points_per_second": ("points_per_second", 56_000),
    "rotation_hz": ("rotation_frequency", 10),
    "upper_fov_deg": ("upper_fov", 10),
    "lower_fov_deg": ("lower_fov", -30),
    "horizontal_fov_deg": ("horizontal_fov", 360),
}
_LIDAR_NOISE = {"range_noise_m": "noise_stddev", "dropout": "dropoff_general_rate"}
_CAMERA = {"width": ("image_size_x", 800), "height": ("image_size_y", 600), "fov_deg": ("fov", 90)}
_IMU_NOISE = {"accel_noise_mps2": "noise_accel_stddev_", "gyro_noise_radps": "noise_gyro_stddev_"}
# CARLA's types that we have, with the image that each camera adds. Those that stand alone come
# first, since the others join a sensor of the same geometry.
_TYPES = {
    "sensor.lidar.ray_cast": "",
    "sensor.camera.rgb": "",
    "sensor.other.imu": "",
    "sensor.lidar.ray_cast_semantic": "",
    "sensor.camera.depth": "depth",
    "sensor.camera.semantic_segmentation": "semantic",
    "sensor.camera.instance_segmentation": "instance",
}
# Once for each file, which is read several times.
_warn_once = functools.cache(logging.getLogger(__name__).warning)


class _SpawnPoint(Model):
    """In ROS's axes and in degrees, as our mounts are."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    roll: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0


class _Part(Model):
    model_config = ConfigDict(extra="allow")  # the blueprint's attributes

    type: str
    id: str
    spawn_point: _SpawnPoint | None = None


class _Sensor(_Part):
    attached_objects: tuple[_Part, ...] = ()


class _Object(_Sensor):
    sensors: tuple[_Sensor, ...] = ()


class _ObjectsFile(Model):
    objects: tuple[_Object, ...]


def settings_of_objects(path: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """The ego's model and `sensors`. A warning names all that is left out."""
    objects = validated(_ObjectsFile, values, f"objects file {path}").objects
    vehicles = [o for o in objects if o.type.startswith("vehicle.") and _named(o.sensors)]
    egos = [o for o in vehicles if o.id in ("hero", "ego_vehicle")] or vehicles
    if len(egos) != 1:
        raise KittiCarlaError(
            f"{path} has {len(egos)} vehicles with sensors; keep one, or give one the id hero."
        )
    (ego,) = egos
    left_out = _named(o for o in objects if o is not ego)
    left_out += [f"the spawn_point of {ego.id}"] * (ego.spawn_point is not None)
    left_out += _named(o for o in ego.sensors if o.type not in _TYPES)
    sensors: dict[str, dict[str, Any]] = {}
    for item in (o for kind in _TYPES for o in ego.sensors if o.type == kind):
        attributes = dict(item.model_extra or {})
        geometry, noise = _sensor_of(item, attributes)
        joins = _TYPES[item.type] or item.type.endswith("semantic")  # our LiDARs all have labels
        same = [sensor for sensor in sensors.values() if geometry.items() <= sensor.items()]
        sensor = (
            same[0] if joins and same else sensors.setdefault(_name(item.id, sensors), geometry)
        )
        sensor |= noise | ({_TYPES[item.type]: True} if _TYPES[item.type] else {})
        if unused := [key for key, value in attributes.items() if value and key != "role_name"]:
            left_out.append(f"{item.id}'s {', '.join(unused)}")
        left_out += _named(item.attached_objects)
    if not sensors:
        raise KittiCarlaError(f"{path}: {ego.id} has no LiDAR, camera or IMU; add one.")
    if left_out:
        _warn_once(f"warning: left out of {path}: {'; '.join(left_out)}.")
    return {"sensors": sensors} | ({} if "*" in ego.type else {"ego": {"model": ego.type}})


def _named(parts: Iterable[_Part]) -> list[str]:
    """Each with its type. The bridge's pseudo sensors are only topics, and do not count."""
    return [f"{part.id} ({part.type})" for part in parts if ".pseudo." not in part.type]


def _sensor_of(item: _Sensor, attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our keys for its geometry, and for its noise. Takes what it reads out of `attributes`."""
    at, noise = item.spawn_point or _SpawnPoint(), {}
    kind = item.type.split(".")[1].replace("other", "imu")
    geometry = {"type": kind, "position_m": [at.x, at.y, at.z]}
    geometry["rpy_deg"] = [at.roll, at.pitch, at.yaw]
    for key, (attribute, default) in {"lidar": _LIDAR, "camera": _CAMERA}.get(kind, {}).items():
        geometry[key] = attributes.pop(attribute, default)
    if kind == "lidar":
        noise = {key: attributes.pop(a) for key, a in _LIDAR_NOISE.items() if a in attributes}
    for key, prefix in _IMU_NOISE.items() if kind == "imu" else ():
        x, y, z = (attributes.get(prefix + axis, 0) for axis in "xyz")
        if x and x == y == z:  # ours is the same on all axes
            noise[key] = x
            for axis in "xyz":
                del attributes[prefix + axis]
    return geometry, noise


def _name(object_id: str, taken: Mapping[str, Any]) -> str:
    """The id as a legal and unused name of a sensor."""
    name = "_".join(re.findall("[a-z0-9]+", object_id.lower()))
    name = name if name[:1].isalpha() else f"sensor_{name}".rstrip("_")
    while name in (*taken, *RESERVED_NAMES) or name.endswith(TAKEN_ENDINGS):
        name += "_2"
    return name
