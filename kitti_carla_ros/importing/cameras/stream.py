"""One camera's images, handed to sweeps by stamp."""

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.importing.cameras.images import read_image
from kitti_carla_ros.importing.clocks import OTHER_CLOCK_NS, Timeline
from kitti_carla_ros.importing.headers import stamp_ns_of
from kitti_carla_ros.importing.ordering import by_stamp

_REORDERED_IMAGES = 4
_TIMED_IMAGES = 30


class StampedImage(NamedTuple):
    stamp_ns: int
    message: Any


def _decoded(bag: Bag, topic: str) -> Iterator[tuple[int, Any]]:
    """Each readable message, after its log time."""
    for raw in bag.messages([topic]):
        try:
            message = bag.decode(topic, raw.data)
        except KittiCarlaError:
            continue  # the sweep that needed it is listed as having no image
        yield raw.log_ns, message


def first_timeline(bag: Bag, topic: str) -> Timeline:
    times_ns = [(log, stamp_ns_of(m)) for log, m in islice(_decoded(bag, topic), _TIMED_IMAGES)]
    return Timeline(*np.array(times_ns, np.int64).reshape(-1, 2).T)


def bits_used(bag: Bag, topic: str) -> int | None:
    """Cameras put 10, 12 or 14 bits into 16, and do not say so. None for any other images."""
    brightest = None
    for _, message in _decoded(bag, topic):
        with contextlib.suppress(KittiCarlaError):
            pixels = read_image(message)
            if pixels.dtype != np.uint16:
                break
            if (brightest := max(brightest or 0, int(pixels.max()))) >= 2**14:
                break
    return None if brightest is None else min(n for n in range(8, 17, 2) if brightest < 2**n)


class ImageStream:
    """Hands out one topic's images in order of time.

    `offset_ns` puts the stamps on the LiDAR's clock, whose last sweep ends at `end_ns`.
    """

    def __init__(self, bag: Bag, topic: str, offset_ns: int, end_ns: int, bits: int) -> None:
        self.topic = topic
        self._bits = bits
        images = (StampedImage(stamp_ns_of(m) + offset_ns, m) for _, m in _decoded(bag, topic))
        # A few stamps far in the future would otherwise hold up all that follow them.
        usable = (image for image in images if image.stamp_ns < end_ns + OTHER_CLOCK_NS)
        self._stamped_images = by_stamp(usable, _REORDERED_IMAGES)
        self._before: StampedImage | None = None
        self._after: StampedImage | None = None

    def take(self, stamp_ns: int, within_ns: int) -> StampedImage | None:
        """The nearest image, once only. Successive calls ask for later stamps."""
        self._after = self._after or next(self._stamped_images, None)
        while self._after and self._after.stamp_ns <= stamp_ns:
            if not self._before or self._before.stamp_ns < self._after.stamp_ns:
                self._before = self._after
            self._after = next(self._stamped_images, None)
        near = [image for image in (self._before, self._after) if image]
        image = min(near, key=lambda image: abs(image.stamp_ns - stamp_ns), default=None)
        if image is None or abs(image.stamp_ns - stamp_ns) > within_ns:
            return None
        self._before = None
        if image is self._after:
            self._after = None
        return image

    def pixels(self, image: StampedImage) -> Array:
        """Decodes an image to 8 bits, or depth to metres."""
        pixels = read_image(image.message)
        if pixels.dtype == np.uint16:
            return np.asarray(np.minimum(pixels >> (self._bits - 8), 255), np.uint8)
        return pixels
