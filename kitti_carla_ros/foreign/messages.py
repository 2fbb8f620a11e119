"""What every foreign message needs: its stamp, its frame, and limits on its size."""

from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import MAX_IMAGE_SIDE_PX

MAX_POINTS = 5_000_000  # several times what any sensor sends


class OverLimit(KittiCarlaError):
    """A message is too large. It ends the conversion; any other bad message costs one frame."""


def require_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise OverLimit(
            f"a cloud has {count:,} points, over the limit of {MAX_POINTS:,}. If it is a map, name "
            "the sensor's own topic with --lidar-topic."
        )


def require_image_size(width: int, height: int) -> None:
    if max(width, height) > MAX_IMAGE_SIDE_PX:
        raise OverLimit(
            f"an image is {width} x {height}, over the limit of {MAX_IMAGE_SIDE_PX} pixels a side. "
            "Scale it down, or leave the cameras out with --left-topic none."
        )


def stamp_ns_of(message: Any) -> int:
    stamp = message.header.stamp
    return int(stamp.sec * 1_000_000_000 + stamp.nanosec)


def frame_name(frame_id: str) -> str:
    """The frame without the leading slash of old bags, which tf2 ignores."""
    return frame_id.strip().lstrip("/")
