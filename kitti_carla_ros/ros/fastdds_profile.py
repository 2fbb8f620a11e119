"""The Fast DDS profile of our nodes: the user's own, with our defaults added.

Fast DDS reads one file with one set of defaults, so the two are merged into a temporary file.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

SHARED_MEMORY = Path("/dev/shm")
_TRANSPORT = "kitti_carla_shm"
_LARGE_SEGMENT_BYTES, _SMALL_SEGMENT_BYTES = 64 << 20, 1 << 20
_WITHOUT_SHARED_MEMORY = ("NONE", "UDPv4", "UDPv6")  # values of FASTDDS_BUILTIN_TRANSPORTS
_WRITER, _READER = ("publisher", "data_writer"), ("subscriber", "data_reader")
_HISTORY_LIMIT = "topic/resourceLimitsQos/max_samples_per_instance"


@contextmanager
def tuned_profile(*, sends_sweeps: bool) -> Iterator[None]:
    """Applies our Fast DDS profile.

    It is in force for the process if its first node is created inside.
    """
    try:
        root = merged_profile(_segment_bytes(sends_sweeps))
    except (OSError, ElementTree.ParseError):
        yield  # Fast DDS reports the user's broken file itself
        return
    with tempfile.NamedTemporaryFile(prefix="kitti_carla_fastdds_", suffix=".xml") as file:
        ElementTree.ElementTree(root).write(file.name)
        ours, *others = _variables()
        with mock.patch.dict(os.environ, {ours: file.name, "SKIP_DEFAULT_XML_FILE": "1"}):
            for name in others:
                os.environ.pop(name, None)
            yield


def merged_profile(segment_bytes: int) -> Element:
    root = _users_profile()
    profiles = root[0]
    _add_shared_memory(profiles, segment_bytes)
    writer, reader = _default(profiles, _WRITER), _default(profiles, _READER)
    for endpoint in writer, reader:
        _fill(endpoint, "historyMemoryPolicy", "PREALLOCATED_WITH_REALLOC")
        # 0 is unlimited. Fast DDS 2.14.6 and 3.2.4 cut any history to 400 messages otherwise.
        _fill(endpoint, "topic/resourceLimitsQos/max_samples", 0)
        _fill(endpoint, _HISTORY_LIMIT, 0)
    # Or a writer whose history is full asks for an acknowledgement with every message.
    _fill(writer, "qos/disable_heartbeat_piggyback", "true")
    # By default a dropped packet is noticed only after 3 s, and the bridge waits that long.
    heartbeat = "times/heartbeat_period" if _is_version_3() else "times/heartbeatPeriod"
    if writer.find(heartbeat) is None:
        _fill(writer, f"{heartbeat}/sec", 0)
        _fill(writer, f"{heartbeat}/nanosec", 100_000_000)
    return root


def users_history_limit() -> int | None:
    """The most messages of a topic that the user's own profile lets a node keep."""
    try:
        profiles = _users_profile()[0]
        said = [_default(profiles, tags).findtext(_HISTORY_LIMIT) for tags in (_WRITER, _READER)]
        return min((int(text) for text in said if text and int(text) > 0), default=None)
    except (OSError, ElementTree.ParseError, ValueError):
        return None


def _is_version_3() -> bool:
    return (os.environ.get("ROS_DISTRO") or "jazzy") >= "kilted"


def _variables() -> list[str]:
    """The environment variables that name a profile, the current one first."""
    old, new = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
    return [new, old] if _is_version_3() else [old]


def _users_profile() -> Element:
    """All the files that Fast DDS would read, as one <dds> whose first child is <profiles>."""
    paths = [Path(os.environ[name]) for name in reversed(_variables()) if os.environ.get(name)]
    here = Path(f"DEFAULT_{'FASTDDS' if _is_version_3() else 'FASTRTPS'}_PROFILES.xml")
    if here.exists() and os.environ.get("SKIP_DEFAULT_XML_FILE") != "1":
        paths.append(here)
    root = Element("dds")
    profiles = SubElement(root, "profiles")
    for path in dict.fromkeys(path.resolve() for path in paths):
        # Stripped, because Fast DDS accepts blank lines before the XML declaration.
        top = ElementTree.fromstring(path.read_bytes().strip())
        for element in top.iter():
            element.tag = element.tag.rpartition("}")[2]  # Fast DDS ignores XML namespaces
        for section in top if top.tag == "dds" else [top]:
            if section.tag == "profiles":
                profiles.extend(section)
            else:
                root.append(section)
    return root


def _default(profiles: Element, tags: tuple[str, ...]) -> Element:
    """The default profile of a kind, which is added if there is none."""
    found = [p for p in profiles if p.tag in tags and p.get("is_default_profile") == "true"]
    if found:
        return found[-1]
    return SubElement(
        profiles, tags[0], profile_name=f"kitti_carla_{tags[0]}", is_default_profile="true"
    )


def _fill(element: Element, path: str, value: object = None) -> Element:
    """Returns the element at `path`. Only one that has to be created gets `value`."""
    for tag in path.split("/"):
        child = element.find(tag)
        created = child is None
        element = SubElement(element, tag) if child is None else child
    if created and value is not None:
        element.text = str(value)
    return element


def _add_shared_memory(profiles: Element, segment_bytes: int) -> None:
    """Enlarges the shared-memory segment, whose default of 512 kB holds a fifth of a sweep."""
    rtps = _fill(_default(profiles, ("participant",)), "rtps")
    used = {_text(name) for name in rtps.iterfind("userTransports/transport_id")}
    transports = [
        descriptor
        for descriptor in profiles.iterfind("transport_descriptors/transport_descriptor")
        if _text(descriptor.find("type")) == "SHM"
        and _text(descriptor.find("transport_id")) in used
    ]
    if not transports and _would_share_memory(rtps):
        profiles.insert(0, descriptors := Element("transport_descriptors"))
        transports = [SubElement(descriptors, "transport_descriptor")]
        _fill(transports[0], "transport_id", _TRANSPORT)
        _fill(transports[0], "type", "SHM")
        # First, since Fast DDS sends through the first transport of a kind. The others stay.
        _fill(rtps, "userTransports").insert(0, name := Element("transport_id"))
        name.text = _TRANSPORT
    for transport in transports:
        _fill(transport, "segment_size", segment_bytes)
        _fill(transport, "port_queue_capacity", 4096)


def _would_share_memory(rtps: Element) -> bool:
    """Whether Fast DDS would use shared memory.

    False where the user has chosen transports without shared memory.
    """
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1" or (
        os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
        and os.environ.get("ROS_DISTRO") != "humble"
    ):
        return True  # ROS then adds it, whatever the profile says
    return (
        _text(rtps.find("useBuiltinTransports")) not in ("false", "0")
        and _text(rtps.find("builtinTransports")) not in _WITHOUT_SHARED_MEMORY
        and os.environ.get("FASTDDS_BUILTIN_TRANSPORTS", "").partition("?")[0]
        not in _WITHOUT_SHARED_MEMORY
    )


def _segment_bytes(sends_sweeps: bool) -> int:
    """A segment's size. Two nodes take one each, and Docker's /dev/shm has only 64 MB."""
    if not sends_sweeps:
        return _SMALL_SEGMENT_BYTES
    total, _, free = shutil.disk_usage(SHARED_MEMORY)
    return max(_SMALL_SEGMENT_BYTES, min(_LARGE_SEGMENT_BYTES, total // 3, free // 2))


def _text(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()
