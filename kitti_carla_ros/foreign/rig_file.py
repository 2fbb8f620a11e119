"""The rig file of format 1, which gives single transforms and intrinsics by frame and topic."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.foreign.cameras.lenses import Lens
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.system.yaml_models import Model

_Triple = tuple[float, float, float]
_Focal = Annotated[float, Field(gt=0)]


class RigTransform(Model):
    """The child's pose in the parent, as in TF."""

    parent: str
    child: str
    position_m: _Triple
    quat_xyzw: tuple[float, float, float, float] | None = None
    rpy_deg: _Triple | None = None

    @model_validator(mode="after")
    def _one_rotation(self) -> "RigTransform":
        if (self.quat_xyzw is None) == (self.rpy_deg is None):
            raise ValueError("give the rotation once, as quat_xyzw or as rpy_deg")
        if self.quat_xyzw and abs(math.hypot(*self.quat_xyzw) - 1) > 0.01:
            raise ValueError("quat_xyzw must have length 1")
        if frame_name(self.parent) == frame_name(self.child):
            raise ValueError("parent and child are the same frame")
        return self

    @property
    def T_parent_child(self) -> Array:
        quat_xyzw = self.quat_xyzw or Rotation.from_euler("xyz", self.rpy_deg, True).as_quat()
        return pose_matrix(self.position_m, quat_xyzw)


class RigCamera(Model):
    topic: str
    frame: str = ""  # that of the images, by default
    fx: _Focal
    fy: _Focal
    cx: float
    cy: float
    distortion_model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()

    @property
    def lens(self) -> Lens:
        K = np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])
        D = np.array(self.distortion, dtype=float)
        return Lens.unrectified(frame_name(self.frame), (0, 0), self.distortion_model, D, K)


class RigFile(Model):
    format_version: Literal[1] = 1
    transforms: tuple[RigTransform, ...] = Field(default=(), max_length=1000)
    cameras: tuple[RigCamera, ...] = ()
