"""The blueprint library as it goes over the wire, with CARLA 0.9.16's names and defaults."""

import math
from collections.abc import Mapping
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.world.catalogue import (
    PAINTS,
    VEHICLES,
    WALKERS,
    VehicleModel,
    WalkerModel,
)

BOOL, INT, FLOAT, STRING, COLOUR = 1, 2, 3, 4, 5
Defaults = Mapping[str, bool | int | float | str]

_LIDAR: Defaults = {
    "channels": 32,
    "range": 10.0,
    "points_per_second": 56000,
    "rotation_frequency": 10.0,
    "upper_fov": 10.0,
    "lower_fov": -30.0,
    "horizontal_fov": 360.0,
}
_RETURNS: Defaults = {
    "atmosphere_attenuation_rate": 0.004,
    "noise_seed": 0,
    "dropoff_general_rate": 0.45,
    "dropoff_intensity_limit": 0.8,
    "dropoff_zero_intensity": 0.4,
    "noise_stddev": 0.0,
}
_CAMERA: Defaults = {
    "image_size_x": 800,
    "image_size_y": 600,
    "fov": 90.0,
    "lens_circle_falloff": 5.0,
    "lens_circle_multiplier": 0.0,
    "lens_k": -1.0,
    "lens_kcube": 0.0,
    "lens_x_size": 0.08,
    "lens_y_size": 0.08,
}
_POST_PROCESSING: Defaults = {
    "enable_postprocess_effects": True,
    "gamma": 2.2,
    "motion_blur_intensity": 0.45,
    "motion_blur_max_distortion": 0.35,
    "motion_blur_min_object_screen_size": 0.1,
    "lens_flare_intensity": 0.1,
    "bloom_intensity": 0.675,
    "exposure_mode": "histogram",
    "exposure_compensation": 0.0,
    "exposure_min_bright": 10.0,
    "exposure_max_bright": 12.0,
    "exposure_speed_up": 3.0,
    "exposure_speed_down": 1.0,
    "calibration_constant": 16.0,
    "shutter_speed": 200.0,
    "iso": 100.0,
    "fstop": 1.4,
    "focal_distance": 1000.0,
    "blur_amount": 1.0,
    "blur_radius": 0.0,
    "min_fstop": 1.2,
    "blade_count": 5,
    "slope": 0.88,
    "toe": 0.55,
    "shoulder": 0.26,
    "black_clip": 0.0,
    "white_clip": 0.04,
    "temp": 6500.0,
    "tint": 0.0,
    "chromatic_aberration_intensity": 0.0,
    "chromatic_aberration_offset": 0.0,
}
SENSORS: dict[str, Defaults] = {
    "sensor.lidar.ray_cast": {**_LIDAR, **_RETURNS},
    "sensor.lidar.ray_cast_semantic": _LIDAR,
    "sensor.camera.rgb": {**_CAMERA, **_POST_PROCESSING},
    "sensor.camera.depth": _CAMERA,
    "sensor.camera.semantic_segmentation": _CAMERA,
    "sensor.camera.instance_segmentation": _CAMERA,
    "sensor.other.collision": {},
}
MODELS: dict[str, VehicleModel | WalkerModel] = {
    **{model.id: model for model in VEHICLES},
    **{model.id: model for model in WALKERS},
}
WALKER_CONTROLLER = "controller.ai.walker"  # A mere handle: the client does the steering.


def definitions() -> list[Any]:
    library = {model.id: _vehicle(model) for model in VEHICLES}
    library |= {model.id: _walker(model) for model in WALKERS}
    library[WALKER_CONTROLLER] = _attributes({"role_name": "default"})
    for name, defaults in SENSORS.items():
        library[name] = _attributes({"role_name": "front", "sensor_tick": 0.0, **defaults})
    return [
        [uid, name, name.replace(".", ","), attributes + _attributes({"ros_name": name})]
        for uid, (name, attributes) in enumerate(library.items(), 1)
    ]


def _attributes(defaults: Defaults, modifiable: bool = True) -> list[Any]:
    rows = []
    for name, value in defaults.items():
        kind = {bool: BOOL, int: INT, float: FLOAT, str: STRING}[type(value)]
        text = str(value).lower() if kind == BOOL else str(value)
        rows.append([name, kind, text, [text] if modifiable else [], modifiable, False])
    return rows


def _vehicle(model: VehicleModel) -> list[Any]:
    turn = (VEHICLES.index(model) + 4) % len(PAINTS)
    colours = [",".join(map(str, paint)) for paint in PAINTS[turn:] + PAINTS[:turn]]
    fixed: Defaults = {
        "base_type": model.base_type,
        "number_of_wheels": model.wheels,
        "generation": 1,
        "object_type": "",
        "special_type": "",
        "has_dynamic_doors": False,
        "has_lights": False,
    }
    free: Defaults = {"role_name": "autopilot", "sticky_control": True, "terramechanics": False}
    colour = ["color", COLOUR, colours[0], colours, True, False]
    return [colour, *_attributes(free), *_attributes(fixed, modifiable=False)]


def _walker(model: WalkerModel) -> list[Any]:
    fixed: Defaults = {
        "age": "adult" if model.height > 1.5 else "child",
        "gender": "male" if model.height > 1.73 else "female",
        "generation": 2,  # which CARLA's generate_traffic.py asks for
    }
    speed = ["speed", FLOAT, "0.0", ["0.0", "1.4", "2.8"], True, False]
    free = _attributes({"role_name": "pedestrian", "is_invincible": True})
    return [speed, *free, *_attributes(fixed, modifiable=False)]


def number(attributes: Mapping[str, str], name: str, low: float, high: float) -> float:
    try:
        value = float(attributes[name])
    except (KeyError, ValueError):
        value = math.nan
    if not low <= value <= high:
        found = attributes.get(name)
        raise KittiCarlaError(f"attribute {name} is {found!r}; set it from {low:g} to {high:g}")
    return value
