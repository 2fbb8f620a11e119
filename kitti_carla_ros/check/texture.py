"""Whether points look the same in two images."""

import cv2
import numpy as np

from kitti_carla_ros.core.geometry import Array

_LEAST_POINTS = 150


def detail_of(grey: Array) -> Array:
    """A band-pass image with even contrast, so that neither exposure nor one lamp decides."""
    grey = grey.astype(np.float32)
    detail = cv2.GaussianBlur(grey, (0, 0), 1.0) - cv2.blur(grey, (13, 13))
    return np.asarray(detail / (cv2.blur(np.abs(detail), (25, 25)) + 1))


def correlation(first: Array, here: Array, second: Array, there: Array) -> float:
    """Correlates `first` at the pixels `here`, which lie inside it, with `second` at `there`."""
    inside = ((there >= 0) & (there <= np.array(second.shape[::-1]) - 1)).all(axis=1)
    if inside.sum() < _LEAST_POINTS:
        return 0.0
    a, b = (
        cv2.remap(image, pixels[None, inside].astype(np.float32), None, cv2.INTER_LINEAR)[0]
        for image, pixels in ((first, here), (second, there))
    )
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-3))


def explains(given: float, repaired: float) -> bool:
    """Whether a repair raises the correlation much, or on clean images halves its gap to 1."""
    gain = repaired - given
    return repaired > 0.5 and (gain > 0.25 or gain > max(0.1, 1 - repaired))
