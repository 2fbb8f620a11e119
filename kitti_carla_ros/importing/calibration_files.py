"""What `--rig` reads: our rig file, ROS's camera YAML, Kalibr's camera chain and KITTI's files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, RootModel

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, pose_matrix
from kitti_carla_ros.core.rectification import turned
from kitti_carla_ros.datasets.kitti.calib import RAW_FILES, camera_offset, read_calibration
from kitti_carla_ros.importing.cameras.images import IMAGE_TYPES
from kitti_carla_ros.importing.cameras.lenses import Lens
from kitti_carla_ros.importing.headers import frame_name
from kitti_carla_ros.importing.options import NONE, ImportOptions, listed, named_topic, topics_of
from kitti_carla_ros.importing.rig_file import RigFile
from kitti_carla_ros.system.yaml_models import read_yaml, validated

Mount = tuple[str, str, Array]  # parent, child and `T_parent_child`
_Row = tuple[float, float, float, float]
_Focal = Annotated[float, Field(gt=0)]
# What kitti2bag and its successors call KITTI's colour cameras. Its grey ones have other matrices.
_KITTI_CAMERAS = {
    "left": r"colou?r.left|left.colou?r|(image|cam|camera)_?0?2\b",
    "right": r"colou?r.right|right.colou?r|(image|cam|camera)_?0?3\b",
}


class _Theirs(BaseModel):
    """Other tools' files have keys that we do not need."""

    model_config = ConfigDict(allow_inf_nan=False)


class _Matrix(_Theirs):
    data: list[float]


class _RosCamera(_Theirs):
    image_width: int
    image_height: int
    camera_name: str | int = ""
    camera_matrix: _Matrix
    distortion_model: str = "plumb_bob"
    distortion_coefficients: _Matrix
    rectification_matrix: _Matrix
    projection_matrix: _Matrix


class _KalibrCamera(_Theirs):
    rostopic: str
    camera_model: Literal["pinhole"]
    intrinsics: tuple[_Focal, _Focal, float, float]
    distortion_model: Literal["radtan", "equidistant", "none"]
    distortion_coeffs: list[float] = []
    resolution: tuple[int, int]
    T_cam_imu: tuple[_Row, _Row, _Row, _Row] | None = None
    T_cn_cnm1: tuple[_Row, _Row, _Row, _Row] | None = None
    timeshift_cam_imu: float = 0.0


@dataclass
class GivenRig:
    """All that the files say. Where two say the same thing, the first stands."""

    mounts: list[Mount] = field(default_factory=list)
    lenses: dict[str, Lens] = field(default_factory=dict)  # by image topic
    time_offsets_s: dict[str, float] = field(default_factory=dict)  # by topic
    own: list[RigFile] = field(default_factory=list)
    borrowed_frames: set[str] = field(default_factory=set)  # those that other tools' files name

    @property
    def identity(self) -> str:
        own = "".join(rig.model_dump_json() for rig in self.own or [RigFile()])
        with np.printoptions(precision=15):
            others = repr((self.mounts, self.lenses, self.time_offsets_s))
        return own + others * bool(self.borrowed_frames)


