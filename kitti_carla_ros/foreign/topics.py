"""Finds a bag's topics, and derives sensors' names from them."""

import re
from collections.abc import Collection, Iterable

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.yaml_models import suggestion

_GENERIC = re.compile(
    r"(?<![a-z])(kitti|sensors?|sensing|lidar|camera|cam|imu|image|raw|rect|colou?r|mono|data|"
    r"compressed|depth|semantic|instance|points?|pointcloud2?|cloud|packets)(?![a-z])"
)


def sensor_names(topics: Iterable[str], unnamed: str) -> dict[str, str]:
    """A unique short name for each topic, without generic words: /cam_front/image is `front`."""
    names: dict[str, str] = {}
    for topic in topics:
        words = re.findall(r"[a-z0-9]+", _GENERIC.sub(" ", topic.lower()))
        name = "_".join(words)[:60] or unnamed
        while name in names.values():
            name += "_2"
        names[topic] = name
    return names


def topics_of(bag: Bag, msgtypes: Collection[str]) -> list[str]:
    """The topics of these types that hold messages."""
    return sorted(t.name for t in bag.topics.values() if t.msgtype in msgtypes and t.count != 0)


def named_topic(name: str, known: Collection[str], flag: str) -> str:
    for topic in (name, *known):
        if topic in known and topic.strip("/") == name.strip("/"):
            return topic
    hint = suggestion(repr(name), map(repr, known)) if known else "The bag has none."
    raise KittiCarlaError(f"{flag}: {name!r} is not a topic with messages of that kind. {hint}")


def listed(names: Collection[str]) -> str:
    """The names in quotes, so that a bag's text cannot pass for ours or steer a terminal."""
    return ", ".join(repr(name) for name in names)
