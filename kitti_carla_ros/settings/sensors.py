"""The sensor rig. It drives CARLA, TF and the calibration files alike."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, model_validator

from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.sample import Calibration
from kitti_carla_ros.system.yaml_models import Model

MAX_IMAGE_SIDE_PX = 8192
MAX_RAYS_PER_SWEEP = 2_000_000

_Metres = Annotated[float, Field(ge=-100, le=100)]
Position = tuple[_Metres, _Metres, _Metres]  # in base_link: x forward, y left, z up


class LidarSettings(Model):
    position_m: Position = (0.0, 0.0, 1.8)
    channels: int = Field(default=64, ge=2, le=256)
    upper_fov_deg: float = Field(default=2.0, ge=-90, le=90)
    lower_fov_deg: float = Field(default=-24.8, ge=-90, le=90)
    rotation_hz: float = Field(default=10.0, ge=1, le=100)
    range_m: float = Field(default=80.0, gt=0, le=1000)
    points_per_second: int = Field(default=1_280_000, gt=0)
    range_noise_m: float = Field(default=0.0, ge=0, le=1)
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @model_validator(mode="after")
    def _possible(self) -> "LidarSettings":
        if self.lower_fov_deg >= self.upper_fov_deg:
            raise ValueError("lower_fov_deg must be below upper_fov_deg; swap or correct them")
        if self.points_per_second / self.rotation_hz > MAX_RAYS_PER_SWEEP:
            raise ValueError(
                f"a sweep may have {MAX_RAYS_PER_SWEEP} rays at most; lower points_per_second"
            )
        return self


class StereoSettings(Model):
    enabled: bool = True
    position_m: Position = (0.3, 0.0, 1.7)
    baseline_m: float = Field(default=0.5, gt=0, le=10)
    width: int = Field(default=1392, ge=16, le=MAX_IMAGE_SIDE_PX)
    height: int = Field(default=1024, ge=16, le=MAX_IMAGE_SIDE_PX)
    fov_deg: float = Field(default=72.0, ge=10, le=150)
    depth: bool = False
    semantic: bool = False
    instance: bool = False

    @property
    def sides(self) -> tuple[str, ...]:
        return ("left", "right") if self.enabled else ()

    @property
    def streams(self) -> tuple[str, ...]:
        """The images of one frame, under the names that `Sample.images` uses."""
        extras = [kind for kind in ("depth", "semantic", "instance") if getattr(self, kind)]
        return (*self.sides, *(f"{side}_{kind}" for side in self.sides for kind in extras))

    def T_base_camera(self, side: str) -> Array:
        x, y, z = self.position_m
        return pose_matrix((x, y - self.baseline_m if side == "right" else y, z))

    def projection(self, side: str) -> Array:
        """Takes points in the left optical frame, for either side."""
        focal = self.width / (2 * math.tan(math.radians(self.fov_deg) / 2))
        shift = -focal * self.baseline_m if side == "right" else 0.0
        # Pixel centres are integers, so the image's middle lies half a pixel short of W / 2.
        cx, cy = (self.width - 1) / 2, (self.height - 1) / 2
        return np.array([[focal, 0, cx, shift], [0, focal, cy, 0], [0, 0, 1, 0]])


def rig_calibration(lidar: LidarSettings, cameras: StereoSettings) -> Calibration:
    T_base_lidar = pose_matrix(lidar.position_m)
    T_base_cam0 = cameras.T_base_camera("left") @ T_BODY_OPTICAL
    return Calibration(
        T_base_lidar=T_base_lidar,
        T_cam0_lidar=invert(T_base_cam0) @ T_base_lidar,
        P_left=cameras.projection("left"),
        P_right=cameras.projection("right"),
        image_size_wh=(cameras.width, cameras.height),
        cameras=cameras.sides,
    )
