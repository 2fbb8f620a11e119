"""Which CARLA versions are supported, and what differs between them."""

import re
from typing import NamedTuple

from kitti_carla_ros.core.errors import KittiCarlaError

_OLDEST, _CURRENT = (0, 9, 15), (0, 9, 16)
_UNREAL_5, _TOO_NEW = (0, 10, 0), (0, 11, 0)
# What a build from the source of the current release reports.
_CURRENT_COMMIT = "294096eb1c38eabf246e4f3a9cdab704e33a7f4c"
_FAULTS_OF_OLDEST = (
    "Two-wheelers' boxes can have no width, and are then replaced. Its cameras leak the server's "
    "memory, so restart it between drives."
)


class _Build(NamedTuple):
    release: tuple[int, ...]  # that it is or follows; empty if unknown
    commit: str = ""  # or any other name; empty for a release itself


def check_versions(client: str, server: str, trusted: bool = False) -> str:
    """Raises unless the server can be used. Returns a warning about it, or an empty text.

    `trusted` accepts a pair of which it is unknown whether it matches, and no other.
    """
    ours, theirs = _build_of(client), _build_of(server)
    if theirs.release and (fault := _fault_of(theirs.release)):
        raise KittiCarlaError(f"CARLA {server} {fault}. Use a 0.9.16 server.")
    if ours.release and theirs.release and not (ours.commit or theirs.commit):
        _require_one_release(ours.release, theirs.release, client, server)
    elif not _same_commit(ours.commit, theirs.commit):
        if trusted:
            return f"The server calls itself {server!r}; it is taken to match the {client} client."
        raise KittiCarlaError(
            f"the CARLA server calls itself {server!r} and the Python client {client!r}. Messages "
            "change between builds, so the client could crash or read wrong numbers. Use the "
            "0.9.16 release of both, or install the client that was built with that server. If "
            "you know that they match, set simulation.trust_version."
        )
    if theirs == _Build(_CURRENT):
        return ""
    faults = _FAULTS_OF_OLDEST if theirs.release == _OLDEST else "No fault of it is known."
    return f"kitti_carla is written for CARLA 0.9.16, and this is {server}. {faults}"


def stamps_images_late(version: str) -> bool:
    """Whether the server numbers an image by the frame at which it is read back, not rendered.

    0.9.15 does, and a build from source may.
    """
    return _build_of(version).release < _CURRENT


def _fault_of(release: tuple[int, ...]) -> str:
    """Why no client makes that release usable, or an empty text."""
    if release < _OLDEST:
        return "is too old: kitti_carla needs 0.9.15 or 0.9.16"
    if release >= _TOO_NEW:
        return "is too new: its messages, cameras and vehicles differ from those of 0.9.16"
    if release >= _UNREAL_5:
        return (
            "would give wrong data: its LiDAR misses pedestrians and some other classes, its "
            "weather cannot be set, and it lacks the default ego, two-wheelers and Town01 to Town07"
        )
    return ""


def _require_one_release(
    ours: tuple[int, ...], theirs: tuple[int, ...], client: str, server: str
) -> None:
    if ours != theirs:  # the client would crash on the other's messages
        other_server = "" if _fault_of(ours) else f"a {client} server, or "
        only = ", which exists only for Python 3.10" if theirs == _OLDEST else ""
        raise KittiCarlaError(
            f"the CARLA server is version {server} but the Python client is {client}, and their "
            f"protocols differ. Run {other_server}`pip install carla=="
            f"{'.'.join(map(str, theirs))}`{only}."
        )


def _build_of(version: str) -> _Build:
    """Reads 0.9.16, 1.0, 0.9.15-226-g5c2d2978a or 5c2d2978a, each also with -dirty."""
    text = version.strip().lower().removesuffix("-dirty")
    if _same_commit(text, _CURRENT_COMMIT):
        return _Build(_CURRENT)
    if match := re.fullmatch(r"v?(\d+)\.(\d+)(?:\.(\d+))?(?:\.\d+)?(.*)", text):
        *numbers, rest = match.groups("0")
        return _Build(tuple(map(int, numbers)), text.rpartition("-g")[2] if rest else "")
    return _Build((), text)


def _same_commit(one: str, other: str) -> bool:
    """Git shortens a hash to seven digits or more, by the size of the clone."""
    short, long = sorted((one, other), key=len)
    return bool(short) and (short == long or (len(short) >= 7 and long.startswith(short)))
