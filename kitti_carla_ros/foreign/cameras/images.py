"""Decodes image messages to RGB (H, W, 3) or grey (H, W) in 8 or 16 bits, or to float32 metres."""

import io
import re
import struct
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.messages import require_image_size
from kitti_carla_ros.foreign.options import ImportOptions

RAW_IMAGE = "sensor_msgs/msg/Image"
IMAGE_TYPES = {RAW_IMAGE, "sensor_msgs/msg/CompressedImage"}

# OpenCV names a Bayer pattern by its second row's second and third pixels, ROS by its corner.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_COLOUR_ORDERS = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    **{f"bayer_{pattern}": (1, code) for pattern, code in _BAYER.items()},
}
# Each encoding's sample type, samples a pixel, and conversion to RGB.
_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}8": ("u1", *order) for name, order in _COLOUR_ORDERS.items()},
    **{f"{name}16": ("u2", *order) for name, order in _COLOUR_ORDERS.items()},
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
    "8uc1": ("u1", 1, None),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc4": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "16uc1": ("u2", 1, None),
    "32fc1": ("f4", 1, None),
}
_DEPTH_HEADER = struct.Struct("<4xff")  # the two constants of inverse depth


def is_depth(message: Any) -> bool:
    """Whether the encoding is one that drivers use for depth."""
    described = _encoding(message)
    return described.startswith(("16uc1", "32fc1")) or "compresseddepth" in described


def holds_depth(topic: str, message: Any, options: ImportOptions) -> bool:
    """Drivers mix up mono16 and 16UC1, so for those the flag that names the topic decides."""

    def named(*flags: str | None) -> bool:
        return topic.strip("/") in [flag.strip("/") for flag in flags if flag]

    if _encoding(message).startswith(("mono16", "16uc1")):
        if named(options.depth_topic):
            return True
        if named(options.left_topic, options.right_topic) and "depth" not in topic.lower():
            return False
    return is_depth(message)


def _encoding(message: Any) -> str:
    return str(message.format if hasattr(message, "format") else message.encoding).lower()


def read_image(message: Any, depth: bool | None = None) -> Array:
    """Decodes a message. `depth` overrules what its encoding suggests."""
    try:
        pixels = _decompressed(message) if hasattr(message, "format") else _raw(message)
    except cv2.error:
        raise KittiCarlaError("an image's size does not suit its encoding") from None
    if is_depth(message) if depth is None else depth:
        if pixels.ndim != 2:
            raise KittiCarlaError("a depth image has several channels")
        metres = pixels if pixels.dtype == np.float32 else pixels / np.float32(1000)
        return np.where(np.isfinite(metres) & (metres > 0), metres, 0).astype(np.float32)
    return pixels


def _raw(message: Any) -> Array:
    encoding, width, rows = message.encoding.lower(), message.width, message.height
    require_image_size(width, rows)
    if encoding not in _ENCODINGS:
        raise KittiCarlaError(f"the image encoding {message.encoding!r} is not supported")
    kind, channels, to_rgb = _ENCODINGS[encoding]
    rows = rows * 3 // 2 if encoding.startswith("nv") else rows  # the colour plane lies below
    dtype = np.dtype((">" if message.is_bigendian else "<") + kind)
    size, packed = len(message.data), width * channels * dtype.itemsize
    step = packed if size == rows * packed else max(message.step, packed)
    if not rows * width or size < (rows - 1) * step + packed:
        raise KittiCarlaError(f"an image of {width} x {message.height} has {size} bytes")
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    view: Array = np.ndarray((rows, width, channels), dtype, message.data, 0, strides)
    pixels = np.ascontiguousarray(view[..., 0] if channels == 1 else view, dtype=kind)
    return pixels if to_rgb is None else np.asarray(cv2.cvtColor(pixels, to_rgb))


def _decompressed(message: Any) -> Array:
    described, data = message.format.lower(), message.data.tobytes()
    if "compresseddepth" in described:
        if described.endswith("rvl"):
            raise KittiCarlaError("depth compressed as RVL is not supported, only as PNG")
        stored = _picture(data[_DEPTH_HEADER.size :], message.format)
        if not described.startswith("32fc1"):
            return stored
        scale, shift = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(stored > 0, scale / (stored - np.float64(shift)), 0).astype(np.float32)
    pixels = _picture(data, message.format)
    if pixels.ndim == 2 and (bayer := re.match(f"bayer_({'|'.join(_BAYER)})", described)):
        return np.asarray(cv2.cvtColor(pixels, _BAYER[bayer[1]]))
    # Such a publisher handed RGB to an encoder that took it for BGR.
    if pixels.ndim == 3 and "compressed rgb" in described:
        return np.ascontiguousarray(pixels[..., ::-1])
    return pixels


def _picture(data: bytes, described: str) -> Array:
    """Decodes with Pillow, which tells the size before decoding, and refuses a cut-off JPEG."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            picture = Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))
        require_image_size(*picture.size)
        if picture.mode.startswith("I"):
            return np.asarray(picture).astype(np.uint16)
        return np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise KittiCarlaError(
            f"an image in the format {described!r} is not a whole JPEG or PNG within the size limit"
        ) from None
