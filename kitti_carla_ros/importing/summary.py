"""The first pass over a bag: all that must be known before the first frame is written."""

import math
from array import array
from collections import Counter
from typing import Any

import numpy as np
from tqdm import tqdm

from kitti_carla_ros.bags.reading import Bag, RawMessage
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.importing.cameras.lenses import CAMERA_INFO, Lens, read_lens
from kitti_carla_ros.importing.clocks import Timeline
from kitti_carla_ros.importing.lidar.messages import Cloud, read_cloud
from kitti_carla_ros.importing.limits import OverLimit
from kitti_carla_ros.importing.navigation import FIX, IMU, TopicReadings
from kitti_carla_ros.importing.options import topics_of
from kitti_carla_ros.importing.poses.links import Link
from kitti_carla_ros.importing.poses.messages import POSE_TYPES, read_poses

MAX_LINKS = 2000
_INTENSITY_FIELDS = ("intensity", "reflectivity", "reflectance", "remission", "signal", "i")


class BagSummary:
    def __init__(self, bag: Bag, lidar_topic: str, *, clouds_only: bool = False) -> None:
        self.lidar_topic = lidar_topic
        self._cloud_logs_ns, self._cloud_stamps_ns = array("q"), array("q")
        self.intensity_field: str | None = None
        self.intensity_range = (math.inf, -math.inf)
        self.links: dict[tuple[str, str, str], Link] = {}  # by topic, parent and child
        self.lenses: dict[str, Lens] = {}  # by CameraInfo topic
        self.changing_lenses: set[str] = set()
        self.unreadable: Counter[str] = Counter()  # by topic
        self._cloud_frames: Counter[str] = Counter()
        self._cloud_fault = "every cloud is empty"
        self._bag = bag
        self._readings = {
            t: TopicReadings(t, bag.topics[t].msgtype) for t in topics_of(bag, {IMU, FIX})
        }
        others = [] if clouds_only else topics_of(bag, {*POSE_TYPES, CAMERA_INFO, IMU, FIX})
        topics = [lidar_topic, *others]
        total = sum(bag.topics[topic].count or 0 for topic in topics)
        for raw in tqdm(bag.messages(topics), "surveying", total, leave=False, disable=None):
            self._add(raw)
        if not self._cloud_stamps_ns and not self.unreadable[lidar_topic]:
            raise KittiCarlaError(
                f"{lidar_topic!r} holds no whole sweep in the part that is read; check --start and "
                "--end, which count seconds from the bag's start."
            )
        if not self._cloud_frames:
            raise KittiCarlaError(
                f"{lidar_topic!r} holds no usable cloud: {self._cloud_fault}. Record it again, or "
                "name another topic with --lidar-topic."
            )
        self.readings = [readings for readings in self._readings.values() if readings.count]
        self.lidar_frame = self._cloud_frames.most_common(1)[0][0]
        self.clouds = Timeline(np.array(self._cloud_logs_ns), np.array(self._cloud_stamps_ns))

    @property
    def frames(self) -> set[str]:
        """Those that the clouds, poses, CameraInfo, IMUs and GNSS name."""
        linked = (frame for link in self.links.values() for frame in (link.parent, link.child))
        mounted = [lens.frame for lens in self.lenses.values()] + [r.frame for r in self.readings]
        return {*self._cloud_frames, *linked, *mounted}

    def _add(self, raw: RawMessage) -> None:
        msgtype = self._bag.topics[raw.topic].msgtype
        try:
            if raw.topic == self.lidar_topic:
                self._add_cloud(read_cloud(self._bag, raw))
            elif msgtype == CAMERA_INFO:
                self._add_lens(raw.topic, read_lens(self._bag.decode(raw.topic, raw.data)))
            elif raw.topic in self._readings:
                self._readings[raw.topic].add(raw.log_ns, self._bag.decode(raw.topic, raw.data))
            else:
                self._add_poses(raw, msgtype, self._bag.decode(raw.topic, raw.data))
        except OverLimit:
            raise
        except KittiCarlaError as error:
            self.unreadable[raw.topic] += 1
            if raw.topic == self.lidar_topic:
                self._cloud_fault = str(error)

    def _add_cloud(self, cloud: Cloud) -> None:
        self._cloud_logs_ns.append(cloud.log_ns)
        self._cloud_stamps_ns.append(cloud.stamp_ns)
        if cloud.fault:
            raise KittiCarlaError(cloud.fault)
        real = cloud.returns()[1]
        if not real.any():
            return
        self._cloud_frames[cloud.frame] += 1
        present = (name for name in _INTENSITY_FIELDS if name in cloud.fields)
        self.intensity_field = self.intensity_field or next(present, None)
        if self.intensity_field in cloud.fields:
            values = cloud.column(self.intensity_field)
            values = values[real & np.isfinite(values)]
            if len(values):
                low, high = self.intensity_range
                self.intensity_range = min(low, float(values.min())), max(high, float(values.max()))

    def _add_lens(self, topic: str, lens: Lens | None) -> None:
        if lens and not self.lenses.setdefault(topic, lens).same_as(lens):
            self.changing_lenses.add(topic)

    def _add_poses(self, raw: RawMessage, msgtype: str, message: Any) -> None:
        topic = raw.topic
        for pose in read_poses(message):
            unit_quaternion = abs(math.hypot(*pose.xyz_xyzw[3:]) - 1) < 0.1
            if not (unit_quaternion and math.isfinite(sum(pose.xyz_xyzw))):
                self.unreadable[topic] += 1
                continue
            key = (topic, pose.parent, pose.child)
            if key not in self.links:
                if len(self.links) == MAX_LINKS:
                    raise OverLimit(
                        f"the bag links more than {MAX_LINKS} pairs of frames, which is the limit; "
                        f"filter the passing frames out of {topic!r}."
                    )
                self.links[key] = Link(topic, msgtype, pose.parent, pose.child)
            self.links[key].add(raw.log_ns, pose.stamp_ns, pose.xyz_xyzw)
