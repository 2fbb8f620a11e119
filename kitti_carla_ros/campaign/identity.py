"""The settings that affect a drive's data, as text that stays the same from release to release.

A campaign's folder is recognised by its hash, so a new setting counts only where it is used.
"""

from typing import Any

from pydantic_core import to_json

from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.route_file import is_file

# These may change between a run and its rerun.
_NOT_DATA: dict[str, Any] = {
    "town": True,
    "bag": True,
    "simulation": {"timeout_s", "image_timeout_s"},
}
# The keys of settings format 1 in their order, by group. These always count.
_FORMAT_1 = {
    "": "layouts sequence skewed_scans object_stride val_share format_version carla weather frames "
    "seed spawn_point vehicles cyclists pedestrians ego lidar cameras imu gnss simulation live",
    "ego": "model speed_kmh obey_lights",
    "lidar": "position_m channels upper_fov_deg lower_fov_deg rotation_hz range_m "
    "points_per_second range_noise_m dropout",
    "cameras": "enabled position_m baseline_m width height fov_deg depth semantic instance",
    "imu": "rate_hz accel_noise_mps2 gyro_noise_radps accel_bias_mps2 gyro_bias_radps",
    "gnss": "noise_m bias_m",
    "simulation": "step_s tick_every_step draw_spectator settle_s",
    "live": "real_time_factor publish_tf lockstep_topic",
}


def data_settings(settings: Settings) -> str:
    values = settings.model_dump(exclude=_NOT_DATA) | {"format_version": 1}
    changed = settings.model_dump(exclude=_NOT_DATA, exclude_defaults=True)
    if is_file(settings.route):  # what it holds is counted by the caller, and not where it is
        del changed["route"]
    return to_json(_counted("", values, changed)).decode()


def _counted(group: str, values: Any, changed: Any) -> Any:
    if group not in _FORMAT_1:
        return changed if isinstance(values, dict) else values
    keys = dict.fromkeys([*_FORMAT_1[group].split(), *changed])
    return {key: _counted(key, values[key], changed.get(key, {})) for key in keys}
