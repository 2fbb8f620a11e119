"""Turns CARLA's weather into light, haze and rain."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from kitti_carla_ros.embedded.jit import Array


class Weather(NamedTuple):
    """CARLA's weather, as on the wire: shares from 0 to 100, and angles in degrees."""

    cloudiness: float = 20.0
    precipitation: float = 0.0
    deposits: float = 0.0
    wind: float = 10.0
    sun_azimuth: float = 40.0
    sun_altitude: float = 55.0
    fog_density: float = 2.0
    fog_distance: float = 0.75
    fog_falloff: float = 0.1
    wetness: float = 0.0
    scattering: float = 1.0
    mie_scale: float = 0.03
    rayleigh_scale: float = 0.0331
    dust_storm: float = 0.0


class Light(NamedTuple):
    """The light of one weather.

    Colours are red, green and blue: factors for light, and 0 to 255 for what is seen.
    """

    to_sun: Array
    sun: Array
    ambient: Array
    zenith: Array
    horizon: Array
    cloud: Array
    window: Array
    cover: float
    haze_per_m: float
    wet: float
    night: float


def _share(percent: float) -> float:
    return min(max(percent / 100, 0.0), 1.0)


def _mix(a: Array | tuple[float, ...], b: Array | tuple[float, ...], share: float) -> Array:
    return np.asarray(np.multiply(a, 1.0 - share) + np.multiply(b, share))


def light(weather: Weather) -> Light:
    cover, rain = _share(weather.cloudiness), _share(weather.precipitation)
    fog = max(_share(weather.fog_density), _share(weather.dust_storm))
    day = _share((weather.sun_altitude + 8) * 6)
    dusk = 1 - _share(weather.sun_altitude * 3)
    grey = min(1.0, cover**2 + 1.5 * fog)
    # The azimuth gives the way the light travels. A lower sun would outrun the shadow map.
    altitude, azimuth = np.radians([min(max(weather.sun_altitude, 12), 90), weather.sun_azimuth])
    level = math.cos(altitude)
    to_sun = np.array([-level * math.cos(azimuth), -level * math.sin(azimuth), math.sin(altitude)])
    strength = _share(weather.sun_altitude * 25) * (1 - 0.85 * grey)
    gloom = 1 - 0.25 * rain
    ambient = _mix((0.60, 0.63, 0.70), (0.80, 0.81, 0.83), grey) * gloom * (1 - 0.2 * dusk)
    horizon = _mix(_mix((200, 218, 236), (246, 190, 140), dusk), (196, 199, 204), grey) * gloom
    zenith = _mix(_mix((72, 128, 210), (74, 96, 156), dusk), (160, 166, 176), grey) * gloom
    cloud = _mix(_mix((248, 248, 250), (240, 196, 170), dusk), (178, 181, 188), grey) * gloom
    return Light(
        to_sun=to_sun,
        sun=_mix((0.56, 0.52, 0.43), (0.72, 0.48, 0.26), dusk) * strength,
        ambient=_mix((0.12, 0.13, 0.18), ambient, day),
        zenith=_mix((5, 7, 16), zenith, day),
        horizon=_mix((22, 25, 38), horizon, day),
        cloud=_mix((20, 21, 28), cloud, day),
        window=_mix((128, 104, 58), 0.2 * (zenith + horizon), day),
        cover=cover,
        haze_per_m=0.0005 + 0.003 * rain + 0.035 * fog**1.5,
        wet=max(_share(weather.wetness), _share(weather.deposits), rain),
        night=1 - day,
    )


def draw_rain(image: Array, weather: Weather, seed: list[int]) -> None:
    """Pale streaks, slanted by the wind, on a (height, width, 4) image."""
    height, width = image.shape[:2]
    count = int(900 * _share(weather.precipitation))
    if not count:
        return
    rng = np.random.default_rng(seed)
    starts = rng.random((count, 2)) * (width, height)
    falls = rng.uniform(0.012, 0.04, (count, 1)) * height * (0.4 * _share(weather.wind), 1)
    streaked = image.copy()
    pale = (light(weather).horizon[::-1] + 35).tolist()
    lines = np.stack([starts, starts + falls], axis=1).astype(np.int32)
    cv2.polylines(streaked, list(lines), False, (*pale, 255))
    cv2.addWeighted(image, 0.7, streaked, 0.3, 0, dst=image)
