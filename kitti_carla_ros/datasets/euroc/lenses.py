"""A camera's lens in the two models that EuRoC and Kalibr know, with four coefficients each."""

from typing import NamedTuple

import cv2
import numpy as np
import scipy  # loads its subpackages on first use

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rectification import View

_ANGLES = np.radians(np.linspace(0.1, 85, 340))  # off the axis
_BEARINGS = np.radians(np.arange(0, 360, 5))


class KalibrLens(NamedTuple):
    fisheye: bool  # equidistant, or else radial-tangential
    intrinsics: Array  # fu, fv, cu and cv
    coefficients: Array
    miss_px: float | None = None  # the largest within the image, if it is only a fit


def kalibr_lens(camera: View) -> KalibrLens:
    """The camera's own lens, or the best fit to one with k3, rational terms or skew."""
    D = np.r_[[] if camera.D is None else camera.D, np.zeros(14)][:14]
    intrinsics = camera.K[(0, 1, 0, 1), (0, 1, 2, 2)]
    if not (D[4:].any() or camera.K[0, 1]):
        return KalibrLens(camera.fisheye, intrinsics, D[:4])
    rays, pixels = _seen(camera, D[:4] if camera.fisheye else D)

    def fit(fisheye: bool) -> KalibrLens:
        def misses(values: Array) -> Array:
            return np.ravel(
                _distorted(rays, fisheye, values[4:]) * values[:2] + values[2:4] - pixels
            )

        best = scipy.optimize.least_squares(misses, np.r_[intrinsics, np.zeros(4)], x_scale="jac")
        miss_px = float(np.linalg.norm(best.fun.reshape(-1, 2), axis=1).max())
        return KalibrLens(fisheye, best.x[:4], best.x[4:], miss_px)

    return min(map(fit, (False, True)), key=lambda lens: lens.miss_px or 0)


def _seen(camera: View, D: Array) -> tuple[Array, Array]:
    """Rays (N, 3) all over the image, and their pixels (N, 2)."""
    x, y = (np.outer(np.tan(_ANGLES), part(_BEARINGS)) for part in (np.cos, np.sin))
    rays = np.dstack([x, y, np.ones_like(x)])
    distorted = _distorted(rays.reshape(-1, 3), camera.fisheye, D).reshape(*x.shape, 2)
    pixels = distorted @ camera.K[:2, :2].T + camera.K[:2, 2]
    inside = ((pixels >= -0.5) & (pixels <= np.array(camera.size_wh) - 0.5)).all(axis=2)
    # Beyond the image a polynomial may turn back into it, which no lens does.
    rising = np.diff(np.linalg.norm(distorted, axis=2), axis=0, prepend=0) > 0
    seen = inside & np.logical_and.accumulate(rising)
    return rays[seen], pixels[seen]


def _distorted(rays: Array, fisheye: bool, D: Array) -> Array:
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    return np.reshape(project(rays[None], np.zeros(3), np.zeros(3), np.eye(3), D)[0], (-1, 2))
