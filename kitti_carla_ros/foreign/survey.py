"""The first pass over a bag, which collects all that must be known before writing a frame."""

import contextlib
import itertools
import math
import sys
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kitti_carla_ros.bags.reading import Bag, RawMessage
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.cameras.lenses import CAMERA_INFO, Lens, read_lens
from kitti_carla_ros.foreign.clocks import Timeline
from kitti_carla_ros.foreign.lidar.fragments import beam_elevations, is_beam_index
from kitti_carla_ros.foreign.lidar.messages import CLOUD_TYPES, Cloud, read_cloud
from kitti_carla_ros.foreign.messages import OverLimit
from kitti_carla_ros.foreign.navigation import FIX, IMU, TopicReadings
from kitti_carla_ros.foreign.poses.links import POSE_TYPES, Link, read_poses
from kitti_carla_ros.foreign.topics import topics_of
from kitti_carla_ros.system.progress import progress

MAX_LINKS = 2000
_INTENSITY_FIELDS = ("intensity", "reflectivity", "reflectance", "remission", "signal", "i")


class CloudSurvey:
    """The stamps, frames, intensities and beams of one cloud topic."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.frames: Counter[str] = Counter()  # of the clouds that hold points
        self.intensity_field: str | None = None
        self.intensity_range = (math.inf, -math.inf)
        self.elevations: dict[int, float] = {}  # of each beam that ever hits, when it first does
        self.error: KittiCarlaError | None = None  # of the last unusable message
        self._logs_ns, self._stamps_ns = array("q"), array("q")
        self._frame_of: list[str] = []  # each cloud

    @property
    def frame(self) -> str:
        return self.frames.most_common(1)[0][0]

    @property
    def other_sensors(self) -> list[str]:
        """The frames that too many clouds have for a slip: other LiDARs share the topic."""
        (_, most), *others = self.frames.most_common()
        return [frame for frame, count in others if count > max(2, most / 5)]

    @property
    def timeline(self) -> Timeline:
        """Without the other sensors' clouds."""
        own = ~np.isin(self._frame_of, self.other_sensors)
        return Timeline(np.array(self._logs_ns)[own], np.array(self._stamps_ns)[own])

    def require_usable(self) -> None:
        if isinstance(self.error, OverLimit):
            raise self.error
        if not self._stamps_ns and not self.error:
            raise KittiCarlaError(
                f"{self.topic!r} holds no whole sweep in the part that is read; check --start and "
                "--end, which count seconds from the bag's start."
            )
        if not self.frames:
            raise KittiCarlaError(
                f"{self.topic!r} holds no usable cloud: {self.error or 'every cloud is empty'}. "
                "Record it again, or name another topic with --lidar-topic."
            )

    def add(self, cloud: Cloud) -> None:
        self._logs_ns.append(cloud.log_ns)
        self._stamps_ns.append(cloud.stamp_ns)
        self._frame_of.append(sys.intern(cloud.frame))
        if cloud.fault:
            raise KittiCarlaError(cloud.fault)
        if not (real := cloud.real()).any():
            return
        self.frames[cloud.frame] += 1
        present = (name for name in _INTENSITY_FIELDS if name in cloud.fields)
        self.intensity_field = self.intensity_field or next(present, None)
        self._add_intensities(cloud)
        if (beams := cloud.beams(real)) is not None and is_beam_index(beams):
            self._add_beams(cloud, beams.astype(np.intp))

    def add_intensities_of(self, whole: Bag) -> list[str]:
        """Widens the intensity range from a part's to the whole bag's. Returns warnings."""
        topic = whole.topics.get(self.topic)
        # Packets take long to decode, and their intensities have 8 bits.
        if not self.intensity_field or topic is None or topic.msgtype not in CLOUD_TYPES:
            return []
        messages = whole.messages([self.topic])
        try:
            for raw in progress(messages, "reading intensities", topic.count or 0, "clouds"):
                with contextlib.suppress(KittiCarlaError):
                    self._add_intensities(read_cloud(whole, raw))
        except KittiCarlaError as error:
            return [f"warning: the intensity scale is that of the bag up to a fault: {error}"]
        return []

    def _add_intensities(self, cloud: Cloud) -> None:
        if self.intensity_field not in cloud.fields:
            return
        values, (low, high) = cloud.column(self.intensity_field), self.intensity_range
        if ((values < low) | (values > high)).any():
            values = values[cloud.real() & np.isfinite(values)].astype(float)
            self.intensity_range = values.min(initial=low).item(), values.max(initial=high).item()

    def _add_beams(self, cloud: Cloud, beams: Array) -> None:
        if set(np.flatnonzero(np.bincount(beams)).tolist()) - self.elevations.keys():
            self.elevations = beam_elevations(beams, cloud.returns()[0]) | self.elevations


