"""Definitions of the standard messages, for readers that have no ROS."""

from rosbags.typesys import Stores, get_typestore

_TYPES = get_typestore(Stores.ROS2_JAZZY)


def is_standard(msgtype: str) -> bool:
    return msgtype in _TYPES.types


def definition_of(msgtype: str) -> str:
    """The message's definition, with those of the types that it contains."""
    return _TYPES.generate_msgdef(msgtype, ros_version=2)[0]
