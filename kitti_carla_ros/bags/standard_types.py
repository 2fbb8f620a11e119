"""ROS's standard message types, and two makers' LiDAR packets, without ROS."""

import functools

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
VELODYNE_SCAN = "velodyne_msgs/msg/VelodyneScan"
OUSTER_PACKETS = tuple(f"ouster_{name}/msg/PacketMsg" for name in ("ros", "sensor_msgs", "msgs"))
_DEFINITIONS = {
    TF_MESSAGE: "geometry_msgs/TransformStamped[] transforms",
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp\nuint8[1206] data",
    VELODYNE_SCAN: "std_msgs/Header header\nvelodyne_msgs/VelodynePacket[] packets",
    **dict.fromkeys(OUSTER_PACKETS, "uint8[] buf"),
}


@functools.cache
def typestore(ros1: bool) -> Typestore:
    """The types that we decode and write.

    A bag's own definitions are ignored: old bags have none, and rosbags runs them as code.
    """
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    for msgtype, definition in _DEFINITIONS.items():
        if msgtype not in store.types:
            store.register(get_types_from_msg(definition, msgtype))
    return store


def is_standard(msgtype: str) -> bool:
    return msgtype in typestore(ros1=False).types


def definition_of(msgtype: str) -> str:
    """The message's definition, with those of the types that it contains."""
    return typestore(ros1=False).generate_msgdef(msgtype, ros_version=2)[0]
