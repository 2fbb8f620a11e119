"""Completes a foreign bag's samples, and accounts for what none of them holds."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.foreign.cameras.lenses import CAMERA_INFO
from kitti_carla_ros.foreign.inertial import Inertial
from kitti_carla_ros.foreign.lidar.messages import CLOUD_TYPES
from kitti_carla_ros.foreign.lidar.packets import PACKETS
from kitti_carla_ros.foreign.sampler import CameraFeed, shifted
from kitti_carla_ros.foreign.topics import listed

_log = logging.getLogger(__name__)


def finished(
    frames: Iterator[Sample | Gap],
    bag: Bag,
    part: Part,
    cameras: Mapping[str, CameraFeed],
    inertial: Inertial,
    offset_ns: int,
    facts: dict[str, Any],
) -> Iterator[Sample | Gap]:
    """Completes each sample, and at the end adds to `facts` what was counted on the way."""
    apart_ns, used, in_series = 0, Counter[str](), set[str]()
    topics = {name: camera.stream.topic for name, camera in cameras.items()}
    for item in frames:
        if isinstance(item, Sample):
            used.update({topic: len(item.images_taken(name)) for name, topic in topics.items()})
            in_series.update(topics[name] for name in item.image_series)
            offsets_ns = (abs(ns - item.stamp_ns) for ns in item.image_stamps_ns.values())
            apart_ns = max([apart_ns, *offsets_ns])
            item = replace(inertial.added_to(item), poses_estimated=facts["poses_estimated"])
        yield shifted(item, offset_ns)
    counts = {} if part.cuts else {topic: bag.topics[topic].count for topic in topics.values()}
    facts["largest_image_offset_s"] = apart_ns / 1e9
    facts["images_unused"] = {t: count - used[t] for t, count in counts.items() if count}
    for topic, unused in facts["images_unused"].items():
        if unused and topic in in_series:
            _log.warning(
                "warning: %d image(s) of %r are left out: they are damaged or doubled, or no frame "
                "or pose is near. With --lidar-topic none and no poses, none needs to be.",
                unused,
                topic,
            )


def left_out(bag: Bag, used: Collection[str]) -> list[str]:
    """A line for the plan, on the sensor topics that are not used."""

    def is_sensor(msgtype: str) -> bool:
        standard = msgtype.startswith(("sensor_msgs/", "radar_msgs/", "gps_msgs/"))
        return msgtype != CAMERA_INFO and bool(
            standard or msgtype in CLOUD_TYPES or PACKETS.search(msgtype)
        )

    topics = [t for t in bag.topics.values() if t.count != 0 and t.name not in used]
    names = sorted(topic.name for topic in topics if is_sensor(topic.msgtype))
    return [f"sensor topics left out: {listed(names)}"] if names else []
