"""What every source of data hands to every KITTI layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import TrueObject

if TYPE_CHECKING:  # so that reading the settings does not wait for Numba and SciPy to load
    from kitti_carla_ros.core.sweep import Sweep
    from kitti_carla_ros.core.trajectory import Trajectory


@dataclass(frozen=True)
class Calibration:
    """The calibration of the sensors that the KITTI layouts show.

    Camera 0 is the left rectified optical frame; both P take points in it. Pixel centres are
    integers. With one camera `P_right` repeats `P_left`. With none, camera 0 is nominal, because
    KITTI's readers need four usable matrices all the same.
    """

    T_base_lidar: Array
    T_cam0_lidar: Array
    P_left: Array  # (3, 4)
    P_right: Array
    image_size_wh: tuple[int, int]
    cameras: tuple[str, ...]  # (), ("left",) or ("left", "right")


@dataclass(frozen=True)
class Sample:
    """One KITTI index.

    `images` holds "left" and "right" as (H, W, 3) RGB or (H, W) grey uint8, and where recorded
    "left_depth" (float32 metres along the axis), "left_semantic" (uint8 `PointClass`) and
    "left_instance" (uint16), and the same for the right.
    """

    stamp_ns: int  # the camera instant
    sweep: Sweep
    trajectory: Trajectory | None = None  # spans the sweep and `stamp_ns`
    images: Mapping[str, Array] = field(default_factory=dict)
    image_stamps_ns: Mapping[str, int] = field(default_factory=dict)  # `stamp_ns` where absent
    objects: tuple[TrueObject, ...] | None = None  # None: unknown, which is not "there are none"
    occlusion_ns: int | None = None  # of the depth image that their visibility was measured on


@dataclass(frozen=True)
class Gap:
    """A frame that could not be written whole."""

    stamp_ns: int
    reason: str


@dataclass(frozen=True)
class Source:
    """A bag, ready to convert. Every sample has the same parts: poses in all or in none."""

    calibration: Calibration
    frames: Iterator[Sample | Gap]
    frames_expected: int | None  # for the progress bar only
    identity: str  # the same for the same bag and choices, so that a conversion can resume
    plan: list[str]  # what was chosen and what is missing, for the user to read
    # Goes into the manifest once `frames` is exhausted, so it may grow until then.
    facts: dict[str, Any]
