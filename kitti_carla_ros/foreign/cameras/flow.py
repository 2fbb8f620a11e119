"""Compares the optical flow between two images with what the LiDAR's points and the poses predict.

The flow is measured once, with no calibration in it, so that many calibrations can be scored on it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from kitti_carla_ros.core.geometry import Array, invert, transform_points

_MOST_PIXELS = 60_000  # larger images are scaled down; all pixel figures refer to the result
_LEAST_SIDE_PX = 48
_LEAST_POINTS = 100
_LEAST_SHARE = 0.25  # of an image. With less flow than that, the matches are often false
_LEAST_FLOW_PX = 1.0
_ROUND_TRIP_PX = 0.5
_LEAST_LIKENESS = 0.8  # the local correlation of one image with the other, warped by the flow
_MOST_LIDAR_POINTS = 8_000
_NEAREST_M = 1.0


class Deviation(NamedTuple):
    """How a camera differs from its calibration. Axes are the rectified left camera's."""

    rotvec_deg: ArrayLike = (0.0, 0.0, 0.0)
    position_m: ArrayLike = (0.0, 0.0, 0.0)
    zoom: float = 1.0  # the true focal length over the stated one
    bend: float = 0.0  # radial distortion: how far it moves the corners outwards, as a share
    late_s: float = 0.0  # by how much the stamps are later than the exposures
    travel: float = 1.0  # the true distance between the two images over the stated one
    turn: float = 1.0  # likewise for the angle


class Shot(NamedTuple):
    """One rectified image."""

    grey: Array
    P: Array  # (3, 4), from camera 0
    # By `late_s`, the transform from the pair's points to camera 0. None where poses are lacking.
    T_cam0_points: Callable[[float], Array | None]

    def mount(self, deviation: Deviation) -> Array | None:
        """`T_camera_points`."""
        if (T_cam0_points := self.T_cam0_points(deviation.late_s)) is None:
            return None
        T_stated_true = _rigid(np.radians(deviation.rotvec_deg), deviation.position_m)
        T_camera_points = invert(T_stated_true) @ T_cam0_points
        T_camera_points[:3, 3] += np.linalg.solve(self.P[:, :3], self.P[:, 3])
        return np.asarray(T_camera_points)

    def pixels(self, points_camera: Array, deviation: Deviation) -> Array:
        rays = points_camera[:, :2] / np.maximum(points_camera[:, 2:], 1e-3)
        offsets = deviation.zoom * rays @ self.P[:2, :2].T
        if deviation.bend:
            outwards = np.square(offsets).sum(axis=1) / np.square(self.grey.shape).sum() * 4
            # Where the polynomial turns back, it would fold far points into the image.
            bend = deviation.bend * outwards
            offsets *= np.where(bend > -1 / 3, 1 + bend, np.nan)[:, None]
        return np.asarray(offsets + self.P[:2, 2])


