"""Reads the files of `--rig`: our rigs, ROS's camera YAML, Kalibr's chain and KITTI's files."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, RootModel

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.rectification import turned
from kitti_carla_ros.core.topics import optical_frame
from kitti_carla_ros.datasets.kitti.calib import RAW_FILES, camera_offset, read_calibration
from kitti_carla_ros.foreign.cameras.images import IMAGE_TYPES
from kitti_carla_ros.foreign.cameras.lenses import Lens
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.navigation import imus_by_rank
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.rig_file import RigFile
from kitti_carla_ros.foreign.survey import BagSurvey
from kitti_carla_ros.foreign.topics import listed, named_topic, topics_of
from kitti_carla_ros.foreign.vehicle_rig import (
    is_kitti_calibration,
    match_sensors,
    read_vehicle_rig,
)
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.config_files import config_file
from kitti_carla_ros.system.yaml_models import read_yaml, suggestion, validated

Mount = tuple[str, str, Array]  # parent, child and `T_parent_child`
_Row = tuple[float, float, float, float]
_Focal = Annotated[float, Field(gt=0)]
# What kitti2bag and its successors call KITTI's colour cameras. Its grey ones have other matrices.
_KITTI_CAMERAS = {
    "left": r"colou?r.left|left.colou?r|(image|cam|camera)_?0?2\b",
    "right": r"colou?r.right|right.colou?r|(image|cam|camera)_?0?3\b",
}


class _ForeignModel(BaseModel):
    """A file of another tool, whose unknown keys are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)


class _Matrix(_ForeignModel):
    data: list[float]


class _RosCamera(_ForeignModel):
    image_width: int
    image_height: int
    camera_name: str | int = ""
    camera_matrix: _Matrix
    distortion_model: str = "plumb_bob"
    distortion_coefficients: _Matrix
    rectification_matrix: _Matrix
    projection_matrix: _Matrix


class _KalibrCamera(_ForeignModel):
    rostopic: str
    camera_model: Literal["pinhole"]
    intrinsics: tuple[_Focal, _Focal, float, float]
    distortion_model: Literal["radtan", "equidistant", "none"]
    distortion_coeffs: list[float] = []
    resolution: tuple[int, int]
    T_cam_imu: tuple[_Row, _Row, _Row, _Row] | None = None
    T_cn_cnm1: tuple[_Row, _Row, _Row, _Row] | None = None
    timeshift_cam_imu: float = 0.0


