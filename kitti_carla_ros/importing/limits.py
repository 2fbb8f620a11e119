"""How large a message may be. Each limit is several times what any sensor sends."""

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import MAX_IMAGE_SIDE_PX

MAX_POINTS = 5_000_000


class OverLimit(KittiCarlaError):
    """Ends the conversion, where any other unreadable message costs one frame."""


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
