"""ROS's standard message types, without ROS."""

import functools

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

TF_MESSAGE = "tf2_msgs/msg/TFMessage"


@functools.cache
def typestore(ros1: bool) -> Typestore:
    """A bag's own definitions are ignored: old bags have none, and rosbags runs them as code."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    if TF_MESSAGE not in store.types:
        store.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE)
        )
    return store