@dataclass(frozen=True)
class FlowPair:
    """Two images, the flow from the first to the second, and the LiDAR's points around them."""

    shots: tuple[Shot, Shot]
    points: Array
    flow_px: Array  # (H, W, 2); NaN where it could not be measured
    structure: Array  # (H, W, 3), of the first image; see `_length_px`
    gradient: Array  # (H, W), its grey levels a pixel

    @classmethod
    def measure(cls, first: Shot, second: Shot, points: Array) -> "FlowPair | None":
        """None if too little of the first image is found again in the second."""
        height, width = first.grey.shape
        scale = min(1.0, math.sqrt(_MOST_PIXELS / (width * height)))
        size_wh = round(width * scale), round(height * scale)
        if min(size_wh) < _LEAST_SIDE_PX:
            return None
        sx, sy = size_wh[0] / width, size_wh[1] / height
        to_small = np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])
        a, b = (
            Shot(cv2.resize(grey, size_wh, interpolation=cv2.INTER_AREA), to_small @ P, T)
            for grey, P, T in (first, second)
        )
        structure, gradient = _structure_tensor(a.grey)
        flow_px = _reliable_flow(a.grey, b.grey, structure)
        if np.isfinite(flow_px).mean() < _LEAST_SHARE:
            return None
        a, b = (shot._replace(grey=shot.grey.astype(np.float32)) for shot in (a, b))
        points = points[:: len(points) // _MOST_LIDAR_POINTS + 1]
        return cls((a, b), points, flow_px, structure, gradient)

    def compared(self, deviation: Deviation) -> Array:
        """(N, 2): at each point in view, the prediction's error and the flow's length in pixels."""
        T_first_points, T_second_points = (shot.mount(deviation) for shot in self.shots)
        if T_first_points is None or T_second_points is None:
            return np.empty((0, 2))
        T_second_first = T_second_points @ invert(T_first_points)
        rotvec = cv2.Rodrigues(T_second_first[:3, :3])[0]
        T_second_first = _rigid(deviation.turn * rotvec, deviation.travel * T_second_first[:3, 3])
        points = transform_points(T_first_points, self.points)
        points = points[points[:, 2] > _NEAREST_M]
        here = self.shots[0].pixels(points, deviation)
        seen = ((here >= 0) & (here <= np.array(self.flow_px.shape[1::-1]) - 1)).all(axis=1)
        if not seen.any():
            return np.empty((0, 2))
        here, points = here[seen], points[seen]
        there = self.shots[1].pixels(transform_points(T_second_first, points), deviation)
        flow, structure = _at(self.flow_px, here), _at(self.structure, here)
        error_px = _length_px(there - here - flow, structure)
        # Within a pixel, the grey levels themselves are often more exact than the flow.
        levels = np.abs(_at(self.shots[0].grey, here) - _at(self.shots[1].grey, there))
        by_levels_px = np.where(error_px < 1, levels / _at(self.gradient, here), np.inf)
        lengths = np.c_[np.minimum(error_px, by_levels_px), _length_px(flow, structure)]
        return np.asarray(lengths[np.isfinite(lengths).all(axis=1)])


def misfit(pairs: Sequence[FlowPair], deviation: Deviation) -> float:
    """The median error of the predicted flow, as a share of the median flow.

    Infinite if too few points are in view, or they hardly move.
    """
    lengths = np.concatenate([np.empty((0, 2)), *(pair.compared(deviation) for pair in pairs)])
    if len(lengths) < _LEAST_POINTS:
        return math.inf
    error_px, flow_px = np.median(lengths, axis=0)
    return float(error_px / flow_px) if flow_px > _LEAST_FLOW_PX else math.inf


def _at(field: Array, pixels: Array) -> Array:
    return np.asarray(cv2.remap(field, pixels[None].astype(np.float32), None, cv2.INTER_LINEAR)[0])


def _structure_tensor(grey: Array) -> tuple[Array, Array]:
    """Each pixel's xx, xy and yy, scaled to a largest eigenvalue of 1; and the gradient's size."""
    dx, dy = (cv2.Sobel(grey, cv2.CV_32F, *order) / 8 for order in ((1, 0), (0, 1)))
    xx, xy, yy = _mean(dx * dx), _mean(dx * dy), _mean(dy * dy)
    largest = (xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)
    return np.dstack([xx, xy, yy]) / (largest[..., None] + 1e-3), np.hypot(dx, dy) + 1e-3


def _length_px(vectors_px: Array, structure: Array) -> Array:
    """The length as far as the image can show it: a shift along an edge counts for nothing."""
    (x, y), (xx, xy, yy) = np.moveaxis(vectors_px, -1, 0), np.moveaxis(structure, -1, 0)
    return np.asarray(np.sqrt(np.abs(xx * x * x + 2 * xy * x * y + yy * y * y)))


def _reliable_flow(first: Array, second: Array, structure: Array) -> Array:
    """Dense flow where it leads back to its start, and joins patches that look alike."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    finder.setFinestScale(0)
    forth, back = (finder.calc(a, b, None) for a, b in ((first, second), (second, first)))
    there = forth + np.dstack(np.meshgrid(*map(np.arange, first.shape[::-1]))).astype(np.float32)
    back, warped = (
        cv2.remap(image, there, None, cv2.INTER_LINEAR, borderValue=(math.nan,) * 4)
        for image in (back, second.astype(np.float32))
    )
    a, b = (image - _mean(image) for image in (first.astype(np.float32), np.nan_to_num(warped)))
    # The 1 keeps plain surfaces out, where any flow would do.
    alike = _mean(a * b) > _LEAST_LIKENESS * np.sqrt(np.abs(_mean(a * a) * _mean(b * b)) + 1)
    returns = _length_px(forth + back, structure) < _ROUND_TRIP_PX
    return np.where((alike & returns)[..., None], forth, np.nan).astype(np.float32)


def _rigid(rotvec_rad: Array, position_m: ArrayLike) -> Array:
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = cv2.Rodrigues(rotvec_rad)[0], position_m
    return T


def _mean(image: Array) -> Array:
    return np.asarray(cv2.blur(image, (9, 9)))
