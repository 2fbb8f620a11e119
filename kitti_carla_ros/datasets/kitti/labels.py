"""KITTI's object labels: their text, and their geometry in the camera and LiDAR frames."""

import dataclasses
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, project, transform_points
from kitti_carla_ros.core.objects import BOX_EDGES, UNIT_CORNERS, Vector
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.text import numbers, read_lines

DONT_CARE = "DontCare"
TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
# Each level's bounds: 2D height above (px), occlusion up to, truncation up to.
LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.30), "hard": (25, 2, 0.50)}
NEAR_M = 0.1

Box2d = tuple[float, float, float, float]  # left, top, right, bottom, in pixels of image_2
_EDGE_STARTS, _EDGE_ENDS = np.array(BOX_EDGES).T


@dataclass(frozen=True)
class Label:
    """One line. The defaults are the filler of a DontCare region."""

    type: str
    truncated: float = -1.0
    occluded: int = -1
    alpha: float = -10.0
    box_2d: Box2d = (0.0, 0.0, 0.0, 0.0)
    size_hwl: Vector = (-1.0, -1.0, -1.0)
    location_cam0: Vector = (-1000.0, -1000.0, -1000.0)  # the middle of the bottom face
    rotation_y: float = -10.0
    score: float | None = None  # in results only

    @property
    def height_px(self) -> float:
        return self.box_2d[3] - self.box_2d[1]

    @property
    def level(self) -> str | None:
        """The easiest of `LEVELS` that the object counts in."""
        for name, (height_px, occluded, truncated) in LEVELS.items():
            seen = 0 <= self.occluded <= occluded and self.truncated <= truncated
            if seen and self.height_px > height_px:
                return name
        return None

    @property
    def T_cam0_box(self) -> Array:
        """Box axes are x forward, y left, z up, from its centre."""
        cos, sin = math.cos(self.rotation_y), math.sin(self.rotation_y)
        x, y, z = self.location_cam0
        y -= self.size_hwl[0] / 2
        return np.array([[cos, sin, 0, x], [0, 0, -1, y], [-sin, cos, 0, z], [0, 0, 0, 1]])

    def corners_cam0(self) -> Array:
        """(8, 3), in the order that `BOX_EDGES` joins."""
        return transform_points(self.T_cam0_box, UNIT_CORNERS * self.size_hwl[::-1])

    def contains(self, points_cam0: Array, margin_m: float = 0.0) -> Array:
        T = self.T_cam0_box
        half = np.array(self.size_hwl[::-1]) / 2 + margin_m
        return np.asarray((np.abs((points_cam0 - T[:3, 3]) @ T[:3, :3]) <= half).all(axis=1))

    def box_lidar(self, calibration: KittiCalibration) -> Array:
        """(7,): the centre's x, y and z, then length, width, height and yaw."""
        T = calibration.T_lidar_cam0 @ self.T_cam0_box
        return np.array([*T[:3, 3], *self.size_hwl[::-1], math.atan2(T[1, 0], T[0, 0])])

    def line(self, decimals: int = 2) -> str:
        """Ends in a newline."""
        spec = f".{decimals}f"
        if self.type == DONT_CARE:
            box = numbers(self.box_2d, spec)
            return f"{DONT_CARE} -1 -1 -10 {box} -1 -1 -1 -1000 -1000 -1000 -10\n"
        values = [self.alpha, *self.box_2d, *self.size_hwl, *self.location_cam0, self.rotation_y]
        rest = numbers(np.round(values, decimals), spec)
        score = "" if self.score is None else f" {self.score:.6f}"
        return f"{self.type} {self.truncated:.2f} {self.occluded} {rest}{score}\n"


def parse_label(words: list[str]) -> Label:
    """Reads one line's words. Raises ValueError if they are no label."""
    v = [float(word) for word in words[1:]]
    if len(v) not in (14, 15) or not all(map(math.isfinite, v)):
        raise ValueError("not a label")
    box_2d, size, location = (v[3], v[4], v[5], v[6]), (v[7], v[8], v[9]), (v[10], v[11], v[12])
    return Label(words[0], v[0], int(v[1]), v[2], box_2d, size, location, *v[13:])


def read_labels(path: Path) -> list[Label]:
    """A label file, or a result file with its scores."""
    labels = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            if line.strip():
                labels.append(parse_label(line.split()))
        except ValueError:
            raise KittiCarlaError(
                f"{path}, line {number}: a KITTI label is a type and 14 finite numbers, and a "
                f"result has a score too; found {line[:120]!r}"
            ) from None
    return labels


