"""Checks a rosbag2 bag against its own metadata.yaml."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kitti_carla_ros.bags.containers.parts import METADATA
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.limited import read_limited
from kitti_carla_ros.system.progress import progress

_MAX_METADATA_BYTES = 50_000_000


class _Topic(BaseModel):
    name: str
    type: str


class _Counted(BaseModel):
    topic_metadata: _Topic
    message_count: int


class _Information(BaseModel):
    version: int
    storage_identifier: str
    relative_file_paths: list[str]
    message_count: int
    topics_with_message_count: list[_Counted]


class _Metadata(BaseModel):
    rosbag2_bagfile_information: _Information


def verify_bag(folder: Path) -> int:
    """Reads every message, and returns their number.

    Raises `KittiCarlaError` unless the bag is whole, and as its metadata says.
    """
    metadata = folder / METADATA
    stated = _read_metadata(metadata)
    for name in stated.relative_file_paths:
        if not (folder / Path(name).name).is_file():
            raise KittiCarlaError(f"{folder / name}: is in {METADATA}, and is missing.")
    bag = open_bag(folder)
    if bag.warnings:
        raise KittiCarlaError(f"{folder}: {bag.warnings[0]}.")
    total = sum(topic.count or 0 for topic in bag.topics.values())
    messages = progress(bag.messages(bag.topics), "verifying the bag", total, "messages")
    found = Counter((m.topic, bag.topics[m.topic].msgtype) for m in messages)
    listed: Counter[tuple[str, str]] = Counter()
    for topic in stated.topics_with_message_count:
        listed[topic.topic_metadata.name, topic.topic_metadata.type] += topic.message_count
    for key in sorted(listed | found):
        if listed[key] != found[key]:
            raise KittiCarlaError(
                f"{metadata}: states {listed[key]} messages of {key[1]} on {key[0]}, and the bag "
                f"holds {found[key]}: one of the two was changed, or is of another bag."
            )
    if stated.message_count != found.total():
        raise KittiCarlaError(
            f"{metadata}: states {stated.message_count} messages in all, and the bag holds "
            f"{found.total()}: it was changed."
        )
    return found.total()


def _read_metadata(path: Path) -> _Information:
    if not path.is_file():
        raise KittiCarlaError(f"{path}: is missing.")
    text = read_limited(path, _MAX_METADATA_BYTES, "a bag's metadata")
    try:
        content = YAML(typ="safe", pure=True).load(text)
        return _Metadata.model_validate(content).rosbag2_bagfile_information
    except (YAMLError, ValidationError, RecursionError):
        raise KittiCarlaError(
            f"{path}: is not a bag's whole metadata: it is cut or damaged."
        ) from None
