"""Stamps and frame names."""

from typing import Any


def stamp_ns_of(message: Any) -> int:
    stamp = message.header.stamp
    return int(stamp.sec * 1_000_000_000 + stamp.nanosec)


def frame_name(frame_id: str) -> str:
    """Old bags begin frame names with a slash, which tf2 ignores."""
    return frame_id.strip().lstrip("/")
