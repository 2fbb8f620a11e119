"""Reads Kalibr's camera chain, and OpenVINS' form of it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.foreign.cameras.lenses import Lens
from kitti_carla_ros.system.yaml_models import Model, validated

_CAMERA = re.compile(r"cam\d+")
_AGREEING = 0.02  # in metres, and in a rotation matrix's elements


def is_rigid(T: Array) -> bool:
    """Whether a 4x4 matrix is a rotation and a translation, up to a file's rounding."""
    R = T[:3, :3]
    rotation = np.allclose(R @ R.T, np.eye(3), atol=1e-2) and np.linalg.det(R) > 0
    return bool(rotation and np.allclose(T[3], (0, 0, 0, 1)))


def _rigid(rows: Any) -> Any:
    if not is_rigid(np.array(rows)):
        raise ValueError("it must hold a rotation, and have 0, 0, 0, 1 as its last row")
    return rows


_Row = tuple[float, float, float, float]
_Transform = Annotated[tuple[_Row, _Row, _Row, _Row], AfterValidator(_rigid)]
_Focal = Annotated[float, Field(gt=0)]


class ChainCamera(Model):
    rostopic: str
    camera_model: Literal["pinhole"]
    intrinsics: tuple[_Focal, _Focal, float, float]
    distortion_model: Literal["radtan", "equidistant", "none"]
    distortion_coeffs: tuple[float, ...] = ()
    resolution: tuple[int, int]
    T_cam_imu: _Transform | None = None
    T_imu_cam: _Transform | None = None  # as OpenVINS writes it
    T_cn_cnm1: _Transform | None = None  # from the camera before
    timeshift_cam_imu: float = 0.0  # t_imu is t_cam plus this
    cam_overlaps: tuple[int, ...] = ()

    @property
    def T_camera_imu(self) -> Array | None:
        if self.T_cam_imu:
            return np.array(self.T_cam_imu)
        return invert(np.array(self.T_imu_cam)) if self.T_imu_cam else None

    def lens(self, frame: str) -> Lens:
        fx, fy, cx, cy = self.intrinsics
        K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        model = "" if self.distortion_model == "none" else self.distortion_model
        return Lens.unrectified(frame, self.resolution, model, np.array(self.distortion_coeffs), K)

    @model_validator(mode="after")
    def _consistent(self) -> "ChainCamera":
        coefficients = self.distortion_coeffs
        if self.distortion_model == "none" and any(coefficients):
            raise ValueError("distortion_model is none, but distortion_coeffs are not zero")
        if self.distortion_model != "none" and len(coefficients) not in (4, 5):
            raise ValueError(f"{self.distortion_model} needs four distortion_coeffs")
        both = self.T_cam_imu and self.T_imu_cam
        if both and not _agree(np.array(self.T_cam_imu) @ np.array(self.T_imu_cam), np.eye(4)):
            raise ValueError("T_cam_imu is not the inverse of T_imu_cam; keep the right one")
        return self


def is_chain(values: Mapping[str, Any]) -> bool:
    return any(_CAMERA.fullmatch(str(key)) for key in values)


def read_chain(path: Path, values: Mapping[str, Any]) -> dict[str, ChainCamera]:
    """The cameras in the chain's order. Unknown keys, and transforms that disagree, are refused."""
    for key, value in values.items():
        if not (_CAMERA.fullmatch(str(key)) and isinstance(value, Mapping)):
            raise KittiCarlaError(
                f"{path}: {key!r} is no camera of a Kalibr chain; indent it, or delete it."
            )
    chain: dict[str, ChainCamera] = {}
    for number in sorted(int(key[3:]) for key in values):
        name, before = f"cam{number}", chain.get(f"cam{number - 1}")
        camera = validated(ChainCamera, values.get(name, {}), f"{name} in the camera chain {path}")
        if camera.T_cn_cnm1 and chain and not before:
            raise KittiCarlaError(f"{path} lacks the camera that {name}'s T_cn_cnm1 starts from.")
        implied = before and through_imu(camera, before)
        if camera.T_cn_cnm1 and implied is not None and not _agree(implied, camera.T_cn_cnm1):
            raise KittiCarlaError(
                f"{path}: {name}'s T_cn_cnm1 contradicts the cameras' transforms to the IMU; "
                "delete whichever is wrong."
            )
        chain[name] = camera
    return chain


def through_imu(camera: ChainCamera, other: ChainCamera) -> Array | None:
    """`T_camera_other`, if both have a transform to the IMU."""
    if camera.T_camera_imu is None or other.T_camera_imu is None:
        return None
    return np.asarray(camera.T_camera_imu @ invert(other.T_camera_imu))


def _agree(a: Any, b: Any) -> bool:
    return np.allclose(a, b, rtol=0, atol=_AGREEING)
