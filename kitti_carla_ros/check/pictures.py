"""The page's pictures, as BGR images."""

import cv2
import numpy as np

from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.datasets.kitti.images import in_view, read_image
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label, visible_edges

WIDTH_PX = 1400
FAR_M = 60.0
# A name and an RGB colour for occlusion 0 to 3, and then for DontCare.
LEGEND = {
    "visible": (64, 224, 128),
    "partly occluded": (255, 208, 48),
    "largely occluded": (255, 96, 80),
    "unknown": (200, 136, 255),
    DONT_CARE: (190, 190, 190),
}
_COLOURS_BGR = [rgb[::-1] for rgb in LEGEND.values()]
_TURBO = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(-1, 3)
_BIRD_PX_PER_M, _BIRD_SIZE_WH, _BIRD_BEHIND_M = 14, (WIDTH_PX, 840), 35
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def _left_image(drive: SequenceUnderCheck, frame: int) -> tuple[Array, Array]:
    """The left image at the page's width, with the projection that fits it."""
    image = read_image(drive.files["left"][frame])
    k = WIDTH_PX / max(image.shape[:2])
    resize = np.array([[k, 0, (k - 1) / 2], [0, k, (k - 1) / 2], [0, 0, 1]])
    return cv2.resize(image, None, fx=k, fy=k), resize @ drive.calibrations[frame].P_left


def left_image(drive: SequenceUnderCheck, frame: int) -> Array:
    return _left_image(drive, frame)[0]


def lidar_over_image(drive: SequenceUnderCheck, frame: int) -> Array:
    image, P = _left_image(drive, frame)
    image = (image * np.float32(0.7)).astype(np.uint8)
    points = transform_points(drive.calibrations[frame].T_cam0_lidar, drive.points_lidar(frame))
    _, u, v, depth = in_view(points, P, (image.shape[1] - 1, image.shape[0] - 1))
    order = np.argsort(-depth)
    colours = _TURBO[(255 - 235 * np.sqrt(depth[order] / FAR_M).clip(0, 1)).astype(int)]
    for down, across in np.ndindex(3, 3):
        image[(v[order] + down - 1).clip(0), (u[order] + across - 1).clip(0)] = colours
    return image


def boxes_over_image(drive: SequenceUnderCheck, frame: int) -> Array:
    image, P = _left_image(drive, frame)
    k = image.shape[1] / drive.image_sizes_wh[frame][0]
    for label in sorted(drive.labels[frame], key=lambda label: -abs(label.location_cam0[2])):
        left, top, right, bottom = _whole(np.array(label.box_2d) * k).tolist()
        if label.type == DONT_CARE:
            cv2.rectangle(image, (left, top), (right, bottom), _colour(label), 1)
            continue
        edges = list(_whole(visible_edges(label.corners_cam0(), P)))
        cv2.polylines(
            image, edges, False, _colour(label), 2 if bottom - top > 40 else 1, cv2.LINE_AA
        )
        if bottom - top > 70:
            (width, height), _ = cv2.getTextSize(label.type, _FONT, 0.5, 1)
            cv2.rectangle(image, (left, top - height - 8), (left + width + 6, top), (24,) * 3, -1)
            cv2.putText(
                image, label.type, (left + 3, top - 5), _FONT, 0.5, _colour(label), 1, cv2.LINE_AA
            )
    return image


def birds_eye(drive: SequenceUnderCheck, frame: int) -> Array:
    """Forward is to the right. Points are coloured by height."""
    width, height = _BIRD_SIZE_WH
    image = np.full((height, width, 3), (28, 22, 18), np.uint8)
    origin = tuple(_bird_pixels(np.zeros(3)).tolist())
    for metres in (20, 40, 60):
        cv2.circle(image, origin, metres * _BIRD_PX_PER_M, (70, 62, 56), 1, cv2.LINE_AA)
    points = drive.points_lidar(frame)
    points = points[np.argsort(points[:, 2])]
    u, v = _bird_pixels(points).T
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    above_m = points[inside, 2] - np.median(points[: len(points) // 2 + 1, 2])
    ramp = np.array([(150, 110, 70), (235, 205, 120), (255, 255, 255)])
    colours = [np.interp(above_m, (0.1, 0.6, 2.0), channel) for channel in ramp.T]
    image[v[inside], u[inside]] = np.column_stack(colours)
    for metres in (20, 40, 60):
        place = (origin[0] + metres * _BIRD_PX_PER_M + 4, origin[1] - 4)
        cv2.putText(image, f"{metres} m", place, _FONT, 0.5, (190, 180, 170), 1, cv2.LINE_AA)
    cv2.arrowedLine(image, origin, (origin[0] + 36, origin[1]), (255,) * 3, 2, cv2.LINE_AA, 0, 0.3)
    for label in drive.labels.get(frame, []) if frame in drive.calibrations else []:
        if label.type != DONT_CARE:
            corners = transform_points(drive.calibrations[frame].T_lidar_cam0, label.corners_cam0())
            nose = np.array([corners.mean(axis=0), corners[4:].mean(axis=0)])
            lines = [_bird_pixels(corners[[0, 2, 6, 4]]), _bird_pixels(nose)]
            cv2.polylines(image, lines, True, _colour(label), 2, cv2.LINE_AA)
    return image


def _bird_pixels(points_lidar: Array) -> Array:
    origin = np.array([_BIRD_BEHIND_M * _BIRD_PX_PER_M, _BIRD_SIZE_WH[1] / 2])
    return _whole(origin + points_lidar[..., :2] * (_BIRD_PX_PER_M, -_BIRD_PX_PER_M))


def _whole(pixels: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(pixels).clip(-1e6, 1e6)), np.int32)


def _colour(label: Label) -> tuple[int, ...]:
    if label.type == DONT_CARE:
        return _COLOURS_BGR[-1]
    return _COLOURS_BGR[label.occluded if 0 <= label.occluded < 3 else 3]
