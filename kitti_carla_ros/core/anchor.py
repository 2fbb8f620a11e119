"""Where a real drive's map frame lies on the earth. Geodetic is latitude, longitude, altitude."""

from dataclasses import dataclass

import numpy as np
import pymap3d
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geodesy import geodetic_of, mercator_m
from kitti_carla_ros.core.geometry import Array, pose_matrix, transform_points
from kitti_carla_ros.core.objects import Vector

_LEAST_SPREAD_M = 5.0


def enu_m(geodetic: Array, origin: Array) -> Array:
    """East, north and up (N, 3) in the plane that touches WGS 84 at `origin`."""
    return np.column_stack(pymap3d.geodetic2enu(*geodetic.T, *origin))


def level_at(geodetic: Array, origin: Array) -> Rotation:
    """The rotation from each place's east, north and up axes to those of `origin`."""

    def in_earth(places: Array) -> Rotation:
        lat, lon, _ = places.T
        return Rotation.from_euler("ZX", np.stack([lon + 90, 90 - lat], axis=-1), degrees=True)

    return in_earth(origin).inv() * in_earth(geodetic)


@dataclass(frozen=True)
class Anchor:
    origin: Array  # geodetic
    T_enu_map: Array
    mercator: bool = False  # the poses come from KITTI's projection, up to 0.7 % off in scale

    def place(self, position_map: Array) -> tuple[Vector, Array]:
        """The geodetic position, and the rotation from the map to east, north and up there."""
        position = transform_points(self.T_enu_map, position_map[None])[0]
        R_enu_map = self.T_enu_map[:3, :3]
        if self.mercator:
            lat, lon, up = geodetic_of(position, (self.origin[0], self.origin[1]))
            return (lat, lon, self.origin[2] + up), R_enu_map
        lat, lon, alt = map(float, pymap3d.enu2geodetic(*position, *self.origin))
        turn = level_at(np.array([lat, lon, alt]), self.origin)
        return (lat, lon, alt), turn.inv().as_matrix() @ R_enu_map


def tells_heading(positions_map: Array) -> bool:
    """Whether a path is long enough for its fixes to show which way it points."""
    return bool(np.ptp(positions_map[:, :2], axis=0).max() > _LEAST_SPREAD_M)


def fit_anchor(positions_map: Array, geodetic: Array) -> tuple[Anchor, float]:
    """Fits a yaw and a shift from positions to their fixes. Also returns the RMS residual."""
    fits = []
    for project in (enu_m, mercator_m):
        fixes = project(geodetic, geodetic[0])
        own, wanted = ((xyz - xyz.mean(axis=0)) @ [1, 1j, 0] for xyz in (positions_map, fixes))
        yaw = np.angle(np.vdot(own, wanted)) if tells_heading(positions_map) else 0.0
        T_enu_map = pose_matrix((0, 0, 0), Rotation.from_euler("z", yaw).as_quat())
        errors = fixes - transform_points(T_enu_map, positions_map)
        T_enu_map[:3, 3] = errors.mean(axis=0)
        rms_m = float(np.sqrt(errors.var(axis=0).sum()))
        fits.append((Anchor(geodetic[0], T_enu_map, project is mercator_m), rms_m))
    # Poses that KITTI's tools made of these very fixes must give them back.
    return fits[1] if fits[1][1] < fits[0][1] / 2 else fits[0]
