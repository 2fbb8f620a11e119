"""Where the map lies on the earth: nominally near Karlsruhe, with x east and y north."""

import math

import numpy as np
import pymap3d

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import Vector

EARTH_RADIUS_M = 6378137.0
ORIGIN_LAT_DEG, ORIGIN_LON_DEG = 49.0, 8.4


def wgs84_of(position_map: Array) -> Vector:
    """Latitude, longitude and altitude on the ellipsoid, which the map touches at its origin."""
    lat, lon, alt = pymap3d.enu2geodetic(*position_map, ORIGIN_LAT_DEG, ORIGIN_LON_DEG, 0.0)
    return float(lat), float(lon), float(alt)


def map_of(geodetic: Array) -> Array:
    """The inverse of `wgs84_of`."""
    return np.array(pymap3d.geodetic2enu(*geodetic, ORIGIN_LAT_DEG, ORIGIN_LON_DEG, 0.0))


def geodetic_of(
    position_map: Array, origin_deg: tuple[float, float] = (ORIGIN_LAT_DEG, ORIGIN_LON_DEG)
) -> Vector:
    """Latitude, longitude and altitude for OXTS: the inverse of KITTI's Mercator projection."""
    east, north, up = position_map.tolist()
    radius = EARTH_RADIUS_M * math.cos(math.radians(origin_deg[0]))
    mercator_y = math.asinh(math.tan(math.radians(origin_deg[0]))) + north / radius
    latitude_deg = math.degrees(math.atan(math.sinh(mercator_y)))
    return latitude_deg, origin_deg[1] + math.degrees(east / radius), up


def mercator_m(geodetic: Array, origin: Array) -> Array:
    """East, north and up (N, 3) from `origin`, as KITTI's tools project latitude and longitude."""
    both = np.vstack([origin, geodetic])
    lat, lon = np.radians(both[:, :2]).T
    radius = EARTH_RADIUS_M * math.cos(lat[0])
    position = np.column_stack([radius * lon, radius * np.arcsinh(np.tan(lat)), both[:, 2]])
    return np.asarray(position[1:] - position[0])
