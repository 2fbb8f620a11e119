"""Which CARLA versions are supported, and what differs between them."""

import re

from kitti_carla_ros.core.errors import KittiCarlaError

_OLDEST, _CURRENT = (0, 9, 15), (0, 9, 16)
_FAULTS_OF_OLDEST = (
    "Two-wheelers' boxes can have no width, and are then replaced. Its cameras leak the server's "
    "memory, so restart it between drives."
)


def check_versions(client: str, server: str, trusted: bool = False) -> str:
    """Raises unless the server can be used. Returns a warning about it, or an empty text."""
    ours, theirs = _numbers(client), _numbers(server)
    if theirs is None:
        return f"The server calls itself {server!r}; it is taken to match the {client} client."
    if theirs < _OLDEST:
        raise KittiCarlaError(
            f"CARLA {server} is too old: kitti_carla needs 0.9.15 or 0.9.16. Use a 0.9.16 server."
        )
    if theirs >= (0, 10):
        raise KittiCarlaError(
            f"CARLA {server} would give wrong data: its LiDAR misses pedestrians and some other "
            "classes, its weather cannot be set, and it lacks the default ego, two-wheelers and "
            "Town01 to Town07. Use a 0.9.16 server."
        )
    if ours and ours != theirs:  # the client would crash on the other's messages
        release = ".".join(map(str, theirs))
        only = ", which exists only for Python 3.10" if theirs == _OLDEST else ""
        raise KittiCarlaError(
            f"the CARLA server is version {server} but the Python client is {client}, and their "
            f"protocols differ. Run a {client} server, or `pip install carla=={release}`{only}."
        )
    if theirs == _CURRENT:
        return ""
    faults = _FAULTS_OF_OLDEST if theirs == _OLDEST else "No fault of it is known."
    return f"kitti_carla is written for CARLA 0.9.16, and this is {server}. {faults}"


def stamps_images_late(version: str) -> bool:
    """Whether the server numbers an image by the frame at which it is read back, not rendered.

    0.9.15 does, and a build from source may.
    """
    return (_numbers(version) or ()) < _CURRENT


def _numbers(version: str) -> tuple[int, ...] | None:
    """None for a build from source, which reports a commit."""
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, match.groups())) if match else None
