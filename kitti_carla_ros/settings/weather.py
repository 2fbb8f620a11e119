"""The weather as text: one of CARLA's presets, changes to its parameters, or both."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from kitti_carla_ros.system.yaml_models import suggestion

DEFAULT_PRESET = "ClearNoon"
_PERCENT = (0.0, 100.0)
RANGES = {
    **dict.fromkeys(("cloudiness", "precipitation", "precipitation_deposits"), _PERCENT),
    **dict.fromkeys(("wind_intensity", "fog_density", "wetness", "dust_storm"), _PERCENT),
    "sun_azimuth_angle": (-360.0, 360.0),
    "sun_altitude_angle": (-90.0, 90.0),
    "fog_distance": (0.0, 1e5),
    "fog_falloff": (0.0, 1e3),
    **dict.fromkeys(("scattering_intensity", "mie_scattering_scale"), (0.0, 100.0)),
    "rayleigh_scattering_scale": (0.0, 100.0),
}
# The `sun_altitude_angle` and `fog_density` of each of CARLA's presets.
PRESET_FOGS = {(-90, 60), (-90, 100), *((sun, fog) for sun in (15, 45) for fog in (2, 3, 7))}


def parse_weather(text: str) -> tuple[str, dict[str, float]]:
    """The preset and the changes of `WetNoon,fog_density=40`. Raises ValueError."""
    presets, changes = [], {}
    for word in filter(None, map(str.strip, text.split(","))):
        key, equals, number = (part.strip() for part in word.partition("="))
        if not equals:
            presets.append(word)
            continue
        if (key := key.lower()) not in RANGES:
            raise ValueError(f"{key} is not a weather parameter. {suggestion(key, RANGES)}")
        low, high = RANGES[key]
        try:
            changes[key] = float(number)
        except ValueError:
            changes[key] = float("nan")
        if not low <= changes[key] <= high:
            raise ValueError(f"{key} is {number}; write a number from {low:g} to {high:g}")
    if len(presets) > 1:
        raise ValueError("write one preset, and then NAME=VALUE, as in WetNoon,fog_density=40")
    return (*presets, DEFAULT_PRESET)[0], changes


def weather_text(typed: Any) -> Any:
    """Checks the text, or turns {preset: WetNoon, fog_density: 40} into it."""
    if isinstance(typed, dict):
        typed = ",".join(str(v) if key == "preset" else f"{key}={v}" for key, v in typed.items())
    if isinstance(typed, str):
        parse_weather(typed)
    return typed


Weather = Annotated[str, BeforeValidator(weather_text)]
