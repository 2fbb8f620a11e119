"""The file that supplies, or corrects, a bag's calibration."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.importing.cameras.lenses import Lens
from kitti_carla_ros.importing.headers import frame_name
from kitti_carla_ros.system.yaml_models import Model, suggestion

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
        P = np.array([[self.fx, 0, self.cx, 0], [0, self.fy, self.cy, 0], [0, 0, 1, 0]])
        D = np.array(self.distortion, dtype=float)
        frame = frame_name(self.frame)
        return Lens(frame, (0, 0), self.distortion_model, D, P[:, :3], np.eye(3), P)


class RigFile(Model):
    format_version: Literal[1] = 1
    transforms: tuple[RigTransform, ...] = Field(default=(), max_length=1000)
    cameras: tuple[RigCamera, ...] = ()


def require_joined(rigs: Sequence[RigFile], known: Collection[str]) -> None:
    """A misspelt frame would leave in force the transform that the user meant to overrule."""
    links = (link for rig in rigs for link in rig.transforms)
    named = Counter(frame_name(name) for link in links for name in (link.parent, link.child))
    frames = {frame_name(frame) for frame in known} - {""}
    for frame, count in named.items():
        # A frame of the rig's own serves if it lies between two others.
        if count == 1 and frame not in frames and frame != "base_link":
            raise KittiCarlaError(
                f"--rig: the transform with the frame {frame!r} joins nothing, since no cloud, "
                f"camera or pose of the bag has that frame. {suggestion(frame, sorted(frames))}"
            )
