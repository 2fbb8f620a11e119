"""Reads CameraInfo into a lens calibration."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.messages import frame_name

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


@dataclass(frozen=True)
class Lens:
    """A camera's calibration, in the pixels of its published images."""

    frame: str
    size_wh: tuple[int, int]  # zeros where it is not stated
    model: str
    D: Array
    K: Array  # (3, 3)
    R: Array  # (3, 3), from the optical frame to the rectified one
    P: Array  # (3, 4)
    binning: tuple[int, int] = (1, 1)  # as stated, and applied to the above
    cropped: bool = False
    # Whether it describes the camera's raw images, as CameraInfo does, and not one topic's.
    of_raw_images: bool = field(default=False, repr=False)

    @classmethod
    def unrectified(
        cls, frame: str, size_wh: tuple[int, int], model: str, D: Array, K: Array
    ) -> "Lens":
        """A lens with no rectification of its own: R is the identity, and P is K."""
        return cls(frame, size_wh, model, D, K, np.eye(3), np.c_[K, np.zeros(3)])

    def same_as(self, other: "Lens") -> bool:
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())


def read_lens(message: Any) -> Lens | None:
    """Reads a CameraInfo. None for a camera that is not calibrated."""
    D, K, R, P = (
        np.array(getattr(message, name if hasattr(message, name) else name.lower()), dtype=float)
        for name in "DKRP"  # capitals in ROS 1
    )
    K, R, P = K.reshape(3, 3), R.reshape(3, 3), P.reshape(3, 4)
    K = K if K[0, 0] else P[:, :3].copy()
    P = P if P[0, 0] else np.c_[K, np.zeros(3)]
    K[2, 2] = P[2, 2] = 1.0  # some drivers leave these at zero
    focal = (K[0, 0], K[1, 1], P[0, 0], P[1, 1])
    if not all(np.isfinite(matrix).all() for matrix in (D, K, R, P)) or min(focal) <= 0:
        return None
    roi, bin_x, bin_y = message.roi, max(message.binning_x, 1), max(message.binning_y, 1)
    window = np.diag([1 / bin_x, 1 / bin_y, 1]) @ np.array(
        [[1, 0, -roi.x_offset], [0, 1, -roi.y_offset], [0, 0, 1]]
    )
    return Lens(
        frame=frame_name(message.header.frame_id),
        size_wh=((roi.width or message.width) // bin_x, (roi.height or message.height) // bin_y),
        model=message.distortion_model,
        D=D,
        K=window @ K,
        R=R if R.any() else np.eye(3),
        P=window @ P,
        binning=(bin_x, bin_y),
        cropped=(roi.width, roi.height) not in ((0, 0), (message.width, message.height)),
        of_raw_images=True,
    )
