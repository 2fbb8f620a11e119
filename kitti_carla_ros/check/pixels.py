"""Checks of the left images on their own."""

import cv2
import numpy as np

from kitti_carla_ros.check.log import counted
from kitti_carla_ros.check.sequence import SequenceUnderCheck, spread
from kitti_carla_ros.datasets.kitti.images import read_image

FRAMES = 5
_DARKEST_PEAK = 20  # even a night has lamps
_MOST_BLACK = 0.2


def check_pixels(drive: SequenceUnderCheck) -> None:
    log, paths = drive.log, spread(drive.files["left"].values(), FRAMES)
    images = [read_image(path, cv2.IMREAD_GRAYSCALE) for path in paths]
    peak = max(int(image.max()) for image in images)
    black = min(float(np.mean(image == 0)) for image in images)
    if peak < _DARKEST_PEAK:
        log.fault(
            paths[0].parent,
            f"is black, with no pixel above {peak} of 255: nothing was drawn, or pixels of 10 or "
            "12 bits were scaled as if they had 16.",
        )
    elif black > _MOST_BLACK:
        log.warn(
            paths[0].parent,
            f"is {black:.0%} pure black. If that is a border, the images may have been rectified "
            "twice, and the calibration is then wrong.",
        )
    else:
        log.passed(f"levels up to {peak} in {counted(len(paths), 'image')}")
