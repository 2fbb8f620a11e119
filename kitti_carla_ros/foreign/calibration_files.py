"""Tells the kind of each file of `--rig`, and matches it to a bag's topics and frames."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.rectification import turned
from kitti_carla_ros.core.topics import optical_frame
from kitti_carla_ros.datasets.kitti.calib import RAW_FILES, camera_offset, read_calibration
from kitti_carla_ros.foreign.cameras.finder import info_topic, rectified_by_name
from kitti_carla_ros.foreign.cameras.images import IMAGE_TYPES
from kitti_carla_ros.foreign.cameras.lenses import Lens
from kitti_carla_ros.foreign.kalibr_chain import (
    ChainCamera,
    is_chain,
    is_rigid,
    read_chain,
    through_imu,
)
from kitti_carla_ros.foreign.lens_files import (
    ini_cameras,
    is_camera_file,
    opencv_values,
    read_camera_file,
)
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.navigation import TopicReadings, imus_by_rank
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.rig_file import RigFile
from kitti_carla_ros.foreign.survey import BagSurvey
from kitti_carla_ros.foreign.topics import listed, named_topic, topics_of
from kitti_carla_ros.foreign.vehicle_rig import (
    match_sensors,
    message_frames,
    read_text,
    read_vehicle_rig,
)
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.config_files import config_file
from kitti_carla_ros.system.yaml_models import read_yaml, suggestion, validated

Mount = tuple[str, str, Array]  # parent, child and `T_parent_child`
_KINDS = (
    "--rig reads a rig or a file of transforms (docs/cameras.md), carla-ros-bridge's objects.json, "
    "ROS's camera YAML and ost.txt, one camera in OpenCV's YAML or XML, Kalibr's and OpenVINS' "
    "camera chain, and KITTI's calib.txt or raw calibration folder."
)
_KITTI_LINE = re.compile(r"^\W*(P2|P_rect_02|calib_time)\b", re.M)
_KITTI_KEYS = re.compile(r"P[0-3]|R0?_rect|Tr|Tr_velo(_to)?_cam|Tr_imu(_to)?_velo|calib_time", re.I)
# What kitti2bag and its successors call KITTI's colour cameras. Its grey ones have other matrices.
_KITTI_CAMERAS = {
    "left": r"colou?r.left|left.colou?r|(image|cam|camera)_?0?2\b",
    "right": r"colou?r.right|right.colou?r|(image|cam|camera)_?0?3\b",
}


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
        self._survey, self._options = survey, options
        self._imus = imus_by_rank(survey.readings, options)
        self._images = topics_of(bag, IMAGE_TYPES)
        named = {"left": options.left_topic, "right": options.right_topic} if options.rig else {}
        self._named = {
            side: named_topic(name, self._images, f"--{side}-topic")
            for side, name in named.items()
            if name and name != NONE
        }
        for path in options.rig_files:
            self._read(path)

    @property
    def identity(self) -> str:
        """The content as text. Stored folders depend on it, down to the fields of `Lens`."""
        own = "".join(rig.model_dump_json() for rig in self._rig_files or [RigFile()])
        with np.printoptions(precision=15):
            others = repr((self.mounts, self.lenses, self.time_offsets_s))
        # Earlier releases undistorted these again, and no folder may mix both.
        rectified = [topic for topic, lens in self.lenses.items() if rectified_by_name(topic, lens)]
        return own + others * bool(self._other_frames) + "".join(rectified)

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

    def _read(self, name: Path) -> None:
        """Tells a file's kind by its content, and adds it."""
        if name.expanduser().is_dir():
            return self._kitti(name.expanduser())
        path = config_file(name)
        text = read_text(path)
        if _KITTI_LINE.search(text) and path.suffix.lower() not in (".yaml", ".yml"):
            return self._kitti(path)
        if re.search(r"^\s*\[image\]", text, re.M):
            return self._cameras(path, ini_cameras(path, text))
        if rig := read_vehicle_rig(path):
            return self._vehicle(path, rig)
        try:
            opencv = re.search("opencv[-_](matrix|storage)", text)
            values = opencv_values(path, text) if opencv else read_yaml(path)
        except KittiCarlaError as error:
            raise KittiCarlaError(f"{error}\n{_KINDS}") from None
        if is_camera_file(values):
            return self._cameras(path, [values])
        if is_chain(values):
            return self._kalibr(path, read_chain(path, values))
        if values.get("transforms") or values.get("cameras"):
            return self._rig_file(path, validated(RigFile, values, f"rig file {path}"))
        found = f"of an unknown kind, with the keys {listed([*values][:6])}" if values else "empty"
        raise KittiCarlaError(f"{path} is {found}. {_KINDS}")

    def _vehicle(self, path: Path, rig: RigSettings) -> None:
        matched = match_sensors(self._bag, rig, self._options)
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
            self.notes.append(f"--rig {path.name}: {name} is {found}")

    def _rig_file(self, path: Path, rig: RigFile) -> None:
        self._rig_files.append(rig)
        for link in rig.transforms:
            parent, child = frame_name(link.parent), frame_name(link.child)
            self.mounts.append((parent, child, link.T_parent_child))
            self._note(path, f"places {child!r} in {parent!r}")
        for camera in rig.cameras:
            topic = named_topic(camera.topic, self._images, "--rig")
            self._note_lens(path, topic)
            self.lenses.setdefault(topic, camera.lens)

    def _cameras(self, path: Path, cameras: Sequence[Mapping[str, Any]]) -> None:
        for values in cameras:
            name, lens = read_camera_file(path, values)
            topic = self._topic_for(path, name)
            self._note_lens(path, topic)
            self._add_lens(topic, lens)

    def _topic_for(self, path: Path, camera_name: str) -> str:
        """The image topic of a file that names none: by its names, else by the flags' order."""
        frames = message_frames(self._bag, self._images)
        topics = [t for t in self._images if t in frames or t in self._named.values()]
        flagged = [*self._named.values()]
        names = {camera_name.rpartition("/")[2], path.stem} - {""}
        alike = [topic for topic in topics if names & set(topic.split("/"))]
        if not alike:
            words = re.split(r"[^a-z]+", f"{camera_name} {path.stem}".lower())
            alike = [topic for side, topic in self._named.items() if side in words]
        found = [topic for topic in flagged if topic in alike] or alike
        found = [topic for topic in found if topic not in self.lenses] or found
        if not found:
            free = [topic for topic in topics if topic not in self.lenses]
            found = [topic for topic in flagged if topic in free][:1] or free
            # A file may be meant to overrule a CameraInfo, or to fill in one that is lacking.
            lacking = [t for t in free if not info_topic(t, frames.get(t, ""), self._survey)]
            found += lacking if not {*found} & {*lacking} else []
        if len(found) != 1:
            raise KittiCarlaError(
                f"--rig: {path} does not tell which of the image topics it is for: "
                f"{listed(found or self._images)}. Call the file, or its camera_name, as a part of "
                "its topic is called; or call it left or right, and pass --left-topic and "
                "--right-topic."
            )
        return found[0]

    def _kalibr(self, path: Path, chain: Mapping[str, ChainCamera]) -> None:
        topics = {name: self._chain_topic(camera.rostopic) for name, camera in chain.items()}
        if not any(topics.values()):
            named_topic(next(iter(chain.values())).rostopic, self._images, f"--rig {path}")
        uses_imu = any(camera.T_camera_imu is not None for camera in chain.values())
        imu = self._imu_for(path) if uses_imu else None
        # Two chains both have a cam0.
        suffix = f"_{len(self.mounts)}" if self._other_frames & {*chain} else ""
        before, anchored = "", False
        for name, camera in chain.items():
            frame, topic = name + suffix, topics[name]
            T_camera_before: Any = camera.T_cn_cnm1 if before else None
            if before and T_camera_before is None and not imu:
                T_camera_before = through_imu(camera, chain[before])
            if T_camera_before is not None:
                self._mount(path, before + suffix, frame, T_camera_before)
                placed = f"placed from {before}"
            else:
                anchored = False
            if not anchored and imu and camera.T_camera_imu is not None:
                self._mount(path, imu.frame, frame, camera.T_camera_imu)
                anchored, placed = True, f"placed from the IMU {imu.topic!r} (see --imu-topic)"
            elif not anchored and topic:
                if (own := self._frame_of(topic)) != frame:
                    self._mount(path, own, frame, np.eye(4))
                anchored, placed = True, f"placed as its images' frame {own!r}"
                if camera.T_camera_imu is not None:
                    placed += " (warning: its transform to the IMU is not used, as no IMU is read)"
            before = name
            if not topic:
                self._note(path, f"has {name} on {camera.rostopic!r}, which the bag lacks")
                continue
            self._note_lens(path, topic, f" as {name}, {placed}")
            if camera.timeshift_cam_imu and topic not in self.lenses:
                self.time_offsets_s[topic] = camera.timeshift_cam_imu
            self._add_lens(topic, camera.lens(frame))

    def _chain_topic(self, rostopic: str) -> str:
        """The bag's topic for a chain's, which may be compressed; or empty."""
        wanted = rostopic.strip("/")
        found = (t for t in self._images if t.strip("/") in (wanted, f"{wanted}/compressed"))
        return next(found, "")

    def _imu_for(self, path: Path) -> TopicReadings | None:
        if len({imu.frame for imu in self._imus}) > 1:
            raise KittiCarlaError(
                f"--rig: {path} is relative to an IMU that it does not name, and the bag has "
                f"{listed([imu.topic for imu in self._imus])}. Name it with --imu-topic."
            )
        return next(iter(self._imus), None)

    def _kitti(self, path: Path) -> None:
        """Adds KITTI's rectified colour cameras, relative to the bag's LiDAR."""
        path = path.parent if path.name in RAW_FILES else path
        keys = [] if path.is_dir() else re.findall(r"^\s*([A-Za-z]\w*)", read_text(path), re.M)
        for key, count in Counter(keys).items():
            if count > 1 or not _KITTI_KEYS.fullmatch(key):
                raise KittiCarlaError(
                    f"{path} has {'a second' if count > 1 else 'a'} line {key}, which KITTI's "
                    "files have not; delete it if it does not change the geometry."
                )
        calibration = read_calibration(path)
        imu = self._imu_for(path) if calibration.T_lidar_imu is not None else None
        if imu and imu.frame not in ("", self._lidar_frame):
            self._mount(path, imu.frame, self._lidar_frame, calibration.T_lidar_imu)
            self._note(path, f"places the LiDAR from the IMU {imu.topic!r} (see --imu-topic)")
        for side, P in (("left", calibration.P_left), ("right", calibration.P_right)):
            found = [topic for topic in self._images if re.search(_KITTI_CAMERAS[side], topic)]
            if topic := self._named.get(side) or (not self._named and len(found) == 1 and found[0]):
                T_camera_lidar = pose_matrix(camera_offset(P)) @ calibration.T_cam0_lidar
                self._mount(path, self._lidar_frame, f"kitti_{side}", T_camera_lidar)
                lens = Lens.unrectified(f"kitti_{side}", (0, 0), "", np.zeros(3), P[:, :3])
                self._note_lens(path, topic, f" as KITTI's {side} camera, placed from the LiDAR")
                self._add_lens(topic, lens)
            elif side == "left" and self._images:
                raise KittiCarlaError(
                    f"--rig: which of {listed(self._images)} is camera 2 of {path}? Name it with "
                    "--left-topic, and camera 3 with --right-topic."
                )

    def _note(self, path: Path, text: str) -> None:
        self.notes.append(f"--rig {path.name} {text}")

    def _note_lens(self, path: Path, topic: str, how: str = "") -> None:
        """Says where a file lands. Call it before the lens is added."""
        if topic in self.lenses:
            self._note(path, f"is not used for {topic!r}, which an earlier file calibrates")
        else:
            self._note(path, f"calibrates {topic!r}{how}")

    def _add_lens(self, topic: str, lens: Lens) -> None:
        self.lenses.setdefault(topic, lens)
        self._other_frames.add(lens.frame)

    def _mount(self, path: Path, parent: str, child: str, T_child_parent: Any) -> None:
        T = np.array(T_child_parent, float)
        if not is_rigid(T):
            raise KittiCarlaError(
                f"{path}: the transform to {child} holds no rotation; restore it."
            )
        T[:3, :3] = turned(T[:3, :3], np.eye(4))[:3, :3]
        self.mounts.append((parent, child, invert(T)))
        self._other_frames |= {parent, child}

    def _frame_of(self, topic: str) -> str:
        first = self._bag.decode(topic, next(self._bag.messages([topic])).data)
        return frame_name(first.header.frame_id)
