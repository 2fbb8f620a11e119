"""Short names for a bag's sensors, which folders and channels take."""

import re
from collections.abc import Iterable

_GENERIC = re.compile(
    r"(?<![a-z])(kitti|sensors?|sensing|lidar|camera|cam|imu|image|raw|rect|colou?r|mono|data|"
    r"compressed|depth|semantic|instance|points?|pointcloud2?|cloud|packets)(?![a-z])"
)


def sensor_names(topics: Iterable[str], unnamed: str) -> dict[str, str]:
    """Each topic's name: what is left of it without the words that every such topic has."""
    names: dict[str, str] = {}
    for topic in topics:
        words = re.findall(r"[a-z0-9]+", _GENERIC.sub(" ", topic.lower()))
        name = "_".join(words)[:60] or unnamed
        while name in names.values():
            name += "_2"
        names[topic] = name
    return names