class RigReader:
    """Reads the files, and ties their cameras and frames to the bag's."""

    def __init__(self, bag: Bag, lidar_frame: str, imu_frame: str, options: ImportOptions) -> None:
        self._bag, self._lidar_frame, self._imu_frame = bag, lidar_frame, imu_frame
        self._images = topics_of(bag, IMAGE_TYPES)
        named = {"left": options.left_topic, "right": options.right_topic}
        named = named if options.rig else {}
        self._named = {
            side: named_topic(name, self._images, f"--{side}-topic")
            for side, name in named.items()
            if name and name != NONE
        }
        self._rig = GivenRig()

    def read(self, paths: Sequence[Path]) -> GivenRig:
        for path in (path.expanduser() for path in paths):
            if path.is_dir() or path.suffix.lower() == ".txt":
                self._kitti(path)
            elif "camera_matrix" in (values := read_yaml(path)):
                self._ros(path, values)
            elif "cam0" in values:
                self._kalibr(path, values)
            else:
                self._own(validated(RigFile, values, f"rig file {path}"))
        return self._rig

    def _own(self, rig: RigFile) -> None:
        self._rig.own.append(rig)
        for link in rig.transforms:
            parent, child = frame_name(link.parent), frame_name(link.child)
            self._rig.mounts.append((parent, child, link.T_parent_child))
        for camera in rig.cameras:
            topic = named_topic(camera.topic, self._images, "--rig")
            self._rig.lenses.setdefault(topic, camera.lens)

    def _ros(self, path: Path, values: Mapping[str, Any]) -> None:
        camera = validated(_RosCamera, values, f"camera calibration {path}")
        matrices = (camera.camera_matrix, camera.rectification_matrix, camera.projection_matrix)
        if [len(matrix.data) for matrix in matrices] != [9, 9, 12]:
            raise KittiCarlaError(
                f"{path}: its matrices must have 9, 9 and 12 numbers; restore it."
            )
        K, R, P = (np.reshape(matrix.data, (3, -1)) for matrix in matrices)
        if min(K[0, 0], K[1, 1], P[0, 0], P[1, 1]) <= 0:
            raise KittiCarlaError(f"{path} has no focal length; calibrate the camera first.")
        free = [topic for topic in self._images if topic not in self._rig.lenses]
        names = {str(camera.camera_name).rpartition("/")[2], path.stem} - {""}
        alike = [topic for topic in free if names & set(topic.split("/"))]
        flagged = [topic for topic in self._named.values() if topic in free]
        found = [topic for topic in flagged if topic in alike] or alike or flagged[:1] or free
        if len(found) != 1:
            raise KittiCarlaError(
                f"--rig: {path} does not tell which of the image topics it is for: "
                f"{listed(self._images)}. Name the left camera's file first, and pass --left-topic "
                "and --right-topic; or call each file as a part of its topic is called."
            )
        size_wh, D = (camera.image_width, camera.image_height), camera.distortion_coefficients.data
        lens = Lens("", size_wh, camera.distortion_model, np.array(D), K, R, P)
        self._borrow(found[0], lens)

    def _kalibr(self, path: Path, values: Mapping[str, Any]) -> None:
        chain = validated(RootModel[dict[str, _KalibrCamera]], values, f"camera chain {path}").root
        before = ""
        for name, camera in sorted(chain.items(), key=lambda item: (len(item[0]), item[0])):
            known = [t for t in self._images if t.removesuffix("/compressed") == camera.rostopic]
            topic = named_topic((*known, camera.rostopic)[0], self._images, f"--rig {path}")
            if before and camera.T_cn_cnm1:
                self._mount(path, before, name, camera.T_cn_cnm1)
            elif camera.T_cam_imu and self._imu_frame:
                self._mount(path, self._imu_frame, name, camera.T_cam_imu)
            elif (frame := self._frame_of(topic)) != name:
                self._mount(path, frame, name, np.eye(4))
            fx, fy, cx, cy = camera.intrinsics
            P = np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0]])
            model = "" if camera.distortion_model == "none" else camera.distortion_model
            D = np.array(camera.distortion_coeffs)
            self._borrow(topic, Lens(name, camera.resolution, model, D, P[:, :3], np.eye(3), P))
            if camera.timeshift_cam_imu:  # Kalibr's t_imu is t_cam plus this
                self._rig.time_offsets_s.setdefault(topic, camera.timeshift_cam_imu)
            before = name

    def _kitti(self, path: Path) -> None:
        """Its rectified colour cameras, relative to the bag's LiDAR."""
        calibration = read_calibration(path.parent if path.name in RAW_FILES else path)
        if calibration.T_lidar_imu is not None and self._imu_frame not in ("", self._lidar_frame):
            self._mount(path, self._imu_frame, self._lidar_frame, calibration.T_lidar_imu)
        for side, P in (("left", calibration.P_left), ("right", calibration.P_right)):
            found = [topic for topic in self._images if re.search(_KITTI_CAMERAS[side], topic)]
            if topic := self._named.get(side) or (not self._named and len(found) == 1 and found[0]):
                T_camera_lidar = pose_matrix(camera_offset(P)) @ calibration.T_cam0_lidar
                self._mount(path, self._lidar_frame, f"kitti_{side}", T_camera_lidar)
                K, zeros = P[:, :3], np.zeros(3)
                lens = Lens(f"kitti_{side}", (0, 0), "", zeros, K, np.eye(3), np.c_[K, zeros])
                self._borrow(topic, lens)
            elif side == "left" and self._images:
                raise KittiCarlaError(
                    f"--rig: which of {listed(self._images)} is camera 2 of {path}? Name it with "
                    "--left-topic, and camera 3 with --right-topic."
                )

    def _borrow(self, topic: str, lens: Lens) -> None:
        self._rig.lenses.setdefault(topic, lens)
        self._rig.borrowed_frames.add(lens.frame)

    def _mount(self, path: Path, parent: str, child: str, T_child_parent: Any) -> None:
        T = np.array(T_child_parent, float)
        R = T[:3, :3]
        if not np.allclose(R @ R.T, np.eye(3), atol=1e-2) or np.linalg.det(R) < 0:
            raise KittiCarlaError(
                f"{path}: the transform to {child} holds no rotation; restore it."
            )
        T[:3, :3] = turned(R, np.eye(4))[:3, :3]
        self._rig.mounts.append((parent, child, invert(T)))
        self._rig.borrowed_frames |= {parent, child}

    def _frame_of(self, topic: str) -> str:
        first = self._bag.decode(topic, next(self._bag.messages([topic])).data)
        return frame_name(first.header.frame_id)