class GivenCalibration:
    """The files of --rig, matched to the bag's topics and frames. The first file takes priority."""

    def __init__(
        self, bag: Bag, survey: BagSurvey, lidar_frame: str, options: ImportOptions
    ) -> None:
        self.mounts: list[Mount] = []
        self.lenses: dict[str, Lens] = {}  # by image topic
        self.time_offsets_s: dict[str, float] = {}  # by topic
        self.notes: list[str] = []
        self._rig_files: list[RigFile] = []
        self._other_frames: set[str] = set()  # those that the other kinds of file name
        self._bag, self._lidar_frame = bag, lidar_frame
        self._imu_frame = next((imu.frame for imu in imus_by_rank(survey.readings, options)), "")
        self._images = topics_of(bag, IMAGE_TYPES)
        named = {"left": options.left_topic, "right": options.right_topic} if options.rig else {}
        self._named = {
            side: named_topic(name, self._images, f"--{side}-topic")
            for side, name in named.items()
            if name and name != NONE
        }
        for path in options.rig_files:
            if is_kitti_calibration(path):
                self._kitti(path.expanduser())
            elif rig := read_vehicle_rig(path):
                self._vehicle(rig, options)
            elif "camera_matrix" in (values := read_yaml(config_file(path))):
                self._ros(path, values)
            elif "cam0" in values:
                self._kalibr(path, values)
            else:
                self._rig_file(validated(RigFile, values, f"rig file {path}"))

    @property
    def identity(self) -> str:
        """The content as text. Stored folders depend on it, down to the fields of `Lens`."""
        own = "".join(rig.model_dump_json() for rig in self._rig_files or [RigFile()])
        with np.printoptions(precision=15):
            others = repr((self.mounts, self.lenses, self.time_offsets_s))
        return own + others * bool(self._other_frames)

    def require_joined(self, bag_frames: Callable[[], set[str | None]]) -> None:
        """Refuses a transform to an unknown frame: a typo would leave the bag's own in force."""
        links = (link for rig in self._rig_files for link in rig.transforms)
        named = Counter(frame_name(name) for link in links for name in (link.parent, link.child))
        known = {*bag_frames(), *self._other_frames} if named else set()
        frames = {frame_name(frame or "") for frame in known} - {""}
        for frame, count in named.items():
            # A frame of the rig's own serves if it lies between two others.
            if count == 1 and frame not in frames and frame != "base_link":
                raise KittiCarlaError(
                    f"--rig: the transform with the frame {frame!r} joins nothing, since no cloud, "
                    f"camera or pose of the bag has that frame. {suggestion(frame, sorted(frames))}"
                )

    def _vehicle(self, rig: RigSettings, options: ImportOptions) -> None:
        matched = match_sensors(self._bag, rig, options)
        for name, (topic, frame) in matched.items():
            T_base_sensor = rig.sensors[name].T_base_sensor
            if camera := rig.cameras.get(name):
                # Not the images' frame, which a stereo driver may give to both cameras.
                frame, T_base_sensor = optical_frame(camera.frame), T_base_sensor @ T_BODY_OPTICAL
                size_wh, model = (camera.width, camera.height), camera.distortion_model
                self._add_lens(topic, Lens.unrectified(frame, size_wh, model, camera.D, camera.K))
            elif frame == "base_link" and not np.allclose(T_base_sensor, np.eye(4)):
                raise KittiCarlaError(
                    f"--rig: {topic!r} is in base_link, so it cannot have the mount of {name}; "
                    "take that sensor out of the rig, or give it a mount of zeros."
                )
            self.mounts.append(("base_link", frame, T_base_sensor))
            self._other_frames.add(frame)
        for name in (*rig.lidars, *rig.cameras, *rig.imus):
            found = repr(matched[name][0]) if name in matched else "not used"
            self.notes.append(f"--rig: {name} is {found}")

    def _rig_file(self, rig: RigFile) -> None:
        self._rig_files.append(rig)
        for link in rig.transforms:
            parent, child = frame_name(link.parent), frame_name(link.child)
            self.mounts.append((parent, child, link.T_parent_child))
        for camera in rig.cameras:
            self.lenses.setdefault(named_topic(camera.topic, self._images, "--rig"), camera.lens)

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
        free = [topic for topic in self._images if topic not in self.lenses]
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
        self._add_lens(found[0], lens)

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
            K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
            model = "" if camera.distortion_model == "none" else camera.distortion_model
            D = np.array(camera.distortion_coeffs)
            self._add_lens(topic, Lens.unrectified(name, camera.resolution, model, D, K))
            if camera.timeshift_cam_imu:  # Kalibr's t_imu is t_cam plus this
                self.time_offsets_s.setdefault(topic, camera.timeshift_cam_imu)
            before = name

    def _kitti(self, path: Path) -> None:
        """Adds KITTI's rectified colour cameras, relative to the bag's LiDAR."""
        calibration = read_calibration(path.parent if path.name in RAW_FILES else path)
        if calibration.T_lidar_imu is not None and self._imu_frame not in ("", self._lidar_frame):
            self._mount(path, self._imu_frame, self._lidar_frame, calibration.T_lidar_imu)
        for side, P in (("left", calibration.P_left), ("right", calibration.P_right)):
            found = [topic for topic in self._images if re.search(_KITTI_CAMERAS[side], topic)]
            if topic := self._named.get(side) or (not self._named and len(found) == 1 and found[0]):
                T_camera_lidar = pose_matrix(camera_offset(P)) @ calibration.T_cam0_lidar
                self._mount(path, self._lidar_frame, f"kitti_{side}", T_camera_lidar)
                lens = Lens.unrectified(f"kitti_{side}", (0, 0), "", np.zeros(3), P[:, :3])
                self._add_lens(topic, lens)
            elif side == "left" and self._images:
                raise KittiCarlaError(
                    f"--rig: which of {listed(self._images)} is camera 2 of {path}? Name it with "
                    "--left-topic, and camera 3 with --right-topic."
                )

    def _add_lens(self, topic: str, lens: Lens) -> None:
        self.lenses.setdefault(topic, lens)
        self._other_frames.add(lens.frame)

    def _mount(self, path: Path, parent: str, child: str, T_child_parent: Any) -> None:
        T = np.array(T_child_parent, float)
        R = T[:3, :3]
        if not np.allclose(R @ R.T, np.eye(3), atol=1e-2) or np.linalg.det(R) < 0:
            raise KittiCarlaError(
                f"{path}: the transform to {child} holds no rotation; restore it."
            )
        T[:3, :3] = turned(R, np.eye(4))[:3, :3]
        self.mounts.append((parent, child, invert(T)))
        self._other_frames |= {parent, child}

    def _frame_of(self, topic: str) -> str:
        first = self._bag.decode(topic, next(self._bag.messages([topic])).data)
        return frame_name(first.header.frame_id)
