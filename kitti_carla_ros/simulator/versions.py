"""What differs between CARLA's versions."""

import re

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array

SUPPORTED = (0, 9, 16)
Version = tuple[int, ...]

# First and last version, and the fault.
_FAULTS = [
    ((0, 9, 0), (0, 9, 10), "the sweep starts ahead, and image stamps are a tick late"),
    ((0, 9, 0), (0, 9, 11), "sensors ignore sensor_tick, and per-ring counts are wrong"),
    ((0, 9, 0), (0, 9, 13), "all vehicles share one class, and the ego's speed cannot be set"),
    ((0, 9, 11), (0, 9, 15), "two-wheelers' boxes can have no width, and are then replaced"),
    ((0, 9, 14), (0, 9, 14), "on Windows, images are corrupt unless 64 divides their width"),
    ((0, 9, 14), (0, 9, 15), "cameras leak the server's memory, so restart it between drives"),
]
# `PointClass` for each tag of 0.9.13 and before.
_OLD_TAGS = [0, 3, 5, 22, 12, 6, 24, 1, 2, 9, 14, 4, 8, 11, 25, 26, 27, 28, 7, 20, 21, 23, 10]


def parse_version(text: str) -> Version | None:
    """A version's numbers. None for a build from source, which reports a commit."""
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else None


def version_warnings(client: str, server: str) -> list[str]:
    """Warnings about the server's version.

    Raises where the two are known to differ, since a wrong layout crashes the client.
    """
    ours, theirs = parse_version(client), parse_version(server)
    if theirs and theirs >= (0, 10):
        raise KittiCarlaError(
            f"CARLA {server} would give wrong data: its LiDAR misses pedestrians and some other "
            "classes, its weather cannot be set, and it lacks the default ego, two-wheelers and "
            "Town01 to Town07. Use a 0.9.16 server."
        )
    if ours and theirs and ours != theirs:
        release = ".".join(map(str, theirs))
        raise KittiCarlaError(
            f"the CARLA server is version {server} but the Python client is {client}, and their "
            f"protocols differ. Run a {client} server, or `pip install carla=={release}`."
            + "".join(f" {warning}" for warning in _known_faults(theirs, server))
        )
    if theirs is None:
        return [f"The server calls itself {server!r}; it is taken to match the {client} client."]
    return _known_faults(theirs, server)


def stamps_images_late(version: str) -> bool:
    """Whether an image gets the frame at which it is read back. A commit's may, so it counts."""
    return (parse_version(version) or ()) < SUPPORTED


def class_table(version: str) -> Array:
    """`PointClass` for each of the server's 256 tags."""
    table = np.arange(256, dtype=np.uint8)
    if (parse_version(version) or SUPPORTED) < (0, 9, 14):
        table[: len(_OLD_TAGS)] = _OLD_TAGS
    return table


def _known_faults(version: Version, name: str) -> list[str]:
    if version == SUPPORTED:
        return []
    faults = "; ".join(fault for first, last, fault in _FAULTS if first <= version <= last)
    return [f"kitti_carla is written for CARLA 0.9.16. Known faults of {name}: {faults or 'none'}."]
