"""Draws sweeps and 3D boxes on a camera's image."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from kitti_carla_ros.core.geometry import Array, invert, project, transform_points
from kitti_carla_ros.core.objects import BOX_EDGES
from kitti_carla_ros.core.rectification import View
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.core.sweep import deskew

Colour = tuple[int, int, int]
PREDICTED_RGB = (255, 0, 255)
_TRUE_RGB = {"pedestrian": (255, 77, 77), "bicycle": (255, 204, 26), "motorcycle": (255, 204, 26)}
_VEHICLE_RGB = (26, 255, 77)
_NEAR_M, _BLUEST_M = 0.1, 50.0
_TURBO_BGR = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_TURBO)[0]
_NEAR_TO_FAR_RGB = _TURBO_BGR[::-1, ::-1]


class Box(NamedTuple):
    corners_lidar: Array  # (8, 3), ordered as `UNIT_CORNERS`
    colour_rgb: Colour
    caption: str = ""


def true_colour_rgb(kind: str) -> Colour:
    return _TRUE_RGB.get(kind, _VEHICLE_RGB)


def overlay(
    image_rgb: Array,
    sample: Sample,
    rig: Rig,
    view: View,
    predictions: Sequence[Box],
    measured: bool,
    image_ns: int | None = None,
) -> Array:
    """Draws on a pinhole's image, which was taken during the sample: by default at its instant.

    `measured` says that the objects' visibility is this camera's, and then only those that it
    sees get a box. Otherwise those that a LiDAR hits do.
    """
    assert sample.trajectory is not None
    image_ns = sample.stamp_ns if image_ns is None else image_ns
    picture, hit = image_rgb.copy(), np.zeros(2**16, bool)
    T_base_lidar = rig.kitti.calibration.T_base_lidar
    # The poses may end with the sweep's last slice.
    stamps_ns = [sample.stamp_ns, min(image_ns, sample.trajectory.stamps_ns[-1])]
    T_map_lidar, T_map_then = sample.trajectory.at(stamps_ns) @ T_base_lidar
    P = view.K @ (view.T_view_lidar @ invert(T_map_then) @ T_map_lidar)[:3]
    for name, sweep in sample.sweeps.items():
        points = deskew(sweep, sample.trajectory, rig.lidars[name], sample.stamp_ns)
        _draw_points(picture, P @ invert(T_base_lidar) @ rig.lidars[name], points)
        hit[0 if sweep.instances is None else sweep.instances] = True
    T_lidar_map, later_s = invert(T_map_lidar), (image_ns - sample.stamp_ns) / 1e9
    truths = [
        Box(
            transform_points(
                T_lidar_map, item.corners_map() + np.multiply(item.velocity_map, later_s)
            ),
            true_colour_rgb(item.kind),
        )
        for item in sample.objects or ()
        if (item.visibility and item.visibility.own_px if measured else hit[item.instance])
    ]
    for box in (*truths, *predictions):
        _draw_box(picture, P, box)
    return picture


def _draw_points(picture: Array, P: Array, points_lidar: Array) -> None:
    height, width = picture.shape[:2]
    pixels, depth_m = project(P, points_lidar)
    u, v = np.rint(pixels).T
    seen = (depth_m > _NEAR_M) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    shades = (np.minimum(depth_m[seen] / _BLUEST_M, 1) * 255).astype(int)
    picture[v[seen].astype(int), u[seen].astype(int)] = _NEAR_TO_FAR_RGB[shades]


def _draw_box(picture: Array, P: Array, box: Box) -> None:
    corners = transform_points(P, box.corners_lidar)  # u and v times the depth, and the depth
    scale = picture.shape[1] / 1400
    for edge in BOX_EDGES:
        near, far = sorted(corners[list(edge)], key=lambda corner: corner[2])
        if far[2] <= _NEAR_M:
            continue
        if near[2] < _NEAR_M:
            near = near + (far - near) * (_NEAR_M - near[2]) / (far[2] - near[2])
        cv2.line(picture, _pixel(near), _pixel(far), box.colour_rgb, max(1, round(2 * scale)))
    if box.caption and (corners[:, 2] > _NEAR_M).all():
        left, top = np.min([_pixel(corner) for corner in corners], axis=0).tolist()
        font, size = cv2.FONT_HERSHEY_SIMPLEX, max(0.35, 0.6 * scale)
        cv2.putText(picture, box.caption, (left, top - 4), font, size, box.colour_rgb)


def _pixel(corner: Array) -> tuple[int, int]:
    return round(corner[0] / corner[2]), round(corner[1] / corner[2])
