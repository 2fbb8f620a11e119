"""Reading a user's file, up to a stated size."""

from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError


def read_limited(path: Path, most_bytes: int, what: str) -> bytes:
    size = path.stat().st_size
    if size <= most_bytes:
        with path.open("rb") as file:
            data = file.read() if size else file.read(most_bytes + 1)  # a pipe has no size
        if len(data) <= most_bytes:
            return data
    raise KittiCarlaError(
        f"{path} is over the {most_bytes / 1e6:g} MB limit for {what}; is it the right file?"
    )