class TrackLabel(NamedTuple):
    """A line of the tracking benchmark."""

    frame: int
    track: int
    label: Label


def read_tracks(path: Path) -> list[TrackLabel]:
    """A sequence's file of tracking labels, or of results."""
    lines = []
    for number, words in enumerate(map(str.split, read_lines(path)), 1):
        try:
            if words:
                frame, track = (int(re.sub(r"\.0*$", "", word)) for word in words[:2])
                if frame < 0:
                    raise ValueError("not a frame")
                lines.append(TrackLabel(frame, track, parse_label(words[2:])))
        except ValueError:
            raise KittiCarlaError(
                f"{path}, line {number}: a line is a frame, a track id, a type and 14 finite "
                f"numbers, and a result may have a score too; found {' '.join(words)[:120]!r}"
            ) from None
    return lines


def labels_text(labels: Iterable[Label], decimals: int = 2) -> str:
    """DontCare comes last, or OpenPCDet pairs names with the wrong boxes."""
    ordered = sorted(labels, key=lambda label: label.type == DONT_CARE)
    return "".join(label.line(decimals) for label in ordered)


def wrap_angle(angle: float) -> float:
    return math.remainder(angle, math.tau)


def alpha_of(location_cam0: Vector, rotation_y: float) -> float:
    return wrap_angle(rotation_y - math.atan2(location_cam0[0], location_cam0[2]))


def visible_edges(corners_cam0: Array, P: Array) -> Array:
    """(K, 2, 2): the pixels at both ends of each edge, cut where it passes behind the camera."""
    depth = corners_cam0 @ P[2, :3] + P[2, 3] - NEAR_M
    kept = (depth[_EDGE_STARTS] > 0) | (depth[_EDGE_ENDS] > 0)
    ends = np.stack([_EDGE_STARTS[kept], _EDGE_ENDS[kept]], axis=1)
    points, behind = corners_cam0[ends], depth[ends] <= 0
    here, there = ends[behind], ends[:, ::-1][behind]
    share = (depth[here] / (depth[here] - depth[there]))[:, None]
    points[behind] += share * (corners_cam0[there] - corners_cam0[here])
    return project(P, points.reshape(-1, 3))[0].reshape(-1, 2, 2)


def image_box(
    corners_cam0: Array, P: Array, image_size_wh: tuple[int, int]
) -> tuple[Box2d, float] | None:
    """The clipped 2D box and its truncation, or None where it misses the image."""
    pixels = visible_edges(corners_cam0, P).reshape(-1, 2)
    if not len(pixels):
        return None
    full = np.array([pixels.min(axis=0), pixels.max(axis=0)])
    left, top, right, bottom = full.clip(0, np.array(image_size_wh) - 1).ravel().tolist()
    if right <= left or bottom <= top:
        return None
    share = (right - left) * (bottom - top) / float(np.prod(full[1] - full[0]))
    return (left, top, right, bottom), max(0.0, 1 - share)


def label_from_box(
    type: str,
    box_lidar: ArrayLike,
    calibration: KittiCalibration,
    image_size_wh: tuple[int, int],
    score: float | None = None,
) -> Label | None:
    """The inverse of `Label.box_lidar`, with occlusion 0. None where the box misses the image."""
    *centre, length, width, height, yaw = np.asarray(box_lidar, dtype=float).tolist()
    x, y, z = transform_points(calibration.T_cam0_lidar, np.array(centre)).tolist()
    heading = calibration.T_cam0_lidar[:3, :3] @ (math.cos(yaw), math.sin(yaw), 0)
    label = Label(
        type,
        occluded=0,
        size_hwl=(height, width, length),
        location_cam0=(x, y + height / 2, z),
        rotation_y=math.atan2(-heading[2], heading[0]),
        score=score,
    )
    return with_projection(label, calibration.P_left, image_size_wh)


def with_projection(label: Label, P: Array, image_size_wh: tuple[int, int]) -> Label | None:
    """Alpha, the 2D box and truncation, from the 3D box. None where that misses the image."""
    seen = image_box(label.corners_cam0(), P, image_size_wh)
    if seen is None:
        return None
    alpha = alpha_of(label.location_cam0, label.rotation_y)
    return dataclasses.replace(label, alpha=alpha, box_2d=seen[0], truncated=seen[1])
