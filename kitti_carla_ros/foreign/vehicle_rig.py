"""Matches the sensors of a rig that `record` takes to the topics of a foreign bag."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import IMAGE_KINDS
from kitti_carla_ros.core.topics import optical_frame
from kitti_carla_ros.foreign.cameras.images import IMAGE_TYPES, is_depth
from kitti_carla_ros.foreign.lidar.messages import first_frames
from kitti_carla_ros.foreign.messages import frame_name
from kitti_carla_ros.foreign.navigation import IMU
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.topics import listed, sensor_names, topics_of
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.config_files import config_file
from kitti_carla_ros.system.limited import read_limited
from kitti_carla_ros.system.yaml_models import MAX_FILE_BYTES, read_yaml


def read_text(path: Path) -> str:
    """A calibration file's text, with Unix line ends."""
    try:
        data = read_limited(path, MAX_FILE_BYTES, "a calibration file")
    except OSError as error:
        raise KittiCarlaError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    return "\n".join(data.decode("utf-8-sig", "replace").splitlines())


def read_vehicle_rig(path: Path) -> RigSettings | None:
    """The rig of a settings file, or of the shipped one of that name. None for other files."""
    try:
        values = {} if path.expanduser().is_dir() else read_yaml(file := config_file(path))
    except KittiCarlaError:
        return None  # it is of another kind, whose reader reports any fault
    # Other kinds of file have such keys too, but not as groups.
    groups = (values.get(key) for key in ("lidar", "cameras", "imu"))
    if values.keys() & {"sensors", "objects"} or any(isinstance(g, Mapping) for g in groups):
        return load_settings(file).rig
    return None


def match_sensors(bag: Bag, rig: RigSettings, options: ImportOptions) -> dict[str, tuple[str, str]]:
    """The topic and the frame that the bag has for each of the rig's sensors that it holds."""
    images = {} if options.left_topic == NONE else message_frames(bag, topics_of(bag, IMAGE_TYPES))
    imus = {} if options.imu_topic == NONE else message_frames(bag, topics_of(bag, {IMU}))
    flags = {
        rig.kitti.lidar: options.lidar_topic,
        rig.kitti.left: options.left_topic,
        rig.kitti.right: options.right_topic,
    }
    matched = {}
    for sensors, found in (
        (rig.lidars, first_frames(bag)),
        (rig.cameras, images),
        (rig.imus, imus),
    ):
        free = dict(found)
        for name, sensor in sensors.items():
            topics = _topics_for(name, sensor.frame, flags.get(name) or "", free)
            topics = topics or (list(free) if len(sensors) == 1 else [])
            # Several topics in one frame are one sensor's: filtered, compressed or rectified.
            if len({free[topic] for topic in topics}) == 1:
                matched[name] = min(topics, key=len), free[topics[0]]
                free = {topic: frame for topic, frame in free.items() if topic not in topics}
        used = {matched[name][1] for name in sensors if name in matched}
        unused = [topic for topic, frame in free.items() if frame not in used]
        if unused and (lacking := [name for name in sensors if name not in matched]):
            raise KittiCarlaError(
                f"--rig: which of {listed(unused)} is the rig's {lacking[0]}? Set its `frame` to "
                f"that topic's ({listed([free[topic] for topic in unused])}), name it as a part "
                "of the topic, or take it out of the rig."
            )
    return matched


def with_kitti_choice(bag: Bag, options: ImportOptions) -> ImportOptions:
    """The options, with KITTI's sensors as the first rig chooses them, where no flag does."""
    if (rig := next(filter(None, map(read_vehicle_rig, options.rig_files)), None)) is None:
        return options
    topics = {name: topic for name, (topic, _) in match_sensors(bag, rig, options).items()}
    chosen = {"lidar_topic": options.lidar_topic or topics.get(rig.kitti.lidar)}
    if not options.left_topic and rig.kitti.left in topics:
        chosen["left_topic"] = topics[rig.kitti.left]
        chosen["right_topic"] = options.right_topic or topics.get(rig.kitti.right)
    return options.model_copy(update=chosen)


def _topics_for(name: str, frame: str, flag: str, found: Mapping[str, str]) -> list[str]:
    """The topics that have the sensor's name, or else its frame, or else that its flag names."""
    named = [t for t in found if name in (*t.split("/"), sensor_names([t], "")[t])]
    framed = [t for t in found if found[t] in (frame, optical_frame(frame))]
    flagged = [t for t in found if t.strip("/") == flag.strip("/")]
    topics = [t for t in named if t in framed] or named or framed or flagged
    return [t for t in topics if t in flagged] or topics


def message_frames(bag: Bag, topics: list[str]) -> dict[str, str]:
    """The frame of each topic's first message. Depth and label images are passed over."""
    frames = {}
    for topic in topics:
        with contextlib.suppress(KittiCarlaError, StopIteration):
            message = bag.decode(topic, next(bag.messages([topic])).data)
            depth = bag.topics[topic].msgtype in IMAGE_TYPES and is_depth(message)
            if not depth and not topic.endswith(IMAGE_KINDS):
                frames[topic] = frame_name(message.header.frame_id)
    return frames
