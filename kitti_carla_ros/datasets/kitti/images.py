"""PNG files, and KITTI's depth encoding."""

from pathlib import Path

import cv2
import fpng
import numpy as np
from PIL import Image, UnidentifiedImageError

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, project
from kitti_carla_ros.system.limited import read_limited

DEPTH_STEPS_PER_M = 256
MAX_IMAGE_BYTES = 300_000_000


def encode_png(image: Array) -> bytes:
    """8-bit RGB, or grey of 8 or 16 bits."""
    if image.ndim == 3:
        return bytes(fpng.from_ndarray(np.require(image, requirements=["C", "W"])))
    return bytes(cv2.imencode(".png", image)[1].tobytes())


def encode_depth(depth_m: Array) -> bytes:
    """KITTI's 16-bit depth PNG. 0 means none, as for the sky and anything past 256 m."""
    steps = np.rint(depth_m * DEPTH_STEPS_PER_M)
    return encode_png(np.where((steps > 0) & (steps < 2**16), steps, 0).astype(np.uint16))


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> Array:
    """BGR unless `flags` say otherwise."""
    data = np.frombuffer(read_limited(path, MAX_IMAGE_BYTES, "an image"), np.uint8)
    image = cv2.imdecode(data, flags) if len(data) else None
    if image is None:
        raise KittiCarlaError(f"{path} is not a whole image; copy or convert it again.")
    return np.asarray(image)


def image_size_wh(path: Path) -> tuple[int, int]:
    try:
        with Image.open(path) as image:
            return image.size
    except (UnidentifiedImageError, Image.DecompressionBombError):
        raise KittiCarlaError(f"{path} is not a whole image; copy or convert it again.") from None


def in_view(
    points_cam0: Array, P: Array, image_size_wh: tuple[int, int]
) -> tuple[Array, Array, Array, Array]:
    """The indices of the points that fall in the image, with their columns, rows and depths."""
    pixels, depth = project(P, points_cam0)
    u, v = np.rint(pixels).T
    width, height = image_size_wh
    index = np.flatnonzero((depth > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height))
    return index, u[index].astype(np.intp), v[index].astype(np.intp), depth[index]


def sparse_depth(points_cam0: Array, P: Array, image_size_wh: tuple[int, int]) -> Array:
    """Each pixel's nearest point in metres, and infinity where there is none."""
    _, u, v, depth = in_view(points_cam0, P, image_size_wh)
    image = np.full(image_size_wh[::-1], np.inf, np.float32)
    np.minimum.at(image, (v, u), depth.astype(np.float32))
    return image
