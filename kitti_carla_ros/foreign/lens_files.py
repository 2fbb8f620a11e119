"""Reads one camera's calibration as ROS and OpenCV save it: YAML, ost.txt and FileStorage."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np
from pydantic import Field, field_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rectification import FISHEYE_MODELS, PINHOLE_MODELS
from kitti_carla_ros.foreign.cameras.lenses import Lens, read_lens
from kitti_carla_ros.system.yaml_models import Model, validated

# What OpenCV's samples and tutorials call ROS's keys, in small letters and with no separators.
_ALIASES = {
    "camera_matrix": "k cameramat intrinsic intrinsics intrinsicmatrix mtx",
    "distortion_coefficients": "d dist distortion distcoeff distcoeffs distortioncoeffs",
    "rectification_matrix": "rectification",
    "projection_matrix": "projection",
    "image_width": "width",
    "image_height": "height",
    "image_size": "cameraresolution resolution",
}
# Keys that record how the calibration was made.
_NO_GEOMETRY = re.compile(
    r".*(errors?|rms)|(calibration)?(time|date)|(nrof|n)frames|board.*|(square|marker)size|flags|"
    r"(fix)?aspectratio|(image|grid)points|extrinsicparameters|comment|description|serial.*"
)
_DISTORTION_COUNTS = (0, 4, 5, 8, 12, 14)
_INI_KEY = re.compile(r"^[ \t]*(\[.*\]|(?!nan|inf)[a-z][a-z ]*?)[ \t]*$", re.M)


class NamedLens(NamedTuple):
    name: str  # of the camera; may be empty
    lens: Lens


class _Region(Model):
    x_offset: int = Field(default=0, ge=0)
    y_offset: int = Field(default=0, ge=0)
    width: int = Field(default=0, ge=0)
    height: int = Field(default=0, ge=0)
    do_rectify: bool = False


class _CameraFile(Model):
    image_width: int = Field(default=0, ge=0)
    image_height: int = Field(default=0, ge=0)
    image_size: tuple[int, int] | None = None
    camera_name: str = ""
    camera_matrix: tuple[float, ...] = Field(min_length=9, max_length=9)
    distortion_coefficients: tuple[float, ...]
    distortion_model: str = ""
    camera_model: str = ""  # one release of ROS's calibrator names the distortion model so
    fisheye_model: bool | None = None  # OpenCV's sample
    rectification_matrix: tuple[float, ...] = Field(default=(0,) * 9, min_length=9, max_length=9)
    projection_matrix: tuple[float, ...] = Field(default=(0,) * 12, min_length=12, max_length=12)
    binning_x: int = Field(default=0, ge=0)
    binning_y: int = Field(default=0, ge=0)
    roi: _Region = _Region()

    @field_validator(*(key for key in _ALIASES if not key.startswith("image_")), mode="before")
    @classmethod
    def _flat(cls, typed: Any) -> Any:
        """A matrix may be a list, a list of rows, or `rows`, `cols` and `data`."""
        if isinstance(typed, Mapping):
            if typed.keys() - {"rows", "cols", "dt", "type_id"} != {"data"}:
                raise ValueError("a matrix has the keys rows, cols and data")
            typed = typed["data"]
        if isinstance(typed, list) and all(isinstance(row, list) for row in typed):
            return [number for row in typed for number in row]
        return typed


def is_camera_file(values: Mapping[str, Any]) -> bool:
    return "camera_matrix" in map(_ros_key, values)


def read_camera_file(path: Path, values: Mapping[str, Any]) -> NamedLens:
    """The lens, exactly as if the file had come as CameraInfo. Unknown keys are refused."""
    known: dict[str, Any] = {}
    for key, value in values.items():
        if (name := _ros_key(key)) in known:
            raise KittiCarlaError(f"{path} gives {name} twice, once as {key}; keep one of them.")
        if name:
            known[name] = value
        elif not _NO_GEOMETRY.fullmatch(_plain(key)):
            raise KittiCarlaError(
                f"{path} has the key {key!r}, which --rig does not read. If it does not change the "
                "geometry, delete it; a mount belongs in a rig file (see docs/cameras.md)."
            )
    file = validated(_CameraFile, known, f"camera calibration {path}")
    K, P = np.reshape(file.camera_matrix, (3, 3)), np.reshape(file.projection_matrix, (3, 4))
    for matrix in (K, P):
        if matrix[1, 0] or matrix[2, :2].any() or matrix[2, 2] not in (0, 1):
            raise KittiCarlaError(
                f"{path}: a camera matrix must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], row by row; is "
                "this one transposed, as MATLAB's is?"
            )
    D = np.array(file.distortion_coefficients)
    width, height = file.image_size or (file.image_width, file.image_height)
    info = SimpleNamespace(
        header=SimpleNamespace(frame_id=""),
        width=width,
        height=height,
        distortion_model=_model(path, file, D),
        D=D,
        K=K,
        R=file.rectification_matrix,
        P=P,
        binning_x=file.binning_x,
        binning_y=file.binning_y,
        roi=file.roi,
    )
    if (lens := read_lens(info)) is None:
        raise KittiCarlaError(f"{path} has no focal length; calibrate the camera first.")
    return NamedLens(file.camera_name, lens)


def opencv_values(path: Path, text: str) -> dict[str, Any]:
    """The content of a file of OpenCV's FileStorage: its YAML, XML or JSON."""

    def value_of(node: cv2.FileNode) -> Any:
        if node.isMap():
            return {key: value_of(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
        if node.isSeq():
            return [value_of(node.at(index)) for index in range(node.size())]
        return node.string() if node.isString() else None if node.isNone() else node.real()

    text = text.strip()
    header = "" if text.startswith(("%YAML", "<", "{")) else "%YAML:1.0\n"
    try:
        storage = cv2.FileStorage(header + text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        values = value_of(storage.root())
    except (cv2.error, SystemError) as error:  # the bindings wrap a constructor's error
        why = str(error.__cause__ or error).strip().rpartition("error: ")[2]
        raise KittiCarlaError(f"OpenCV cannot read {path}: {why:.200}") from None
    return values if isinstance(values, dict) else {}


def ini_cameras(path: Path, text: str) -> list[dict[str, Any]]:
    """The keys of each camera in an ost.txt. A stereo calibration has two."""
    cameras: list[dict[str, Any]] = []
    _, *parts = _INI_KEY.split(re.sub("#.*", "", text))
    for key, words in zip(parts[::2], map(str.split, parts[1::2]), strict=True):
        if key == "[image]" or not cameras:
            cameras.append({})
        if key in ("[image]", "[externals]"):
            continue
        name, value = ("camera_name", key[1:-1]) if key.startswith("[") else (key, words)
        if name in cameras[-1]:
            raise KittiCarlaError(f"{path} gives {name} twice for one camera; keep one of them.")
        cameras[-1][name] = " ".join(words) if name in ("width", "height") else value
    return cameras


def _model(path: Path, file: _CameraFile, D: Array) -> str:
    """The distortion model, on which all keys that name one must agree."""
    names = [file.distortion_model.lower(), file.camera_model.lower().replace("pinhole", "")]
    names += [] if file.fisheye_model is None else [("plumb_bob", "fisheye")[file.fisheye_model]]
    names = [name for name in names if name]
    for name in set(names) - {*PINHOLE_MODELS, *FISHEYE_MODELS}:
        raise KittiCarlaError(
            f"{path} has the lens model {name!r}; only plumb_bob, rational_polynomial and "
            "equidistant are supported."
        )
    if len({name in FISHEYE_MODELS for name in names}) > 1:
        raise KittiCarlaError(f"{path} names two lens models, {' and '.join(names)}; keep one.")
    if len(D) not in _DISTORTION_COUNTS:
        raise KittiCarlaError(f"{path} has {len(D)} distortion coefficients, as no model has.")
    if not names and len(D) == 4 and D.any() and file.camera_model.lower() != "pinhole":
        raise KittiCarlaError(
            f"{path} does not say whether its four coefficients are a fisheye's. Add "
            "`distortion_model: equidistant` or `plumb_bob`; for an ost.txt, give its ost.yaml."
        )
    return names[0] if names else "plumb_bob"


def _plain(key: Any) -> str:
    return re.sub(r"[\s_]", "", str(key).lower())


def _ros_key(key: Any) -> str:
    """ROS's name for a key, or empty if it is none of ours."""
    spellings = ((n, [_plain(n), *_ALIASES.get(n, "").split()]) for n in _CameraFile.model_fields)
    return next((name for name, known in spellings if _plain(key) in known), "")