class BagSurvey:
    """The cloud topics asked for, and all poses, CameraInfo, IMUs and GNSS."""

    def __init__(self, bag: Bag, cloud_topics: Sequence[str]) -> None:
        self.clouds = {topic: CloudSurvey(topic) for topic in cloud_topics}
        self.links: dict[tuple[str, str, str], Link] = {}  # by topic, parent and child
        self.lenses: dict[str, Lens] = {}  # by CameraInfo topic
        self.changing_lenses: set[str] = set()
        self.unreadable: Counter[str] = Counter()  # by topic
        self.causes: dict[str, str] = {}  # of each topic's first unreadable message
        self._bag, self._arrivals = bag, itertools.count()
        self._readings = {
            t: TopicReadings(t, bag.topics[t].msgtype) for t in topics_of(bag, {IMU, FIX})
        }
        topics = [*cloud_topics, *topics_of(bag, {*POSE_TYPES, CAMERA_INFO, IMU, FIX})]
        total = sum(bag.topics[topic].count or 0 for topic in topics)
        for raw in progress(bag.messages(topics), "surveying", total, "messages"):
            self._add(raw)
        self.readings = [readings for readings in self._readings.values() if readings.count]
        self.notes = [
            f"GNSS: {topic!r} is not used: its status says 'no fix', or it gives no position"
            for topic, readings in self._readings.items()
            if readings.without_fix and not readings.count
        ]

    @property
    def warnings(self) -> list[str]:
        return [
            f"{n} unusable messages on {t!r}: {self.causes[t]}" for t, n in self.unreadable.items()
        ]

    @property
    def frames(self) -> set[str]:
        """The frames that the clouds, poses, CameraInfo, IMUs and GNSS name."""
        linked = (frame for link in self.links.values() for frame in (link.parent, link.child))
        mounted = [lens.frame for lens in self.lenses.values()] + [r.frame for r in self.readings]
        return {*linked, *mounted}.union(*(clouds.frames for clouds in self.clouds.values()))

    def _add(self, raw: RawMessage) -> None:
        msgtype, clouds = self._bag.topics[raw.topic].msgtype, self.clouds.get(raw.topic)
        try:
            if clouds:
                clouds.add(read_cloud(self._bag, raw))
            elif msgtype == CAMERA_INFO:
                self._add_lens(raw.topic, read_lens(self._bag.decode(raw.topic, raw.data)))
            elif raw.topic in self._readings:
                self._readings[raw.topic].add(raw.log_ns, self._bag.decode(raw.topic, raw.data))
            else:
                self._add_poses(raw, msgtype, self._bag.decode(raw.topic, raw.data))
        except KittiCarlaError as error:
            # One of several cloud topics may be a map, which is too large and is left out.
            if isinstance(error, OverLimit) and not (clouds and len(self.clouds) > 1):
                raise
            self._count_unreadable(raw.topic, str(error))
            if clouds and not isinstance(clouds.error, OverLimit):
                clouds.error = error

    def _count_unreadable(self, topic: str, cause: str) -> None:
        self.unreadable[topic] += 1
        self.causes.setdefault(topic, cause)

    def _add_lens(self, topic: str, lens: Lens | None) -> None:
        if lens and not self.lenses.setdefault(topic, lens).same_as(lens):
            self.changing_lenses.add(topic)

    def _add_poses(self, raw: RawMessage, msgtype: str, message: Any) -> None:
        topic = raw.topic
        for pose in read_poses(message):
            unit_quaternion = abs(math.hypot(*pose.xyz_xyzw[3:]) - 1) < 0.1
            if not (unit_quaternion and math.isfinite(sum(pose.xyz_xyzw))):
                self._count_unreadable(topic, "a pose is not finite, or has no unit quaternion")
                continue
            key = (topic, pose.parent, pose.child)
            if key not in self.links:
                if len(self.links) == MAX_LINKS:
                    raise OverLimit(
                        f"the bag links more than {MAX_LINKS} pairs of frames, which is the limit; "
                        f"filter the passing frames out of {topic!r}."
                    )
                self.links[key] = Link(topic, msgtype, pose.parent, pose.child)
            self.links[key].add(next(self._arrivals), raw.log_ns, pose.stamp_ns, pose.xyz_xyzw)
