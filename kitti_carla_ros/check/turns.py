"""Measures how a camera turns from its images alone, to compare that with a gyroscope."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array

_SPAN_S, _SPANS, _LEAST_TURN_DEG = 0.25, 6, 2.0
_CORNERS, _FEWEST_TRACKS = 400, 40


def sharpest_turns(taken_s: Array, read_s: Array, gyro: Array) -> Iterator[tuple[slice, Rotation]]:
    """A few short runs of images, each with the gyroscope's `R_first_last`."""
    steps = (gyro[1:] + gyro[:-1]) / 2 * np.diff(read_s)[:, None]
    summed = np.vstack([np.zeros(3), np.cumsum(steps, axis=0)])
    angles = np.column_stack([np.interp(taken_s, read_s, axis) for axis in summed.T])
    length = max(round(_SPAN_S / np.median(np.diff(taken_s))), 1)
    turns = np.diff(angles[::length], axis=0)  # so small that they add up as vectors
    turns[np.diff(taken_s[::length]) > 2 * _SPAN_S] = 0
    sizes_deg = np.degrees(np.linalg.norm(turns, axis=1))
    for run in np.argsort(-sizes_deg)[:_SPANS]:
        if sizes_deg[run] >= _LEAST_TURN_DEG:
            yield slice(run * length, (run + 1) * length + 1), Rotation.from_rotvec(turns[run])


def seen_turn(images: Iterable[Array], K: Array, D: Array, fisheye: bool) -> Rotation | None:
    """`R_first_last` of a camera's grey images. None where they show too little."""
    before, *later = images
    first = now = cv2.goodFeaturesToTrack(before, _CORNERS, 0.01, before.shape[1] / 60)
    for image in later:
        if now is None or len(now) < _FEWEST_TRACKS:
            return None
        ahead, found, _ = cv2.calcOpticalFlowPyrLK(before, image, now, now.copy())
        back = cv2.calcOpticalFlowPyrLK(image, before, ahead, now.copy())[0]
        kept = (found[:, 0] == 1) & (np.linalg.norm(back - now, axis=(1, 2)) < 0.5)
        first, now, before = first[kept], ahead[kept], image
    if len(now) < _FEWEST_TRACKS:
        return None
    undistort = cv2.fisheye.undistortPoints if fisheye else cv2.undistortPoints
    rays = [undistort(pixels.astype(float), K, D) for pixels in (now, first)]
    E, inliers = cv2.findEssentialMat(*rays, np.eye(3), cv2.USAC_ACCURATE, 0.999, 0.7 / K[0, 0])
    if E is None or inliers.sum() < _FEWEST_TRACKS:
        return None
    # The other solution is turned by half a circle.
    both = Rotation.from_matrix(np.array(cv2.decomposeEssentialMat(E[:3])[:2]))
    return both[int(both.magnitude().argmin())]
